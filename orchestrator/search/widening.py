"""`widen: true`: a range whose winner lies near an end is extended there, and searched further.

The rule is the same for every arm, and reads only val scores.
"""

import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from orchestrator.spec.ranges import Range
from trainables.keys import Config

EDGE = 0.2  # a winner in this outer share of its range extends that side
GROWTH = 0.5  # by this share of the range
NEAR = 0.1  # a second step that does not extend searches this share on each side of the winner
TRIALS = 3  # in each extension of a key
NEAR_TRIALS = 6  # around the winner
MOST_STEPS = 2
MOST_TRIALS = TRIALS + NEAR_TRIALS  # that one key adds to a search
LAST_PART = GROWTH / (1 + GROWTH) / TRIALS  # the edge of an extended range: its outermost trial's


class Part(NamedTuple):
    """The stretch of a range in which one trial is placed."""

    key: str
    stretch: Range


def widen(
    ranges: Mapping[str, Range],
    limits: Mapping[str, Sequence[float]],
    winner: Config,
    extended: Collection[str],
) -> tuple[dict[str, Range], list[Part]]:
    """The ranges after one step, and a part for each trial that the step adds.

    A key that was `extended` before, and now holds its winner, is searched around that winner.
    The extension's few trials would leave it less well tuned than in an arm whose range was right.
    """
    wider, parts = dict(ranges), []
    for key, searched in ranges.items():
        low, high = searched.values
        place = place_of(searched, winner[key])
        old, far = (low, -GROWTH) if place < 0.5 else (high, 1 + GROWTH)
        new = min(max(value_at(searched, far), limits[key][0]), limits[key][1])
        edge = LAST_PART if key in extended else EDGE
        if new != old and not edge < place < 1 - edge:
            wider[key] = replace(searched, values=[min(low, new), max(high, new)])
            count = TRIALS
        elif key in extended and searched.size == math.inf:
            old, new = (
                value_at(searched, at) for at in (max(place - NEAR, 0), min(place + NEAR, 1))
            )
            count = NEAR_TRIALS
        else:
            continue
        parts += [Part(key, stretch) for stretch in _stretches(searched, old, new, count)]
    return wider, parts


def _stretches(searched: Range, old: float, new: float, count: int) -> list[Range]:
    """Equal ones, from the old end outwards. Those of whole numbers do not overlap."""
    extension = replace(searched, values=[old, new])
    ends = [*dict.fromkeys([old, *(value_at(extension, n / count) for n in range(1, count)), new])]
    gap = math.copysign(_step(searched), new - old)
    gap = int(gap) if searched.kind == "int" else gap
    return [replace(searched, values=sorted([a + gap, b])) for a, b in itertools.pairwise(ends)]


def legal_limits(searched: Range, is_legal: Callable[[float], bool]) -> list[float]:
    """How far a range may grow. It never crosses 0, a uniform one never passes 1 from below, and
    whole numbers stay above 0 if they were, since a trainable need not check its settings."""
    low, high = searched.values
    reach = (1 + GROWTH) ** MOST_STEPS - 1
    least, most = value_at(searched, -reach), value_at(searched, 1 + reach)
    if low >= 0:
        least = max(least, min(low, 1) if searched.kind == "int" else 0)
    if high <= 0 or (searched.kind == "uniform" and high <= 1):
        most = min(most, int(high > 0))
    return [_furthest(searched, low, least, is_legal), _furthest(searched, high, most, is_legal)]


def _furthest(searched: Range, good: float, far: float, is_legal: Callable[[float], bool]) -> float:
    """By bisection, the legal value that is nearest to `far`."""
    far = _on_step(searched, far, towards=good)
    if is_legal(far):
        return far
    for _ in range(12):
        middle = value_at(replace(searched, values=[good, far]), 0.5)
        good, far = (middle, far) if is_legal(middle) else (good, middle)
    return good


def place_of(searched: Range, value: float) -> float:
    """0 at the range's first end and 1 at its second, on its own scale."""
    low, high, at = map(math.log if searched.is_log else float, [*searched.values, value])
    return (at - low) / (high - low)


def value_at(searched: Range, place: float) -> float:
    low, high = searched.values
    value = low * (high / low) ** place if searched.is_log else low + (high - low) * place
    return _on_step(searched, value)


def _on_step(searched: Range, value: float, towards: float | None = None) -> float:
    """The nearest value that the range's step allows, or the nearest on the side of `towards`."""
    if not (step := _step(searched)):
        return float(value)
    first = searched.values[0]
    steps = round((value - first) / step, 9)
    choose = round if towards is None else math.ceil if towards > value else math.floor
    return round(first + choose(steps) * step, 12)


def _step(searched: Range) -> float:
    return searched.step or int(searched.kind == "int")
