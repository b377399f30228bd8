"""The input files that a fetch hook names: each `Path` in a fetched config."""

from collections.abc import Callable
from pathlib import Path
from typing import Any


def map_paths(value: Any, change: Callable[[Any], Any], kind: type = Path) -> Any:
    """Return `value` with each Path in it, or each object of another `kind`, changed."""
    if isinstance(value, dict):
        return {key: map_paths(item, change, kind) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map_paths(item, change, kind) for item in value)
    return change(value) if isinstance(value, kind) else value


def paths_in(value: Any) -> list[Path]:
    found: list[Path] = []
    map_paths(value, found.append)
    return list(dict.fromkeys(found))
