"""The trials that a search gains when a range becomes wider, by the user's edit or by `widen`.

With `widen: true`, a range whose winner lies near an end is extended there. The rule is the same
for every arm, and reads only val scores.
"""

import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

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


class Stretch(NamedTuple):
    """The piece of a range in which one trial is placed, with the winner's other settings."""

    key: str
    values: Range
    is_given: bool = False  # by an edit of the spec

    def at(self, place: float) -> Any:
        return (
            self.values.at(place) if self.values.kind == "choice" else value_at(self.values, place)
        )


def added(old: Mapping[str, Any], new: Mapping[str, Any], drawn: Sequence[Config]) -> list[Stretch]:
    """Return the stretches that a user has added to a stored space, and no trial has drawn from."""
    found = []
    for key in new:
        before, after = Range.read(old[key]), Range.read(new[key])
        if after.kind == "choice":
            pieces = [replace(after, values=[v]) for v in after.values if not before.holds(v)]
        else:
            ends = zip(before.values, after.values, strict=True)
            pieces = [piece for a, b in ends if a != b for piece in _stretches(after, a, b, TRIALS)]
        tried = [params[key] for params in drawn if key in params]
        found += [Stretch(key, each, True) for each in pieces if not any(map(each.holds, tried))]
    return found


def widen(
    ranges: Mapping[str, Range],
    limits: Mapping[str, Sequence[float]],
    winner: Config,
    extended: Collection[str],
) -> tuple[dict[str, Range], list[Stretch]]:
    """Return the ranges after one step of `widen`, and a stretch for each trial that it adds.

    A key that was `extended` before, and now holds its winner, is searched around that winner.
    The extension's few trials would leave it less well tuned than in an arm whose range was right.
    """
    wider, stretches = dict(ranges), []
    for key, searched in ((key, ranges[key]) for key in limits if key in winner):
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
        stretches += [Stretch(key, stretch) for stretch in _stretches(searched, old, new, count)]
    return wider, stretches


def _stretches(searched: Range, old: float, new: float, count: int) -> list[Range]:
    """Split an extension evenly, from the old end outwards. Whole numbers do not overlap."""
    extension = replace(searched, values=[old, new])
    ends = [*dict.fromkeys([old, *(value_at(extension, n / count) for n in range(1, count)), new])]
    gap = math.copysign(_step(searched), new - old)
    gap = int(gap) if searched.kind == "int" else gap
    return [replace(searched, values=sorted([a + gap, b])) for a, b in itertools.pairwise(ends)]


def legal_limits(searched: Range, is_legal: Callable[[float], bool]) -> list[float]:
    """Return how far a range may grow. It never crosses 0, a uniform one never passes 1 from
    below, and positive whole numbers stay positive: a trainable need not check its settings."""
    low, high = searched.values
    reach = (1 + GROWTH) ** MOST_STEPS - 1
    least, most = value_at(searched, -reach), value_at(searched, 1 + reach)
    if low >= 0:
        least = max(least, min(low, 1) if searched.kind == "int" else 0)
    if high <= 0 or (searched.kind == "uniform" and high <= 1):
        most = min(most, int(high > 0))
    return [_furthest(searched, low, least, is_legal), _furthest(searched, high, most, is_legal)]


def _furthest(searched: Range, good: float, far: float, is_legal: Callable[[float], bool]) -> float:
    """Find the legal value that is nearest to `far`, by bisection."""
    far = _on_step(searched, far, towards=good)
    if is_legal(far):
        return far
    for _ in range(12):
        middle = value_at(replace(searched, values=[good, far]), 0.5)
        good, far = (middle, far) if is_legal(middle) else (good, middle)
    return good


def place_of(searched: Range, value: float) -> float:
    """Return where a value lies on the range's scale: 0 at its first end, and 1 at its second."""
    low, high, at = map(math.log if searched.is_log else float, [*searched.values, value])
    return (at - low) / (high - low)


def value_at(searched: Range, place: float) -> float:
    low, high = searched.values
    value = low * (high / low) ** place if searched.is_log else low + (high - low) * place
    return _on_step(searched, value)


def _on_step(searched: Range, value: float, towards: float | None = None) -> float:
    """Round a value to the range's step: to the nearest, or to the side of `towards`."""
    if not (step := _step(searched)):
        return float(value)
    first = searched.values[0]
    steps = round((value - first) / step, 9)
    choose = round if towards is None else math.ceil if towards > value else math.floor
    return round(first + choose(steps) * step, 12)


def _step(searched: Range) -> float:
    return searched.step or int(searched.kind == "int")
