"""Which task each batch of a stage comes from, and which rows it holds."""

import math
from collections.abc import Callable, Iterator, Sequence
from random import Random

from trainables.minbert.training.randomness import stream_seed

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
    """Chances go as size ** a, with a falling from 1 to 0.2 (Stickland and Murray 2019).

    They lower it once an epoch. Here it falls with every batch, so one epoch anneals too.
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
    """The batches of each optimizer step. An epoch has as many as one pass over every task."""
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
