"""How far a sweep has got: live on a terminal, and as occasional lines in a log."""

import statistics
import time
from collections import Counter
from collections.abc import Collection

from rich.cells import cell_len
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from orchestrator.execution.display import Display
from orchestrator.execution.shared_work import SharedJobs
from orchestrator.search.study_state import StudyState, trials_done
from orchestrator.spec.durations import format_duration

REFRESH_SECONDS = 0.5
LOG_SECONDS = 20.0
MOST_LIVE_ROWS = 16
LINE_LENGTH = 80

console = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)


def seconds_left(studies: Collection[StudyState], slots: int) -> float | None:
    """Estimate the time that is left. A missing trial is taken to cost the mean of its kind."""
    trials = [trial for study in studies for trial in study.finished()]
    if not trials:
        return None
    any_trial = statistics.fmean(trial.seconds for trial in trials)
    whole = [trial.seconds for trial in trials if trial.state == "complete"] or [any_trial]
    total = 0.0
    for study in studies:
        searched = [trial.seconds for trial in study.search if trial.finished]
        searches = study.missing_search_trials()
        total += searches * statistics.fmean(searched or [any_trial])
        total += (study.planned() - len(study.finished()) - searches) * statistics.fmean(whole)
    return total / max(slots, 1)


def best_so_far(study: StudyState) -> str:
    leader = study.leader or study.best_replicate
    return f"{leader.objective:.4g}" if leader else "-"


def log_line(label: str, remaining: str, studies: Collection[StudyState]) -> str:
    """Return a line for a log, with the best val scores of as many arms as fit."""
    start, line = ", ".join(filter(None, [label, remaining])), ""
    scores = [f"{s.name} {best_so_far(s)}" for s in studies if best_so_far(s) != "-"]
    for count in range(1, min(len(scores), LINE_LENGTH) + 1):
        shown = scores[:count] + (["..."] if count < len(scores) else [])
        longer = f"{start}, best: {'; '.join(shown)}"
        line = longer if cell_len(longer) <= LINE_LENGTH else line
    return line or start


def states_table(studies: Collection[StudyState], metric: str) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column("arm", overflow="fold")
    for heading in ("search", "replicates", f"best val/{metric}"):
        table.add_column(Text(heading), justify="right")
    table.add_column("")
    for study in studies:
        finished = study.finished()
        phases, states = Counter(t.phase for t in finished), Counter(t.state for t in finished)
        table.add_row(
            Text(study.name),
            f"{phases['search']}/{phases['search'] + study.missing_search_trials()}",
            f"{phases['replicate']}/{study.effort.seeds}",
            best_so_far(study),
            ", ".join(f"{count} {state}" for state, count in states.items() if state != "complete"),
        )
    return table


class TerminalDisplay(Display):
    def __init__(self, studies: Collection[StudyState], metric: str) -> None:
        super().__init__(studies, metric)
        self.live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
        self.started = time.monotonic()
        self.due, self.last_line = 0.0, ""
        self.announced: set[str] = set()
        if console.is_terminal:
            self.live.start()

    def close(self) -> None:
        self.live.stop()

    def update(self, jobs: SharedJobs, slots: int, notes: dict[str, str]) -> None:
        if new := [key for key in ("device", "precision") if key in notes.keys() - self.announced]:
            self.announced.update(new)
            console.print(", ".join(f"{key}: {notes[key]}" for key in new))
        if time.monotonic() < self.due:
            return
        self.due = time.monotonic() + (REFRESH_SECONDS if console.is_terminal else LOG_SECONDS)
        prepared = None if jobs.is_done else jobs.fraction_done
        if prepared is None:
            done, planned = trials_done(self.studies)
            fraction, label = done / max(planned, 1), f"Trials {done}/{planned}"
            left = seconds_left(self.studies, slots)
        else:
            fraction, label = prepared, f"Preparing shared work {prepared:.0%}"
            left = (time.monotonic() - self.started) * (1 / prepared - 1) if prepared else None
        remaining = "" if left is None else f"about {format_duration(left)} left"
        if console.is_terminal:
            self.live.update(self._screen(label, fraction, remaining), refresh=True)
        elif label != self.last_line:
            console.print(log_line(label, remaining, self.studies if prepared is None else []))
            self.last_line = label

    def _screen(self, label: str, fraction: float, remaining: str) -> RenderableType:
        bar = Table.grid(padding=(0, 1))
        bar.add_row(label, ProgressBar(total=1, completed=fraction, width=30), remaining)
        shown = list(self.studies)[:MOST_LIVE_ROWS]
        more = len(self.studies) - len(shown)
        rest = [Text(f"and {more} more: see orchestrate status")] if more else []
        return Group(bar, states_table(shown, self.metric), *rest)


class JudgeDisplay(Display):
    """One line for a judgement, whose length is not known, and whose scores decide nothing yet."""

    def __init__(self, studies: Collection[StudyState], metric: str) -> None:
        super().__init__(studies, metric)
        self.status, self.due = console.status(""), time.monotonic() + LOG_SECONDS
        self.before = self._ended()
        self.status.start()

    def _ended(self) -> int:
        return sum(trial.finished for study in self.studies for trial in study.trials)

    def update(self, jobs: SharedJobs, slots: int, notes: dict[str, str]) -> None:
        done, planned = trials_done(self.studies)
        line = f"Trials: {self._ended() - self.before} run, {planned - done} before the next look"
        self.status.update(line)
        if not console.is_terminal and time.monotonic() > self.due:
            console.print(line)
            self.due = time.monotonic() + LOG_SECONDS

    def close(self) -> None:
        self.status.stop()
