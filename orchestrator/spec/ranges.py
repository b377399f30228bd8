"""The values that a searched key may take."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from trainables.errors import InputError, suggest

KINDS = ("uniform", "loguniform", "int", "choice")


@dataclass(frozen=True)
class Range:
    kind: str
    values: list[Any]  # the choices, or [low, high]
    widen: bool = False  # no part of `written`, since it only adds trials to a search

    @classmethod
    def parse(cls, key: str, written: Any) -> "Range":
        try:
            own = dict(written) if isinstance(written, dict) else {}
            widen = own.pop("widen", False)
            if not isinstance(widen, bool) or (widen and "choice" in own):
                raise InputError("can have widen: true or false, unless it is a choice")
            return cls(*_checked(own), widen)
        except InputError as error:
            raise InputError(f'the range of "{key}" {error}', key) from None

    def written(self) -> dict[str, list[Any]]:
        return {self.kind: self.values}

    @property
    def size(self) -> float:
        if self.kind == "choice":
            return len(self.values)
        return self.values[1] - self.values[0] + 1 if self.kind == "int" else math.inf

    def probes(self) -> list[Any]:
        """Values that stand for the whole range when a spec is checked."""
        if self.size < math.inf:
            return self.values
        low, high = self.values
        # The inner value is no whole number, which exposes a real range on an integer setting.
        return [low + (high - low) / math.pi, low, high]


Ranges = Mapping[str, Range]


def space_size(space: Ranges) -> float:
    return math.prod(searched.size for searched in space.values())


def is_range(written: Any) -> bool:
    """Tells a range, perhaps misspelt, from a mapping of nested keys."""
    return not isinstance(written, dict) or any(isinstance(v, list) for v in written.values())


def _checked(written: Any) -> tuple[str, list[Any]]:
    if not isinstance(written, dict) or len(written) != 1:
        raise InputError(
            "should be one of {uniform: [low, high]}, {loguniform: [low, high]}, "
            "{int: [low, high]} or {choice: [...]}"
        )
    [(kind, values)] = written.items()
    if kind not in KINDS:
        raise InputError(f'has the unknown kind "{kind}". {suggest(kind, KINDS)}')
    if kind == "choice":
        if not values or len({json.dumps(value) for value in values}) < len(values):
            raise InputError("needs one or more choices, each listed once")
        return kind, values
    allowed = (int,) if kind == "int" else (int, float)
    if len(values) != 2 or not all(type(end) in allowed and abs(end) < 1e300 for end in values):
        numbers = "whole numbers" if kind == "int" else "numbers"
        raise InputError(f"needs two {numbers}, [low, high], not {json.dumps(values)}")
    low, high = values
    if low > high:
        raise InputError(f"is reversed. Write [{high}, {low}].")
    if low == high:
        raise InputError(f"holds only {low}. Widen it, or fix the setting under base.")
    if kind == "loguniform" and low <= 0:
        raise InputError("is loguniform, so its low end must be above 0")
    return kind, values if kind == "int" else [float(low), float(high)]
