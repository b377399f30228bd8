"""Which files a trial's Python code opens, and which libraries it loads, by an audit hook."""

import contextlib
import functools
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from orchestrator.execution.fork_server import PRELOADED
from trainables.project_files import is_installed
from trainables.trainable import Trainable

MAX_FILES = 20_000  # that one trial is watched for
_active: list["FileUse"] = []


class FileUse:
    """It goes through a journal on disk, so that forked data loaders add to it."""

    def __init__(self, journal: Path, trainable: Trainable) -> None:
        self.journal, self.trainable = journal, trainable
        self.seen: set[tuple[str, str]] = set()
        self.position = 0
        self.before = set(sys.modules)
        self.safe: list[str] | None = None

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        with self.journal.open("ab", buffering=0) as self.writer:
            if not self.trainable.is_built_in:  # whose fetch hook names all that it reads
                _install_hook()
            _active.append(self)
            try:
                yield
            finally:
                _active.remove(self)

    def note(self, use: str, path: Any) -> None:
        if not isinstance(path, int):
            entry = use, os.path.abspath(os.fsdecode(path))  # noqa: PTH100 (also removes ..)
            if entry not in self.seen and len(self.seen) < MAX_FILES and not is_installed(entry[1]):
                self.seen.add(entry)
                self.writer.write(json.dumps(entry).encode() + b"\n")

    def note_variable(self) -> None:
        """Libraries read variables as they load. So one that the user's code imports after it has
        set a variable must not be loaded in advance."""
        frame: Any = sys._getframe(2)
        while frame.f_globals.get("__name__") in ("os", "collections.abc", "_collections_abc"):
            frame = frame.f_back
        if self.safe is None and not is_installed(frame.f_code.co_filename):
            self.safe = list(sys.modules)

    def news(self) -> dict[str, str]:
        """By path, "code", "read" or "written": what has been used since the last call."""
        if self.trainable.is_built_in or not self.journal.exists():
            return {}
        with self.journal.open("rb") as journal:
            journal.seek(self.position)
            lines, self.position = journal.readlines(), journal.tell()
        entries = sorted(map(json.loads, lines))  # so that "written" wins
        modules = (vars(sys.modules[name]).get("__file__") for name in self._new_modules())
        code = {os.path.abspath(f): "code" for f in modules if f and not is_installed(f)}  # noqa: PTH100
        return {path: use for use, path in entries} | code

    def _new_modules(self) -> list[str]:
        return [
            n
            for n, m in list(sys.modules.items())
            if n not in self.before and hasattr(m, "__dict__")
        ]

    def libraries(self) -> list[str]:
        """The modules that later trials can find loaded."""
        loaded = self.safe or list(sys.modules)
        return [n for n in loaded if n.partition(".")[0] in PRELOADED and n not in self.before]


@functools.cache
def _install_hook() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if not _active:
        return
    if event == "open":
        _active[-1].note("written" if arguments[2] & os.O_ACCMODE else "read", arguments[0])
    elif event == "os.rename":
        _active[-1].note("written", arguments[1])
    elif event == "sqlite3.connect":
        _active[-1].note("read", arguments[0])
    elif event == "os.putenv":
        _active[-1].note_variable()
