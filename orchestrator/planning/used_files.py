"""The code and data that a sweep's trials have used, so that a change to any of it is noticed.

The files that a fetch hook names are part of a study's identity instead.
"""

import logging
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.errors import SweepError
from orchestrator.ledger.database import Ledger
from orchestrator.planning.inputs import paths_in
from trainables.cache import cache_home
from trainables.digests import digest, path_digest
from trainables.project_files import is_installed

if TYPE_CHECKING:
    from orchestrator.planning.resolution import Sweep

logger = logging.getLogger(__name__)

MAX_FILES = 20_000
MAX_HASHED_BYTES = 2**31  # past this, sizes and times stand in for the contents
OUTPUT = ""  # in place of a digest: trials write this, so it is not watched
SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/run", "/usr/lib", "/usr/share", "/usr/bin", "/bin")
CACHE_VARIABLES = ("HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "TORCH_HOME", "XDG_CACHE_HOME")


def _files(path: Path) -> list[Path]:
    return [file for file in path.rglob("*") if file.is_file()] if path.is_dir() else [path]


def fingerprint(path: Path) -> str | None:
    """None if it is gone."""
    try:
        stats = {os.path.relpath(file, path): file.stat() for file in _files(path)}
        if len(stats) <= MAX_FILES and sum(s.st_size for s in stats.values()) <= MAX_HASHED_BYTES:
            return path_digest(path)
    except OSError:
        return None
    return digest({name: [stat.st_size, stat.st_mtime_ns] for name, stat in stats.items()})


class UsedFiles:
    """Paths are stored from the code's root, so that a project can move."""

    def __init__(self, sweep: "Sweep", ledger: Ledger) -> None:
        self.ledger, self.trainable, self.watch = ledger, sweep.loaded.trainable, sweep.loaded.watch
        self.root = next(iter(self.trainable.roots), self.trainable.folder)
        stored = ledger.fact("used_files", {})
        self.entry = stored.get("entry")
        self.digests: dict[Path, str | None] = {}
        for name, contents in stored.get("files", {}).items():
            here, before = (
                Path(os.path.normpath(Path(r, name)))
                for r in (self.root, stored.get("root", self.root))
            )
            self.digests[here if here.exists() or not before.exists() else before] = contents
        self.inputs = {path: fingerprint(path) for path in paths_in(sweep.all_probes())}
        caches = [os.environ[name] for name in CACHE_VARIABLES if os.environ.get(name)]
        others: list[str | Path] = [*SYSTEM, *caches, cache_home(), sweep.folder, *self.inputs]
        self.ignored = [Path(os.path.abspath(path)) for path in others]  # noqa: PTH100
        self.due = 0.0

    def changes(self) -> list[str]:
        """Since the last run. The trainable's own file may have been renamed."""
        file = self.trainable.entry_file
        entry = file and fingerprint(file)
        changed = [
            path
            for path, before in self.digests.items()
            if before != OUTPUT and (fingerprint(path) or entry) != before
        ]
        if file and entry not in ([self.entry] if self.entry else self.digests.values()):
            changed.insert(0, file)
        return [f"{os.path.relpath(p, self.trainable.folder)} has changed" for p in changed]

    def start(self, *, forget: bool) -> None:
        """Take the files as they are now for what this run's trials use."""
        self.digests = {} if forget else self.digests
        known = [path for path, contents in self.digests.items() if contents != OUTPUT]
        self.digests |= {p: fingerprint(p) for p in [*known, *self.trainable.code, *self.watch]}
        self.digests = {path: now for path, now in self.digests.items() if now is not None}
        self._store()

    def add(self, uses: Mapping[str, str], started: float) -> None:
        """What a trial that began at that time has used, as "code", "read" or "written"."""
        before = dict(self.digests)
        for path, use in ((Path(name), use) for name, use in uses.items()):
            is_known = path in self.digests
            if (is_known and use != "written") or self._is_ignored(path) or not path.exists():
                continue
            if use == "written":
                if path not in self.trainable.code and path not in self.watch:
                    self.digests[path] = OUTPUT
            elif max(file.stat().st_ctime for file in [path, *_files(path)]) < started:
                self.digests[path] = fingerprint(path)
            elif use == "code" and path.is_relative_to(self.trainable.folder):
                raise _changed(path)
            else:
                self.digests[path] = OUTPUT
                logger.info("%s changed while a trial ran, so it is taken for an output.", path)
        if len(before) < MAX_FILES <= len(self.digests):
            logger.warning(f"Trials use over {MAX_FILES:,} files. List their folder under `watch`.")
        if self.digests != before:
            self._store()

    def _is_ignored(self, path: Path) -> bool:
        project = [
            r for r in (*self.trainable.roots, self.trainable.folder) if path.is_relative_to(r)
        ]
        parts = path.relative_to(project[-1]).parts[:-1] if project else path.parts
        return (
            any(part.startswith(".") or part == "__pycache__" for part in parts)
            or any(path.is_relative_to(place) for place in self.ignored)
            or is_installed(str(path))
            or len(self.digests) >= MAX_FILES
        )

    def _store(self) -> None:
        file = self.trainable.entry_file
        files = {os.path.relpath(path, self.root): now for path, now in self.digests.items()}
        stored = {"root": str(self.root), "entry": file and self.digests[file], "files": files}
        self.ledger.set_facts(used_files=stored)

    def check(self, *, now: bool = False) -> None:
        """Stop if a file has changed, or later trials would be stored with the earlier ones. With
        many files, it looks so seldom that this takes a fiftieth of the time."""
        if (start := time.monotonic()) < self.due and not now:
            return
        for path, before in (self.inputs | self.digests).items():
            if before != OUTPUT and fingerprint(path) != before:
                raise _changed(path)
        taken = time.monotonic() - start
        self.due = start + 50 * taken if taken > 0.01 else 0.0


def _changed(path: Path) -> SweepError:
    advice = "Undo that to resume, go on with --accept-changes, or start a new sweep with --name."
    return SweepError(f"{path} changed while the sweep ran. {advice}", 2)
