"""Every random stream comes from the spec's seed and a purpose, and never from the arm."""

from trainables.digests import digest


def derive_seed(root: int, *purpose: str | int) -> int:
    return int(digest([root, *purpose]), 16) % 2**31


def round_root(root: int, round_: int) -> int:
    """The root of a round's search. Round 1 has that of a sweep without rounds."""
    return derive_seed(root, "round", round_) if round_ > 1 else root


def training_seed(root: int, phase: str, number: int) -> int:
    """Search trials share one seed. Each replicate has a fresh one."""
    return derive_seed(root, phase) if phase == "search" else derive_seed(root, phase, number)
