"""MLflow tells the same story as the report."""

import contextlib
import http.client
import http.server
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from orchestrator.execution.backend import SerialBackend
from orchestrator.sweep import RunOptions, run
from orchestrator.tracking import mirror, store
from orchestrator.tracking.experiment import curve_points
from orchestrator.tracking.front_page import _with_links_in_mlflow
from orchestrator.tracking.mirror import Tracker
from orchestrator.tracking.ui import serve
from trainables.errors import InputError

LR = {"lr": {"loguniform": [1e-4, 1]}}


@pytest.mark.parametrize("progress", [True, False])
def test_a_final_update_that_repeats_the_best_epoch_is_no_point_of_the_curve(progress):
    epochs = [{"epoch": n, "val/a": score} for n, score in enumerate([0.5, 0.9, 0.7], 1)]
    updates = [e | {"progress": e["epoch"] / 3} if progress else e for e in epochs]
    final = epochs[1] | {"final": True, "heldout/a": 0.8} | ({"progress": 1.0} if progress else {})
    assert list(curve_points([*updates, final])) == [*epochs, {"heldout/a": 0.8}]
    assert list(curve_points([*updates[:2], updates[2] | {"final": True}])) == epochs


@pytest.mark.slow
def test_scores_equal_trials_csv_and_old_runs_are_filtered_out_after_a_move(project):
    project.write(ablate={"kind": ["bold", "careful"]}, search=LR, trials=7, appeal=False)
    run(project.resolve(), RunOptions(), SerialBackend())
    shutil.move("runs", "moved")
    sweep = project.resolve("seeds=2", "ablate.kind=[bold]")
    sweep = type(sweep)(**vars(sweep) | {"folder": Path("moved/toy").absolute()})
    trials = run(sweep, RunOptions(), SerialBackend())[1].trials
    assert not Path("runs").exists()
    shutil.move("moved", "runs")

    client, runs = project.mlflow_runs()
    experiment = client.get_experiment_by_name("toy")
    view = json.loads(experiment.tags["mlflow.sharedViewState.scores"])
    shown = client.search_runs([experiment.experiment_id], view["searchFilter"])
    current = trials[~trials["superseded"]]
    assert (len(runs), len(shown), "pruned" in set(current["state"])) == (20, 9, True)
    for key in ("val/accuracy", "heldout/accuracy"):
        scores = {run.data.tags["trial"]: run.data.metrics[f"result/{key}"] for run in shown}
        assert scores == dict(zip(current["trial"], current[key], strict=True))
    column = next(name for name in view["selectedColumns"] if "heldout" in name).split("`")[1]
    assert {run.data.tags["trial"]: run.data.metrics[column] for run in shown} == scores
    [first] = [run.info.run_id for run in runs if run.data.tags["trial"] == "1"]
    table = Path(client.download_artifacts(first, "report/table.md", project.folder / "runs"))
    assert table.read_text() == Path("runs/toy/table.md").read_text()
    assert f"{first}/artifacts/report" in experiment.tags["mlflow.note.content"]


@pytest.mark.slow
def test_a_trial_that_drew_again_has_one_run_with_its_last_params(project):
    from orchestrator.ledger.database import Ledger
    from orchestrator.tracking.experiment import Experiment
    from orchestrator.tracking.store import local_database

    project.write(search=LR, trials=1, seeds=1)
    trial = project.drive()[0]
    for _ in range(2):
        with Ledger(project.sweep_folder) as ledger:
            Experiment(local_database(Path("runs")), ledger).show(trial, stopped=True)
        trial.rejected, trial.params = [trial.params], {"lr": 0.5}
    assert [run.data.params["lr"] for run in project.mlflow_runs()[1]] == ["0.5"]


@contextlib.contextmanager
def refusing_server(status, code, message):
    class Refuse(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(status)
            self.end_headers()
            body = json.dumps({"error_code": code, "message": message}) if code else message
            self.wfile.write(body.encode())

        do_GET = do_POST

    with http.server.HTTPServer(("127.0.0.1", 0), Refuse) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://me:secret@127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ((401, None, "You are not authenticated."), "MLFLOW_TRACKING_USERNAME"),
        ((403, None, "Permission denied"), "denies permission"),
        ((403, "PERMISSION_DENIED", "no"), "denies permission"),
        ((400, "INVALID_PARAMETER_VALUE", "must be an absolute path"), "MLFLOW_EXPERIMENT_NAME"),
    ],
)
def test_a_servers_refusal_is_named_and_not_called_temporary(project, caplog, answer, words):
    project.write(seeds=1)
    project.drive()
    with refusing_server(*answer) as uri:
        Tracker(project.sweep_folder, uri).close()
    assert words in caplog.text
    assert "when that is mended" in caplog.text
    assert "secret" not in caplog.text


