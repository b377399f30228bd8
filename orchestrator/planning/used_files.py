"""Reads the fact "used_files", with which sweeps without a snapshot guarded their code."""

import os
from pathlib import Path

from orchestrator.ledger.database import Ledger
from trainables.digests import digest, path_digest
from trainables.trainable import Trainable

# Past these, sizes and times stood in for the contents.
_MAX_FILES, _MAX_HASHED_BYTES = 20_000, 2**31


def changed_files(trainable: Trainable, ledger: Ledger) -> list[str]:
    """Name each file that the stored trials used and that has changed. The trainable's own file
    may have been renamed, and the project may have moved."""
    stored = ledger.fact("used_files", {})
    root = next(iter(trainable.roots), trainable.folder)
    digests = {}
    for name, contents in stored.get("files", {}).items():
        here, before = (
            Path(os.path.normpath(Path(r, name))) for r in (root, stored.get("root", root))
        )
        digests[here if here.exists() or not before.exists() else before] = contents
    file = trainable.entry_file
    entry = file and _fingerprint(file)
    # An empty digest marks a file that trials wrote.
    changed = [
        p for p, before in digests.items() if before and (_fingerprint(p) or entry) != before
    ]
    if stored and file and entry not in (stored.get("entry"), *digests.values()):
        changed.insert(0, file)
    return [f"{os.path.relpath(path, trainable.folder)} has changed" for path in changed]


def _fingerprint(path: Path) -> str | None:
    files = [file for file in path.rglob("*") if file.is_file()] if path.is_dir() else [path]
    try:
        stats = {os.path.relpath(file, path): file.stat() for file in files}
        if len(stats) <= _MAX_FILES and sum(s.st_size for s in stats.values()) <= _MAX_HASHED_BYTES:
            return path_digest(path)
    except OSError:
        return None
    return digest({name: [stat.st_size, stat.st_mtime_ns] for name, stat in stats.items()})
