"""The steps of a stage, and what happens after which."""

import math
from dataclasses import dataclass

from trainables.contract import RUNGS
from trainables.minbert.config.settings import Stage
from trainables.minbert.training.task_sampling import steps_per_epoch

LOSS_STEPS = 100  # a stage that trains the encoder yields its loss, and may save, this often


@dataclass(frozen=True)
class Timeline:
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
