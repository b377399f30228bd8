import json
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from orchestrator.cli import options

if TYPE_CHECKING:
    from orchestrator.ledger.records import Look

MOST_BROKEN_TRIALS = 10


def status(sweep_dir: options.SweepDir) -> None:
    """Show a sweep's progress, also while it runs."""
    from rich.console import Console

    from orchestrator.cli.progress import seconds_left, states_table
    from orchestrator.ledger.database import Ledger
    from orchestrator.ledger.folder import is_running
    from orchestrator.search.study_state import study_states, trials_done
    from orchestrator.spec.durations import format_duration

    with Ledger(sweep_dir) as ledger, ledger.snapshot():
        layout = ledger.layout()
        studies = study_states(layout, ledger.trials()).values()
    trials = [trial for study in studies for trial in [*study.search, *study.replicates]]
    unfinished = [trial.id for trial in trials if not trial.finished]
    done, planned = trials_done(studies)
    state = (
        "finished"
        if done == planned and not layout.open_arms()
        else "stopped; the same command resumes it"
    )
    if is_running(sweep_dir):
        left = seconds_left(studies, len(unfinished))
        state = "running" + (f", about {format_duration(left)} left" if left else "")
        state += " until the next look" * bool(left and layout.settle)
    console = Console(highlight=False, markup=False, emoji=False)
    console.print(f"{layout.name}: {done}/{planned} trials, {state}", *layout.notices, sep="\n")
    console.print(states_table(studies, layout.objective.metric))
    for arm, looks in layout.looks.items():
        console.print(f"{arm}: {_last_look(looks)}", soft_wrap=True)
    if unfinished:
        console.print(f"Unfinished trials: {', '.join(map(str, unfinished))}")
    broken = [trial for trial in trials if trial.error]
    for trial in broken[:MOST_BROKEN_TRIALS]:
        console.print(f"Trial {trial.id} {trial.state}: {trial.error}")
    if broken:
        console.print(f"For a trial's output and traceback: orchestrate log {sweep_dir} TRIAL")


def _last_look(looks: "list[Look]") -> str:
    if not looks:
        return "open, before its first look"
    last = looks[-1]
    state = {"": "open", "settled": last.verdict}.get(last.stopped, f"stopped by {last.stopped}")
    return (
        f"{state} after {last.rounds} rounds, {last.delta:+.3g} [{last.low:+.3g}, {last.high:+.3g}]"
    )


def log(
    sweep_dir: options.SweepDir,
    trial: Annotated[int, Argument(help="Its number, as in trials.csv")],
    config: Annotated[
        bool, Option("--config", help="Print only its settings, for python -m trainables")
    ] = False,
) -> None:
    """Show one trial's updates, output and traceback."""
    from orchestrator.ledger.database import Ledger
    from orchestrator.ledger.folder import log_file
    from trainables.errors import InputError
    from trainables.keys import merge

    with Ledger(sweep_dir) as ledger:
        record, updates = ledger.trial(trial), ledger.updates(trial)
        studies = ledger.layout().studies()
    if config:
        if record.study not in studies:
            raise InputError(f"trial {trial} belongs to an arm that the spec no longer has.")
        print(json.dumps(merge(studies[record.study][1].written, record.params), indent=2))
        return
    arm = studies[record.study][0].label if record.study in studies else "a removed arm"
    print(f"Trial {trial} of {arm}: {record.phase}, seed {record.seed}, {record.state}")
    print(*filter(None, [record.error, f"Searched: {json.dumps(record.params)}"]), sep="\n")
    for _, update in updates:
        print(json.dumps(update))
    if log_file(sweep_dir, trial).exists():
        print(log_file(sweep_dir, trial).read_text(errors="replace"), end="")
