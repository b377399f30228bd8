"""MLflow's UI on loopback, in this one process, with the sweeps' reports served beside it."""

import contextlib
import json
import logging
import os
import re
import socket
import warnings
from pathlib import Path

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from orchestrator.ledger import database
from orchestrator.ledger.folder import claim, is_running
from orchestrator.reports.links import (
    ALL_ARMS,
    PORT_FILE,
    is_local,
    local_link,
    runs_page,
    with_view,
)
from orchestrator.tracking.experiment import find_experiment
from orchestrator.tracking.front_page import VIEW_TAG
from orchestrator.tracking.mirror import Tracker
from orchestrator.tracking.problems import describe
from orchestrator.tracking.store import ARTIFACTS, DATABASE, local_database
from trainables.errors import InputError
from trainables.folders import replace_file

logger = logging.getLogger(__name__)

HOST = "127.0.0.1"
LINKING = ("report.md", "details.md", "report.html")
# A fresh browser would get MLflow's pages for GenAI, and then a run table without scores. Its
# router fires no event, so the address is polled. After a reload MLflow ignores a saved view and
# shows the columns that the browser remembers, so the view's are added to those.
FIRST_VISIT = r"""
localStorage["mlflow.workflowType_v1"] ??= '"machine_learning"';
localStorage["mlflow.assistant.fab.autoOpenedOnFirstLoad_v1"] = "true";
const beakerColumns = %s;
const beakerView = location.hash.match(/^#\/experiments\/(\d+)\/runs\?.*viewStateShareKey/)?.[1];
if (beakerView in beakerColumns) {
  const key = `MLflowLocalStorage-1.1-ExperimentPage-["${beakerView}"]-ReactComponentState`;
  const state = JSON.parse(localStorage[key] ?? "{}");
  const columns = beakerColumns[beakerView].concat(state.selectedColumns ?? []);
  state.selectedColumns = [...new Set(columns)];
  localStorage[key] = JSON.stringify(state);
}
setInterval(() => {
  const [, id, query] = location.hash.match(/^#\/experiments\/(\d+)\/runs(\?.*)?$/) ?? [];
  if (!(id in beakerColumns) || localStorage["beaker.seen." + id]) return;
  localStorage["beaker.seen." + id] = "true";
  if (!/viewStateShareKey|searchFilter=[^&]/.test(query)) location.replace(`%s`);
}, 100);
"""


def sweep_folders(out: Path) -> list[Path]:
    """Return the sweeps in `out`, the most recently written last."""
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

    stale = [chosen] if (out / DATABASE).exists() else folders
    try:
        uri = local_database(out)
    except MlflowException as error:
        raise InputError(f"{describe(error, None).cause}.") from None
    port = listener.getsockname()[1]
    origin = f"http://{HOST}:{port}"
    replace_file(out / PORT_FILE, str(port))  # for the reports of sweeps that are running
    for folder in folders:
        _relink(folder, origin)
    for folder in stale:
        _bring_up_to_date(folder)
    experiment = find_experiment(uri, sweep_id)
    print(
        f"{origin}/{with_view(runs_page(experiment), ALL_ARMS) if experiment else ''}", flush=True
    )
    logger.info("Serving MLflow for %s. Stop it with Ctrl-C.", chosen)
    _run_server(out, uri, listener)


def _bring_up_to_date(folder: Path) -> None:
    if not is_running(folder):  # a driver does this itself
        with claim(folder), database.Ledger(folder) as ledger:
            tracker = Tracker(folder, None)
            tracker.close()
            tracker.publish(ledger)


def _relink(folder: Path, origin: str) -> None:
    """Point the links in a sweep's reports at this port, which later reports will keep."""
    if is_running(folder):
        return
    with contextlib.suppress(InputError, OSError), claim(folder):
        with database.Ledger(folder) as ledger:
            old, new = ledger.fact("mlflow_link", ""), local_link(ledger.fact("id"), origin)
        if old == new or (old and not is_local(old)):
            return
        for page in (folder / name for name in LINKING if old and (folder / name).exists()):
            replace_file(page, page.read_text(encoding="utf-8").replace(old, new))
        with database.Ledger(folder, write=True) as ledger:
            ledger.set_facts(mlflow_link=new)


def _folder_of(out: Path, sweep_id: str) -> Path | None:
    """Find a sweep by its id or, as some stored links give it, by its name."""
    for folder in sweep_folders(out):
        with contextlib.suppress(InputError), database.Ledger(folder) as ledger:
            if sweep_id in (ledger.fact("id"), folder.name):
                return folder
    return None


def _scored_experiments(uri: str) -> dict[str, str]:
    """Map each sweep's id to its experiment's, if that has our saved views."""
    found = MlflowClient(uri).search_experiments()
    return {e.tags["beaker.sweep"]: e.experiment_id for e in found if VIEW_TAG + ALL_ARMS in e.tags}


def _score_columns(uri: str) -> dict[str, list[str]]:
    """Map each experiment's id to the columns of its saved view, if it has ours."""
    views = {
        experiment.experiment_id: experiment.tags.get(VIEW_TAG + ALL_ARMS)
        for experiment in MlflowClient(uri).search_experiments()
    }
    return {id_: json.loads(view)["selectedColumns"] for id_, view in views.items() if view}


def _run_server(out: Path, uri: str, listener: socket.socket) -> None:
    # What `mlflow server` would pass to its workers, of which it starts four and a job runner.
    os.environ["_MLFLOW_SERVER_FILE_STORE"] = os.environ["_MLFLOW_SERVER_REGISTRY_STORE"] = uri
    os.environ["_MLFLOW_SERVER_ARTIFACT_ROOT"] = str(out.absolute() / ARTIFACTS)
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    warnings.filterwarnings("ignore", message="starlette.middleware.wsgi")
    import uvicorn
    from mlflow.server import app as flask_app
    from mlflow.server.fastapi_app import app
    from starlette.requests import Request
    from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
    from starlette.routing import Route

    gone = PlainTextResponse(f"This sweep is no longer in {out}.", 404)

    def report(request: Request) -> Response:
        if not (folder := _folder_of(out, sweep_id := request.path_params["id"])):
            return gone
        if not (folder / "report.html").exists():
            return PlainTextResponse("No report yet. Run: orchestrate report SWEEP_DIR", 404)
        page = (folder / "report.html").read_text(encoding="utf-8")
        here = f'"/sweeps/{sweep_id}?'
        return HTMLResponse(re.sub(rf'"http://[\d.:]+{re.escape(here[1:])}', here, page))

    def runs(request: Request) -> Response:
        sweep_id = request.path_params["id"]
        if sweep_id not in _scored_experiments(uri) and (folder := _folder_of(out, sweep_id)):
            _bring_up_to_date(folder)
        if not (experiment := _scored_experiments(uri).get(sweep_id)):
            return gone
        return RedirectResponse(f"/#/experiments/{experiment}/runs?{request.url.query}")

    def index(request: Request) -> Response:
        page = (Path(flask_app.static_folder) / "index.html").read_text(encoding="utf-8")
        known = json.dumps(_score_columns(uri)).replace("<", r"\u003c")
        script = FIRST_VISIT % (known, with_view(runs_page("${id}"), ALL_ARMS))
        return HTMLResponse(page.replace("<head>", f"<head><script>{script}</script>", 1))

    app.router.routes[:0] = [
        Route("/", index),
        Route("/reports/{id}", report),
        Route("/sweeps/{id}", runs),
    ]
    uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])