@pytest.mark.slow
def test_a_file_store_an_absolute_name_and_a_newer_schema(project, caplog, monkeypatch):
    project.write(seeds=1)
    project.drive()
    monkeypatch.delenv("MLFLOW_ALLOW_FILE_STORE", raising=False)
    Tracker(project.sweep_folder, "file:mlruns").close()
    assert "no longer writes to a folder" in caplog.text
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "/Users/me/toy")
    Tracker(project.sweep_folder, None).close()
    assert len(project.mlflow_runs(name="/Users/me/toy")[1]) == 1
    shutil.copytree("runs", "newer")
    with contextlib.closing(sqlite3.connect("newer/mlflow.db")) as db, db:
        db.execute("UPDATE alembic_version SET version_num = 'from-the-future'")
    with pytest.raises(InputError, match="another release of MLflow"):
        serve(Path("newer"), None, 0)


@pytest.mark.slow
def test_a_second_store_is_a_copy_of_an_empty_one_and_keeps_to_its_own_folder(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        client = store.MlflowClient(store.local_database(tmp_path / name))
        [default] = client.search_experiments()
        assert default.artifact_location == store.artifact_root(tmp_path / name)
        client.create_experiment("mine")
    assert store.Cache().has("mlflow", store.VERSION)


@pytest.mark.slow
def test_a_store_is_made_without_a_cache(tmp_path, monkeypatch):
    (tmp_path / "a file").touch()
    monkeypatch.setenv("ORCHESTRATE_CACHE_DIR", str(tmp_path / "a file"))
    assert store.MlflowClient(store.local_database(tmp_path)).search_experiments()


@pytest.mark.slow
def test_the_mirror_pauses_when_its_time_is_used_and_catches_up_at_the_end(project, monkeypatch):
    from orchestrator.tracking.experiment import Experiment

    project.write(seeds=6)
    trials, shown, show = project.drive(), [], Experiment.show
    monkeypatch.setattr(mirror, "SYNC_SECONDS", 600)
    monkeypatch.setattr(mirror, "WORK_SECONDS", 0.002)
    monkeypatch.setattr(
        Experiment,
        "show",
        lambda *all, stopped: shown.append(stopped) or show(*all, stopped=stopped),
    )
    tracker = Tracker(project.sweep_folder, None)
    tracker.changed(trials[0])
    project.wait_for(lambda: shown, seconds=120)
    time.sleep(0.5)
    tracker.close()
    assert shown.count(False) < 3
    assert [run.info.status for run in project.mlflow_runs()[1]] == ["FINISHED"] * 6


@contextlib.contextmanager
def troubled_proxy(port, troubles):
    """Passes requests on to a real server. Uploads of weights first meet each of the troubles."""

    class Pass(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if "Transfer-Encoding" in self.headers:  # as an empty file is sent
                assert self.rfile.read(5) == b"0\r\n\r\n"
                del self.headers["Transfer-Encoding"]
            trouble = troubles.pop(0) if troubles and self.path.endswith("weights") else None
            if trouble == "busy":
                return self.send_error(503)
            time.sleep(6 if trouble == "slow" else 0)
            server = http.client.HTTPConnection("127.0.0.1", port)
            server.request(self.command, self.path, body, dict(self.headers))
            answer = server.getresponse()
            self.send_response(answer.status)
            self.end_headers()
            return self.wfile.write(answer.read())

        do_POST = do_PUT = do_PATCH = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Pass) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_port}"
        proxy.shutdown()


@pytest.mark.full
def test_an_upload_of_weights_outlasts_a_busy_and_a_slow_server(project, mlflow_server):
    script = """
import pathlib, sys
from orchestrator import environment
environment.DEFAULTS["MLFLOW_HTTP_REQUEST_TIMEOUT"] = "5"
environment.set_defaults()
from orchestrator.ledger.database import Ledger
from orchestrator.tracking.logged_model import log_model
with Ledger(folder := pathlib.Path("runs/toy")) as ledger:
    trial = ledger.trial(1)
log_model(folder, pathlib.Path("model"), trial, sys.argv[1])
"""
    project.write(seeds=1)
    project.drive()
    Path("model").mkdir()
    Path("model/weights").write_bytes(weights := bytes(range(256)) * 1000)
    env = {k: v for k, v in os.environ.items() if not k.startswith("MLFLOW_HTTP_")}
    troubles = ["busy", "slow", "not met"]
    with troubled_proxy(mlflow_server.start().wait().port, troubles) as uri:
        subprocess.run([sys.executable, "-c", script, uri], check=True, env=env)
    [stored] = mlflow_server.folder.glob("mlartifacts/**/weights")
    assert (stored.read_bytes(), troubles) == (weights, ["not met"])


def test_the_uploaded_report_has_no_link_to_a_file_that_mlflow_lacks():
    page = "| . | [\\[a\\].py (+1)](diffs/a-b.diff) |\n\n[details.md](details.md): Cost.\n"
    assert "](" not in _with_links_in_mlflow(page, "1", "run")
