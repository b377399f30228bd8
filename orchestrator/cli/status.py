import dataclasses
import logging
import re
import time
from typing import TYPE_CHECKING, Any

from orchestrator.cli import options
from orchestrator.cli.output import print_json

if TYPE_CHECKING:
    from orchestrator.ledger.records import Look
    from orchestrator.search.study_state import StudyState

logger = logging.getLogger(__name__)

MOST_BROKEN_TRIALS = 10
SILENT_SECONDS = 30.0  # or twice the time that finished trials took for an update


def status(sweep_dir: options.SweepDir, as_json: options.Json = False) -> None:
    """Show a sweep's progress, also while it runs."""
    from rich.console import Console

    from orchestrator.cli.progress import seconds_left, states_table
    from orchestrator.cli.submit import job_lines
    from orchestrator.cluster.slurm.commands import SlurmError
    from orchestrator.cluster.slurm.submission import is_live_driver, queued_jobs
    from orchestrator.ledger.database import Ledger
    from orchestrator.ledger.folder import is_running, log_file
    from orchestrator.search.study_state import study_states, trials_done
    from orchestrator.spec.durations import format_duration

    with Ledger(sweep_dir) as ledger, ledger.unchanging():
        layout, cause = ledger.layout(), ledger.fact("stopped", "")
        studies = study_states(layout, ledger.trials()).values()
        heard = {t.id: ledger.last_heard(t) for s in studies for t in s.trials if not t.finished}
    trials = [trial for study in studies for trial in [*study.search, *study.replicates]]
    unfinished = [trial.id for trial in trials if not trial.finished]
    done, planned = trials_done(studies)
    is_finished, left = done == planned and layout.is_concluded, None
    state = "finished" if is_finished else "stopped; the same command resumes it"
    try:
        jobs = queued_jobs(sweep_dir)
    except SlurmError as error:
        jobs = []
        logger.warning("Its Slurm jobs cannot be listed: %s", error)
    if any(map(is_live_driver, jobs)) and not is_finished:
        state, cause = "queued", ""
    silences: dict[int, float] = {}
    if is_running(sweep_dir):
        pace = max((t.seconds / t.steps for t in trials if t.finished and t.steps), default=0.0)
        for id_, at in heard.items():
            log = log_file(sweep_dir, id_)
            silence = time.time() - max(at, log.stat().st_mtime if log.exists() else 0.0)
            silences |= {id_: silence} if silence > max(SILENT_SECONDS, 2 * pace) else {}
        left = None if silences else seconds_left(studies, len(unfinished))
        state = "running" + (f", about {format_duration(left)} left" if left else "")
    if as_json:
        found = {
            "format": 1,
            "name": layout.name,
            "state": re.split("[,;]", state)[0],
            "trials": {"done": done, "planned": planned, "unfinished": unfinished},
            "stopped_by": cause or None,
            "seconds_left": left,
            "studies": [_study_json(study) for study in studies],
            "looks": {arm: dataclasses.asdict(look) for arm, look in layout.looks.items()},
            "errors": {trial.id: trial.error for trial in trials if trial.error},
            "jobs": [dataclasses.asdict(job) for job in jobs],
            "notices": layout.notices,
        }
        print_json(found)
        return
    console = Console(highlight=False, markup=False, emoji=False)
    console.print(f"{layout.name}: {done}/{planned} trials, {state}", *layout.notices, sep="\n")
    if cause:
        console.print(f"Why it stopped: {cause}", soft_wrap=True)
    console.print(states_table(studies, layout.objective.metric))
    for arm, look in layout.looks.items():
        console.print(f"{arm}: {_standing(look)}", soft_wrap=True)
    for line in [] if is_finished else job_lines(sweep_dir, jobs):
        console.print(line, soft_wrap=True)
    if unfinished:
        console.print(f"Unfinished trials: {', '.join(map(str, unfinished))}")
    for id_, silence in silences.items():
        console.print(f"Trial {id_} has been silent for {format_duration(silence)}.")
    broken = [trial for trial in trials if trial.error]
    for trial in broken[:MOST_BROKEN_TRIALS]:
        console.print(f"Trial {trial.id} {trial.state}: {trial.error}")
    if broken:
        console.print(f"For a trial's output and traceback: orchestrate log {sweep_dir} TRIAL")


def _study_json(study: "StudyState") -> dict[str, Any]:
    best = study.leader or study.best_replicate
    return {
        "arm": study.arm.name,
        "group": study.arm.group,
        "part": study.study.part,
        "done": len(study.finished()),
        "planned": study.planned(),
        "best_val": best.objective if best else None,
    }


def _standing(look: "Look") -> str:
    state = {"": "open", "settled": look.verdict}.get(look.stopped, f"stopped by {look.stopped}")
    return (
        f"{state} after {look.seeds} seeds, {look.delta:+.3g} [{look.low:+.3g}, {look.high:+.3g}]"
    )
