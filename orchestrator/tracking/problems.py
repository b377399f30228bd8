"""Why MLflow refused, in words that a user can act on and that never quote a password."""

import re
from typing import NamedTuple
from urllib.parse import urlsplit

from orchestrator.wording import without_credentials


class Problem(NamedTuple):
    cause: str
    lasting: bool  # trying again will not help until the user has done something


def is_file_store(uri: str) -> bool:
    return urlsplit(uri).scheme in ("", "file") and uri != "databricks"


def describe(error: Exception, uri: str | None) -> Problem:
    """Say what went wrong. `uri` is None for the embedded store."""
    text, code = str(error), getattr(error, "error_code", "")
    place = without_credentials(uri) if uri else "mlflow.db"
    status = re.search(r"error code (\d{3})", text)
    http = int(status[1]) if status else 0
    if "out-of-date database schema" in text:
        cause = f"{place} was written by another release of MLflow. Install that release"
        if uri:
            return Problem(f"{cause} or, if it is older, run mlflow db upgrade", True)
        return Problem(f"{cause}, or move the file away: it is rebuilt from the ledgers", True)
    if uri and is_file_store(uri) and "MLFLOW_ALLOW_FILE_STORE" in text:
        advice = "Give a server's address or sqlite:///FILE, or set MLFLOW_ALLOW_FILE_STORE=true"
        return Problem(f"MLflow no longer writes to a folder such as {place}. {advice}", True)
    if http == 401 or code == "UNAUTHENTICATED":
        advice = (
            "Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN"
        )
        return Problem(f"{place} wants a valid login (401). {advice}", True)
    if http == 403 or code == "PERMISSION_DENIED":
        advice = "Ask for access to the experiment, or check the server's --allowed-hosts"
        return Problem(f"{place} denies permission (403). {advice}", True)
    if http == 404 or type(error).__name__.startswith("Unsupported"):
        return Problem(f"there is no MLflow tracking server or database at {place}", True)
    if code == "INVALID_PARAMETER_VALUE" and "@" not in text:
        advice = ". Set MLFLOW_EXPERIMENT_NAME to such a path" if "absolute path" in text else ""
        return Problem(f"{place} refused a request: {text[:300].rstrip('.')}{advice}", True)
    # Only the type is shown for a server: the message may quote the URI and its password.
    return Problem(f"{type(error).__name__} from {place}" if uri else text[:200], False)
