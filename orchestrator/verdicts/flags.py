"""The warnings that stand beside a row. Each check gives the facts of the case, or nothing.

reports/warnings.py has the words of each flag, and docs/reports.md its meaning.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from orchestrator.verdicts.cells import Cell, MetricColumn, completed, has_collapsed, on_same_rows
from orchestrator.verdicts.comparisons import Comparison, are_identical
from orchestrator.verdicts.contrasts import is_paired
from orchestrator.verdicts.results import Results, StudyResult, TrialResult
from orchestrator.verdicts.searches import edges
from orchestrator.verdicts.statistics import is_constant
from trainables.contract import Phase, State


@dataclass(frozen=True)
class Case:
    results: Results
    column: MetricColumn
    cell: Cell
    comparison: Comparison | None  # with the baseline

    @property
    def baseline(self) -> Cell:
        return self.column.cells[self.results.baseline]


@dataclass(frozen=True)
class Fact:
    """One reason for a flag."""

    subject: str = ""  # the task, metric, setting, arm or phase that it is about
    count: int = 0
    total: int = 0  # of which `count` is a share
    part: str = ""  # the study's, if the arm has several
    value: Any = None


Check = Callable[[Case], list[Fact]]


class Rule(NamedTuple):
    check: Check
    grave: bool  # the score does not mean what it seems to, so it is never shown as best


FLAGS: dict[str, Rule] = {}  # in the order in which the report lists them


def flag(*, grave: bool = False) -> Callable[[Check], Check]:
    """Add a check to FLAGS, under its own name."""
    return lambda f: FLAGS.setdefault(f.__name__.replace("_", "-"), Rule(f, grave))[0]


def raised_flags(case: Case) -> dict[str, list[Fact]]:
    return {name: facts for name, rule in FLAGS.items() if (facts := rule.check(case))}


@flag()
def no_result(case: Case) -> list[Fact]:
    if case.cell.seeds or not_scored(case):
        return []
    if any(search_found_nothing(study) for study in case.cell.studies):
        return [Fact("search")]
    return [Fact("replicate")]


@flag(grave=True)
def collapsed(case: Case) -> list[Fact]:
    counts = {task: sum(map(has_collapsed, stored)) for task, stored in case.cell.tasks.items()}
    return [Fact(task, count, len(case.cell.seeds)) for task, count in counts.items() if count]


@flag(grave=True)
def untrained(case: Case) -> list[Fact]:
    return [Fact(task) for task in tasks_with("untrained", case.cell)]


@flag(grave=True)
def diverged(case: Case) -> list[Fact]:
    return lost(case, "replicate", "diverged")


@flag(grave=True)
def failed(case: Case) -> list[Fact]:
    return lost(case, "replicate", "failed")


@flag()
def search_luck(case: Case) -> list[Fact]:
    return [Fact(case.column.metric)] if case.comparison and case.comparison.within_luck else []


@flag()
def no_appeal(case: Case) -> list[Fact]:
    """Name each arm whose appeal the verdict waits for, with its search's length and the goal."""
    appeals = case.comparison.appeals if case.comparison else {}
    return [
        Fact(cell.arm.name, len(study.search), appeals[study.id], study.part)
        for cell in (case.cell, case.baseline)
        for study in cell.studies
        if study.id in appeals
    ]


@flag()
def unfinished(case: Case) -> list[Fact]:
    facts = []
    for study in () if case.results.sources else case.cell.studies:
        searched, replicated = len(study.search), len(study.replicates)
        seeds = study.seeds or case.results.seeds
        if searched < study.budget or study.searching:
            budget = max(study.budget, searched + 1)
            facts.append(Fact("search", searched, budget, study.part))
        elif replicated < seeds and not search_found_nothing(study):
            facts.append(Fact("replicate", replicated, seeds, study.part))
    is_open = case.results.settle and case.comparison and case.comparison.is_open
    return facts or ([Fact("open", len(case.cell.seeds))] if is_open else [])


@flag()
def search_failed(case: Case) -> list[Fact]:
    return lost(case, "search", "failed")


@flag()
def edge(case: Case) -> list[Fact]:
    return [
        Fact(key, part=study.part, value=(study.winner[key], end))
        for study in case.cell.studies
        for key, end in edges(study).items()
        if study.winner
    ]


@flag()
def no_heldout(case: Case) -> list[Fact]:
    if case.column.split == "val":
        return [Fact(case.column.metric)]
    return [Fact(task) for task in tasks_with("no_heldout", case.cell)]


@flag()
def shared_texts(case: Case) -> list[Fact]:
    return [
        Fact(task, count, len(case.cell.tasks[task][0].values))
        for task, count in tasks_with("shared_texts", case.cell).items()
    ]


