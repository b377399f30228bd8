"""The built-in metrics: each one's score, and how much each example moves it.

Labels are [..., examples] and broadcast against predictions of [..., seeds, examples]. A scorer
returns scores of [..., seeds], and a function that computes the examples' influences, which only
reports need. Influences are [..., seeds, examples] and sum to zero over the examples.
Their squares sum to about the score's sampling variance.

Multilabel scorers take zeros and ones with one more axis at the end, for the classes.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain, repeat
from statistics import fmean
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from trainables.contract import Mode

Scored = tuple[np.ndarray, Callable[[], np.ndarray]]


def mean(labels: np.ndarray, predictions: np.ndarray) -> Scored:
    return predictions.mean(-1), lambda: centred(predictions) / predictions.shape[-1]


def accuracy(labels: np.ndarray, predictions: np.ndarray) -> Scored:
    return mean(labels, labels == predictions)


def macro_f1(labels: np.ndarray, predictions: np.ndarray) -> Scored:
    """Average F1 over the classes that occur among the labels or the predictions."""
    true, said, classes = class_indices(labels, predictions)
    right = true == said
    hits = tally(true, classes, right)
    sizes = tally(true, classes) + tally(said, classes)
    total = ratio(2 * hits, sizes).sum(-1, keepdims=True)
    present = (sizes > 0).sum(-1, keepdims=True)

    def influences() -> np.ndarray:
        total_without, present_without = total, present
        # Leaving an example out changes the F1 of its true class and, if wrong, of the class said.
        for index, lost_hits, lost_size in ((true, right, 1 + right), (said, 0, ~right)):
            hit, size = at(hits, index), at(sizes, index)
            change = ratio(2 * (hit - lost_hits), size - lost_size) - ratio(2 * hit, size)
            total_without = total_without + change
            present_without = present_without - (size == lost_size)
        return jackknife(ratio(total_without, present_without))

    return (total / present)[..., 0], influences


def matthews(labels: np.ndarray, predictions: np.ndarray) -> Scored:
    """Compute Matthews' correlation for any number of classes (Gorodkin 2004)."""
    true, said, classes = class_indices(labels, predictions)
    right, size = true == said, true.shape[-1]
    trues, saids = tally(true, classes), tally(said, classes)
    hits = right.sum(-1, keepdims=True)
    chance, true_squares, said_squares = dot(trues, saids), dot(trues, trues), dot(saids, saids)
    score = correlation(hits * size - chance, size**2 - true_squares, size**2 - said_squares)
    return score[..., 0], lambda: jackknife(
        correlation(
            (hits - right) * (size - 1) - (chance - at(saids, true) - at(trues, said) + right),
            (size - 1) ** 2 - (true_squares - 2 * at(trues, true) + 1),
            (size - 1) ** 2 - (said_squares - 2 * at(saids, said) + 1),
        )
    )


def pearson(labels: np.ndarray, predictions: np.ndarray) -> Scored:
    x, y = standardised(labels), standardised(predictions)
    lost = y.shape[-1] / max(y.shape[-1] - 1, 1)
    xy, xx, yy = dot(x, y), dot(x, x), dot(y, y)
    return correlation(xy, xx, yy)[..., 0].clip(-1, 1), lambda: jackknife(
        correlation(xy - lost * x * y, xx - lost * x * x, yy - lost * y * y)
    )


def spearman(labels: np.ndarray, predictions: np.ndarray) -> Scored:
    columns = np.broadcast_arrays(labels, predictions)
    ranks = [weight_below(column, np.ones(column.shape)) for column in columns]
    score, on_ranks = pearson(*ranks)

    def influences() -> np.ndarray:
        influence = on_ranks()
        # An example also lifts the rank of every example above it, which moves the score again.
        for column, own, other in zip(columns, ranks, ranks[::-1], strict=True):
            residual = standardised(other) - score[..., None] * standardised(own)
            slope = ratio(residual, own.shape[-1] * own.std(-1, keepdims=True))
            influence = influence - weight_below(column, slope)
        return centred(influence)

    return score, influences


def mae(labels: np.ndarray, predictions: np.ndarray) -> Scored:
    return mean(labels, np.abs(predictions - labels))


def rmse(labels: np.ndarray, predictions: np.ndarray) -> Scored:
    squares = (predictions - labels) ** 2
    total, size = squares.sum(-1, keepdims=True), squares.shape[-1]
    return np.sqrt(total / size)[..., 0], lambda: jackknife(
        np.sqrt((total - squares).clip(0) / max(size - 1, 1))
    )


def multilabel_micro_f1(labels: np.ndarray, predictions: np.ndarray) -> Scored:
    hits, sizes = (labels * predictions).sum(-1), (labels + predictions).sum(-1)
    return mean_f1(hits[..., None], sizes[..., None])


def multilabel_macro_f1(labels: np.ndarray, predictions: np.ndarray) -> Scored:
    """Average F1 over all classes. One that is in no label and no prediction counts as 0."""
    return mean_f1(labels * predictions, labels + predictions)


def mean_f1(hits: np.ndarray, sizes: np.ndarray) -> Scored:
    """Average F1 from [..., examples, classes] of true positives and of labels plus predictions."""
    all_hits, all_sizes = hits.sum(-2, keepdims=True), sizes.sum(-2, keepdims=True)
    return ratio(2 * all_hits, all_sizes).mean(-1)[..., 0], lambda: jackknife(
        ratio(2 * (all_hits - hits), all_sizes - sizes).mean(-1)
    )


