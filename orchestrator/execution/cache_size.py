"""The size of the cache of shared work. Whatever is removed from it can be computed again."""

import contextlib
import os
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from trainables.cache import Cache
from trainables.errors import InputError
from trainables.folders import file_sizes

DEFAULT_LIMIT_GB = 20.0
IN_USE_SECONDS = 3_600  # an entry read this recently may belong to another running sweep


@dataclass(frozen=True)
class Entry:
    folder: Path
    size: int
    used: float

    @property
    def kind(self) -> str:
        return self.folder.name.partition("-")[0]


def size_limit() -> float:
    written = os.environ.get("ORCHESTRATE_CACHE_GB") or DEFAULT_LIMIT_GB
    try:
        return float(written) * 1e9
    except ValueError:
        raise InputError(f'ORCHESTRATE_CACHE_GB should be a number, not "{written}".') from None


def entries() -> list[Entry]:
    """The least recently used first. Drafts that a crash left behind are among them."""
    found = []
    for folder in Cache().root.glob("*-*/"):
        with contextlib.suppress(FileNotFoundError):  # a draft that has just been sealed
            found.append(Entry(folder, sum(file_sizes(folder).values()), folder.stat().st_mtime))
    return sorted(found, key=lambda entry: entry.used)


def remove(entry: Entry) -> int:
    """The bytes freed: none while another process is writing the entry."""
    try:
        with FileLock(entry.folder.with_suffix(".lock"), timeout=0):
            shutil.rmtree(entry.folder, ignore_errors=True)
    except Timeout:
        return 0
    return entry.size


def trim(spare_since: float) -> None:
    """Remove the oldest entries until the cache is within its limit."""
    spare_since = min(spare_since, time.time() - IN_USE_SECONDS)
    stored = entries()
    excess = sum(entry.size for entry in stored) - size_limit()
    for entry in stored:
        if excess > 0 and entry.used < spare_since:
            excess -= remove(entry)
