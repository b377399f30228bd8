"""The size of the cache of shared work. Whatever is removed from it can be computed again."""

import contextlib
import math
import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from trainables.cache import Cache
from trainables.errors import InputError
from trainables.folders import file_sizes

DEFAULT_LIMIT_GB = 20.0
PINS = "pins"  # holds a folder for each running trial, named for its process


@dataclass(frozen=True)
class CacheEntry:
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


def entries() -> list[CacheEntry]:
    """Return the entries, the least recently used first. Drafts left by a crash are included."""
    found = []
    for folder in Cache().root.glob("*-*/"):
        with contextlib.suppress(FileNotFoundError):  # a draft that has just been sealed
            size = sum(file_sizes(folder).values())
            found.append(CacheEntry(folder, size, folder.stat().st_mtime))
    return sorted(found, key=lambda entry: entry.used)


def remove(entry: CacheEntry) -> int:
    """Remove an entry unless it is being written or used, and return the bytes freed."""
    try:
        with FileLock(entry.folder.with_suffix(".lock"), timeout=0):
            for pin in entry.folder.parent.glob(f"{PINS}/*/{entry.folder.name}"):
                if psutil.pid_exists(int(pin.parent.name.partition(".")[0])):
                    return 0
                shutil.rmtree(pin.parent, ignore_errors=True)  # left by a crash
            shutil.rmtree(entry.folder, ignore_errors=True)
    except Timeout:
        return 0
    return entry.size


def trim(spare_since: float = math.inf) -> None:
    """Remove the oldest entries until the cache is within its limit."""
    stored = entries()
    excess = sum(entry.size for entry in stored) - size_limit()
    for entry in stored:
        if excess > 0 and entry.used < spare_since:
            excess -= remove(entry)


@contextlib.contextmanager
def bounded(cache: Cache) -> Iterator[None]:
    """Keep the entries that a trial uses from being removed, and trim the cache after it."""
    (cache.root / PINS).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f"{os.getpid()}.", dir=cache.root / PINS) as pins:
        cache.pins = Path(pins)
        try:
            yield
        finally:
            if cache.has_grown:
                trim()
