"""The probability from which a multilabel model says that a label applies."""

import numpy as np

from trainables.data.metrics import ratio

OWN_THRESHOLD_ROWS = 20  # with fewer rows of a label, its own threshold would fit their noise


def choose_thresholds(metric: str, labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """[rows, classes] -> [classes]: the thresholds that give these rows their best score.

    For micro-F1 all labels share one. Macro-F1 is a mean over labels, so there each label with
    enough rows gets its own.
    """
    if metric == "micro_f1":
        shared = _best(labels.reshape(-1, 1), probabilities.reshape(-1, 1))
        return np.full(labels.shape[1], shared)
    thresholds = np.full(labels.shape[1], _best(labels, probabilities))
    for at in np.flatnonzero(labels.sum(0) >= OWN_THRESHOLD_ROWS):
        thresholds[at] = _best(labels[:, [at]], probabilities[:, [at]])
    return thresholds


def _best(labels: np.ndarray, probabilities: np.ndarray) -> float:
    """Return the threshold with the highest sum of the columns' F1, between two probabilities."""
    order = np.argsort(-probabilities, axis=0, kind="stable")
    hits = np.take_along_axis(labels, order, 0).cumsum(0)
    f1 = ratio(2 * hits, hits[-1] + np.arange(1, len(labels) + 1)[:, None])
    gains = np.diff(f1, axis=0, prepend=0).ravel()  # as the threshold sinks past each probability
    levels, level_of = np.unique(-np.take_along_axis(probabilities, order, 0), return_inverse=True)
    best = np.bincount(level_of.ravel(), gains).cumsum().argmax()
    return float(-np.append(levels, 0)[best : best + 2].mean())
