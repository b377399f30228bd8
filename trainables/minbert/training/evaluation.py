"""Predictions and scores of every task on one split."""

import math
from dataclasses import dataclass

import numpy as np

from trainables.data import metrics
from trainables.data.tasks import Task
from trainables.minbert.config.relevance import losses
from trainables.minbert.config.settings import Stage
from trainables.minbert.features.readers import IndexedRows
from trainables.minbert.training.trial_model import TrialModel

Predictions = dict[str, np.ndarray]  # by task: probabilities, or numbers


@dataclass(frozen=True)
class Evaluation:
    model: TrialModel
    split: str  # "val" or "heldout"
    rows: dict[str, IndexedRows]
    losses: dict[str, str]  # by task, the similarity loss that says how to read its output

    @classmethod
    def of(cls, model: TrialModel, stage: Stage, split: str) -> "Evaluation":
        settings = model.settings
        so_far = settings.stages[: settings.stages.index(stage) + 1]
        rows = {
            task.name: model.rows(getattr(task, split).texts, stage, pool=task.pool)
            for task in model.tasks
        }
        last = {name: losses(so_far, name, settings.similarity_loss)[-1] for name in rows}
        return cls(model, split, rows, last)

    def predict(self) -> Predictions:
        heads = self.model.heads.by_task
        return {
            name: rows.predict(heads[name], self.losses[name]) for name, rows in self.rows.items()
        }

    def calibrate(self, predictions: Predictions) -> None:
        """Let each head that needs thresholds choose them on val."""
        assert self.split == "val"
        for task in self.model.tasks:
            if np.isfinite(predicted := predictions[task.name]).all():
                self.model.heads.by_task[task.name].output.calibrate(predicted, task.val.labels)

    def score(self, predictions: Predictions) -> dict[str, float]:
        tasks = self.model.tasks
        scores = {task.name: self._score(task, predictions[task.name]) for task in tasks}
        scores["overall"] = metrics.overall(
            [(task.scorer, scores[task.name]) for task in tasks],
            [task.facts.get("span", 1.0) for task in tasks],
        )
        return {f"{self.split}/{name}": value for name, value in scores.items()}

    def _score(self, task: Task, outputs: np.ndarray) -> float:
        if not np.isfinite(outputs).all():
            return math.nan  # the argmax of NaNs would pass for a prediction
        answers = self.model.heads.by_task[task.name].output.decide(outputs)
        return metrics.score(task.scorer, getattr(task, self.split).labels, answers)
