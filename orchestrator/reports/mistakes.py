"""Error analysis: the examples that an arm gets most wrong, fixes or breaks."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from orchestrator.verdicts.ablation import Conclusions
from orchestrator.verdicts.cells import (
    SIGNS,
    MetricColumn,
    labels_of,
    on_fixed_rows,
    ranked_on_val,
    stacked,
)
from orchestrator.verdicts.predictions import class_name
from orchestrator.verdicts.results import EvaluationSet, Results
from trainables.data.metrics import SCORERS, standardised

MOST_ANNOTATED = 10  # classes, in a confusion matrix that shows its figures


@dataclass(frozen=True, eq=False)
class Answers:
    """One arm's predictions for one task."""

    arm: str
    examples: EvaluationSet
    values: np.ndarray  # [seeds, examples], and an axis of classes for a multilabel task
    errors: np.ndarray  # [examples], the mean over seeds

    @property
    def of_classes(self) -> bool:
        return SCORERS[self.examples.scorer].of_classes

    @property
    def of_sets(self) -> bool:
        return SCORERS[self.examples.scorer].of_sets

    def label(self, row: int) -> str:
        return "" if self.examples.labels is None else self._name(self.examples.labels[row])

    def answer(self, row: int) -> str:
        """Return the seeds' commonest answer with its count or, for numbers, their mean."""
        given = self.values[:, row]
        if not (self.of_classes or self.of_sets):
            return self._name(given.mean())
        ((said, count),) = Counter(map(self._name, given)).most_common(1)
        return said + (f" ({count}/{len(given)})" if len(given) > 1 else "")

    def _name(self, value: Any) -> str:
        if self.of_sets:
            return ", ".join(compress(self.examples.classes, value)) or "(none)"
        if self.of_classes:
            return class_name(self.examples, value)
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.3g}"

    def confusions(self) -> Counter[tuple[float, float]]:
        """Count how often, over all seeds, each pair of a label and a prediction occurs."""
        labels = np.broadcast_to(labels_of(self.examples), self.values.shape)
        return Counter(zip(labels.ravel().tolist(), self.values.ravel().tolist(), strict=True))


@dataclass(frozen=True)
class Task:
    name: str
    ranked: Sequence[Answers]  # best on val first
    shown: Sequence[Answers]  # the baseline and its strongest rival, or else the best arm alone


def analysed_tasks(conclusions: Conclusions) -> list[Task]:
    """Return the tasks for which some arm has usable predictions."""
    results, tasks = conclusions.results, []
    for column in conclusions.columns:
        if ranked := answers_by_rank(results, column):
            pair = [answers for answers in ranked if answers.arm == results.baseline]
            pair += [answers for answers in ranked if answers.arm != results.baseline][:1]
            comparable = len(pair) == 2 and pair[0].examples.digest == pair[1].examples.digest
            tasks.append(Task(column.metric, ranked, pair if comparable else ranked[:1]))
    return tasks


def answers_by_rank(results: Results, column: MetricColumn) -> list[Answers]:
    """Return each arm's usable predictions. They are ranked on val: heldout chooses nothing."""
    answers = []
    for arm in ranked_on_val(results):
        cell = column.cells[arm.name]
        stored = cell.tasks.get(column.metric, [])
        if on_fixed_rows(stored) and not cell.mismatch and column.mode:
            examples, values = stored[0].examples, stacked(stored)
            errors = errors_of(examples, values, column.mode).mean(0)
            answers.append(Answers(arm.name, examples, values, errors))
    return answers


def errors_of(examples: EvaluationSet, values: np.ndarray, mode: str) -> np.ndarray:
    if examples.scorer == "mean":
        return -SIGNS[mode] * values
    if SCORERS[examples.scorer].of_classes:
        return (values != labels_of(examples)).astype(float)
    if SCORERS[examples.scorer].of_sets:
        return (values != labels_of(examples)).sum(-1)
    if SCORERS[examples.scorer].mode == "min":
        return np.abs(values - labels_of(examples))
    # A correlation ignores scale, and a cosine is not on the labels' scale to begin with.
    return np.abs(standardised(values) - standardised(labels_of(examples)))


def worst_rows(answers: Answers, others: Sequence[Answers]) -> np.ndarray:
    """Order the rows, worst first. Among equals, the rating that is furthest off comes first,
    and then the row that other arms miss too."""
    alike = [other.errors for other in others if other.examples.digest == answers.examples.digest]
    keys = [np.mean(alike, axis=0), answers.errors]
    classes = answers.examples.classes if answers.of_classes else ()
    if classes and all(name.isdigit() for name in classes):
        keys.insert(1, np.abs(answers.values - labels_of(answers.examples)).mean(0))
    order = np.lexsort(-np.array(keys))
    return order[answers.errors[order] > 0] if answers.of_classes or answers.of_sets else order


def fixed_rows(before: Answers, after: Answers) -> np.ndarray:
    """Return the rows on which `after` gains, the largest gain first. A class has to go from
    wrong in most seeds to right in most."""
    gain = before.errors - after.errors
    order = np.argsort(-gain, kind="stable")
    counts = (before.errors > 0.5) & (after.errors < 0.5) if before.of_classes else gain > 0
    return order[counts[order]]
