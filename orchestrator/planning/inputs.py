"""The files that trials read: each `Path` in a fetched config, and the trainable's own code."""

import modulefinder
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from orchestrator.errors import SweepError
from trainables.digests import path_digest
from trainables.trainable import Trainable


def map_paths(value: Any, change: Callable[[Path], Any]) -> Any:
    if isinstance(value, dict):
        return {key: map_paths(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map_paths(item, change) for item in value)
    return change(value) if isinstance(value, Path) else value


def paths_in(value: Any) -> list[Path]:
    found: list[Path] = []
    map_paths(value, found.append)
    return list(dict.fromkeys(found))


class InputWatch:
    """Notices an input that changes while the sweep runs, in at most a fiftieth of the time."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self.digests = {path: path_digest(path) for path in paths}
        self.due = 0.0

    def check(self, *, now: bool = False) -> None:
        """A new worker would read the new file, and its trial be stored with the old ones."""
        if (start := time.monotonic()) < self.due and not now:
            return
        for path, before in self.digests.items():
            if not path.exists() or path_digest(path) != before:
                advice = "Undo that to resume, or start a new sweep with --name."
                raise SweepError(f"{path} changed while the sweep ran. {advice}", 2)
        taken = time.monotonic() - start
        self.due = start + 50 * taken if taken > 0.01 else 0.0


def source_files(trainable: Trainable) -> dict[str, Path]:
    """A user's code by path from its import root: the whole package, or else the one module and
    whatever that imports from beside it."""
    if trainable.is_built_in:
        return {}
    file = Path(trainable.imported().__file__)
    top = sys.modules[trainable.module.partition(".")[0]]
    if hasattr(top, "__path__"):
        root = Path(next(iter(top.__path__))).parent
        files = sorted((root / top.__name__).rglob("*.py"))
    else:
        root = file.parent  # in site-packages, its neighbours are not the user's
        files = _Neighbours(root).imported_by(file) if root == trainable.root else [file]
    return {path.relative_to(root).as_posix(): path for path in files}


class _Neighbours(modulefinder.ModuleFinder):
    def __init__(self, root: Path) -> None:
        super().__init__(path=[str(root)])
        self.root = root
        self.loose: list[Path] = []

    def imported_by(self, file: Path) -> list[Path]:
        self.run_script(str(file))
        names = (getattr(module, "__file__", None) for module in self.modules.values())
        return sorted({Path(name) for name in names if name}.union(self.loose))

    def find_module(self, name: str, path: Any, parent: Any = None) -> Any:
        try:
            return super().find_module(name, path, parent)
        except AttributeError:  # it stumbles over a folder without an __init__.py
            self.loose += Path(path[0] if path else self.root, name).glob("*.py")
            raise ImportError(name) from None
