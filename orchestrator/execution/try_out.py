"""One trial, of which nothing is kept: for `orchestrate plan --try`, and for `orchestrate init`."""

import contextlib
import dataclasses
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from orchestrator.execution.messages import CopyOrder, Reply, Work, WorkerSetup
from orchestrator.execution.old_outputs import OldOutputs
from orchestrator.execution.output_folders import OutputFolders
from orchestrator.execution.storage import LocalStorage
from orchestrator.execution.sweep_copies import throwaway_order
from orchestrator.execution.trial_process import TrialProcess
from orchestrator.planning.resolution import Sweep
from orchestrator.search.invalid_points import NOTE
from orchestrator.search.trial_result import chosen_metrics, no_objective
from orchestrator.spec.found_scores import Tried
from orchestrator.spec.load import LoadedSpec, load_spec
from trainables.command import probe
from trainables.command.arguments import escaped
from trainables.command.program import Program
from trainables.command.running import NO_SCORES, outputs_in
from trainables.errors import InputError

SECONDS = 60.0
SCRIPT_SECONDS = 900.0  # for init, which has to see the scores that come after training
LAST_LINES = 12


def _run(
    loaded: LoadedSpec,
    works: Sequence[Work],
    scratch: Path,
    cpus: int,
    most: float,
    sweep: Sweep | None = None,
) -> Reply:
    """Run each piece of work for at most so many seconds. Return all that the last one gave."""
    setup = WorkerSetup.of(loaded, LocalStorage(scratch / "work"), cpus)
    setup = dataclasses.replace(setup, trial_seconds=min(most, setup.trial_seconds))
    with contextlib.closing(TrialProcess()) as process:
        for work in works:
            order = None if setup.trainable.is_built_in else throwaway_order(setup, work, sweep)
            reply = _try_work(process, setup, work, order)
            if reply.error or reply.lost:
                break
    return reply


def _try_work(
    process: TrialProcess, setup: WorkerSetup, work: Work, order: CopyOrder | None
) -> Reply:
    """Run work that belongs to no sweep to its end, and return all its replies as one."""
    old = OldOutputs()
    while True:
        process.start(setup, dataclasses.replace(work, copy=order and old.complete(order, "")))
        reply = Reply()
        while not (reply.ended or reply.is_void):
            reply.add(process.advance())
        if order and reply.files.was_hindered:
            order = dataclasses.replace(order, blocks_writes=False)
        elif not old.must_repeat("", reply):
            return reply
        process.stop()
        output = OutputFolders(setup.storage, work, Path())
        for folder in (output.out, output.resume):
            shutil.rmtree(folder, ignore_errors=True)
        setup.storage.delete(f"checkpoints/{work.id}")


@contextlib.contextmanager
def try_script(script: str, arguments: Sequence[str]) -> Iterator[Tried]:
    """Run a Python script in a copy of the project, and yield what it has left there."""
    with tempfile.TemporaryDirectory() as scratch:
        options = Path(scratch, "options.json")
        words = ["python", probe.__file__, str(options), script, *arguments]
        loaded = load_spec({"command": [*map(escaped, words)]})
        works = [Work(1, "replicate", {})]
        reply = _run(loaded, works, Path(scratch), os.cpu_count() or 1, SCRIPT_SECONDS)
        output = outputs_in(reply.log.decode(errors="replace"))[-1]
        if reply.timed_out:
            raise InputError(
                f"{script} did not end within {SCRIPT_SECONDS / 60:g} minutes. After --, give it "
                "arguments that make it shorter, as in: -- --epochs 1"
            )
        if (error := reply.error or reply.lost) and not error.startswith(NO_SCORES):
            raise InputError(
                f"{script} failed, so no spec was written: {error}\nArguments that it needs go "
                f"after --, as in: orchestrate init {script} -- --data rows.csv"
            )
        declared = json.loads(options.read_text()) if options.exists() else []
        yield Tried(declared, output, Path(scratch, "out", "1"), reply.updates)


def try_trial(sweep: Sweep, cpus: int) -> list[str]:
    """Run a replicate of the first arm, and describe it. Raise InputError if it fails."""
    spec, trainable = sweep.loaded.spec, sweep.loaded.trainable
    config = sweep.all_probes()[0]
    works = [Work(0, "prepare", job) for job in trainable.jobs([config])]
    with tempfile.TemporaryDirectory() as scratch:
        works.append(Work(1, "replicate", config))
        reply = _run(sweep.loaded, works, Path(scratch), cpus, SECONDS, sweep)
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
    said = ["It was stopped at its time limit." if reply.timed_out else "It finished."]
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
