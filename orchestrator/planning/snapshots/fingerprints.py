"""Fingerprints of data, which is too large to store and so is only watched for changes.

A fingerprint is "<sizes and times>" or "<sizes and times> <contents>". With the second part, data
that was only touched or copied is known to be the same.
"""

import hashlib
import os
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path

from trainables.digests import digest, path_digest

MAX_HASHED_BYTES = 2**30  # in all. The smallest files and folders are hashed first.
MAX_HASHED_FILES = 10_000
GONE = "gone"


def _statuses(path: str) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the file at `path`, or all files below it, each with its name from there."""
    if not stat.S_ISDIR((own := os.stat(path)).st_mode):  # noqa: PTH116
        yield "", own
        return
    folders = [path]
    for folder in folders:
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except PermissionError:
            continue
        for entry in (entry for entry in entries if entry.name not in ("__pycache__", ".git")):
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.path)
            elif entry.is_file():
                yield entry.path[len(path) :], entry.stat()


def _measure(path: Path | str) -> tuple[str, int, int]:
    """Return a digest of the sizes and times, the number of files, and their size."""
    hashed, count, size = hashlib.sha256(), 0, 0
    try:
        for name, status in _statuses(str(path)):
            hashed.update(os.fsencode(f"{name} {status.st_size} {status.st_mtime_ns}\0"))
            count, size = count + 1, size + status.st_size
    except OSError:
        return GONE, 0, 0
    return hashed.hexdigest()[:16], count, size


def _contents(path: Path) -> str:
    try:
        if not path.is_dir():
            return path_digest(path)
        return digest({name: Path(f"{path}{name}") for name, _ in _statuses(str(path))})
    except OSError:
        return ""


def times(path: Path | str) -> str:
    return _measure(path)[0]


def times_in(fingerprint: str) -> str:
    return fingerprint.partition(" ")[0]


def contents_in(fingerprint: str) -> str:
    return fingerprint.partition(" ")[2]


def fingerprints(paths: Mapping[str, Path], earlier: Mapping[str, str]) -> dict[str, str]:
    """Return the fingerprint of each path, by its name. What has the sizes and times that it had
    `earlier` is not read again."""
    measured = {name: _measure(path) for name, path in paths.items()}
    found, files_left, bytes_left = {}, MAX_HASHED_FILES, MAX_HASHED_BYTES
    for name, (now, count, size) in sorted(measured.items(), key=lambda item: item[1][2]):
        fits = count <= files_left and size <= bytes_left
        if fits:
            files_left, bytes_left = files_left - count, bytes_left - size
        if times_in(before := earlier.get(name, "")) == now:
            found[name] = before
        else:
            is_hashed = fits or contents_in(before)
            found[name] = f"{now} {_contents(paths[name]) if is_hashed else ''}".strip()
    return {name: found[name] for name in paths}


def is_same(one: str, other: str) -> bool:
    by_contents = bool(contents_in(one)) and contents_in(one) == contents_in(other)
    return by_contents or times_in(one) == times_in(other)
