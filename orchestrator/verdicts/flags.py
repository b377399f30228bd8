"""The warnings that stand beside a row. Each check gives the facts of the case, or nothing."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from orchestrator.verdicts.cells import Cell, MetricColumn, completed, has_collapsed, on_same_rows
from orchestrator.verdicts.comparisons import Comparison, is_paired
from orchestrator.verdicts.results import Results, StudyResult, TrialResult
from orchestrator.verdicts.searches import edges
from orchestrator.verdicts.statistics import is_constant
from orchestrator.wording import counted, listed, quoted, rounded_setting, shortened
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


Check = Callable[[Case], list[str]]


class Rule(NamedTuple):
    check: Check
    meaning: str
    grave: bool  # the score does not mean what it seems to, so it is never shown as best


FLAGS: dict[str, Rule] = {}  # in the order in which the report lists them


def flag(meaning: str, *, grave: bool = False) -> Callable[[Check], Check]:
    """Adds a check to FLAGS, under its own name."""
    return lambda f: FLAGS.setdefault(f.__name__.replace("_", "-"), Rule(f, meaning, grave))[0]


def raised_flags(case: Case) -> dict[str, list[str]]:
    return {name: facts for name, rule in FLAGS.items() if (facts := rule.check(case))}


@flag("There is no score")
def no_result(case: Case) -> list[str]:
    if case.cell.seeds or not_scored(case):
        return []
    if any(search_found_nothing(study) for study in case.cell.studies):
        return ["no search trial completed"]
    return ["no replicate has completed"]


@flag("The model gives one answer to all or nearly all examples", grave=True)
def collapsed(case: Case) -> list[str]:
    counts = {task: sum(map(has_collapsed, stored)) for task, stored in case.cell.tasks.items()}
    seeds = counted(len(case.cell.seeds), "seed")
    return [f"{task} in {count} of {seeds}" for task, count in counts.items() if count]


@flag("The part of the model that answers was never trained", grave=True)
def untrained(case: Case) -> list[str]:
    return list(tasks_with("untrained", case.cell))


@flag("Replicates diverged, so the mean over the others is too good", grave=True)
def diverged(case: Case) -> list[str]:
    return lost(case, "replicate", "diverged")


@flag("Replicates failed, and are not in the mean", grave=True)
def failed(case: Case) -> list[str]:
    return lost(case, "replicate", "failed")


@flag("The difference is no larger than what the luck of the searches can give")
def search_luck(case: Case) -> list[str]:
    return [case.column.metric] if case.comparison and case.comparison.within_luck else []


@flag("Not all trials have run, so budgets may be unequal")
def unfinished(case: Case) -> list[str]:
    if case.results.sources:
        return []
    if case.results.settle:
        is_open = case.comparison and not case.comparison.stopped
        return (
            [f"still open after {counted(case.cell.studies[0].rounds, 'round')}"] if is_open else []
        )
    facts = []
    for study in case.cell.studies:
        searched, replicated, seeds = len(study.search), len(study.replicates), case.results.seeds
        if searched < study.budget or study.searching:
            budget = max(study.budget, searched + 1)
            facts.append(f"{searched} of {counted(budget, 'search trial')}{in_part(study)}")
        elif replicated < seeds and not search_found_nothing(study):
            facts.append(f"{replicated} of {counted(seeds, 'replicate')}{in_part(study)}")
    return facts


@flag("Search trials failed, which cost the arm some budget")
def search_failed(case: Case) -> list[str]:
    return lost(case, "search", "failed")


@flag("A winning setting is at the edge of its range; a wider one may do better")
def edge(case: Case) -> list[str]:
    return [
        f"{key} = {rounded_setting(study.winner[key])}{in_part(study)} at the {end} end"
        for study in case.cell.studies
        for key, end in edges(study).items()
        if study.winner
    ]


@flag("Scored on the data that chose the model, so it is optimistic")
def no_heldout(case: Case) -> list[str]:
    if case.column.split == "val":
        return [case.column.metric]
    return list(tasks_with("no_heldout", case.cell))


@flag("Some scored rows have a text that is also in train or val")
def shared_texts(case: Case) -> list[str]:
    return [
        f"{count:,} of {counted(len(case.cell.tasks[task][0].values), 'row')} of {task}"
        for task, count in tasks_with("shared_texts", case.cell).items()
    ]


@flag("Scored on other rows than the baseline, so not compared (for data sets, use across)")
def other_rows(case: Case) -> list[str]:
    return [] if on_same_rows(case.cell, case.baseline) else [case.column.metric]


@flag("The arm has the same settings as another, and shares its trials")
def duplicate(case: Case) -> list[str]:
    own = {study.id for study in case.cell.studies}
    earlier = itertools.takewhile(lambda cell: cell is not case.cell, case.column.cells.values())
    twins = [cell for cell in earlier if {study.id for study in cell.studies} == own]
    return [f"the same as {quoted(twin.arm.name)}" for twin in twins[:1]]


@flag("Complete replicates did not report the metric")
def not_scored(case: Case) -> list[str]:
    complete = set.intersection(*({t.seed for t in completed(s)} for s in case.cell.studies))
    lacking = len(complete) - len(case.cell.seeds)
    replicates = counted(len(complete), "replicate")
    return [f"{case.column.metric} in {lacking} of {replicates}"] if lacking else []


@flag("Seeds do not match the baseline's, so runs are not paired and the test is less sensitive")
def unpaired(case: Case) -> list[str]:
    shared = set(case.cell.seeds) & set(case.baseline.seeds)
    paired = is_paired(case.results, [case.cell, case.baseline])
    return [] if paired else [f"{counted(len(shared), 'seed')} in common"]


@flag("More or fewer settings were tried than for the baseline, which alone can make a difference")
def unequal_tuning(case: Case) -> list[str]:
    return list(case.cell.arm.cautions.get("unequal-tuning", ()))


@flag("Runs with the same settings and seed were averaged, and count once")
def duplicate_runs(case: Case) -> list[str]:
    return list(case.cell.arm.cautions.get("duplicate-runs", ()))


@flag("Settings were, or by its name may have been, chosen on this score, so it is optimistic")
def chosen_on_score(case: Case) -> list[str]:
    chosen_on = case.cell.arm.cautions.get("chosen-on-score", ())
    return [case.column.metric] if case.column.metric in chosen_on else []


@flag("Seed noise cannot be estimated, so there is no verdict")
def one_seed(case: Case) -> list[str]:
    shared = set(case.cell.seeds) & set(case.baseline.seeds)
    if len(case.cell.seeds) == 1:
        return ["1 seed"]
    if len(case.cell.seeds) > 1 and case.baseline.seeds and len(shared) < 2 and not unpaired(case):
        return [f"{counted(len(shared), 'seed')} in common with the baseline"]
    return []


@flag("Every seed gave the same score. Between two such arms there is no verdict")
def no_spread(case: Case) -> list[str]:
    own = case.cell.measurement
    return [case.column.metric] if not own.influences and is_constant(own.scores) else []


@flag("Trials ran on different devices or precisions, which can move a score")
def mixed_hardware(case: Case) -> list[str]:
    """Within the arm, or between it and the baseline, unless the spec itself varies the setting."""
    facts = []
    for key in ("device", "precision"):
        on_purpose = case.cell.arm.settings.get(key) != case.baseline.arm.settings.get(key)
        studies = [*case.cell.studies, *(() if on_purpose else case.baseline.studies)]
        trials = [t for study in studies if key not in study.space for t in study.trials]
        if len(values := sorted({t.notes[key] for t in trials if key in t.notes})) > 1:
            facts.append(f"{key} {listed(values)}")
    return facts


@flag("The saved predictions do not give the reported score, so only seeds are counted")
def mismatch(case: Case) -> list[str]:
    return [case.column.metric] if case.cell.mismatch else []


@flag("No verdict until the spec's `metrics`, or --metric, says whether max or min is better")
def no_direction(case: Case) -> list[str]:
    return [] if case.column.mode else [case.column.metric]


def tasks_with(fact: str, cell: Cell) -> dict[str, Any]:
    return {task: value for task, (p, *_) in cell.tasks.items() if (value := p.facts.get(fact))}


def lost(case: Case, phase: Phase, state: State) -> list[str]:
    facts, noun = [], "search trial" if phase == "search" else phase
    for study in case.cell.studies:
        trials = [trial for trial in study.trials if trial.phase == phase]
        if ended := [trial for trial in trials if trial.state == state]:
            share = f"{len(ended)} of {counted(len(trials), noun)}"
            facts.append(f"{share}{in_part(study)}{commonest_error(ended)}")
    return facts


def commonest_error(trials: Sequence[TrialResult]) -> str:
    errors = Counter(t.error.strip().splitlines()[0] for t in trials if t.error.strip())
    return f" ({shortened(errors.most_common(1)[0][0], 200)})" if errors else ""


def in_part(study: StudyResult) -> str:
    return f" for {study.part}" if study.part else ""


def search_found_nothing(study: StudyResult) -> bool:
    return 0 < study.budget <= len(study.search) and study.winner is None
