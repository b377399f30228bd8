"""The training loop, which is the same for every stage."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from statistics import fmean
from typing import Any

import torch

from trainables.contract import RUNGS
from trainables.minbert.config.settings import Stage
from trainables.minbert.schedules import Draw, draw_steps, rate_factor, steps_per_epoch, stream_seed
from trainables.minbert.training.evaluation import Evaluation, Predictions
from trainables.minbert.training.optimizer import AdamW
from trainables.minbert.training.stage_loss import build_stage_loss
from trainables.minbert.training.trial_model import TrialModel

Update = dict[str, Any]
LOSS_STEPS = 100  # a stage that trains the encoder yields its loss, and may save, this often


@dataclass(frozen=True)
class Timeline:
    """The steps of a stage, and after which of them it scores val or yields an update."""

    epoch: int  # steps in each
    total: int
    warmup: int
    scored: frozenset[int]  # after these steps, val is scored
    yielded: frozenset[int]  # after these, an update is yielded

    @classmethod
    def of(cls, stage: Stage, sizes: list[int], is_last: bool) -> "Timeline":
        epoch = steps_per_epoch(sizes, stage.batch_size, stage.accumulation)
        total = epoch * stage.epochs
        ends = set(range(epoch, total + 1, epoch))
        if is_last:
            scored = ends | {math.ceil(total * rung) for rung in RUNGS}
        else:  # before any head is trained, scores would say nothing
            scored = set() if stage.name == "contrastive" else ends
        between = () if stage.name == "frozen" else range(LOSS_STEPS, total, LOSS_STEPS)
        warmup = min(round(stage.warmup * total), total - 1)
        return cls(epoch, total, warmup, frozenset(scored), frozenset({*ends, *scored, *between}))


class Loop:
    def __init__(
        self, model: TrialModel, stage: Stage, seed: int, at_peak: Callable[[], None] = lambda: None
    ) -> None:
        """`at_peak` is called in each step, at the two moments when it holds the most memory."""
        self.at_peak = at_peak
        self.model, self.stage, self.seed = model, stage, stream_seed(seed, stage.name)
        self.is_last = stage is model.settings.stages[-1]
        self.stage_loss = build_stage_loss(model, stage, self.seed)
        self.sources = list(self.stage_loss.sources.values())
        self.timeline = Timeline.of(stage, [source.size for source in self.sources], self.is_last)
        self.optimizer = AdamW(
            self.stage_loss.parameters,
            stage.weight_decay,
            stage.max_grad_norm,
            scales_loss=model.hardware.precision == "fp16" and stage.name != "frozen",
        )
        self.step = 0
        self.updates: list[Update] = []
        self.predictions: Predictions = {}  # on val, at the last update that scored it

    @cached_property
    def val(self) -> Evaluation:
        return Evaluation.of(self.model, self.stage, "val")

    def draws(self) -> Iterator[list[Draw]]:
        stage, sampling = self.stage, self.model.settings.task_sampling
        sizes = {name: source.size for name, source in self.stage_loss.sources.items()}
        return draw_steps(
            sizes, sampling, stage.epochs, stage.batch_size, stage.accumulation, self.seed
        )

    def run(self) -> Iterator[Update]:
        """Train from the present step to the end. At each yield, `state_dict` can be saved."""
        losses = []
        for draws in islice(self.draws(), self.step, None):
            losses += self.take_step(draws)
            if self.step in self.timeline.yielded:
                self.updates.append(self._update(torch.stack(losses).mean().item()))
                losses = []
                yield dict(self.updates[-1])

    def take_step(self, draws: list[Draw]) -> list[torch.Tensor]:
        stage, timeline, losses = self.stage, self.timeline, []
        for turn, (source, rows) in enumerate(draws):
            self.model.hardware.seed(stream_seed(self.seed, "dropout", self.step, turn))
            loss = self.sources[source].loss(rows)
            self.at_peak()
            if loss.requires_grad:  # a cosine of frozen vectors has no parameters
                self.optimizer.backward(loss / len(draws) if len(draws) > 1 else loss)
            losses.append(loss.detach())
        self.at_peak()
        factor = rate_factor(stage.schedule, self.step, timeline.warmup, timeline.total)
        weight = fmean(self.sources[source].weight for source, _ in draws)
        self.optimizer.step(stage.lr * factor, weight or 1.0)
        self.step += 1
        return losses

    def _update(self, loss: float) -> Update:
        timeline = self.timeline
        is_scored = self.step in timeline.scored
        update = {
            "stage": self.stage.name,
            "progress": self.step / timeline.total,
            "prunable": self.is_last and is_scored and self.step > timeline.warmup,
            "epoch": self.step / timeline.epoch,
            "train/loss": loss,
        }
        if is_scored:
            self.predictions = self.val.predict()
            self.val.calibrate(self.predictions)
            update |= self.val.score(self.predictions)
        return update

    def state_dict(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "reports": self.updates,
            "optimizer": self.optimizer.state_dict(),
            "scaffold": self.stage_loss.scaffold.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step, self.updates = state["step"], state["reports"]
        self.optimizer.load_state_dict(state["optimizer"])
        self.stage_loss.scaffold.load_state_dict(state["scaffold"])
