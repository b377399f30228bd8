"""Telling a user's own files from those of installed packages."""

import os
import re
import sys
import sysconfig
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

SOURCE_SUFFIXES = {
    ".py",
    ".sh",
    ".bash",
    ".r",
    ".R",
    ".jl",
    ".js",
    ".mjs",
    ".ts",
    ".lua",
    ".m",
    ".pl",
    ".rb",
}
SETTINGS_SUFFIXES = {".yaml", ".yml", ".toml", ".gin", ".ini", ".cfg"}
MAX_FOLDERS = 2_000  # that are searched for source files, the nearest first
OUTPUT_FOLDERS = {
    "__pycache__",
    "node_modules",
    "wandb",
    "mlruns",
    "outputs",
    "multirun",
    "lightning_logs",
}
_SPEC = re.compile(rb"^[{\s]*['\"]?(command|trainable|extends)['\"]?\s*:", re.MULTILINE)
_OURS = Path(__file__).absolute().parents[1]
_INSTALLED = (
    "<",  # as in <frozen os>
    f"{sysconfig.get_path('stdlib')}/",
    *([f"{sys.prefix}/"] if sys.prefix != sys.base_prefix else []),
    *(f"{_OURS / package}/" for package in ("orchestrator", "trainables")),
)


def is_installed(path: str) -> bool:
    return path.startswith(_INSTALLED) or "/site-packages/" in path or "/dist-packages/" in path


def files_below(top: Path, suffixes: Collection[str]) -> Iterator[Path]:
    """Without hidden folders, environments, sweeps, their specs, and the usual output folders."""
    folders = [top]
    for folder in folders:
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError:
            continue
        if folder != top and {"pyvenv.cfg", "conda-meta", "ledger.db"} & {e.name for e in entries}:
            continue
        for entry in (e for e in entries if not e.name.startswith(".")):
            path = Path(entry.path)
            if entry.is_dir(follow_symlinks=False):
                folders += [path] * (
                    entry.name not in OUTPUT_FOLDERS and len(folders) < MAX_FOLDERS
                )
            elif path.suffix in suffixes and os.access(path, os.R_OK) and not _is_spec(path):
                yield path


def _is_spec(file: Path) -> bool:
    return file.suffix in (".yaml", ".yml") and bool(_SPEC.search(file.read_bytes()))


def named_paths(value: Any, folder: Path) -> list[Path]:
    """The files and folders that texts anywhere in `value` name, other than `folder` or above."""
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return [path for item in items for path in named_paths(item, folder)]
    if not isinstance(value, str):
        return []
    path = os.path.normpath(folder / os.path.expanduser(value))  # noqa: PTH111 (never raises)
    return [Path(path)] if os.path.exists(path) and not folder.is_relative_to(path) else []  # noqa: PTH110
