"""The rows of the table, and the groups in which they are repeated, as the spec writes them."""

import itertools
import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

from orchestrator.spec import limits
from orchestrator.spec.document import Places
from orchestrator.spec.model import Spec
from orchestrator.spec.ranges import Range, given
from trainables.errors import InputError, suggest
from trainables.keys import Config, flatten, flatten_to, is_within, merge, without_nulls

DATA_KEY = re.compile(r"(data_?set|data|task|benchmark|corpus)s?(_?(name|dir|path|file))?")


@dataclass(frozen=True)
class Arm:
    name: str
    ablated: Config  # by dotted key; empty for an entry of `arms`
    overrides: Config
    settings: Config  # base with the overrides
    search: dict[str, Range]  # the keys that it does not fix, whether or not they have an effect
    group: str  # empty without `across`
    across: Config  # its group's values, by dotted key

    def spellings(self, key: str) -> list[str]:
        """Return the places in the spec from which this arm may have got a setting."""
        own = [] if self.ablated else [f"arms.{self.name}", f"arms.{self.name}.search"]
        sections = [*own, "ablate", "across", "search", "base"]
        return [f"{section}.{key}" for section in sections]


def value_name(value: Any) -> str:
    if isinstance(value, list):
        return "+".join(map(value_name, value)) or "[]"
    if isinstance(value, dict):
        if isinstance(value.get("name"), str):
            return value["name"]
        return " ".join(f"{k}={value_name(v)}" for k, v in flatten(value).items()) or "{}"
    return value if isinstance(value, str) else json.dumps(value)


def value_names(values: Mapping[str, Any]) -> dict[str, str]:
    return {key: value_name(value) for key, value in values.items()}


def arm_label(group: str, name: str) -> str:
    """Return a name for an arm that no arm of another group has."""
    return f"{group}: {name}" if group else name


def list_arms(spec: Spec, places: Places) -> list[Arm]:
    """Return every arm of the first group, then those of the next, and so on."""
    search = _ranges(spec.search, "search", places)
    for key in search:
        for section, varied in (("ablated", spec.ablate), ("in across", spec.across)):
            if is_within(key, [k for k, v in varied.items() if not any(map(_is_stage, v))]):
                message = f'"{key}" is both {section} and searched. Keep it in one place.'
                raise places.error(message, f"search.{key}")
    rows = _ablate_rows(spec, places)
    groups = _groups(spec, max(len(rows) + len(spec.arms), 1), places)
    arms = [arm for group in groups for arm in _arms_of(spec, group, rows, search, places)]
    for arm in arms:
        own = {
            *flatten(arm.overrides),
            *without_nulls(spec.arms.get(arm.name, {}).get("search", {})),
        }
        for key in sorted(own & flatten(arm.across).keys()):
            message = f'"{key}" is in across, so the arm "{arm.name}" cannot also set it.'
            raise places.error(f"{message} Keep it in one place.", *arm.spellings(key))
    _check_conditions(arms, places)
    return [replace(arm, search=_under_fixed_settings(arm)) for arm in arms]


def _check_conditions(arms: list[Arm], places: Places) -> None:
    """Refuse a `when` that names an unknown setting or value, or that leads in a circle."""
    known: dict[str, list[Any]] = {}
    for arm in arms:
        for key, value in flatten(arm.settings).items():
            known.setdefault(key, []).append(value)
        for key, searched in arm.search.items():
            known.setdefault(key, []).extend(searched.values)
    for arm, key in [(each, key) for each in arms for key in each.search]:
        for parent, values in arm.search[key].when.items():
            problem, possible = "", Range("choice", known.get(parent, []))
            if parent not in known:
                problem = f"is neither searched nor set. {suggest(parent, known)}"
            elif parent in arm.search and arm.search[parent].kind != "choice":
                problem = "has to be fixed, or searched as a choice."
            elif parent in arm.search and not all(map(possible.holds, values)):
                problem = f"can only be {', '.join(map(value_name, arm.search[parent].values))}."
            if problem:
                message = f'"{key}" depends on "{parent}", which {problem}'
                raise places.error(message, *arm.spellings(key))
    for arm in arms:
        try:
            TopologicalSorter({key: own.when for key, own in arm.search.items()}).prepare()
        except CycleError as error:
            circle = error.args[1]
            message = f"when leads in a circle: {', '.join(circle)}"
            raise places.error(message, *arm.spellings(circle[0])) from None


def _under_fixed_settings(arm: Arm) -> dict[str, Range]:
    """Return an arm's ranges without those whose `when` its fixed settings do not meet."""
    ranges, fixed = arm.search, flatten(arm.settings)
    for key in {key for searched in ranges.values() for key in searched.when} - ranges.keys():
        ranges = given(ranges, key, [fixed[key]] if key in fixed else [])
    return ranges


def across_hints(arms: list[Arm]) -> list[str]:
    """Return a notice if the arms of a group seem to be different data sets."""
    named: dict[str, set[str]] = {}
    for arm in arms:
        for key, value in flatten(arm.overrides).items():
            words = value if isinstance(value, list) else [value]
            if DATA_KEY.fullmatch(key.lower()) and all(isinstance(word, str) for word in words):
                named.setdefault(key, set()).add(value_name(value))
    return [
        f'The arms differ in "{key}". If that changes the rows that are scored, their scores '
        f'cannot be compared: put "{key}" under across, which asks the question once for each.'
        for key, values in named.items()
        if len(values) > 1
    ]


