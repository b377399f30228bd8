"""Finds the libraries that a trial has imported and that later trials can find loaded."""

import contextlib
import functools
import sys
from collections.abc import Iterator
from typing import Any

from trainables.project_files import is_installed

# These start no thread and touch no GPU as they load, so a process can fork afterwards.
PRELOADED = ("numpy", "scipy", "pandas", "sklearn", "torch", "transformers", "accelerate")
_active: list["Libraries"] = []


class Libraries:
    """Libraries read variables as they load. So one that the user's code imports after it has set
    a variable must not be loaded in advance."""

    def __init__(self) -> None:
        self.before = set(sys.modules)
        self.safe: list[str] | None = None

    @contextlib.contextmanager
    def watching_variables(self) -> Iterator[None]:
        _install_hook()
        _active.append(self)
        try:
            yield
        finally:
            _active.remove(self)

    def note_variable(self) -> None:
        frame: Any = sys._getframe(2)
        while frame.f_globals.get("__name__") in ("os", "collections.abc", "_collections_abc"):
            frame = frame.f_back
        if self.safe is None and not is_installed(frame.f_code.co_filename):
            self.safe = list(sys.modules)

    def new(self) -> list[str]:
        """Return the modules to load in advance: none, if the user's project has its own torch or
        the like, which each trial must import from its copy."""
        files = (getattr(sys.modules.get(name), "__file__", None) for name in PRELOADED)
        if not all(is_installed(file) for file in files if file):
            return []
        loaded = self.safe or list(sys.modules)
        return [n for n in loaded if n.partition(".")[0] in PRELOADED and n not in self.before]


@functools.cache
def _install_hook() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "os.putenv" and _active:
        _active[-1].note_variable()
