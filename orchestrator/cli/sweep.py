import contextlib
import logging
import sqlite3
from pathlib import Path

import typer

from orchestrator.cli import options
from orchestrator.cli.output import stdout_reserved
from orchestrator.cli.report import print_results
from orchestrator.errors import SweepError
from orchestrator.execution.stopping import StopSignal
from orchestrator.spec.durations import parse_duration
from trainables.errors import InputError

logger = logging.getLogger(__name__)


def sweep(
    spec: options.Spec,
    out: options.Out = options.RUNS,
    name: options.Name = None,
    data_dir: options.DataDir = None,
    sample: options.Sample = False,
    quick: options.Quick = False,
    overrides: options.Overrides = None,
    settle: options.Settle = None,
    budget: options.Budget = None,
    address: options.Address = None,
    storage: options.Storage = None,
    time_limit: options.TimeLimit = None,
    tracking_uri: options.TrackingUri = None,
    retry_failed: options.RetryFailed = False,
    accept_changes: options.AcceptChanges = False,
    stored_code: options.StoredCode = False,
    as_json: options.Json = False,
) -> None:
    """Run a sweep. Run again, it resumes, and adds only the trials that are missing."""
    from orchestrator.planning.resolution import Request, resolve

    stop = StopSignal(None if time_limit is None else parse_duration(time_limit))
    request = Request(
        spec, out, name, data_dir, sample, quick, overrides or (), settle, budget, stored_code
    )
    with stdout_reserved(as_json):
        resolved = resolve(request)

    from orchestrator.cli.progress import TerminalDisplay
    from orchestrator.cluster.launch import RayBackend
    from orchestrator.sweep import RunOptions, run

    how = RunOptions(tracking_uri, retry_failed, accept_changes, stop, TerminalDisplay)
    try:
        with stdout_reserved(as_json):
            results, _ = run(resolved, how, RayBackend(address, storage))
    except SweepError:
        if as_json:
            _print_what_there_is(resolved.folder)
        raise
    print_results(results, resolved.folder, as_json)
    lacking = False
    for arm in results.arms:
        for study in arm.studies:
            if not any(trial.state == "complete" for trial in study.replicates):
                lacking, last = True, next(reversed(study.trials), None)
                if last is None or last.state in ("complete", "pruned"):  # the budget ran out
                    logger.error('The arm "%s" has no result yet.', arm.label)
                    continue
                logger.error(
                    'The arm "%s" has no result. Trial %s %s: %s\nSee: orchestrate log %s %s',
                    *(arm.label, last.id, last.state, last.error, resolved.folder, last.id),
                )
    raise typer.Exit(int(lacking))


def _print_what_there_is(folder: Path) -> None:
    from orchestrator.reports.stored import read_results

    with contextlib.suppress(InputError, OSError, sqlite3.Error):  # the disk may be what failed
        print_results(read_results(folder), folder, as_json=True)
