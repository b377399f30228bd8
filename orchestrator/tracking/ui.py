"""MLflow's UI on loopback, in this one process, with the sweeps' reports served beside it."""

import logging
import os
import socket
import warnings
from pathlib import Path

from orchestrator.ledger import database
from orchestrator.ledger.folder import claim, is_running
from orchestrator.tracking.experiment import ARTIFACTS, DATABASE, find_experiment, local_database
from orchestrator.tracking.mirror import TRAINING_VIEW, Tracker
from trainables.errors import InputError

logger = logging.getLogger(__name__)

HOST = "127.0.0.1"


def sweep_folders(out: Path) -> list[Path]:
    """The most recently written comes last."""
    ledgers = sorted(out.glob(f"*/{database.FILE}"), key=lambda file: file.stat().st_mtime)
    return [file.parent for file in ledgers]


def serve(out: Path, sweep: Path | None, port: int) -> None:
    folders = sweep_folders(out)
    if not folders:
        raise InputError(f"there is no sweep in {out}. Run one, or give its folder with --out.")
    chosen = sweep or folders[-1]
    with database.Ledger(chosen) as stored:
        sweep_id = stored.fact("id")
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise InputError(f"port {port} cannot be used: {error.strerror}. Try --port.") from error

    for folder in [chosen] if (out / DATABASE).exists() else folders:
        _bring_up_to_date(folder)
    uri = local_database(out)
    experiment = find_experiment(uri, sweep_id)
    page = f"/#/experiments/{experiment}/runs?{TRAINING_VIEW}" if experiment else "/"
    print(f"http://{HOST}:{listener.getsockname()[1]}{page}", flush=True)
    logger.info("Serving MLflow for %s. Stop it with Ctrl-C.", chosen)
    _run_server(out, uri, listener)


def _bring_up_to_date(folder: Path) -> None:
    if not is_running(folder):  # a driver does this itself
        with claim(folder):
            Tracker(folder, None).close()


def _run_server(out: Path, uri: str, listener: socket.socket) -> None:
    # What `mlflow server` would pass to its workers, of which it starts four and a job runner.
    os.environ["_MLFLOW_SERVER_FILE_STORE"] = os.environ["_MLFLOW_SERVER_REGISTRY_STORE"] = uri
    os.environ["_MLFLOW_SERVER_ARTIFACT_ROOT"] = str(out.absolute() / ARTIFACTS)
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    warnings.filterwarnings("ignore", message="starlette.middleware.wsgi")
    import uvicorn
    from mlflow.server.fastapi_app import app
    from starlette.requests import Request
    from starlette.responses import FileResponse, PlainTextResponse, Response
    from starlette.routing import Route

    def report(request: Request) -> Response:
        pages = {folder.name: folder / "report.html" for folder in sweep_folders(out)}
        page = pages.get(request.path_params["name"])
        if page is None or not page.exists():
            return PlainTextResponse("No report yet. Run: orchestrate report SWEEP_DIR", 404)
        return FileResponse(page)

    app.router.routes.insert(0, Route("/reports/{name}", report))
    uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])
