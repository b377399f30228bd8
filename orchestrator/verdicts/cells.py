"""The cells of the table: what each arm's replicates say about each metric."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from orchestrator.spec.directions import evident_mode
from orchestrator.verdicts.folds import joined_predictions
from orchestrator.verdicts.results import (
    ArmResult,
    EvaluationSet,
    Predictions,
    Results,
    StudyResult,
    TrialResult,
)
from orchestrator.verdicts.statistics import Measurement, combine, measure
from trainables.data.metrics import SCORERS, share_of_overall

OVERALL = "overall"
SIGNS = {"max": 1, "min": -1, "": 0}  # a score times its mode's sign is better when higher
# A trainable may round its scores, so its predictions need only reproduce them this closely.
TOLERANCE = 1e-3


@dataclass(frozen=True)
class Cell:
    arm: ArmResult
    studies: Sequence[StudyResult]  # those that score this metric
    measurement: Measurement
    tasks: Mapping[str, Sequence[Predictions]]  # what the score is made of, one entry per seed
    bounds: tuple[float, float] | None
    mismatch: bool  # the stored predictions do not give the reported score

    @property
    def seeds(self) -> tuple[int, ...]:
        return self.measurement.seeds

    def rows(self, seed: int) -> set[tuple[str, str]]:
        index = self.seeds.index(seed)
        return {(task, stored[index].examples.digest) for task, stored in self.tasks.items()}


@dataclass(frozen=True)
class MetricColumn:
    metric: str
    split: str  # heldout, or val if the trainable reports no held-out score
    mode: str  # max, min, or "" if unknown
    cells: Mapping[str, Cell]  # by arm


def read_columns(results: Results) -> list[MetricColumn]:
    trials = [t for arm in results.arms for study in arm.studies for t in completed(study)]
    keys = dict.fromkeys(key for trial in trials for key in trial.metrics)
    splits = {key.removeprefix("heldout/"): "heldout" for key in keys if key.startswith("heldout/")}
    splits.setdefault(results.metric, "val" if trials else "heldout")
    columns = []
    for metric in sorted(splits, key=lambda name: name == OVERALL):
        cells = {arm.name: read_cell(arm, metric, splits[metric]) for arm in results.arms}
        columns.append(MetricColumn(metric, splits[metric], mode_of(metric, cells, results), cells))
    return columns


def completed(study: StudyResult) -> list[TrialResult]:
    ordered = sorted(study.replicates, key=lambda trial: trial.number)
    return [trial for trial in ordered if trial.state == "complete"]


def mode_of(metric: str, cells: Mapping[str, Cell], results: Results) -> str:
    if metric == results.metric:
        return results.mode
    if metric in results.directions:
        return results.directions[metric]
    stored = [cell.tasks[metric][0] for cell in cells.values() if metric in cell.tasks]
    for scorer in (each.examples.scorer for each in stored if each.examples.scorer != "mean"):
        return SCORERS[scorer].mode
    return evident_mode(metric)


def read_cell(arm: ArmResult, metric: str, split: str) -> Cell:
    """Return an arm's scores in one metric. A seed counts once every study that scores the metric
    has completed it."""
    studies = studies_of(arm, metric, split)
    by_seed = [
        {t.seed: t for t in completed(study) if reported(t, metric, split) is not None}
        for study in studies
    ]
    seeds = tuple(seed for seed in by_seed[0] if all(seed in trials for trials in by_seed))
    replicates = [[trials[seed] for trials in by_seed] for seed in seeds]
    scores = np.array([[reported(t, metric, split) for t in trials] for trials in replicates])
    plain = Measurement(seeds, scores.mean(-1) if seeds else np.empty(0))
    tasks = stored_predictions(replicates, metric)
    scored = score_again(tasks, metric, seeds)
    if scored is None:
        return Cell(arm, studies, plain, tasks, None, mismatch=False)
    if any("fold" in stored[0].facts for stored in tasks.values()):
        plain = scored  # one score over all rows, not the mean of the folds' scores
    if not np.allclose(scored.scores, plain.scores, rtol=TOLERANCE, atol=TOLERANCE):
        return Cell(arm, studies, plain, tasks, None, mismatch=True)
    measurement = replace(plain, influences=scored.influences)
    return Cell(arm, studies, measurement, tasks, bounds_of(tasks, metric), mismatch=False)


def studies_of(arm: ArmResult, metric: str, split: str) -> Sequence[StudyResult]:
    own = [study for study in arm.studies if study.part.partition("/")[0] == metric]
    # A study with no result yet may still report the metric, so its mean has to wait for it.
    possible = [
        study
        for study in arm.studies
        if not completed(study)
        or any(reported(trial, metric, split) is not None for trial in completed(study))
    ]
    return own or possible or arm.studies


def reported(trial: TrialResult, metric: str, split: str) -> float | None:
    return trial.objective if split == "val" else trial.metrics.get(f"heldout/{metric}")


def stored_predictions(
    replicates: Sequence[Sequence[TrialResult]], metric: str
) -> dict[str, list[Predictions]]:
    """Return the predictions behind a metric, by task. Those of `overall` are every task's."""
    by_seed = [joined_predictions(trials) for trials in replicates]
    if not by_seed:
        return {}
    tasks = list(by_seed[0]) if metric == OVERALL and metric not in by_seed[0] else [metric]
    if not all(task in stored and is_usable(stored[task]) for stored in by_seed for task in tasks):
        return {}
    return {task: [stored[task] for stored in by_seed] for task in tasks}


