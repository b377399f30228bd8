"""What each step of a stage gets: its random seed, its learning rate, and its task and rows."""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from random import Random


def stream_seed(seed: int, *names: object) -> int:
    """Return the seed of the random stream with these names.

    Every draw is seeded by what it is for, never by what was drawn before. So a setting cannot
    shift an unrelated draw, and a checkpoint needs no random state.
    """
    text = repr((int(seed), *names)).encode()
    return int.from_bytes(hashlib.blake2b(text, digest_size=7).digest())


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
    """Return the share of the peak rate at `step` (from 0): a linear warmup, then a decay."""
    return step / warmup if step < warmup else SCHEDULES[schedule](step, warmup, total)


# Batches per task, this epoch, all epochs, a random stream -> the task of each of its batches.
Sampling = Callable[[Sequence[int], int, int, Random], list[int]]


def proportional(batches: Sequence[int], epoch: int, epochs: int, random: Random) -> list[int]:
    order = [task for task, count in enumerate(batches) for _ in range(count)]
    random.shuffle(order)
    return order


def round_robin(batches: Sequence[int], epoch: int, epochs: int, random: Random) -> list[int]:
    total = sum(batches)
    return [turn % len(batches) for turn in range(epoch * total, (epoch + 1) * total)]


def annealed(batches: Sequence[int], epoch: int, epochs: int, random: Random) -> list[int]:
    """Draw tasks in proportion to size ** a, where a falls from 1 to 0.2.

    Stickland and Murray (2019) lower it once an epoch. Here it falls with every batch, so that a
    single epoch anneals too.
    """
    total = sum(batches)
    powers = (1 - 0.8 * (epoch + turn / total) / epochs for turn in range(total))
    tasks = range(len(batches))
    return [random.choices(tasks, [count**power for count in batches])[0] for power in powers]


TASK_SAMPLINGS: dict[str, Sampling] = {
    "proportional": proportional,
    "round_robin": round_robin,
    "annealed": annealed,
}

Draw = tuple[int, list[int]]  # a task, and rows of it


def steps_per_epoch(sizes: Sequence[int], batch_size: int, accumulation: int) -> int:
    return math.ceil(sum(math.ceil(size / batch_size) for size in sizes) / accumulation)


def draw_steps(
    sizes: dict[str, int], sampling: str, epochs: int, batch_size: int, accumulation: int, seed: int
) -> Iterator[list[Draw]]:
    """Yield each optimizer step's batches. An epoch has as many as one pass over every task."""
    counts = [math.ceil(size / batch_size) for size in sizes.values()]
    rows = [_batches(size, batch_size, stream_seed(seed, name)) for name, size in sizes.items()]
    for epoch in range(epochs):
        order = TASK_SAMPLINGS[sampling](counts, epoch, epochs, Random(stream_seed(seed, epoch)))
        for start in range(0, len(order), accumulation):
            yield [(task, next(rows[task])) for task in order[start : start + accumulation]]


def _batches(size: int, batch_size: int, seed: int) -> Iterator[list[int]]:
    random, order = Random(seed), list(range(size))
    while True:
        random.shuffle(order)
        for start in range(0, size, batch_size):
            yield order[start : start + batch_size]