@dataclass(frozen=True)
class Scorer:
    compute: Callable[[np.ndarray, np.ndarray], Scored]
    title: str
    bounds: tuple[float, float] | None
    answers: Literal["classes", "sets", "numbers", "scores"]  # what a row's prediction is
    mode: Mode = "max"
    # A few large errors decide a variance, which is then known as if from fewer examples. This is
    # the share of them, 2 / (kurtosis - 1), for the absolute or squared values of normal errors.
    freedom: float = 1.0

    @property
    def of_classes(self) -> bool:
        return self.answers == "classes"

    @property
    def of_sets(self) -> bool:
        return self.answers == "sets"


SCORERS = {
    "accuracy": Scorer(accuracy, "accuracy", (0, 1), "classes"),
    "macro_f1": Scorer(macro_f1, "macro-F1", (0, 1), "classes"),
    "matthews": Scorer(matthews, "Matthews correlation", (-1, 1), "classes"),
    "multilabel_micro_f1": Scorer(multilabel_micro_f1, "micro-F1", (0, 1), "sets"),
    "multilabel_macro_f1": Scorer(multilabel_macro_f1, "macro-F1", (0, 1), "sets"),
    "pearson": Scorer(pearson, "Pearson's r", (-1, 1), "numbers"),
    "spearman": Scorer(spearman, "Spearman's rank correlation", (-1, 1), "numbers"),
    "mae": Scorer(mae, "mean absolute error", (0, np.inf), "numbers", "min", 0.7),
    "rmse": Scorer(rmse, "root mean squared error", (0, np.inf), "numbers", "min", 1 / 7),
    # The predictions are then per-example scores, such as losses, in either direction.
    "mean": Scorer(mean, "mean over examples", None, "scores"),
}


def score(metric: str, labels: ArrayLike, predictions: ArrayLike) -> float:
    """Return the score, or NaN if a prediction is not finite, so that no diverged model wins."""
    predicted = np.asarray(predictions, dtype=float)
    if not np.isfinite(predicted).all():
        return float("nan")
    return float(SCORERS[metric].compute(np.asarray(labels, dtype=float), predicted)[0])


def overall(scores: Iterable[tuple[str, float]], spans: Iterable[float] = ()) -> float:
    """Average (scorer, score) pairs, each on the scale that `share_of_overall` gives it."""
    paired = zip(scores, chain(spans, repeat(1.0)), strict=False)
    return fmean(np.dot(share_of_overall(name, span), (1, value)) for (name, value), span in paired)


def share_of_overall(scorer: str, span: float = 1.0) -> tuple[float, float]:
    """Return the offset and weight with which a score counts in `overall`, where 1 is perfect.

    A correlation counts as (1 + r) / 2, and an error as 1 - error / `span`, the labels' range.
    """
    if SCORERS[scorer].mode == "min":
        return 1.0, -1 / span
    return (0.5, 0.5) if SCORERS[scorer].bounds == (-1, 1) else (0.0, 1.0)


def jackknife(scores_without_each: np.ndarray) -> np.ndarray:
    size = scores_without_each.shape[-1]
    return -centred(scores_without_each) * (size - 1) / size


def class_indices(
    labels: np.ndarray, predictions: np.ndarray
) -> tuple[np.ndarray, np.ndarray, int]:
    both = np.stack(np.broadcast_arrays(labels, predictions))
    classes, indices = np.unique(both, return_inverse=True)
    true, said = indices.reshape(both.shape)
    return true, said, len(classes)


def tally(indices: np.ndarray, size: int, weights: np.ndarray | None = None) -> np.ndarray:
    """[..., examples] -> [..., size]: how often, or with what weight, each index occurs."""
    rows = indices.reshape(-1, indices.shape[-1])
    cells = (rows + size * np.arange(len(rows))[:, None]).ravel()
    counts = np.bincount(cells, None if weights is None else weights.ravel(), size * len(rows))
    return counts.reshape(*indices.shape[:-1], size).astype(float)


def weight_below(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Sum, for each value, the weights of all smaller values and half those of its equals."""
    order = values.argsort(-1)
    ordered = at(values, order)
    levels = np.empty(values.shape, dtype=int)
    steps = np.diff(ordered, axis=-1, prepend=ordered[..., :1]) > 0
    np.put_along_axis(levels, order, steps.cumsum(-1), -1)
    by_level = tally(levels, values.shape[-1], weights)
    return at(by_level.cumsum(-1) - by_level / 2, levels)


def correlation(xy: np.ndarray, xx: np.ndarray, yy: np.ndarray) -> np.ndarray:
    """Return a correlation from sums of products, or 0 where a side is constant."""
    return ratio(xy, np.sqrt(np.where((xx > 1e-9) & (yy > 1e-9), xx * yy, 0)))


def standardised(values: np.ndarray) -> np.ndarray:
    spread = values.std(-1, keepdims=True) * (np.ptp(values, axis=-1, keepdims=True) > 0)
    return ratio(centred(values), spread)


def centred(values: np.ndarray) -> np.ndarray:
    return values - values.mean(-1, keepdims=True)


def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """Divide, and give 0 where the divisor is not positive."""
    return above / np.where(below > 0, below, np.inf)


def dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return (left * right).sum(-1, keepdims=True)


def at(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    return np.take_along_axis(values, indices, -1)
