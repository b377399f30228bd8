"""The files that trials read: each `Path` in a fetched config, and the trainable's own code."""

import modulefinder
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from trainables.interface import Trainable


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
