"""`submit`, `status` and `cancel` under a real Slurm, in namespaces that reach no network."""

import contextlib
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from itertools import pairwise
from pathlib import Path

import psutil
import pytest

from benchmarks.slurm import NEEDS, is_available, private_slurm

pytestmark = [pytest.mark.full, pytest.mark.timeout(2400)]

SCRIPT = """
import json, os, pathlib, signal, sys, time
out, journal, seed = pathlib.Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))  # as if it were done
first = int((out / "epoch").read_text()) if (out / "epoch").exists() else 0
start = {"event": "start", "seed": seed, "epoch": first, "gpu": os.environ["CUDA_VISIBLE_DEVICES"]}
print(json.dumps(start), file=open(journal, "a"), flush=True)
for epoch in range(first, 10):
    time.sleep(1.5)
    (out / "next").write_text(str(epoch + 1))
    print(json.dumps({"epoch": epoch, "val/score": epoch + seed % 100 / 1000}), flush=True)
    (out / "next").rename(out / "epoch")
"""


class Queue:
    """A user on the login node, and an administrator who makes trouble."""

    def __init__(self, slurm, project):
        self.slurm, self.project, self.finished = slurm, project, {}
        self.folder = project.sweep_folder

    def orchestrate(self, *words, status=0):
        command = [*self.slurm.prefix, sys.executable, "-m", "orchestrator", *map(str, words)]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done.stdout + done.stderr

    def jobs(self, role, *states):
        ours = (job for job in self.slurm.jobs() if job["JobName"].endswith(f"-{role}"))
        return [job for job in ours if not states or job["JobState"] in states]

    def queued(self):
        return self.slurm.run("squeue", "--noheader", "--format=%j").split()

    def occupy(self, *options):
        words = ["--parsable", "--job-name=other", "-o/dev/null", "--wrap=sleep 9999"]
        return self.slurm.run("sbatch", *options, *words)

    def log(self, role="driver"):
        return "".join(log.read_text() for log in sorted(self.folder.glob(f"slurm/{role}-*.log")))

    def until(self, condition, seconds=400):
        deadline = time.monotonic() + seconds
        while not (outcome := condition()):
            assert time.monotonic() < deadline, self.log() + self.log("worker")
            time.sleep(1)
        return outcome

    def goes_on(self):
        """Wait until two workers are running and a further trial has finished."""
        count = self.check_finished_trials()
        self.until(lambda: len(self.jobs("worker", "RUNNING")) == 2)
        self.until(lambda: self.check_finished_trials() > count)

    def check_finished_trials(self):
        trials = {trial.id: trial for trial in self.project.trials(self.folder) if trial.finished}
        assert {id_: trials.get(id_) for id_ in self.finished} == self.finished
        assert {trial.state for trial in trials.values()} <= {"complete"}, self.log()
        self.finished = trials
        return len(trials)

    def set_time_limit(self, job, more_seconds):
        hours, minutes, seconds = map(int, job["RunTime"].split(":"))
        limit = hours * 60 + minutes + math.ceil((seconds + more_seconds) / 60)
        self.slurm.run("scontrol", "update", f"JobId={job['JobId']}", f"TimeLimit={limit}")

    def processes(self, *words):
        found = []
        for process in self.slurm.process.children(recursive=True):
            with contextlib.suppress(psutil.Error):
                line = " ".join(process.cmdline())
                found += [process] if all(word in line for word in words) else []
        return found


@pytest.fixture
def queue(project, tmp_path, monkeypatch):
    if not is_available():
        pytest.skip(NEEDS)
    # Notes when a driver asks for the queue.
    note = f'[ -z "$ORCHESTRATE_SUBMISSION" ] || date +%s >> {tmp_path}/queries'
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/squeue").write_text(f'#!/bin/sh\n{note}\nexec {shutil.which("squeue")} "$@"')
    (tmp_path / "bin/squeue").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    with private_slurm() as slurm:
        yield Queue(slurm, project)


def write_script(project, tmp_path):
    project.journal_file = tmp_path / "journal"
    (project.folder / "train.py").write_text(SCRIPT)
    project.spec_file.write_text(
        f"command: python train.py {{out}} {project.journal_file} {{seed}}\n"
        "objective: {metric: score, mode: max}\nseeds: 500\n"
    )