def is_usable(stored: Predictions) -> bool:
    finite = np.isfinite(stored.values).all() and np.isfinite(labels_of(stored.examples)).all()
    return bool(len(stored.values) and finite)


def score_again(
    tasks: Mapping[str, Sequence[Predictions]], metric: str, seeds: Sequence[int]
) -> Measurement | None:
    """Score the stored predictions, to learn how each row moves the score.

    Return None if there are none, or if each seed has rows of its own. The variation between seeds
    then includes that of the rows.
    """
    if not tasks or not all(on_fixed_rows(stored) for stored in tasks.values()):
        return None
    terms, offset = [], 0.0
    for task, stored in tasks.items():
        examples = stored[0].examples
        shift, weight = (0.0, 1.0) if task == metric else share_of(stored[0])
        measurement = measure(
            examples.scorer,
            labels_of(examples),
            stacked(stored),
            seeds,
            evaluation_set=(task, examples.digest),
            clusters=examples.clusters,
            cross_validated="fold" in stored[0].facts,
        )
        terms.append((weight / len(tasks), measurement))
        offset += shift / len(tasks)
    total = combine(terms)
    return replace(total, scores=total.scores + offset)


def share_of(stored: Predictions) -> tuple[float, float]:
    """Return the offset and weight with which a task counts in `overall`."""
    return share_of_overall(stored.examples.scorer, stored.facts.get("span", 1.0))


def on_fixed_rows(stored: Sequence[Predictions]) -> bool:
    return len({(entry.examples.digest, len(entry.values)) for entry in stored}) == 1


def stacked(stored: Sequence[Predictions]) -> np.ndarray:
    """Return predictions as [seeds, examples], with an axis of classes for a multilabel task."""
    return np.array([entry.values for entry in stored], dtype=float)


def labels_of(examples: EvaluationSet) -> np.ndarray:
    return np.asarray(() if examples.labels is None else examples.labels, dtype=float)


def bounds_of(
    tasks: Mapping[str, Sequence[Predictions]], metric: str
) -> tuple[float, float] | None:
    bounds = {task: SCORERS[stored[0].examples.scorer].bounds for task, stored in tasks.items()}
    finite = all(each and np.isfinite(each).all() for each in bounds.values())
    return bounds.get(metric, (0, 1) if finite else None)


def on_same_rows(cell: Cell, other: Cell) -> bool:
    """Return whether two arms were scored on the same rows. Without predictions, assume so."""
    if not cell.tasks or not other.tasks:
        return True
    return all(cell.rows(seed) == other.rows(seed) for seed in cell.seeds if seed in other.seeds)


def val_objective(arm: ArmResult) -> float:
    """Return the replicates' mean val score, or NaN until each study has one."""
    by_study = [[t.objective for t in completed(s) if t.objective is not None] for s in arm.studies]
    return float(np.mean([np.mean(scores) for scores in by_study])) if all(by_study) else np.nan


def ranked_on_val(results: Results) -> list[ArmResult]:
    """Return the arms that have a result, best first."""
    scores = {arm.name: val_objective(arm) for arm in results.arms}
    arms = [arm for arm in results.arms if np.isfinite(scores[arm.name])]
    return sorted(arms, key=lambda arm: scores[arm.name], reverse=results.mode == "max")


def has_collapsed(predictions: Predictions) -> bool:
    """Return whether a model gives one answer to all examples, or to 95% of them where the labels
    vary ten times as much."""
    examples, values = predictions.examples, predictions.values
    labels = labels_of(examples)
    if examples.scorer == "mean" or np.ptp(labels) == 0:
        return False
    if SCORERS[examples.scorer].answers == "numbers":
        return bool(np.ptp(values) <= 1e-6 * np.abs(values).max())
    return share_of_others(values) <= min(0.05, share_of_others(labels) / 10)


def share_of_others(classes: np.ndarray) -> float:
    return float(1 - np.unique(classes, axis=0, return_counts=True)[1].max() / len(classes))


def learned_nothing(cell: Cell) -> bool:
    """Return whether most replicates collapsed, in every task behind the score."""
    shares = [np.mean([has_collapsed(entry) for entry in stored]) for stored in cell.tasks.values()]
    return bool(shares and min(shares) > 0.5)
