"""Tells a user's own files from those of installed packages, and finds the paths in a config."""

import contextlib
import itertools
import os
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# Those of scripts, which a command may name.
SOURCE_SUFFIXES = {
    *(".py", ".sh", ".bash", ".r", ".R", ".jl", ".js", ".mjs", ".ts", ".lua", ".m", ".pl", ".rb")
}
MAX_FOLDERS, MAX_ENTRIES = 200, 1_000  # that are searched for Python files, the nearest first
OUR_PACKAGES = [
    Path(__file__).resolve().parents[1] / name for name in ("orchestrator", "trainables")
]
_INSTALLED = (
    "<",  # as in <frozen os>
    f"{sysconfig.get_path('stdlib')}/",
    *([f"{sys.prefix}/"] if sys.prefix != sys.base_prefix else []),
    *(f"{package}/" for package in OUR_PACKAGES),
)


def is_installed(path: str) -> bool:
    return path.startswith(_INSTALLED) or "/site-packages/" in path or "/dist-packages/" in path


def named_paths(value: Any, folder: Path) -> list[Path]:
    """Return the files and folders that texts anywhere in `value` name, if they exist. Relative
    names start at `folder`, which is itself left out, as are the folders above it."""
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return [path for item in items for path in named_paths(item, folder)]
    if not isinstance(value, str):
        return []
    path = os.path.normpath(folder / os.path.expanduser(value))  # noqa: PTH111 (never raises)
    return [Path(path)] if os.path.exists(path) and not folder.is_relative_to(path) else []  # noqa: PTH110


def python_files(top: Path) -> Iterator[Path]:
    """Yield the Python files in and near `top`, outside hidden folders, environments and sweeps."""
    folders = [top]
    for folder in itertools.islice(folders, MAX_FOLDERS):
        with contextlib.suppress(OSError), os.scandir(folder) as listing:
            entries = {
                e.name: e for e in itertools.islice(listing, MAX_ENTRIES) if e.name[0] != "."
            }
            if folder == top or entries.keys().isdisjoint(
                ["pyvenv.cfg", "conda-meta", "ledger.db"]
            ):
                for name, entry in sorted(entries.items()):
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(folder / name)
                    elif name.endswith(".py") and os.access(entry, os.R_OK):
                        yield folder / name