@pytest.mark.parametrize("kind", ["script", "minbert"])
def test_a_sweep_finishes_through_every_trouble_of_a_queue(
    queue, project, tmp_path, tiny_bert, monkeypatch, kind
):
    submit, worker = ["submit", "toy.yaml", "--workers=2"], ["--", "--gpus=1", "--time=60"]
    if kind == "script":
        write_script(project, tmp_path)
    else:
        base = {"model": tiny_bert, "tasks": ["sst"], "device": "cpu", "finetune": {"epochs": 12}}
        project.spec_file.write_text(json.dumps({"seeds": 500, "base": base}))
        queue.folder = project.resolve(sample=True).folder  # which also fetches the model
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
        submit.append("--sample")

    # The queue is full at first, and the user goes on editing.
    others = [queue.occupy("--gpus=1") for _ in range(2)]
    assert "You can log out" in queue.orchestrate(*submit, *worker)
    assert "already" in queue.orchestrate(*submit, *worker, status=2)
    edited = [file for file in (project.spec_file, project.folder / "train.py") if file.exists()]
    written = {file: file.read_text() for file in edited}
    for file in edited:
        file.write_text("half: [an edit")
    queue.until(lambda: len(queue.jobs("worker", "PENDING")) == 2)
    shown = queue.until(
        lambda: "Resources" in (s := queue.orchestrate("status", queue.folder)) and s
    )
    assert shown.count("pending") == 2

    # Trials start with the first worker.
    queue.slurm.run("scancel", others[0])
    queue.until(queue.check_finished_trials)
    queue.slurm.run("scancel", others[1])
    queue.goes_on()

    # A worker is preempted.
    urgent = queue.occupy("--gpus=1", "--partition=urgent")
    queue.until(lambda: queue.jobs("worker", "PREEMPTED") and queue.jobs("worker", "PENDING"))
    queue.slurm.run("scancel", urgent)
    queue.goes_on()

    # A worker reaches its time limit.
    queue.set_time_limit(queue.jobs("worker", "RUNNING")[0], 0)
    queue.until(lambda: queue.jobs("worker", "TIMEOUT"))
    queue.goes_on()

    # The driver reaches its own, and is then killed. It keeps its workers through both.
    workers = [job["JobId"] for job in queue.jobs("worker")]
    queue.set_time_limit(queue.jobs("driver")[0], 70)
    queue.until(lambda: queue.jobs("driver")[0]["Restarts"] == "1")
    queue.slurm.run(
        "scontrol", "update", f"JobId={queue.jobs('driver')[0]['JobId']}", "TimeLimit=60"
    )
    queue.until(lambda: "Workers of the last driver" in queue.log())
    queue.goes_on()
    [sweep] = queue.processes("orchestrator.cli import main")
    sweep.kill()
    queue.until(lambda: queue.log().count("Workers of the last driver") == 2)
    queue.goes_on()
    assert [job["JobId"] for job in queue.jobs("worker")] == workers
    times = list(map(int, (tmp_path / "queries").read_text().split()))
    assert all(later - earlier >= 119 for earlier, later in pairwise(times))

    # The driver's whole job is killed, and the workers end by themselves.
    [sweep] = queue.processes("orchestrator.cli import main")
    for process in (sweep.parent(), sweep):
        process.kill()
    queue.until(lambda: not queue.queued(), seconds=180)
    assert queue.log("worker").count("the driver is gone") == 2
    assert "stopped" in queue.orchestrate("status", queue.folder)

    for file, text in written.items():
        file.write_text(text)
    queue.check_finished_trials()
    seeds = len(project.trials(queue.folder)) + 1
    queue.orchestrate(*submit, f"--set=seeds={seeds}", *worker)
    queue.until(lambda: not queue.queued())
    assert queue.check_finished_trials() == seeds
    assert queue.jobs("driver")[-1]["JobState"] == "COMPLETED"
    assert (queue.folder / "report.md").exists()
    assert not [path for path in queue.folder.glob("slurm/*") if path.suffix != ".log"]
    assert not queue.processes("ray")
    assert "Traceback" not in queue.log() + queue.log("worker")
    logs = "".join(log.read_text() for log in queue.folder.glob("logs/*"))
    assert "preempted or ran out of time" in logs
    assert "worker died" not in logs
    trials = queue.finished.values()
    assert len({trial.steps for trial in trials}) == 1
    if kind == "script":
        assert [t.objective for t in trials] == [9 + t.seed % 100 / 1000 for t in trials]
        starts = project.journal("start")
        anew = Counter(start["seed"] for start in starts if not start["epoch"])
        assert any(start["epoch"] for start in starts)  # from a checkpoint
        # Only the eight attempts that were cut off are repeated.
        assert (len(anew), len(starts) <= seeds + 8) == (seeds, True)
        assert {start["gpu"] for start in starts} == {"0"}