@flag()
def other_rows(case: Case) -> list[Fact]:
    return [] if on_same_rows(case.cell, case.baseline) else [Fact(case.column.metric)]


@flag()
def duplicate(case: Case) -> list[Fact]:
    own = {study.id for study in case.cell.studies}
    earlier = itertools.takewhile(lambda cell: cell is not case.cell, case.column.cells.values())
    twins = [cell for cell in earlier if {study.id for study in cell.studies} == own]
    return [Fact(twin.arm.name) for twin in twins[:1]]


@flag()
def identical(case: Case) -> list[Fact]:
    """Name an earlier arm with the same score at every seed, as if the setting did nothing."""
    if duplicate(case) or no_spread(case):
        return []
    earlier = itertools.takewhile(lambda cell: cell is not case.cell, case.column.cells.values())
    rivals = [*earlier, *([case.baseline] if case.comparison else [])]
    twins = (cell for cell in rivals if are_identical(case.cell, cell))
    return [Fact(twin.arm.name) for twin in itertools.islice(twins, 1)]


@flag()
def not_scored(case: Case) -> list[Fact]:
    complete = set.intersection(*({t.seed for t in completed(s)} for s in case.cell.studies))
    lacking = len(complete) - len(case.cell.seeds)
    return [Fact(case.column.metric, lacking, len(complete))] if lacking else []


@flag()
def unpaired(case: Case) -> list[Fact]:
    shared = set(case.cell.seeds) & set(case.baseline.seeds)
    paired = is_paired(case.results, [case.cell, case.baseline])
    return [] if paired else [Fact(count=len(shared))]


@flag()
def unequal_tuning(case: Case) -> list[Fact]:
    return [Fact(text) for text in case.cell.arm.cautions.get("unequal-tuning", ())]


@flag()
def duplicate_runs(case: Case) -> list[Fact]:
    return [Fact(text) for text in case.cell.arm.cautions.get("duplicate-runs", ())]


@flag()
def chosen_on_score(case: Case) -> list[Fact]:
    chosen_on = case.cell.arm.cautions.get("chosen-on-score", ())
    return [Fact(case.column.metric)] if case.column.metric in chosen_on else []


@flag()
def one_seed(case: Case) -> list[Fact]:
    shared = set(case.cell.seeds) & set(case.baseline.seeds)
    if len(case.cell.seeds) == 1:
        return [Fact(count=1, total=1)]
    if len(case.cell.seeds) > 1 and case.baseline.seeds and len(shared) < 2 and not unpaired(case):
        return [Fact(count=len(shared), total=len(case.cell.seeds))]
    return []


@flag()
def no_spread(case: Case) -> list[Fact]:
    own = case.cell.measurement
    return [Fact(case.column.metric)] if not own.influences and is_constant(own.scores) else []


@flag()
def mixed_hardware(case: Case) -> list[Fact]:
    """Compare the trials of the arm and its baseline, unless the spec varies the setting."""
    facts = []
    for key in ("device", "precision"):
        on_purpose = case.cell.arm.settings.get(key) != case.baseline.arm.settings.get(key)
        studies = [*case.cell.studies, *(() if on_purpose else case.baseline.studies)]
        trials = [t for study in studies if key not in study.space for t in study.trials]
        if len(values := sorted({t.notes[key] for t in trials if key in t.notes})) > 1:
            facts.append(Fact(key, value=values))
    return facts


@flag()
def mismatch(case: Case) -> list[Fact]:
    return [Fact(case.column.metric)] if case.cell.mismatch else []


@flag()
def no_direction(case: Case) -> list[Fact]:
    return [] if case.column.mode else [Fact(case.column.metric)]


def tasks_with(fact: str, cell: Cell) -> dict[str, Any]:
    return {task: value for task, (p, *_) in cell.tasks.items() if (value := p.facts.get(fact))}


def lost(case: Case, phase: Phase, state: State) -> list[Fact]:
    facts = []
    for study in case.cell.studies:
        trials = [trial for trial in study.trials if trial.phase == phase]
        if ended := [trial for trial in trials if trial.state == state]:
            facts.append(Fact(phase, len(ended), len(trials), study.part, commonest_error(ended)))
    return facts


def commonest_error(trials: Sequence[TrialResult]) -> str:
    """Return a whole error of those that have the commonest first line."""
    errors = [trial.error.strip() for trial in trials if trial.error.strip()]
    firsts = Counter(error.splitlines()[0] for error in errors)
    return max(errors, key=lambda error: firsts[error.splitlines()[0]], default="")


def search_found_nothing(study: StudyResult) -> bool:
    return 0 < study.budget <= len(study.search) and study.winner is None
