import time
from typing import TYPE_CHECKING

from orchestrator.cli import options

if TYPE_CHECKING:
    from orchestrator.ledger.records import Look

MOST_BROKEN_TRIALS = 10
SILENT_SECONDS = 30.0  # or twice the time that finished trials took for an update


def status(sweep_dir: options.SweepDir) -> None:
    """Show a sweep's progress, also while it runs."""
    from rich.console import Console

    from orchestrator.cli.progress import seconds_left, states_table
    from orchestrator.ledger.database import Ledger
    from orchestrator.ledger.folder import is_running, log_file
    from orchestrator.search.study_state import study_states, trials_done
    from orchestrator.spec.durations import format_duration

    with Ledger(sweep_dir) as ledger, ledger.snapshot():
        layout = ledger.layout()
        studies = study_states(layout, ledger.trials()).values()
        heard = {t.id: ledger.last_heard(t) for s in studies for t in s.trials if not t.finished}
    trials = [trial for study in studies for trial in [*study.search, *study.replicates]]
    unfinished = [trial.id for trial in trials if not trial.finished]
    done, planned = trials_done(studies)
    state = (
        "finished"
        if done == planned and not layout.open_arms()
        else "stopped; the same command resumes it"
    )
    silences: dict[int, float] = {}
    if is_running(sweep_dir):
        pace = max((t.seconds / t.steps for t in trials if t.finished and t.steps), default=0.0)
        for id_, at in heard.items():
            log = log_file(sweep_dir, id_)
            silence = time.time() - max(at, log.stat().st_mtime if log.exists() else 0.0)
            silences |= {id_: silence} if silence > max(SILENT_SECONDS, 2 * pace) else {}
        left = None if silences else seconds_left(studies, len(unfinished))
        state = "running" + (f", about {format_duration(left)} left" if left else "")
        state += " until the next look" * bool(left and layout.settle)
    console = Console(highlight=False, markup=False, emoji=False)
    console.print(f"{layout.name}: {done}/{planned} trials, {state}", *layout.notices, sep="\n")
    console.print(states_table(studies, layout.objective.metric))
    for arm, looks in layout.looks.items():
        console.print(f"{arm}: {_last_look(looks)}", soft_wrap=True)
    if unfinished:
        console.print(f"Unfinished trials: {', '.join(map(str, unfinished))}")
    for id_, silence in silences.items():
        console.print(f"Trial {id_} has been silent for {format_duration(silence)}.")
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
