"""Content hashes, which name cache entries and tell whether two trials are comparable."""

import functools
import hashlib
import json
from pathlib import Path


def digest(value: object) -> str:
    """Hash JSON-like data. A `Path` in it counts by its contents, not by where it lies."""
    text = json.dumps(value, sort_keys=True, default=path_digest)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def path_digest(path: Path) -> str:
    """Hash a file, or the names and contents of all files below a folder."""
    if not isinstance(path, Path):
        raise TypeError(f"cannot hash a {type(path).__name__}")
    if path.is_dir():
        files = (file for file in path.rglob("*") if file.is_file())
        return digest({file.relative_to(path).as_posix(): file for file in files})
    stat = path.stat()
    return _file_digest(path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


@functools.cache
def _file_digest(path: Path, *_version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
