"""Links from a report to its runs. Nothing here imports MLflow."""

import re
from urllib.parse import urlsplit

from orchestrator.wording import without_credentials

DEFAULT_ORIGIN = "http://127.0.0.1:5000"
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
    """Empty for a store whose UI is not known. A local link keeps its port."""
    if not uri:
        origin = _LOCAL.match(earlier)
        return local_link(sweep_id, origin[0] if origin else DEFAULT_ORIGIN)
    if urlsplit(uri).scheme not in ("http", "https"):
        return ""
    server = without_credentials(uri).rstrip("/")
    if experiment_id:
        return f"{server}/{runs_page(experiment_id)}"
    return earlier if earlier.startswith(f"{server}/") else ""


def is_local(link: str) -> bool:
    """Earlier releases linked to an experiment's number on the default port."""
    return bool(_LOCAL.match(link)) or link.startswith(f"{DEFAULT_ORIGIN}/#/")
