"""The warnings that stand beside a row. Each check gives the facts of the case, or nothing."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from orchestrator.reports.cells import Cell, MetricColumn, completed, labels_of, on_same_rows
from orchestrator.reports.results import Predictions, Results, StudyResult, TrialResult
from orchestrator.reports.scorers import SCORERS
from orchestrator.reports.searches import edges
from orchestrator.reports.statistics import difference
from orchestrator.reports.wording import counted, quoted, rounded_setting, shortened


@dataclass(frozen=True)
class Case:
    results: Results
    column: MetricColumn
    cell: Cell

    @property
    def baseline(self) -> Cell:
        return self.column.cells[self.results.baseline]


def has_collapsed(predictions: Predictions) -> bool:
    """One answer for all examples, or for 95% where the labels vary ten times as much."""
    examples, values = predictions.examples, predictions.values
    labels = labels_of(examples)
    if examples.scorer == "mean" or np.ptp(labels) == 0:
        return False
    if not SCORERS[examples.scorer].of_classes:
        return bool(np.ptp(values) <= 1e-6 * np.abs(values).max())
    return share_of_others(values) <= min(0.05, share_of_others(labels) / 10)


def share_of_others(classes: np.ndarray) -> float:
    return float(1 - np.unique(classes, return_counts=True)[1].max() / len(classes))


def learned_nothing(cell: Cell) -> bool:
    """Whether, in every task behind the score, most replicates collapsed."""
    shares = [np.mean([has_collapsed(entry) for entry in stored]) for stored in cell.tasks.values()]
    return bool(shares and min(shares) > 0.5)


def collapsed(case: Case) -> list[str]:
    counts = {task: sum(map(has_collapsed, stored)) for task, stored in case.cell.tasks.items()}
    seeds = counted(len(case.cell.seeds), "seed")
    return [f"{task} in {count} of {seeds}" for task, count in counts.items() if count]


def tasks_with(fact: str, cell: Cell) -> dict[str, Any]:
    found = {task: stored[0].facts.get(fact) for task, stored in cell.tasks.items()}
    return {task: value for task, value in found.items() if value}


def untrained(case: Case) -> list[str]:
    return list(tasks_with("untrained", case.cell))


def no_heldout(case: Case) -> list[str]:
    if case.column.split == "val":
        return [case.column.metric]
    return list(tasks_with("no_heldout", case.cell))


def shared_texts(case: Case) -> list[str]:
    return [
        f"{count:,} of {counted(len(case.cell.tasks[task][0].values), 'row')} of {task}"
        for task, count in tasks_with("shared_texts", case.cell).items()
    ]


def edge(case: Case) -> list[str]:
    return [
        f"{key} = {rounded_setting(study.winner[key])}{in_part(study)} at the {end} end"
        for study in case.cell.studies
        for key, end in edges(study).items()
        if study.winner
    ]


def lost_replicates(state: str) -> Callable[[Case], list[str]]:
    def check(case: Case) -> list[str]:
        return [
            f"{len(lost)} of {counted(len(study.replicates), 'replicate')}"
            f"{in_part(study)}{commonest_error(lost)}"
            for study in case.cell.studies
            if (lost := [trial for trial in study.replicates if trial.state == state])
        ]

    return check


def failed_search(case: Case) -> list[str]:
    return [
        f"{len(lost)} of {counted(len(study.search), 'search trial')}"
        f"{in_part(study)}{commonest_error(lost)}"
        for study in case.cell.studies
        if (lost := [trial for trial in study.search if trial.state == "failed"])
    ]


def commonest_error(trials: Sequence[TrialResult]) -> str:
    errors = Counter(t.error.strip().splitlines()[0] for t in trials if t.error.strip())
    return f" ({shortened(errors.most_common(1)[0][0], 200)})" if errors else ""


def in_part(study: StudyResult) -> str:
    return f" for {study.part}" if study.part else ""


def unfinished(case: Case) -> list[str]:
    facts = []
    for study in case.cell.studies:
        searched, replicated, seeds = len(study.search), len(study.replicates), case.results.seeds
        if searched < study.budget:
            facts.append(f"{searched} of {counted(study.budget, 'search trial')}{in_part(study)}")
        elif replicated < seeds and not search_found_nothing(study):
            facts.append(f"{replicated} of {counted(seeds, 'replicate')}{in_part(study)}")
    return facts


def search_found_nothing(study: StudyResult) -> bool:
    return 0 < study.budget <= len(study.search) and study.winner is None


def no_result(case: Case) -> list[str]:
    if case.cell.seeds or not_scored(case):
        return []
    if any(search_found_nothing(study) for study in case.cell.studies):
        return ["no search trial completed"]
    return ["no replicate has completed"]


def not_scored(case: Case) -> list[str]:
    complete = set.intersection(*({t.seed for t in completed(s)} for s in case.cell.studies))
    lacking = len(complete) - len(case.cell.seeds)
    replicates = counted(len(complete), "replicate")
    return [f"{case.column.metric} in {lacking} of {replicates}"] if lacking else []


def one_seed(case: Case) -> list[str]:
    shared = set(case.cell.seeds) & set(case.baseline.seeds)
    if len(case.cell.seeds) == 1:
        return ["1 seed"]
    if len(case.cell.seeds) > 1 and case.baseline.seeds and len(shared) < 2:
        return [f"{counted(len(shared), 'seed')} in common with the baseline"]
    return []


def other_rows(case: Case) -> list[str]:
    return [] if on_same_rows(case.cell, case.baseline) else [case.column.metric]


def no_spread(case: Case) -> list[str]:
    own = case.cell.measurement
    paired = difference(own, case.baseline.measurement)
    if not own.influences and is_constant(own.scores):
        return [f"the score in {case.column.metric}"]
    if not paired.influences and paired.scores.any() and is_constant(paired.scores):
        return [f"the difference in {case.column.metric}"]
    return []


def is_constant(scores: np.ndarray) -> bool:
    return len(scores) > 1 and bool(np.ptp(scores) <= 1e-9 * np.abs(scores).max())


def duplicate(case: Case) -> list[str]:
    own = {study.id for study in case.cell.studies}
    earlier = itertools.takewhile(lambda cell: cell is not case.cell, case.column.cells.values())
    twins = [cell for cell in earlier if {study.id for study in cell.studies} == own]
    return [f"the same as {quoted(twin.arm.name)}" for twin in twins[:1]]


def mismatch(case: Case) -> list[str]:
    return [case.column.metric] if case.cell.mismatch else []


def no_direction(case: Case) -> list[str]:
    return [] if case.column.mode else [case.column.metric]


@dataclass(frozen=True)
class Rule:
    check: Callable[[Case], list[str]]
    meaning: str
    grave: bool = False  # the score does not mean what it seems to, so it is never shown as best


FLAGS = {
    "no-result": Rule(no_result, "There is no score"),
    "collapsed": Rule(
        collapsed, "The model gives one answer to all or nearly all examples", grave=True
    ),
    "untrained": Rule(untrained, "No stage trained the task's head", grave=True),
    "diverged": Rule(
        lost_replicates("diverged"),
        "Replicates diverged, and a mean over the others flatters the arm",
        grave=True,
    ),
    "failed": Rule(
        lost_replicates("failed"), "Replicates failed, and are not in the mean", grave=True
    ),
    "unfinished": Rule(unfinished, "Not all trials have run, so budgets may be unequal"),
    "search-failed": Rule(failed_search, "Search trials failed, which cost the arm some budget"),
    "edge": Rule(edge, "A winning setting is at the edge of its range; a wider one may do better"),
    "no-heldout": Rule(no_heldout, "Scored on the data that chose the model, so it is optimistic"),
    "shared-texts": Rule(shared_texts, "Some scored rows have a text that is also in train or val"),
    "other-rows": Rule(other_rows, "Scored on other rows than the baseline, so not compared"),
    "duplicate": Rule(
        duplicate, "The arm's settings come to those of another, whose trials it shares"
    ),
    "not-scored": Rule(not_scored, "Complete replicates did not report the metric"),
    "one-seed": Rule(one_seed, "Seed noise cannot be estimated, so there is no verdict"),
    "no-spread": Rule(no_spread, "Every seed gave the same value, so its interval has no width"),
    "mismatch": Rule(
        mismatch, "The saved predictions do not give the reported score, so only seeds are counted"
    ),
    "no-direction": Rule(
        no_direction, "It is not known whether higher is better, so there is no verdict"
    ),
}


def raised_flags(case: Case) -> dict[str, list[str]]:
    found = {name: flag.check(case) for name, flag in FLAGS.items()}
    return {name: facts for name, facts in found.items() if facts}
