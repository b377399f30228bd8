"""Learning-rate schedules: a linear warmup from 0, then one of several decays."""

import math
from collections.abc import Callable

Decay = Callable[[int, int, int], float]  # step, warmup steps, total steps -> share of the peak


def linear(step: int, warmup: int, total: int) -> float:
    return (total - step) / (total - warmup)


def constant(step: int, warmup: int, total: int) -> float:
    return 1.0


def cosine(step: int, warmup: int, total: int) -> float:
    return (1 + math.cos(math.pi * (step - warmup) / (total - warmup))) / 2


def inverse_sqrt(step: int, warmup: int, total: int) -> float:
    # The warmup sets the time scale. Without one, a scale of a single step would leave
    # almost no learning rate, so a tenth of the stage stands in.
    scale = warmup or total / 10
    return math.sqrt(scale / (scale + step - warmup))


SCHEDULES: dict[str, Decay] = {
    "linear": linear,
    "constant": constant,
    "cosine": cosine,
    "inverse_sqrt": inverse_sqrt,
}


def rate_factor(schedule: str, step: int, warmup: int, total: int) -> float:
    """The share of the peak rate at `step`, counted from 0."""
    return step / warmup if step < warmup else SCHEDULES[schedule](step, warmup, total)