def test_a_refused_job_fails_at_once_and_dying_workers_are_given_up(queue, project, monkeypatch):
    project.write()
    said = queue.orchestrate("submit", "toy.yaml", "--", "--partition=none", status=2)
    assert "invalid partition specified: none" in said
    said = queue.orchestrate("submit", "toy.yaml", "--driver=--gpus=9", status=2)
    assert "the driver's job" in said
    assert "Requested node configuration is not available" in said
    assert not queue.folder.exists()

    broken = project.folder.parent / "broken"
    broken.mkdir()
    (broken / "sitecustomize.py").write_text(
        "import os, sys\nif 'worker' in sys.orig_argv: os.write(2, b'no libcuda\\n'); os._exit(1)"
    )
    monkeypatch.setenv("PYTHONPATH", str(broken))
    monkeypatch.setenv("ORCHESTRATE_SLURM_QUERY_INTERVAL", "5s")
    queue.orchestrate("submit", "toy.yaml", "--workers=8")
    queue.until(lambda: not queue.queued())
    assert 3 < len(queue.jobs("worker")) <= 9  # three trials, so three workers, at most three times
    assert "no libcuda" in queue.orchestrate("status", queue.folder)


# It becomes the user after its imports, since that user may be unable to read this Python.
JOIN = """
import os, sys
from ray._raylet import GcsClient
os.setuid(int(sys.argv[2]))
GcsClient(address=sys.argv[1]).internal_kv_get(b"any", None)
"""
NOBODY = 65534


def test_another_user_is_kept_out_and_cancel_ends_only_the_sweeps_jobs(queue, project, tmp_path):
    write_script(project, tmp_path)
    with tempfile.TemporaryDirectory(dir="/tmp") as public:
        Path(public).chmod(0o755)
        queue.folder = Path(public, "toy")
        queue.occupy()
        secret = "--tracking-uri=http://me:hunter2@127.0.0.1:9"
        words = ["toy.yaml", "--workers=3", f"--out={public}", secret]
        queue.orchestrate("submit", *words, "--", "--nodelist=one")
        queue.until(lambda: queue.log().count("has joined") == 3)  # three nodes on one host

        [token] = queue.folder.glob("slurm/*/token")
        as_nobody = {"user": NOBODY, "group": NOBODY, "extra_groups": [], "text": True}
        address = subprocess.check_output(["cat", token.with_name("address")], **as_nobody)
        assert "denied" in subprocess.run(["cat", token], capture_output=True, **as_nobody).stderr
        assert not queue.processes(token.read_text()) + queue.processes("hunter2")
        assert token.read_text() not in str(
            [process.environ() for process in queue.processes("ray")]
        )
        files = [file for file in queue.folder.rglob("*") if file.is_file()]
        assert not any(b"hunter2" in file.read_bytes() for file in files)

        def join(user, *variables):
            words = [
                "HOME=/nonexistent",
                *variables,
                sys.executable,
                "-c",
                JOIN,
                address,
                str(user),
            ]
            return subprocess.run([*queue.slurm.prefix, *words], capture_output=True, text=True)

        assert join(0, "RAY_AUTH_MODE=token", f"RAY_AUTH_TOKEN_PATH={token}").returncode == 0
        assert "AuthenticationError" in join(NOBODY, "RAY_AUTH_MODE=disabled").stderr
        assert (
            "AuthenticationError" in join(NOBODY, "RAY_AUTH_MODE=token", "RAY_AUTH_TOKEN=x").stderr
        )

        copy = shutil.copytree(queue.folder, tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))
        assert "no jobs" in queue.orchestrate("cancel", copy)
        assert len(queue.queued()) == 5
        assert "Cancelled jobs" in queue.orchestrate("cancel", queue.folder)
        queue.until(lambda: queue.queued() == ["other"], seconds=90)
        assert not token.parent.exists()
        assert {trial.state for trial in project.trials(queue.folder)} <= {"running", "complete"}
