"""`orchestrate plan --try`: one brief trial, of which nothing is kept."""

import contextlib
import dataclasses
import tempfile
from pathlib import Path

from orchestrator.execution.messages import Reply, Work, WorkerSetup
from orchestrator.execution.storage import LocalStorage
from orchestrator.execution.trial_process import TrialProcess
from orchestrator.planning.resolution import Sweep
from orchestrator.search.invalid_points import NOTE
from orchestrator.search.trial_result import chosen_metrics, no_objective
from trainables.command.program import Program
from trainables.errors import InputError

SECONDS = 60.0
LAST_LINES = 12


def try_trial(sweep: Sweep, cpus: int) -> list[str]:
    """Runs a replicate of the first arm, and says what it gave. Raises InputError if it fails."""
    spec, trainable = sweep.loaded.spec, sweep.loaded.trainable
    config = sweep.all_probes()[0]
    works = [Work(0, "prepare", job) for job in trainable.jobs([config])]
    with tempfile.TemporaryDirectory() as scratch, contextlib.closing(TrialProcess()) as process:
        setup = WorkerSetup.of(sweep.loaded, LocalStorage(Path(scratch, "work")), cpus)
        setup = dataclasses.replace(setup, trial_seconds=min(SECONDS, setup.trial_seconds))
        for work in [*works, Work(1, "replicate", config)]:
            process.start(setup, work)
            reply = Reply()
            while not (reply.ended or NOTE in reply.notes):
                reply.add(process.advance())
            if reply.error or reply.lost:
                break
    if NOTE in reply.notes:
        return [f"It declared its point invalid ({reply.notes[NOTE]}). Fix another with --set."]
    metrics = chosen_metrics(reply.updates, spec.objective)
    lines = reply.log.decode(errors="replace").splitlines()[-LAST_LINES:]
    output = "".join(f"\n    {line[:160]}" for line in ["...", *lines])
    if not reply.timed_out:
        error = (
            reply.error
            or reply.lost
            or ("" if metrics else no_objective(reply.updates, spec.objective))
        )
        if error:
            output = "" if "\n" in error else output  # a command's error quotes it already
            raise InputError(f"the trial that was tried failed: {error}{output}")
    seen = {key for update in reply.updates for key in update}
    said = [
        f"It was stopped after {setup.trial_seconds:g} s." if reply.timed_out else "It finished."
    ]
    said += [f"{key}: {value:.4g}" for key, value in (metrics or {}).items()]
    expected = [
        f"val/{spec.objective.metric}",
        *(trainable.read if isinstance(trainable, Program) else ()),
    ]
    if missing := [key for key in dict.fromkeys(expected) if key not in seen and key != NOTE]:
        said.append(
            f"Not seen yet: {', '.join(missing)}."
            + (f" Its output:{output}" if reply.timed_out and not metrics else "")
        )
    elif not any(key.startswith("heldout/") for key in seen):
        said.append("It gave no heldout/ score, without which the table shows val scores.")
    return said
