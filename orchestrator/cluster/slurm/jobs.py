"""What a sweep's Slurm jobs run: `python -m orchestrator.cluster.slurm.jobs ROLE SUBMISSION`."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from orchestrator.cluster import connection
from orchestrator.cluster.slurm.commands import SlurmError, requeue
from orchestrator.cluster.slurm.submission import (
    VARIABLE,
    WARNING_SECONDS,
    Instructions,
    Submission,
)
from orchestrator.errors import SweepError
from orchestrator.execution.stopping import StopSignal

MAX_RESTARTS = 3  # of a sweep whose process is killed, within one run of the driver's job
STOP_SECONDS = WARNING_SECONDS - 20  # for the sweep to stop and write its reports
MIN_RUN_SECONDS = 20  # a job that is warned sooner would be requeued for ever
PATIENCE_SECONDS = 300  # of a worker, for the next driver; Slurm holds a requeued job for 120 s
POLL_SECONDS = 1.0
# From these, Lightning and many scripts conclude that they are one rank of a distributed job.
RANK_VARIABLES = ("SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_NTASKS", "SLURM_NPROCS")

_ORCHESTRATE = (
    "import json, os, sys; from orchestrator.cli import main;"
    f"sys.argv[1:1] = json.loads(os.environ['{VARIABLE}'])[1]['words']; main()"
)


def driver(submission: Submission, instructions: Instructions) -> int:
    """Run the sweep in a process of its own, and return its exit status.

    At the warning before the job's time limit, stop the sweep and requeue the job. The workers
    stay for the next driver. SIGTERM may be a cancellation, so it ends them, but it leaves the
    submission open, in case it is a preemption after which Slurm requeues the job.
    """
    received: set[int] = set()
    for number in (signal.SIGUSR1, signal.SIGTERM):
        signal.signal(number, lambda number, _: received.add(number))
    started, status = time.monotonic(), 0
    for _ in range(1 + MAX_RESTARTS):
        if submission.is_over:
            break
        status = _run_sweep(submission, instructions, received)
        if status >= 0 or received:
            break
        _say(f"The sweep's process was killed by signal {-status}.")
    interrupted = bool(received) and (status < 0 or status == 128 + signal.SIGTERM)
    if interrupted and signal.SIGTERM in received:
        submission.end_workers()
        return 128 + signal.SIGTERM
    if interrupted and time.monotonic() - started < MIN_RUN_SECONDS:
        _say("stopped: the driver's time limit is too short. Raise its --time, with --driver.")
    elif interrupted:
        _say("This job is near its time limit. It requeues itself, and the sweep goes on.")
        try:
            requeue(os.environ["SLURM_JOB_ID"])
            return 0
        except SlurmError as error:
            _say(f"stopped: Slurm refuses to requeue it, so submit the sweep again. {error}")
    submission.end(spare_driver=True)
    return status if status >= 0 else 128 - status


def _run_sweep(submission: Submission, instructions: Instructions, received: set[int]) -> int:
    """Run `orchestrate` until it ends or a signal is received."""
    command = [sys.executable, "-P", "-u", "-c", _ORCHESTRATE]
    if not (began := submission.folder / "began").exists():
        began.write_text(str(time.time()))
    if instructions.time_limit:
        left = float(began.read_text()) + instructions.time_limit - time.time()
        command.append(f"--time-limit={max(left, 1):.0f}s")
    with subprocess.Popen(command) as sweep:
        while sweep.poll() is None and not received:
            time.sleep(0.1)
        sweep.terminate()
        if signal.SIGTERM in received:  # Slurm may kill this job before the sweep has stopped
            with contextlib.suppress(SlurmError):
                submission.end_workers()
        with contextlib.suppress(subprocess.TimeoutExpired):
            sweep.wait(STOP_SECONDS)
        sweep.kill()
    submission.address.unlink(missing_ok=True)
    return sweep.returncode


def worker(submission: Submission) -> int:
    """Be a node of the driver's cluster. If the driver makes way for another, start over."""
    for name in RANK_VARIABLES:
        os.environ.pop(name, None)
    stop = StopSignal()
    with stop.listening():
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (address := _address(submission)):
            if stop.received or submission.is_over:
                return 0
            if time.monotonic() > deadline:
                raise SweepError(f"no driver has come for {PATIENCE_SECONDS} s.")
            time.sleep(POLL_SECONDS)
        job = os.environ["SLURM_JOB_ID"]
        with connection.joined_node(address, submission.token, job, stop.check) as is_up:
            _say(f"Joined the cluster at {address}.")
            while _address(submission) == address and not stop.received:
                if not is_up():
                    raise SweepError("Ray has stopped on this node, or the driver is gone.")
                time.sleep(POLL_SECONDS)
        if stop.received:
            return 0
    # Ray keeps some state of the last cluster in this process.
    return os.execv(sys.executable, sys.orig_argv)


def _address(submission: Submission) -> str:
    try:
        return submission.address.read_text()
    except OSError:  # also a stale file handle, on NFS
        return ""


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def main(role: str, folder: str) -> int:
    # Where Slurm does not confine a job, it would otherwise see other people's GPUs.
    if not connection.slurm_gpus():
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    try:
        if role == "worker":
            return worker(Submission(Path(folder)))
        if not (submitted := Submission.of_this_job()):
            raise SweepError(f"Slurm has not passed the variable {VARIABLE} on to this job.")
        return driver(*submitted)
    except SweepError as error:
        _say(f"stopped: {error}")
        return error.status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
