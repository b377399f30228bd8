"""Fixtures: a user's project folder with ways to sweep it, and servers on loopback."""

import contextlib
import json
import math
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest

from orchestrator.environment import set_defaults
from orchestrator.errors import SweepError
from orchestrator.execution.backend import SerialBackend
from orchestrator.execution.stopping import StopSignal
from orchestrator.ledger.database import Ledger
from orchestrator.planning.resolution import Request, resolve
from orchestrator.sweep import RunOptions, open_sweep, run_missing

set_defaults()


class StopAfter(StopSignal):
    def __init__(self, steps):
        super().__init__()
        self.left = math.inf if steps is None else steps

    def check(self):
        self.left -= 1
        if self.left < 0:
            raise SweepError("killed", 137)


class Project:
    """A user's folder with the toy trainables, and ways to run a sweep in it."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.monkeypatch = folder, monkeypatch
        self.spec_file, self.sweep_folder = folder / "toy.yaml", folder / "runs" / "toy"
        self.journal_file = folder.parent / "journal"  # outside, or each trial would get its own
        self.processes = []
        shutil.copy(Path(__file__).with_name("toys.py"), folder)

    def write(self, trainable="hill", base=None, **spec):
        defaults = {
            "trainable": f"toys.py:{trainable}",
            "objective": {"metric": "accuracy"},
            "base": {"journal": str(self.journal_file)} | (base or {}),
            "seeds": 3,
            "reuse": True,  # the quickest, and on the serial back end in this process
        }
        self.spec_file.write_text(json.dumps(defaults | spec, indent=1))

    def resolve(self, *overrides, **request):
        return resolve(
            Request(self.spec_file, self.folder / "runs", overrides=overrides, **request)
        )

    def drive(self, *overrides, steps=None, retry_failed=False, accept_changes=False, **request):
        """Run the sweep on the serial back end, without MLflow or reports. With `steps`, stop
        after that many replies of a worker, before the driver has heard the last."""
        options = RunOptions(None, retry_failed, accept_changes, StopAfter(steps))
        with open_sweep(self.resolve(*overrides, **request), options) as (sweep, ledger):
            run_missing(sweep, ledger, SerialBackend(), options.stop)
        return self.trials(sweep.folder)

    def git(self, *words):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", *words]
        return subprocess.check_output(command, cwd=self.folder, text=True).strip()

    def commit(self):
        """Commit all but the sweeps, in a new repository if need be, and return the commit."""
        if not (self.folder / ".git").exists():
            self.git("init", "-qb", "main")
            (self.folder / ".git" / "info" / "exclude").write_text("runs\ntoy.yaml\noutput-*\n")
        self.git("add", "-A")
        self.git("commit", "-qm", "A change")
        return self.git("rev-parse", "HEAD")

    def start(self, *arguments, env=None):
        output = self.folder / f"output-{len(self.processes)}"
        command = [sys.executable, "-m", "orchestrator", *map(str, arguments)]
        with (
            output.with_suffix(".out").open("w") as out,
            output.with_suffix(".err").open("w") as err,
        ):
            process = subprocess.Popen(
                command, stdout=out, stderr=err, env=os.environ | (env or {})
            )
        process.output = output
        self.processes.append(process)
        return process

    def finish(self, process, status=0):
        """Its stdout and stderr."""
        process.wait(timeout=600)
        out, err = (process.output.with_suffix(end).read_text() for end in (".out", ".err"))
        assert process.returncode == status, err
        assert "Traceback" not in err
        return out, err

    def run(self, *arguments, status=0, env=None):
        return self.finish(self.start(*arguments, env=env), status)

    def trials(self, folder=None):
        with Ledger(folder or self.sweep_folder) as ledger:
            return ledger.trials()

    def table(self, name, folder=None):
        return pd.read_csv((folder or self.sweep_folder) / f"{name}.csv")

    def journal(self, event):
        lines = self.journal_file.read_text().splitlines() if self.journal_file.exists() else []
        return [entry for entry in map(json.loads, lines) if entry["event"] == event]

    def mlflow_runs(self, uri=None, name="toy"):
        from mlflow import MlflowClient

        from orchestrator.tracking.store import local_database

        client = MlflowClient(uri or local_database(self.folder / "runs"))
        return client, client.search_runs([client.get_experiment_by_name(name).experiment_id])

    @staticmethod
    def is_alive(pid):
        with contextlib.suppress(psutil.NoSuchProcess):  # it may go between any two calls
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        return False

    @staticmethod
    def wait_for(condition, seconds=240):
        deadline = time.monotonic() + seconds
        while not (outcome := condition()):
            assert time.monotonic() < deadline, "waited in vain"
            time.sleep(0.05)
        return outcome


@pytest.fixture
def project(tmp_path, monkeypatch):
    folder = tmp_path / "a project?%20"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    project = Project(folder, monkeypatch)
    yield project
    for process in project.processes:
        process.kill()
        process.wait()


@pytest.fixture
def sweep(project):
    """Writes train.py and other files, and sweeps it, or the `command`, on the serial back end."""

    def run(code="", files=(), overrides=(), accept_changes=False, **spec):
        for name, text in (({"train.py": code} if code else {}) | dict(files)).items():
            (project.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (project.folder / name).write_text(text)
        if code or spec:
            usual = {"objective": {"metric": "score", "mode": "max"}, "seeds": 1}
            usual |= {} if "command" in spec else {"trainable": "train.py:train"}
            project.spec_file.write_text(json.dumps(usual | spec, indent=1))
        return project.drive(*overrides, accept_changes=accept_changes)

    return run


class Server:
    """A program of the test's own, on a free port of loopback."""

    def __init__(self, command, folder):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.command = [*command, "--host", "127.0.0.1", "--port", str(self.port)]
        self.folder, self.process = folder, None

    def start(self):
        env = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        with (self.folder / "server.log").open("a") as log:
            self.process = subprocess.Popen(
                self.command, cwd=self.folder, env=env, stdout=log, stderr=log, process_group=0
            )
        return self

    def wait(self):
        def answers():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        Project.wait_for(answers)
        return self

    def kill(self):
        if self.process and self.process.poll() is None:
            family = psutil.Process(self.process.pid).children(recursive=True)
            os.killpg(self.process.pid, 9)
            self.process.wait()
            psutil.wait_procs(family, timeout=2)


@pytest.fixture
def mlflow_server(tmp_path):
    """Not started yet. Its schema is made first, which MLflow could not survive a kill in."""
    from orchestrator.tracking.store import local_database

    store = ["--backend-store-uri", local_database(tmp_path), "--workers", "1"]
    server = Server([sys.executable, "-m", "mlflow", "server", *store], tmp_path)
    yield server
    server.kill()


@pytest.fixture
def s3_server(tmp_path):
    server = Server([sys.executable, "-m", "moto.server"], tmp_path).start()
    yield server.wait()
    server.kill()
