"""Every random stream comes from the spec's seed and a purpose, and never from the arm."""

from collections.abc import Sequence

from trainables.digests import digest


def derive_seed(root: int, *purpose: str | int) -> int:
    return int(digest([root, *purpose]), 16) % 2**31


def replicate_numbers(count: int, named: Sequence[int]) -> Sequence[int]:
    """Return the replicates' numbers: 0, 1, 2 and so on, or -1 - s for each named seed s. So the
    ledger finds a named replicate by its seed, however the list has changed."""
    return [-1 - seed for seed in named] or range(count)


def training_seed(root: int, phase: str, number: int) -> int:
    """Return a trial's seed. Search trials share one, and each replicate has a fresh one."""
    if number < 0:
        return -1 - number
    return derive_seed(root, phase) if phase == "search" else derive_seed(root, phase, number)