def _groups(spec: Spec, arms: int, places: Places) -> list[Config]:
    for key, values in spec.across.items():
        if not values or len(set(map(value_name, values)) - {""}) < len(values):
            message = f'"{key}" needs one or more values in across, each with a name of its own'
            raise places.error(message, f"across.{key}")
    if (count := arms * math.prod(map(len, spec.across.values()))) > limits.MAX_ARMS:
        message = f"this makes {count:,} arms over all groups, and the limit is {limits.MAX_ARMS:,}"
        raise places.error(message, "across")
    return _combinations(spec.across)


def _combinations(values: dict[str, list[Any]]) -> list[Config]:
    return [dict(zip(values, each, strict=True)) for each in itertools.product(*values.values())]


def _arms_of(
    spec: Spec, group: Config, rows: list[Config], search: dict[str, Range], places: Places
) -> list[Arm]:
    arms = [_arm(spec, group, row_name(row), row, row, search, {}) for row in rows]
    for name, entry in spec.arms.items():
        overrides = {key: value for key, value in entry.items() if key != "search"}
        written = entry.get("search", {})
        dropped = [key for key in written if written[key] is None]
        dropped += list(search) if "search" in entry and not written else []
        own = _ranges(without_nulls(written), f"arms.{name}.search", places)
        for key in own.keys() & flatten(without_nulls(overrides)).keys():
            message = f'the arm "{name}" both fixes and searches "{key}"'
            raise places.error(message, f"arms.{name}.search.{key}")
        shared = {key: search[key] for key in search if not is_within(key, dropped)}
        arms.append(_arm(spec, group, name, {}, overrides, shared, own))
    _check_names(arms, places)
    return arms or [_arm(spec, group, "base", {}, {}, search, {})]


def baseline_name(spec: Spec, arms: list[Arm], places: Places) -> str:
    names = list(dict.fromkeys(arm.name for arm in arms))
    is_named = spec.baseline is not None or (
        "baseline" in spec.model_fields_set and "null" in names
    )
    name = value_name(spec.baseline) if is_named else names[0]
    if name not in names:
        raise places.error(f'the baseline "{name}" is no arm. {suggest(name, names)}', "baseline")
    return name


def _is_stage(value: Any) -> bool:
    return isinstance(value, dict)


def _arm(
    spec: Spec,
    group: Config,
    name: str,
    ablated: Config,
    overrides: Config,
    search: dict[str, Range],
    own_search: dict[str, Range],
) -> Arm:
    settings = spec.base
    # Removals come last, or a key within a removed stage would bring that stage back.
    for key, value in sorted([*group.items(), *overrides.items()], key=lambda kv: kv[1] is None):
        settings = merge(settings, {key: value})
    # One element of a list may be searched, unless this arm sets that element or list.
    leaves = flatten_to(settings, search)
    own = flatten(overrides)
    elements = leaves.keys() - flatten(settings).keys()
    leaves = {k: v for k, v in leaves.items() if k not in elements or is_within(k, own)}
    fixed = [key for key, value in leaves.items() if value not in (None, {})]
    removed = [key for key, value in leaves.items() if value is None]
    free = {
        key: searched
        for key, searched in search.items()
        if not is_within(key, fixed) and not is_within(key.rpartition(".")[0], removed)
    }
    ranges = dict(sorted((free | own_search).items()))
    return Arm(name, ablated, overrides, settings, ranges, row_name(group), group)


def _ranges(section: Config, prefix: str, places: Places) -> dict[str, Range]:
    try:
        return {key: Range.parse(key, written) for key, written in section.items()}
    except InputError as error:
        raise places.error(str(error), f"{prefix}.{error.key}") from None


def _ablate_rows(spec: Spec, places: Places) -> list[Config]:
    for key in (key for key, values in spec.ablate.items() if not values):
        raise places.error(f'"{key}" is ablated, but lists no value', f"ablate.{key}")
    sizes = [len(values) for values in spec.ablate.values()]
    count = math.prod(sizes) if spec.design == "grid" else 1 + sum(sizes) - len(sizes)
    count = count * bool(sizes) + len(spec.arms)
    if count > limits.MAX_ARMS:
        message = f"this makes {count:,} arms, and the limit is {limits.MAX_ARMS:,}"
        raise places.error(f"{message}. Try design: one_at_a_time.", "ablate", "arms")
    if not spec.ablate:
        if spec.design != "grid":
            raise places.error("design has no effect, as nothing is ablated", "design")
        return []
    if spec.design == "grid":
        return _combinations(spec.ablate)
    first = {key: values[0] for key, values in spec.ablate.items()}
    return [first] + [first | {key: v} for key, values in spec.ablate.items() for v in values[1:]]


def row_name(row: Config) -> str:
    if len(row) == 1:
        return value_name(*row.values())
    return ", ".join(f"{key}={value_name(value)}" for key, value in row.items())


def _check_names(arms: list[Arm], places: Places) -> None:
    seen = set()
    for arm in arms:
        if arm.name in seen or not arm.name.strip():
            keys = [f"arms.{arm.name}", *(f"ablate.{key}" for key in arm.ablated)]
            raise places.error(f'each arm needs a name of its own, unlike "{arm.name}"', *keys)
        seen.add(arm.name)
