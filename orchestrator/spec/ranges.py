"""The values that a searched key may take."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any

from trainables.errors import InputError, suggest
from trainables.keys import Config, flatten

KINDS = ("uniform", "loguniform", "int", "choice")
# What may stand beside a range's kind, and the kinds that take it.
OPTIONS = {"step": ("int", "uniform"), "log": ("int", "uniform"), "widen": KINDS[:3]}
OPTIONS |= {"start": KINDS, "when": KINDS}
# The names that other tools have for our ranges.
FOREIGN_KINDS = {
    "{int: [low, high], log: true}": ("logint", "log_int", "lograndint", "qlograndint"),
    "{int: [low, high], step: size}": ("qrandint", "range"),
    "{int: [low, high]}": ("randint", "int_uniform"),
    "{uniform: [low, high], step: size}": ("quniform", "q_uniform"),
    "{uniform: [low, high]}": ("float", "interval"),
    "{choice: [...]}": ("values", "categorical", "grid_search"),
}


@dataclass(frozen=True)
class Range:
    kind: str
    values: list[Any]  # the choices, or [low, high]
    step: float | None = None
    log: bool = False  # of an int range; a real one is of the kind loguniform
    widen: bool = False  # no part of `written`, since it only adds trials to a search
    start: tuple[Any, ...] = ()  # the value of the first trial, if there is one
    # The key exists only in trials in which each of these keys has one of its listed values.
    when: Mapping[str, list[Any]] = field(default_factory=dict)

    @classmethod
    def parse(cls, key: str, written: Any) -> "Range":
        try:
            return _checked(written)
        except InputError as error:
            raise InputError(f'the range of "{key}" {error}', key) from None

    @classmethod
    def read(cls, stored: Mapping[str, Any]) -> "Range":
        """Return the range that `written` came from."""
        [kind] = (kind for kind in KINDS if kind in stored)
        options = {name: stored[name] for name in OPTIONS.keys() & stored.keys() - {"start"}}
        return cls(kind, stored[kind], start=_start(stored), **options)

    def written(self) -> dict[str, Any]:
        """Return it as a study's identity holds it, without the options that it does not use."""
        options = {"step": self.step, "log": self.log, "when": self.when}
        used = {name: value for name, value in options.items() if value}
        return {self.kind: self.values} | used | ({"start": self.start[0]} if self.start else {})

    def holds(self, value: Any) -> bool:
        if self.kind == "choice":
            return _is_among(value, self.values)
        if not _is_number(value, self.kind) or not self.values[0] <= value <= self.values[1]:
            return False
        return not self.step or _steps(self.values[0], value, self.step) % 1 == 0

    def covers(self, other: "Range") -> bool:
        """Return whether this is the other range, or differs only in holding more values."""
        is_alike = replace(self, values=[]) == replace(other, values=[])
        return is_alike and all(map(self.holds, other.values))

    @property
    def is_log(self) -> bool:
        return self.log or self.kind == "loguniform"

    @property
    def size(self) -> float:
        if self.kind == "choice":
            return len(self.values)
        if self.kind == "int" or self.step:
            return int(_steps(self.values[0], self.values[1], self.step or 1)) + 1
        return math.inf

    def value(self, index: int) -> Any:
        """Return a value of a finite range, counted in decimals: three steps of 0.1 are 0.3."""
        if self.kind == "choice":
            return self.values[index]
        exact = Decimal(str(self.values[0])) + index * Decimal(str(self.step or 1))
        return int(exact) if self.kind == "int" else float(exact)

    def index(self, value: Any) -> int:
        if self.kind == "choice":
            return [json.dumps(choice) for choice in self.values].index(json.dumps(value))
        return round(_steps(self.values[0], value, self.step or 1))

    def at(self, fraction: float) -> Any:
        """Return the value that far along the range, from 0 to below 1."""
        if self.size < math.inf:
            return self.value(int(fraction * self.size))
        low, high = self.values
        return low * (high / low) ** fraction if self.is_log else low + (high - low) * fraction

    def probes(self) -> list[Any]:
        """Return values that stand for the whole range when a spec is checked."""
        if self.size < math.inf:
            return self.values
        low, high = self.values
        # The inner value is no whole number, which exposes a real range on an integer setting.
        return [low + (high - low) / math.pi, low, high]


Ranges = Mapping[str, Range]


def space_size(space: Ranges) -> float:
    """Return the number of different points. A key that is absent from a point adds none."""
    parents = (key for searched in space.values() for key in searched.when if key in space)
    if (key := next((key for key in parents if not space[key].when), None)) is None:
        return math.prod(searched.size for searched in space.values())
    return sum(space_size(given(space, key, [value])) for value in space[key].values)


def given(space: Ranges, key: str, value: list[Any]) -> dict[str, Range]:
    """Return the rest of a space once a key has its one value, or with `[]` is absent."""
    rest = {name: searched for name, searched in space.items() if name != key}
    for name in [name for name, searched in rest.items() if key in searched.when]:
        if name not in rest:
            continue
        others = dict(rest[name].when)
        if value and _is_among(value[0], others.pop(key)):
            rest[name] = replace(rest[name], when=others)
        else:
            rest = given(rest, name, [])
    return rest


def existing(space: Ranges, point: Config) -> Config:
    """Return a point without the keys whose `when` it does not meet."""

    def exists(key: str) -> bool:
        conditions = ((k, values) for k, values in space[key].when.items() if k in space)
        return all(k in point and _is_among(point[k], own) and exists(k) for k, own in conditions)

    return {key: value for key, value in point.items() if key not in space or exists(key)}


