"""Work that trials and sweeps share, kept on disk under a hash of what determines it."""

import os
import re
from collections.abc import Callable
from pathlib import Path

import platformdirs
from filelock import FileLock

from trainables.digests import digest
from trainables.folders import empty_folder, is_whole, seal


def cache_home() -> Path:
    chosen = os.environ.get("ORCHESTRATE_CACHE_DIR")
    return Path(chosen).absolute() if chosen else platformdirs.user_cache_path("beaker-sweeps")


class Cache:
    """Entries are folders. `kind` is a word for people; `key` is JSON-like data (paths count by
    their contents) that must hold everything on which the entry depends."""

    def __init__(self, root: Path | None = None) -> None:
        self.root = root or cache_home() / "shared"
        self.pins: Path | None = None  # a folder in which to list the entries that are in use
        self.has_grown = False
        self.snapshot = ""  # of a user's code. Different snapshots share no entry.

    def entry(self, kind: str, key: object, build: Callable[[Path], object]) -> Path:
        """Return the entry's folder. If it is missing, one process fills an empty folder by
        `build(folder)` while the others wait."""
        folder = self._folder(kind, key)
        if self.pins:
            (self.pins / folder.name).touch()
        if not is_whole(folder):
            self.root.mkdir(parents=True, exist_ok=True)
            with FileLock(folder.with_suffix(".lock")):
                if not is_whole(folder):
                    draft = empty_folder(folder.with_suffix(".draft"))
                    build(draft)
                    if folder.is_file():
                        folder.unlink()
                    seal(draft, folder)
                    self.has_grown = True
        os.utime(folder)  # the least recently used entries are the first to go
        return folder

    def has(self, kind: str, key: object) -> bool:
        return is_whole(self._folder(kind, key))

    def _folder(self, kind: str, key: object) -> Path:
        if not re.fullmatch(r"\w+", kind):
            raise ValueError(f"a cache entry's kind is one word, not {kind!r}")
        return self.root / f"{kind}-{digest([self.snapshot, key] if self.snapshot else key)}"
