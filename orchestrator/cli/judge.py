import math
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from orchestrator.cli import options
from orchestrator.cli.output import print_json, stdout_reserved
from orchestrator.errors import SweepError
from trainables.errors import InputError

if TYPE_CHECKING:
    from orchestrator.judge.case import Answer

COLOURS = {0: "green", 4: "yellow"}  # of the verdict, by exit status; otherwise red


def judge(
    spec: options.Spec,
    change: Annotated[str, Argument(help='A branch, tag or commit; "." is the working tree')] = ".",
    against: Annotated[str, Option(metavar="REF", help="The version to compare it with")] = "HEAD",
    no_worse: Annotated[
        float | None,
        Option(metavar="MARGIN", help="Pass if it loses less than this, as a refactoring should"),
    ] = None,
    as_json: options.Json = False,
    out: options.Out = options.RUNS,
    name: options.Name = None,
    data_dir: options.DataDir = None,
    overrides: options.Overrides = None,
    address: options.Address = None,
    storage: options.Storage = None,
    time_limit: options.TimeLimit = None,
    tracking_uri: options.TrackingUri = None,
    retry_failed: options.RetryFailed = False,
    accept_changes: options.AcceptChanges = False,
) -> None:
    """Is this change to my code better? Exits with 0 if it passes, 3 if it is dropped, 4 if the
    runs end undecided, 1 if a version cannot run, and 2 if it is refused."""
    from orchestrator.execution.stopping import StopSignal
    from orchestrator.judge.case import Case
    from orchestrator.planning.resolution import Request
    from orchestrator.reports.judgement import unjudged_json
    from orchestrator.spec.durations import parse_duration

    case = None
    try:
        with stdout_reserved(as_json):
            if no_worse is not None and not 0 < no_worse < math.inf:
                raise InputError("--no-worse takes the largest loss that does not matter, above 0.")
            stop = StopSignal(None if time_limit is None else parse_duration(time_limit))
            request = Request(spec, out, name, data_dir, overrides=overrides or ())
            case = Case.of(request, change, against, no_worse)
            if not (answer := case.stored_answer(retry_failed)):
                from orchestrator.cli.progress import JudgeDisplay
                from orchestrator.cluster.launch import RayBackend
                from orchestrator.sweep import RunOptions

                how = RunOptions(tracking_uri, retry_failed, accept_changes, stop, JudgeDisplay)
                answer = case.judge(how, RayBackend(address, storage))
    except (InputError, SweepError) as error:
        if as_json:
            status = error.status if isinstance(error, SweepError) else 2
            found = unjudged_json("refused" if status == 2 else "stopped", status, str(error))
            print_json(found | {"new_trials": len(case.ran) if case else 0})
        raise
    _print_answer(answer, as_json)
    raise typer.Exit(answer.judgement.status or 0)


def _print_answer(answer: "Answer", as_json: bool) -> None:
    from orchestrator.reports.judgement import judgement_json, terminal_lines

    told = answer.series, answer.judgement, answer.folder, answer.new_trials, answer.is_stored
    if as_json:
        print_json(judgement_json(*told))
        return
    verdict, *rest = terminal_lines(*told)
    typer.secho(verdict, fg=COLOURS.get(answer.judgement.status or 0, "red"), bold=True)
    print(*rest, sep="\n")