def prerequisites(space: Ranges, key: str) -> Config:
    """Return values of other keys with which this key exists."""
    found: Config = {}
    for parent, values in space[key].when.items():
        found |= prerequisites(space, parent) | {parent: values[0]} if parent in space else {}
    return found


def _is_among(value: Any, values: list[Any]) -> bool:
    """Compare as JSON, in which 1 is not true."""
    return json.dumps(value) in map(json.dumps, values)


def _start(written: Mapping[str, Any]) -> tuple[Any, ...]:
    return (written["start"],) if "start" in written else ()


def is_range(written: Any) -> bool:
    """Tell a range, perhaps misspelt, from a mapping of nested keys."""
    if not isinstance(written, dict) or any(isinstance(v, list) for v in written.values()):
        return True
    return all(isinstance(written.get(end), int | float) for end in ("min", "max"))


def _steps(low: float, high: float, step: float) -> Decimal:
    return (Decimal(str(high)) - Decimal(str(low))) / Decimal(str(step))


def _checked(written: Any) -> Range:
    entries = written if isinstance(written, dict) else {}
    kinds = [key for key, value in entries.items() if isinstance(value, list)]
    kinds = [key for key in kinds if key not in OPTIONS]
    if len(kinds) != 1:
        raise InputError(
            "should be one of {uniform: [low, high]}, {loguniform: [low, high]}, "
            "{int: [low, high]} or {choice: [...]}"
        )
    [kind] = kinds
    if kind not in KINDS:
        ours = (f"Write {form}." for form, names in FOREIGN_KINDS.items() if kind in names)
        raise InputError(f'has the unknown kind "{kind}". {next(ours, suggest(kind, KINDS))}')
    options = {name: value for name, value in entries.items() if name != kind}
    for name in options:
        if name not in OPTIONS:
            raise InputError(f'has the unknown key "{name}". {suggest(name, OPTIONS)}')
        if kind not in OPTIONS[name]:
            raise InputError(f"is {kind}, and {name} is only for {', '.join(OPTIONS[name])}")
    for name in (name for name in ("log", "widen") if type(options.get(name, False)) is not bool):
        raise InputError(f"can have {name}: true or false, not {json.dumps(options[name])}")
    values = _choices(entries[kind]) if kind == "choice" else _ends(kind, entries)
    searched = Range(kind, values, widen=options.get("widen", False))
    searched = _with_log(searched, options.get("log", False))
    searched = _with_step(searched, options["step"]) if "step" in options else searched
    for start in (start for start in _start(options) if not searched.holds(start)):
        raise InputError(f"does not hold its start, {json.dumps(start)}")
    is_real = kind not in ("int", "choice")
    starts = tuple(float(start) if is_real else start for start in _start(options))
    return replace(searched, start=starts, when=_conditions(options))


def _conditions(options: Mapping[str, Any]) -> dict[str, list[Any]]:
    written = options.get("when", {})
    listed = flatten(written) if isinstance(written, dict) else {}
    if "when" in options and (not listed or [] in listed.values()):
        raise InputError("needs a setting and its values in when, as in when: {optimizer: sgd}")
    return {key: value if isinstance(value, list) else [value] for key, value in listed.items()}


def _choices(values: list[Any]) -> list[Any]:
    if not values or len({json.dumps(value) for value in values}) < len(values):
        raise InputError("needs one or more choices, each listed once")
    return values


def _is_number(value: Any, kind: str) -> bool:
    return type(value) in ((int,) if kind == "int" else (int, float)) and abs(value) < 1e300


def _ends(kind: str, written: Mapping[str, Any]) -> list[Any]:
    values = written[kind]
    if len(values) != 2 or not all(_is_number(end, kind) for end in values):
        numbers = "whole numbers" if kind == "int" else "numbers"
        raise InputError(f"needs two {numbers}, [low, high], not {json.dumps(values)}")
    low, high = values
    if low > high:
        raise InputError(f"is reversed. Write [{high}, {low}].")
    if low == high:
        raise InputError(f"holds only {low}. Widen it, or fix the setting under base.")
    return values if kind == "int" else [float(low), float(high)]


def _with_log(searched: Range, log: bool) -> Range:
    if log:
        is_int = searched.kind == "int"
        searched = replace(searched, log=True) if is_int else replace(searched, kind="loguniform")
    if searched.is_log and searched.values[0] <= 0:
        raise InputError("is on a log scale, so its low end must be above 0")
    return searched


def _with_step(searched: Range, step: Any) -> Range:
    if not _is_number(step, searched.kind) or step <= 0:
        number = "whole number" if searched.kind == "int" else "number"
        raise InputError(f"needs a {number} above 0 as its step, not {json.dumps(step)}")
    if searched.kind == "int" and step == 1:
        return searched
    if searched.is_log:
        raise InputError("cannot have both log and step. For powers of 2, list them in a choice.")
    stepped = replace(searched, step=step if searched.kind == "int" else float(step))
    low, high = searched.values
    if stepped.size > 10**15:
        raise InputError(f"has too small a step, {step}. Leave it out.")
    if (last := stepped.value(int(stepped.size) - 1)) != high:
        ends = ([last] if last != low else []) + [stepped.value(int(stepped.size))]
        nearest = " or ".join(map(str, ends))
        raise InputError(f"never reaches {high} from {low} in steps of {step}. End at {nearest}.")
    return stepped
