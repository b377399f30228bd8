"""Links from a report to its runs. Nothing here imports MLflow."""

import contextlib
import re
from pathlib import Path
from urllib.parse import urlsplit

from orchestrator.wording import without_credentials

DEFAULT_ORIGIN = "http://127.0.0.1:5000"
PORT_FILE = ".mlflow.db.port"  # beside the sweeps: where `orchestrate ui` last served them
TRAINING_VIEW = "workflowType=machine_learning"  # or the UI shows its menus for GenAI
ALL_ARMS = "scores"  # the saved view of the whole sweep; an arm's is named for its first study
_LOCAL = re.compile(r"http://127\.0\.0\.1:\d+(?=/sweeps/)")


def runs_page(experiment_id: str) -> str:
    return f"#/experiments/{experiment_id}/runs?{TRAINING_VIEW}"


def with_view(link: str, view: str) -> str:
    return f"{link}&viewStateShareKey={view}"


def local_link(sweep_id: str, origin: str) -> str:
    """`orchestrate ui` looks the experiment up, as a rebuilt store numbers them anew."""
    return f"{origin}/sweeps/{sweep_id}?{TRAINING_VIEW}"


def sweep_link(uri: str | None, sweep_id: str, experiment_id: str | None, earlier: str) -> str:
    """Return the link to a sweep's runs, or "" for a store whose UI is not known."""
    if not uri:
        origin = _LOCAL.match(earlier)
        return local_link(sweep_id, origin[0] if origin else DEFAULT_ORIGIN)
    if urlsplit(uri).scheme not in ("http", "https"):
        return ""
    server = without_credentials(uri).rstrip("/")
    if experiment_id:
        return f"{server}/{runs_page(experiment_id)}"
    return earlier if earlier.startswith(f"{server}/") else ""


def current_link(link: str, sweep_folder: Path) -> str:
    """Point a link to `orchestrate ui` at the port that it last used. Leave any other as it is."""
    with contextlib.suppress(OSError, ValueError):
        port = int((sweep_folder.absolute().parent / PORT_FILE).read_text())
        return _LOCAL.sub(f"http://127.0.0.1:{port}", link)
    return link


def is_local(link: str) -> bool:
    """Whether it leads to `orchestrate ui`. A stored link may name an experiment by its number."""
    return bool(_LOCAL.match(link)) or link.startswith(f"{DEFAULT_ORIGIN}/#/")
