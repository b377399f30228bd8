"""Cross-validation: each fold is a study of its own, and together they score every row once."""

import functools
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from orchestrator.verdicts.results import EvaluationSet, Predictions, StudyResult, TrialResult
from trainables.data.metrics import SCORERS, standardised
from trainables.facts import Facts

SUMMED_FACTS = ("cut_texts", "shared_texts")


def fold_of(study: StudyResult) -> int:
    """Return a study's fold, from 1. It is 0 without folds, or before any predictions."""
    facts = (each.facts for trial in study.replicates for each in trial.predictions.values())
    return next(facts, Facts()).get("fold", 0)


def joined_predictions(trials: Sequence[TrialResult]) -> dict[str, Predictions]:
    """Return the predictions of one seed's replicates by task, with folds joined into one set."""
    by_task: dict[str, list[Predictions]] = {}
    for task, stored in (item for trial in trials for item in trial.predictions.items()):
        by_task.setdefault(task, []).append(stored)
    return {task: _joined(parts) for task, parts in by_task.items()}


def _joined(parts: list[Predictions]) -> Predictions:
    if not all("fold" in part.facts for part in parts):
        return parts[-1]
    every = [cast(dict[str, Any], part.facts) for part in parts]
    facts = {name: next((f[name] for f in every if f.get(name)), v) for name, v in every[0].items()}
    facts |= {name: sum(f.get(name, 0) for f in every) for name in SUMMED_FACTS if name in facts}
    examples = _joined_examples(tuple(part.examples for part in parts))
    values = on_one_scale(examples.scorer, [part.values for part in parts])
    return Predictions(examples, np.concatenate(values), cast(Facts, facts))


def on_one_scale(scorer: str, folds: list[np.ndarray]) -> list[np.ndarray]:
    """Give the folds' predictions the same mean and spread, if they are scored by a correlation.

    Each model is free in its scale, so joined as they are, they would correlate less than any one
    model's predictions do.
    """
    if (SCORERS[scorer].answers, SCORERS[scorer].mode) != ("numbers", "max"):
        return folds
    centre, spread = np.mean([[fold.mean(), fold.std()] for fold in folds], axis=0)
    return [centre + spread * standardised(fold) for fold in folds]


@functools.lru_cache(maxsize=32)
def _joined_examples(folds: tuple[EvaluationSet, ...]) -> EvaluationSet:
    labels = [np.asarray(fold.labels) for fold in folds]
    clusters: list[int] = []
    for fold, own in zip(folds, labels, strict=True):
        numbers = np.arange(len(own)) if fold.clusters is None else fold.clusters
        clusters += (np.unique(numbers, return_inverse=True)[1] + len(clusters)).tolist()
    columns = zip(*(fold.texts for fold in folds), strict=True)
    return EvaluationSet(
        "+".join(fold.digest for fold in folds),
        folds[0].scorer,
        np.concatenate(labels),
        [[text for texts in column for text in texts] for column in columns],
        folds[0].classes,
        np.array(clusters) if len(set(clusters)) < len(clusters) else None,
    )
