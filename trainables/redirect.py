"""Leads the paths of a user's project, and Python's imports from it, to a copy of the project.

A command's Python loads this file as `sitecustomize`. It may be any Python from 3.8 on, without
this package, so the file imports only the standard library, and only what loads quickly.
"""

# pathlib is slow to import.
# ruff: noqa: PTH100, PTH108, PTH110, PTH111, PTH112, PTH114, PTH117, PTH120, PTH123
from __future__ import annotations

import contextlib
import errno
import json
import os
import re
import sys
from importlib.machinery import ModuleSpec, PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from typing import Any

VARIABLE = "BEAKER_COPY"
UNREAD = 1_500_000_000  # the time of access of a copy's files, until they are read


class Redirect:
    """`moves` maps each folder of the project to its copy. A folder that is used in place, such as
    a virtual environment, maps to itself. The longest match counts."""

    def __init__(
        self, moves: dict[str, str], journal: str = "", copy: str = "", targets: Sequence[str] = ()
    ) -> None:
        self.moves = moves
        self.journal = journal  # a file in which the trial's processes note what they did
        self.copy = copy  # the folder that holds the whole copy
        self.targets = targets  # the data outside the project to which its links lead

    def path(self, path: str) -> str:
        """Return the place in the copy for an absolute path, or the path itself if it has none."""
        for spelling in (os.path.normpath, os.path.realpath):
            folder = full = spelling(path)
            while folder not in self.moves and folder != os.path.dirname(folder):
                folder = os.path.dirname(folder)
            if folder in self.moves:
                moved = self.moves[folder]
                return path if moved == folder else moved + full[len(folder) :]
        return path

    def text(self, text: str) -> str:
        """Redirect every absolute path in a text such as `--config=/project/a.yaml`."""
        if "/" not in text or "\0" in text or not self.moves:
            return text
        known = "|".join(map(re.escape, sorted(self.moves, key=len, reverse=True)))
        end = r"""\s=:,;"')\]"""
        pattern = rf"""(?<![^\s=:,;"'(\[@])(?:({known})(?![^/{end}])|~?/[^{end}]+)"""

        def moved(match: re.Match[str]) -> str:
            if match[1]:
                return self.moves[match[1]]
            full = os.path.expanduser(match[0])  # it may reach the project through a link
            place = self.path(full)
            return match[0] if place == full else place + ("/" if full.endswith("/") else "")

        return re.sub(pattern, moved, text)

    def value(self, value: Any) -> Any:
        """Redirect the texts and paths anywhere in a config."""
        if type(value) is dict:
            return {key: self.value(item) for key, item in value.items()}
        if type(value) in (list, tuple):
            return type(value)(self.value(item) for item in value)
        if isinstance(value, os.PathLike) and os.path.isabs(value):
            return type(value)(self.path(os.fspath(value)))  # type: ignore[call-arg]
        return self.text(value) if type(value) is str else value

    def reversed(self) -> Redirect:
        """Return the redirect from the copy back to the project."""
        return Redirect({copy: live for live, copy in self.moves.items() if copy != live})

    def as_variable(self) -> dict[str, str]:
        return {VARIABLE: json.dumps(vars(self))}

    def guard_write(self, path: str, replaces: bool) -> None:
        """Keep a file that is being opened for writing from being one of the user's. If it is to be
        replaced, the copy's link to it makes way. Otherwise, raise PermissionError."""
        full = os.path.abspath(path)
        was_read = os.path.islink(full) and os.lstat(full).st_atime != UNREAD
        real, is_in_copy = os.path.realpath(path), full.startswith(f"{self.copy}/")
        if is_in_copy:
            is_target = any(f"{real}/".startswith(f"{target}/") for target in self.targets)
            is_users = is_target or self.path(real) != real
        else:  # a script in a home folder may keep its caches in hidden folders there
            is_users = self.path(real) != real and "/." not in real
        if not is_users:
            return
        folder = os.path.realpath(os.path.dirname(full))
        if not (replaces and os.path.islink(full) and f"{folder}/".startswith(f"{self.copy}/")):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
        os.unlink(full)
        self.note("replaced", [full, was_read])

    def note(self, event: str, detail: object) -> None:
        if self.journal:
            # It cannot be written if the trial has ended, and this process is being stopped.
            with contextlib.suppress(OSError), open(self.journal, "a") as journal:
                journal.write(json.dumps([event, detail]) + "\n")


class _Importer:
    """Finds in the copy whatever an editable install or the import path names in the project."""

    redirect: Redirect | None = None
    is_installed = False

    def path_hook(self, entry: str) -> Any:
        moved = self.redirect.path(entry) if self.redirect and os.path.isabs(entry) else entry
        if moved == entry:
            raise ImportError
        for hook in (hook for hook in sys.path_hooks if hook != self.path_hook):
            try:
                return hook(moved)
            except ImportError:
                continue
        return _NothingThere()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """Ask the other finders, and move what one of them finds in the project."""
        if not self.redirect:
            return None
        finders = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
        spec = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        if not (spec and spec.has_location and spec.origin):
            return spec
        moved = self.redirect.path(os.path.abspath(spec.origin))
        if moved == os.path.abspath(spec.origin):
            return spec
        if not os.path.exists(moved):
            message = f"No module named {name!r}: {spec.origin} is not in the sweep's snapshot"
            raise ModuleNotFoundError(message, name=name)
        from importlib.util import spec_from_file_location

        return spec_from_file_location(name, moved)

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("open", "os.mkdir") or not self.redirect or isinstance(arguments[0], int):
            return
        if event == "os.mkdir":
            # To make a folder that exists already shows that the trial keeps its outputs there.
            if os.path.isdir(arguments[0]):
                self.redirect.note("folder", os.path.abspath(os.fsdecode(arguments[0])))
        elif arguments[2] & os.O_ACCMODE:
            self.redirect.guard_write(os.fsdecode(arguments[0]), bool(arguments[2] & os.O_TRUNC))


class _NothingThere:
    def find_spec(self, name: str, target: Any = None) -> None:
        return None


_importer = _Importer()


def redirect_imports(redirect: Redirect | None) -> None:
    """From now on, import from the copy, and refuse to write to the project. None ends that."""
    if not (redirect or _importer.redirect):
        return
    _importer.redirect = redirect
    sys.path_importer_cache.clear()
    if not _importer.is_installed:
        _importer.is_installed = True
        sys.path_hooks.insert(0, _importer.path_hook)
        sys.meta_path.insert(0, _importer)
        sys.addaudithook(_importer.audit)
    # setuptools' finders look for a file before they name it, and the project may have lost it.
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__") and hasattr(module, "MAPPING"):
            live = vars(module).setdefault("_LIVE_MAPPING", dict(module.MAPPING))
            module.MAPPING.update(redirect.value(live) if redirect else live)


@contextlib.contextmanager
def imports_in_place() -> Iterator[None]:
    """Suspend the redirect, for a driver that shares its process with a trial."""
    redirect, _importer.redirect = _importer.redirect, None
    try:
        yield
    finally:
        _importer.redirect = redirect


def _customize_site() -> None:
    """Redirect this Python, and then run the `sitecustomize` that this one has hidden."""
    if VARIABLE in os.environ:
        redirect = Redirect(**json.loads(os.environ[VARIABLE]))
        redirect.note("python", {"version": sys.version.split()[0], "path": sys.path})
        redirect_imports(redirect)
    others = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    spec = PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        from importlib.util import module_from_spec

        spec.loader.exec_module(module_from_spec(spec))


if __name__ == "sitecustomize":
    _customize_site()
