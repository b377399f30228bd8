"""Error analysis: the examples that an arm gets most wrong, fixes or breaks."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from orchestrator.reports.cells import (
    SIGNS,
    MetricColumn,
    labels_of,
    on_fixed_rows,
    ranked_on_val,
    stacked,
)
from orchestrator.reports.results import EvaluationSet, Results
from orchestrator.reports.tables import class_name
from trainables.data.metrics import SCORERS, standardised


@dataclass(frozen=True, eq=False)
class Answers:
    """One arm's predictions for one task."""

    arm: str
    examples: EvaluationSet
    values: np.ndarray  # [seeds, examples]
    errors: np.ndarray  # [examples], the mean over seeds

    @property
    def of_classes(self) -> bool:
        return SCORERS[self.examples.scorer].of_classes

    def label(self, row: int) -> str:
        if self.examples.labels is None:
            return ""
        label = self.examples.labels[row]
        return class_name(self.examples, label) if self.of_classes else f"{label:.3g}"

    def answer(self, row: int) -> str:
        """The commonest class over the seeds with its count, or the mean value."""
        if not self.of_classes:
            return f"{self.values[:, row].mean():.3g}"
        ((said, count),) = Counter(self.values[:, row].tolist()).most_common(1)
        seeds = len(self.values)
        return class_name(self.examples, said) + (f" ({count}/{seeds})" if seeds > 1 else "")

    def confusions(self) -> Counter[tuple[float, float]]:
        """How often, over all seeds, each pair of a label and a prediction occurs."""
        labels = np.broadcast_to(labels_of(self.examples), self.values.shape)
        return Counter(zip(labels.ravel().tolist(), self.values.ravel().tolist(), strict=True))


def answers_by_rank(results: Results, column: MetricColumn) -> list[Answers]:
    """Of each arm with usable predictions. The order is by val, so held-out rows choose nothing."""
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
    # A correlation ignores scale, and a cosine is not on the labels' scale to begin with.
    return np.abs(standardised(values) - standardised(labels_of(examples)))


def worst_rows(answers: Answers, others: Sequence[Answers]) -> np.ndarray:
    """Worst first. Ties go to ratings that are furthest off, then to what other arms miss too."""
    alike = [other.errors for other in others if other.examples.digest == answers.examples.digest]
    keys = [np.mean(alike, axis=0), answers.errors]
    if answers.examples.classes and all(name.isdigit() for name in answers.examples.classes):
        keys.insert(1, np.abs(answers.values - labels_of(answers.examples)).mean(0))
    order = np.lexsort(-np.array(keys))
    return order[answers.errors[order] > 0] if answers.of_classes else order


def fixed_rows(before: Answers, after: Answers) -> np.ndarray:
    """Where `after` gains most. A class must go from wrong in most seeds to right in most."""
    gain = before.errors - after.errors
    order = np.argsort(-gain, kind="stable")
    counts = (before.errors > 0.5) & (after.errors < 0.5) if before.of_classes else gain > 0
    return order[counts[order]]
