"""Kill the driver, its workers and the MLflow server at seeded random moments."""

import contextlib
import os
import random
import shlex
import subprocess
import sys
import time
from collections import Counter

import psutil
import pytest

from orchestrator import InputError

pytestmark = pytest.mark.slow


def family(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(process.pid).children(recursive=True)
    return []


def strays(folder):
    """Every process that the driver starts inherits its working folder."""
    found = psutil.process_iter(["cwd"])
    return [p for p in found if p.info["cwd"] == str(folder) and p.pid != os.getpid()]


class Ordeal:
    def __init__(self, project, server, luck):
        self.project, self.server, self.luck = project, server, luck
        self.kills, self.finished, self.starts = Counter(), {}, {}

    def sweep(self, name, kills):
        """Run one sweep to its end, with at most this many kills."""
        self.folder, self.finished, self.starts = self.project.folder / "runs" / name, {}, {}
        self.project.journal_file.unlink(missing_ok=True)
        self.command = ["sweep", "toy.yaml", "--name", name, "--tracking-uri", self.server.url]
        self.driver = self.project.start(*self.command)
        for target in kills:
            if not getattr(self, target)():
                break
            self.kills[target] += 1
            self.check_nothing_is_lost_or_rerun()
        self.server.wait()
        if "MLflow lacks" in self.project.finish(self.driver)[1]:
            self.project.run(*self.command)
        self.check_nothing_is_lost_or_rerun()

    def until(self, condition):
        self.project.wait_for(lambda: condition() or self.driver.poll() is not None)
        return self.driver.poll() is None

    def in_mid_trial(self):
        seen = len(self.project.journal("start"))
        started = self.until(lambda: len(self.project.journal("start")) > seen)
        time.sleep(self.luck.uniform(0, 0.6))
        return started and self.driver.poll() is None

    def restart(self):
        self.driver.kill()
        self.driver.wait()
        self.project.wait_for(lambda: not strays(self.project.folder), seconds=90)
        self.check_nothing_is_lost_or_rerun()
        self.driver = self.project.start(*self.command)
        return True

    def driver_starting(self):
        time.sleep(self.luck.uniform(0.2, 6))
        return self.driver.poll() is None and self.restart()

    def driver_training(self):
        return self.in_mid_trial() and self.restart()

    def driver_reporting(self):
        table = self.folder / "trials.csv"
        table.unlink(missing_ok=True)
        self.until(table.exists)
        time.sleep(self.luck.uniform(0, 0.3))
        return self.driver.poll() is None and self.restart()

    def worker(self):
        if not self.in_mid_trial():
            return False
        pid = self.project.journal("start")[-1]["pid"]
        victims = [process for process in family(self.driver) if process.pid == pid]
        for victim in victims:
            victim.kill()
        return bool(victims)

    def mlflow(self):
        self.server.wait()
        time.sleep(self.luck.uniform(0, 3))
        self.server.kill()
        self.server.start()
        return True

    def check_nothing_is_lost_or_rerun(self):
        try:
            trials = {trial.id: trial for trial in self.project.trials(self.folder)}
        except InputError:  # killed before the ledger existed
            trials = {}
        starts = Counter(tuple(start["trial"][1:]) for start in self.project.journal("start"))
        assert {id_: trials.get(id_) for id_ in self.finished} == self.finished
        assert {key: starts[key] for key in self.starts} == self.starts
        self.finished = {id_: trial for id_, trial in trials.items() if trial.finished}
        keys = [(trial.params["lr"], trial.seed) for trial in self.finished.values()]
        self.starts = {key: starts[key] for key in keys}


LONG = [pytest.mark.full, pytest.mark.timeout(3600)]
ROUNDS = [pytest.param(20, 100 + n, id=f"round{n}-of-100", marks=LONG) for n in range(1, 6)]
FEW = [pytest.param(3, 3, id="3"), pytest.param(5, 5, id="5", marks=pytest.mark.full)]


@pytest.mark.parametrize(("kills", "seed"), [*FEW, *ROUNDS])
def test_no_kill_loses_or_repeats_a_finished_trial(project, mlflow_server, kills, seed):
    mlflow_server.start()
    search = {"lr": {"loguniform": [1e-4, 1]}}
    project.write(
        search=search,
        trials=6 if kills < 10 else 24,
        appeal=False,
        base={"sleep": 0.1},
        max_concurrent=1,
    )
    expected = [(t.params, t.state, t.metrics) for t in project.drive(name="straight")]
    ordeal = Ordeal(project, mlflow_server, random.Random(seed))
    kinds = ["driver_training", "worker", "driver_starting", "mlflow"]
    while ordeal.kills.total() < kills:
        count = kills - ordeal.kills.total() - 1
        targets = kinds if kills < 10 else ordeal.luck.choices(kinds, [2, 3, 2, 1], k=count)
        name = f"after-{ordeal.kills.total()}"
        ordeal.sweep(name, [*targets[:count], "driver_reporting"])

        trials = project.trials(ordeal.folder)
        assert [(t.params, t.state, t.metrics) for t in trials] == expected
        assert len(project.table("trials", ordeal.folder)) == len(trials)
        client, runs = project.mlflow_runs(mlflow_server.url, name)
        shown = sorted((int(run.data.tags["trial"]), run.data.tags["state"]) for run in runs)
        assert shown == [(trial.id, trial.state) for trial in trials]
        assert "RUNNING" not in {run.info.status for run in runs}
        points = [len(client.get_metric_history(run.info.run_id, "train/loss")) for run in runs]
        assert sum(points) == sum(trial.steps for trial in trials)
        project.wait_for(lambda: not strays(project.folder), seconds=90)
    print(dict(ordeal.kills))


def test_training_goes_on_while_mlflow_is_down_and_the_runs_follow_later(project, mlflow_server):
    project.write(seeds=4)
    command = [
        "sweep",
        "toy.yaml",
        "--tracking-uri",
        mlflow_server.url.replace("//", "//me:secret@"),
    ]
    _, err = project.run(*command)
    assert "MLflow lacks some runs" in err
    assert "secret" not in err
    mlflow_server.start().wait()
    assert "MLflow" not in project.run(*command)[1]
    assert len(project.mlflow_runs(mlflow_server.url)[1]) == len(project.journal("start")) == 4
    files = [file for file in project.sweep_folder.rglob("*") if file.is_file()]
    assert not any(b"secret" in file.read_bytes() for file in files)


@pytest.mark.full
def test_a_disk_that_really_fills_stops_the_sweep_and_it_resumes(project):
    project.write(seeds=8, max_concurrent=1, base={"sleep": 0.2})
    expected = [trial.metrics for trial in project.drive(name="straight")]
    project.journal_file.unlink()
    sweep = shlex.join(
        [sys.executable, "-m", "orchestrator", "sweep", "toy.yaml", "--out", "small"]
    )
    script = f"""
        mkdir small && mount -t tmpfs -o size=20m none small
        {sweep} 2> first & driver=$!
        until [ "$(grep -c end ../journal)" -ge 3 ]; do kill -0 $driver || exit 1; sleep 0.1; done
        cat /dev/zero > small/filler
        wait $driver; echo $? > status
        rm small/filler && {sweep} && cp -r small/toy resumed
    """
    subprocess.run(["unshare", "--map-root-user", "--mount", "sh", "-c", script], check=True)
    said = (project.folder / "first").read_text()
    assert (project.folder / "status").read_text() == "1\n"
    assert "the disk is full" in said
    assert "Traceback" not in said
    assert [trial.metrics for trial in project.trials(project.folder / "resumed")] == expected
    assert len(project.journal("start")) <= 9
