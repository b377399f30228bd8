"""What predictions show besides the arms' scores: the trivial score, recalls, and one model's
interval."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from orchestrator.verdicts.cells import (
    Cell,
    MetricColumn,
    labels_of,
    on_fixed_rows,
    share_of,
    stacked,
)
from orchestrator.verdicts.results import EvaluationSet, Predictions
from orchestrator.verdicts.statistics import estimate, measure
from trainables.data.metrics import SCORERS, score


@dataclass(frozen=True)
class Recall:
    """The share of one class's rows that an arm finds, as a mean over seeds."""

    arm: str
    metric: str
    label: str
    rows: int
    recall: float
    low: float
    high: float


def trivial_score(cell: Cell, metric: str) -> float:
    """Return the score of a predictor that always gives the same answer."""
    scores = {task: score_of_one_answer(stored[0]) for task, stored in cell.tasks.items()}
    if metric in scores:
        return scores[metric]
    shares = (np.dot(share_of(cell.tasks[task][0]), (1, value)) for task, value in scores.items())
    return float(np.mean(list(shares)))


def score_of_one_answer(stored: Predictions) -> float:
    """Score the commonest class of train or, if that is unknown, of the scored rows."""
    if stored.examples.scorer == "mean":
        return np.nan
    labels = labels_of(stored.examples)
    answer = stored.facts.get("trivial")
    if not isinstance(answer, int | float | list):
        answer = 1 if labels.ndim > 1 else Counter(labels.tolist()).most_common(1)[0][0]
    return score(stored.examples.scorer, labels, np.full_like(labels, answer))


def recalls(column: MetricColumn) -> Iterator[Recall]:
    for arm, cell in column.cells.items():
        stored = cell.tasks.get(column.metric, [])
        if not on_fixed_rows(stored):
            continue
        examples = stored[0].examples
        for label, rows, found in rows_by_class(examples, stacked(stored)):
            clusters = None if examples.clusters is None else np.asarray(examples.clusters)[rows]
            hits = measure(
                "accuracy",
                np.ones(()),
                found,
                cell.seeds,
                evaluation_set=0,
                clusters=clusters,
                cross_validated="fold" in stored[0].facts,
            )
            recall = estimate(hits)
            low, high = recall.interval((0, 1)) if hits.influences else (np.nan, np.nan)
            figures = float(recall.mean), float(low), float(high)
            yield Recall(arm, column.metric, class_name(examples, label), int(rows.sum()), *figures)


def rows_by_class(
    examples: EvaluationSet, predictions: np.ndarray
) -> Iterator[tuple[float, np.ndarray, np.ndarray]]:
    """Yield each class that occurs, a mask of its rows, and whether each seed predicted it in each
    of those rows, as [seeds, rows]."""
    labels, scorer = labels_of(examples), SCORERS[examples.scorer]
    for label in np.unique(labels) if scorer.of_classes else ():
        yield label, labels == label, predictions[:, labels == label] == label
    for label in np.flatnonzero(labels.any(0)).tolist() if scorer.of_sets else ():
        yield label, labels[:, label] == 1, predictions[:, labels[:, label] == 1, label] == 1


def class_name(examples: EvaluationSet, index: float) -> str:
    known = float(index).is_integer() and 0 <= index < len(examples.classes)
    return examples.classes[int(index)] if known else f"{index:g}"


def model_score(
    scorer: str, labels: np.ndarray, predictions: np.ndarray, clusters: np.ndarray | None
) -> tuple[float, float, float]:
    """Return one model's score and the ends of its 95% interval, which are NaN for too few rows.

    It is the table's interval for two seeds that agree on every row, so only the rows vary."""
    twice = np.stack([predictions] * 2)
    measured = measure(scorer, labels, twice, (0, 1), evaluation_set=0, clusters=clusters)
    found = estimate(measured)
    low, high = found.interval(SCORERS[scorer].bounds) if measured.influences else (np.nan, np.nan)
    return float(found.mean), float(low), float(high)
