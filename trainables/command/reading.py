"""A program's scores, from its output or from a file that it writes."""

import json
import re
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trainables.errors import InputError, ProgramError, suggest
from trainables.keys import flatten

COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
TEXTS = ("stage", "invalid")  # what is read as text, and need never appear
LAST_LINES = 5
MAX_LINE = 100_000  # characters that are searched


def check_read(read: Mapping[str, Any]) -> None:
    for name, source in read.items():
        key = f"read.{name}"
        if isinstance(source, dict) and source.keys() == {"file", "key"}:
            if not all(isinstance(value, str) for value in source.values()):
                raise InputError(f'"{name}" needs its file and its key as text.', key)
            continue
        if not isinstance(source, str):
            raise InputError(f'"{name}" needs a pattern, or {{file: ..., key: ...}}.', key)
        try:
            groups = re.compile(source).groups
        except re.error as error:
            raise InputError(f'the pattern of "{name}" is not valid: {error}.', key) from None
        if groups != 1:
            message = f'the pattern of "{name}" needs one pair of (brackets), around the number.'
            raise InputError(f"{message} Write other groups as (?:...).", key)


class OutputReader:
    """Without patterns, a line that is a JSON object with a val/ or heldout/ key is an update."""

    def __init__(self, read: Mapping[str, Any]) -> None:
        self.patterns = {name: re.compile(p) for name, p in read.items() if isinstance(p, str)}
        self.matched: set[str] = set()
        self.last_lines: deque[str] = deque(maxlen=LAST_LINES)

    def updates(self, line: str) -> list[dict[str, Any]]:
        """Patterns that match in one line make one update."""
        if not (line := COLOURS.sub("", line[:MAX_LINE]).strip()):
            return []
        self.last_lines.append(line[:160])
        if not self.patterns:
            return _json_updates(line)
        updates: list[dict[str, Any]] = []
        for name, pattern in self.patterns.items():
            for turn, text in enumerate(pattern.findall(line)):
                self.matched.add(name)
                updates += [{}] * (turn == len(updates))
                updates[turn][name] = text if name in TEXTS else _number(name, text)
        return updates

    def ending(self) -> str:
        lines = "".join(f"\n    {line}" for line in self.last_lines)
        return f"Its output ended with:{lines}" if lines else "It printed nothing."


def _json_updates(line: str) -> list[dict[str, Any]]:
    try:
        found = json.loads(line) if line.startswith("{") else {}
    except (ValueError, RecursionError):
        return []
    is_update = any(key.startswith(("val/", "heldout/")) or key == "invalid" for key in found)
    return [found] if is_update else []


def _number(name: str, value: Any) -> float:
    try:
        return float(value.rstrip(".") if isinstance(value, str) else value)  # a sentence's end
    except (TypeError, ValueError):
        raise ProgramError(f'"{name}" was read as {value!r:.60}, which is no number') from None


def read_file(name: str, file: Path, key: str) -> float:
    try:
        found = json.loads(file.read_bytes())
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else f"it is not JSON ({error})"
        raise ProgramError(f'"{name}" cannot be read from {file.name}: {cause}') from None
    values = flatten(found) if isinstance(found, dict) else {}
    if key not in values:
        raise ProgramError(f'{file.name} has no key "{key}". {suggest(key, list(values)[:50])}')
    return _number(name, values[key])
