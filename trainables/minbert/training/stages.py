"""One trial: its stages in order, the choice of an epoch, and the result."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from trainables.contract import FetchedConfig
from trainables.errors import InputError, suggest
from trainables.minbert.config.relevance import supervising
from trainables.minbert.config.settings import Settings, Stage, parse
from trainables.minbert.features.texts import load_tasks
from trainables.minbert.hardware import advice_on_memory
from trainables.minbert.training.checkpoints import Checkpoints, read_state, share_stage
from trainables.minbert.training.evaluation import Evaluation, Predictions
from trainables.minbert.training.loop import Loop, Update
from trainables.minbert.training.memory import PeakMemory
from trainables.minbert.training.trial_model import TrialModel, place
from trainables.trial import Trial

BEST = "report"  # the key of the best epoch's update in stored checkpoints


def run_trial(config: FetchedConfig, seed: int, trial: Trial) -> Iterator[Update]:
    settings = parse(config)
    _check_request(settings, trial)
    with advice_on_memory():
        hardware = place(settings, trial)
        model = TrialModel(settings, load_tasks(settings), hardware, trial.shared, seed)
        yield from Training(model, seed, trial).run()


def _check_request(settings: Settings, trial: Trial) -> None:
    names = [task["name"] for task in settings.tasks]
    if not settings.multitask and len(names) > 1:
        message = "With multitask: false, one trial trains one task. Name a single task."
        raise InputError(message, "multitask")
    if settings.folds and not settings.fold:
        raise InputError("With folds, one trial trains one fold. Run it as a sweep.", "folds")
    if trial.metric not in (metrics := ["overall", *names]):
        message = f'There is no score "{trial.metric}". {suggest(trial.metric, metrics)}'
        raise InputError(message, "objective.metric")


class Training:
    def __init__(self, model: TrialModel, seed: int, trial: Trial) -> None:
        self.model, self.seed, self.trial = model, seed, trial
        self.checkpoints = Checkpoints(trial)
        self.memory = PeakMemory(model)
        self.resumed = read_state(trial.checkpoint) if trial.checkpoint else {}
        self.best: dict[str, Any] = self.resumed.get("best", {})  # the best epoch so far

    def run(self) -> Iterator[Update]:
        stages = self.model.settings.stages
        if self.resumed:
            self.model.load(self.resumed.pop("weights"))
            self.model.trained = self.resumed["trained"]
            stages = stages[[stage.name for stage in stages].index(self.resumed["stage"]) :]
        for stage in stages[:-1]:
            train = partial(self._start, stage)
            yield from share_stage(self.model, stage, self.seed, train, bool(self.resumed))
        loop, updates = self._start(stages[-1])
        yield from updates
        yield self._finish(loop)

    def _start(self, stage: Stage) -> tuple[Loop, Iterator[Update]]:
        loop = Loop(self.model, stage, self.seed, self.memory.sample)
        if loop.is_last:
            self.trial.notes["trained_parameters"] = str(self.model.count_trained_parameters())
        if self.resumed:
            loop.load_state_dict(self.resumed["loop"])
            self.resumed = {}
        return loop, self._train(loop)

    def _train(self, loop: Loop) -> Iterator[Update]:
        for update in loop.run():
            if loop.is_last and loop.step % loop.timeline.epoch == 0 and self._is_best(update):
                self._keep(loop, update)
            # After the very last step, too little work is left to be worth saving.
            is_done = loop.is_last and loop.step == loop.timeline.total
            if self.checkpoints.is_due() and not is_done:
                self.checkpoints.save(self._state(loop))
            if graphs := self.model.graphs:
                self.trial.notes["graphs"] = f"off ({graphs.failure})" if graphs.failure else "on"
            self.trial.notes["peak_memory_bytes"] = str(self.memory.peak())
            yield update

    def _is_best(self, update: Update) -> bool:
        if not self.best:
            return True
        key = f"val/{self.trial.metric}"
        gain = update[key] - self.best[BEST][key]
        # A small val set ties often, and then the epoch that has trained longer is the safer bet.
        return gain >= 0 if self.trial.mode == "max" else gain <= 0

    def _keep(self, loop: Loop, update: Update) -> None:
        self.best = {BEST: dict(update)}
        if self.trial.phase == "replicate":
            self.best["predictions"] = {k: torch.from_numpy(v) for k, v in loop.predictions.items()}
            if loop.step < loop.timeline.total:
                self.best["weights"] = self._copy_of_trained(loop.stage)

    def _copy_of_trained(self, stage: Stage) -> dict[str, Any]:
        weights = self.model.weights()
        if stage.name == "frozen" or "adapter" in weights:
            weights.pop("encoder", None)  # this stage does not change it
        return {
            module: {name: tensor.to("cpu", copy=True) for name, tensor in tensors.items()}
            for module, tensors in weights.items()
        }

    def _state(self, loop: Loop) -> dict[str, Any]:
        return {
            "stage": loop.stage.name,
            "weights": self.model.weights(),
            "trained": self.model.trained,
            "loop": loop.state_dict(),
            "best": self.best,
        }

    def _finish(self, loop: Loop) -> Update:
        update = self.best[BEST] | {"progress": 1.0, "prunable": False, "final": True}
        if self.trial.phase != "replicate":
            return update
        model = self.model
        if "weights" in self.best:
            model.load(self.best["weights"])
        heldout = Evaluation.of(model, loop.stage, "heldout")
        if all(task.heldout is task.val for task in model.tasks):
            predictions = {name: p.numpy() for name, p in self.best["predictions"].items()}
        else:
            predictions = heldout.predict()
        self._save_predictions(heldout, predictions)
        model.save(self.trial.new_weights(), heldout.losses)
        return update | heldout.score(predictions)

    def _save_predictions(self, heldout: Evaluation, predictions: Predictions) -> None:
        settings = self.model.settings
        for task in self.model.tasks:
            head, rows = self.model.heads.by_task[task.name], heldout.rows[task.name]
            has_head = not head.is_bypassed(heldout.losses[task.name])
            facts = {
                "cut_texts": int(rows.reader.cut[rows.indices].sum()),
                "max_length": settings.max_length,
                "untrained": has_head and not supervising(settings.stages, task.name),
            }
            self.trial.save_predictions(
                task.name,
                head.output.decide(predictions[task.name]),
                scorer=task.scorer,
                labels=task.heldout.labels,
                texts=task.heldout.texts,
                classes=task.classes,
                groups=task.heldout.groups,
                facts=task.facts | facts,
            )
