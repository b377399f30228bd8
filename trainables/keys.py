"""Nested settings, addressed by dotted keys such as `frozen.lr`."""

from collections.abc import Iterable, Mapping
from typing import Any

from trainables.errors import InputError

Config = dict[str, Any]


def nest(settings: Mapping[str, Any], prefix: str = "") -> Config:
    """Turn dotted keys, at any depth, into nested mappings."""
    nested: Config = {}
    for key, value in flatten(settings).items():
        *parents, last = key.split(".")
        branch: Any = nested
        for parent in parents:
            branch = branch.setdefault(parent, {}) if isinstance(branch, dict) else None
        if isinstance(branch, dict) and value == {} and isinstance(branch.get(last), dict):
            continue
        if not isinstance(branch, dict) or last in branch:
            raise InputError(f'"{key}" clashes with another key. Set it once.', prefix + key)
        branch[last] = {} if value == {} else value
    return nested


def flatten(settings: Mapping[str, Any]) -> Config:
    """Return the leaves by dotted key. Lists and empty mappings are leaves."""
    flat: Config = {}
    for key, value in settings.items():
        leaves = {key: value}
        if isinstance(value, Mapping) and value:
            leaves = {f"{key}.{inner}": leaf for inner, leaf in flatten(value).items()}
        if (twice := min(flat.keys() & leaves.keys(), default=None)) is not None:
            raise InputError(f'"{twice}" is set twice. Set it once.', twice)
        flat |= leaves
    return flat


def flatten_to(settings: Mapping[str, Any], keys: Iterable[str]) -> Config:
    """Like `flatten`, but a list that one of the keys reaches into is given element by element."""
    parents = {parent for key in keys for parent in lineage(key)[1:]}
    flat = flatten(settings)
    while lists := [key for key in flat if key in parents and isinstance(flat[key], list)]:
        flat = flatten(flat | {key: _by_position(flat[key]) for key in lists})
    return flat


def _by_position(elements: list[Any]) -> Config:
    return {str(position): element for position, element in enumerate(elements)}


def merge(settings: Mapping[str, Any], overrides: Mapping[str, Any], prefix: str = "") -> Config:
    """Return the settings with the overrides applied.

    Mappings merge, and `layers.0` sets one element of a list. Anything else replaces the old
    value, including a list or null.
    """
    merged = dict(settings)
    for key, value in nest(overrides).items():
        old, name = merged.get(key), prefix + key
        if isinstance(value, Mapping) and isinstance(old, Mapping):
            value = merge(old, value, f"{name}.")
        elif isinstance(old, list) and _are_positions(value):
            elements = _by_position(old)
            if position := min(value.keys() - elements.keys(), default=""):
                size = f"{name} has {len(old)} elements, counted from 0"
                raise InputError(f'there is no "{name}.{position}": {size}', f"{name}.{position}")
            value = list(merge(elements, value, f"{name}.").values())
        merged[key] = value
    return merged


def _are_positions(value: Any) -> bool:
    keys = list(value) if isinstance(value, Mapping) else []
    return bool(keys) and all(key.removeprefix("-").isdecimal() for key in keys)


def without_nulls(settings: Mapping[str, Any]) -> Config:
    return {
        key: without_nulls(value) if isinstance(value, Mapping) else value
        for key, value in settings.items()
        if value is not None
    }


def lineage(key: str) -> list[str]:
    """`a.b.c` -> `a.b.c`, `a.b`, `a`."""
    parts = key.split(".")
    return [".".join(parts[:length]) for length in range(len(parts), 0, -1)]


def is_within(key: str, others: Iterable[str]) -> bool:
    """Tell whether the key is one of the others, or lies below one."""
    return not set(lineage(key)).isdisjoint(others)
