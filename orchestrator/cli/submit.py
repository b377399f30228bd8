"""`submit` and `cancel`: a sweep in a Slurm queue."""

import dataclasses
import inspect
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from orchestrator.cli import options
from orchestrator.cli.sweep import sweep
from orchestrator.spec.durations import parse_duration
from trainables.errors import InputError

if TYPE_CHECKING:
    from orchestrator.cluster.slurm.commands import QueuedJob

# Flags of `sweep` that the driver's job does not get. They take effect once, at submission, or in
# the case of the time limit over all runs of the driver.
NOT_FOR_THE_DRIVER = ("spec", "retry_failed", "accept_changes", "stored_code", "time_limit")
NOT_FOR_SUBMIT = ("address", "as_json")


def submit(
    context: typer.Context,
    sbatch_options: Annotated[
        list[str] | None,
        Argument(metavar="-- OPTIONS", help="For sbatch, for each worker: --gpus=1 --time=4:00:00"),
    ] = None,
    workers: Annotated[int, Option(min=1, max=1000, help="The most workers' jobs at once")] = 1,
    driver: Annotated[
        str, Option(metavar="OPTIONS", help='For sbatch, for the driver: "--partition=cpu"')
    ] = "",
    **flags: Any,
) -> None:
    """Run a sweep in a Slurm queue, and return at once. Takes the flags of sweep."""
    from orchestrator.cluster.slurm import submission
    from orchestrator.cluster.slurm.pool import query_seconds
    from orchestrator.planning.resolution import Request, resolve

    try:
        driver_options, worker_options = shlex.split(driver), sbatch_options or []
    except ValueError as error:
        raise InputError(f"--driver: {error}") from None
    driver_options = submission.check_options(worker_options, driver_options)
    query_seconds()  # a bad value should be refused here, not in the queue
    time_limit = None if flags["time_limit"] is None else parse_duration(flags["time_limit"])
    given = {name: value for name, value in flags.items() if value is not None}
    resolved = resolve(_from_flags(Request, given))

    from orchestrator.sweep import RunOptions, open_sweep

    submission.refuse_if_queued(resolved.folder)
    with open_sweep(resolved, _from_flags(RunOptions, given)):  # stores the spec and the code
        # The driver runs the stored spec, in which --set is written out, since the user may edit
        # theirs while the job waits. --quick would scale that copy down a second time.
        spec = flags["spec"] if flags["quick"] else resolved.folder.absolute() / "spec.yaml"
        if not flags["quick"]:
            given.pop("overrides", None)
        words = ["sweep", str(spec), "--stored-code", *_words(context, given)]
        instructions = submission.Instructions(words, workers, worker_options, time_limit)
        job, log = submission.submit(resolved.folder, instructions, driver_options)
    folder = shlex.quote(str(resolved.folder))
    print(f"Submitted job {job}, the driver of {resolved.folder}. You can log out.")
    print(f"Progress: orchestrate status {folder}\nTo stop:  orchestrate cancel {folder}")
    print(f"Log:      {resolved.folder / log.parent.name / log.name}")


def _from_flags(kind: type[Any], flags: dict[str, Any]) -> Any:
    """Build a dataclass from the flags that are named as its fields are."""
    return kind(**{f.name: flags[f.name] for f in dataclasses.fields(kind) if f.name in flags})


def _words(context: typer.Context, flags: dict[str, Any]) -> list[str]:
    """Write the flags out again, for the driver's `orchestrate sweep`."""
    words = []
    for parameter in context.command.params:
        name, flag = parameter.name or "", parameter.opts[0]
        if name in NOT_FOR_THE_DRIVER or (value := flags.get(name, False)) is False:
            continue
        values = value if isinstance(value, list) else [value]
        words += [flag] if value is True else [f"{flag}={each}" for each in values]
    return words


def _with_flags_of_sweep() -> inspect.Signature:
    """Return the signature from which typer reads submit's arguments: its own and sweep's."""
    context, *own, _ = inspect.signature(submit).parameters.values()
    spec, *flags = inspect.signature(sweep).parameters.values()
    return inspect.Signature(
        [context, spec, *own, *(f for f in flags if f.name not in NOT_FOR_SUBMIT)]
    )


submit.__signature__ = _with_flags_of_sweep()  # type: ignore[attr-defined]


def cancel(sweep_dir: options.SweepDir) -> None:
    """End a sweep's Slurm jobs. Submitted again, it resumes."""
    from orchestrator.cluster.slurm import submission
    from orchestrator.ledger.database import Ledger

    with Ledger(sweep_dir):  # refuses a folder that is no sweep's
        jobs = submission.cancel(sweep_dir)
    ids = ", ".join(job.id for job in jobs)
    print(f"Cancelled jobs {ids}." if jobs else f"{sweep_dir} has no jobs in Slurm's queue.")


def job_lines(sweep_dir: Path, jobs: "Sequence[QueuedJob]") -> list[str]:
    """Return what `status` says of a sweep's Slurm jobs, if it has ever had any."""
    from orchestrator.cluster.slurm.submission import latest_driver_log

    lines = []
    for job in jobs:
        waits = job.place.startswith("(")
        detail = job.place if waits else f"for {job.elapsed} on {job.place}"
        lines.append(f"Job {job.id}, {job.name.rpartition('-')[2]}: {job.state.lower()} {detail}")
    if log := latest_driver_log(sweep_dir):
        errors = re.findall(r"^error: .*", log.read_text(errors="replace"), re.MULTILINE)
        lines += [f"The driver's log is {log}", *([] if jobs else errors[-1:])]
    return lines
