"""Leads the paths of a user's project, and Python's imports from it, to a copy of the project.

A command's Python loads this file as `sitecustomize`. It may be any Python from 3.8 on, without
this package, so the file imports only the standard library, and only what loads quickly.
"""

# pathlib is slow to import.
# ruff: noqa: PTH100, PTH108, PTH110, PTH111, PTH112, PTH113, PTH114, PTH117, PTH118, PTH120, PTH123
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
_HOME = r"~|\$HOME|\$\{HOME\}"
_WRITES = {"open", "os.mkdir", "os.remove", "os.rename", "os.rmdir", "shutil.rmtree"}
SITE = "site"  # beside a copy: the folder that holds this file as sitecustomize.py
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

    def text(self, text: str, *, only_existing: bool = False) -> str:
        """Redirect every absolute path in a text such as `--config=/project/a.yaml`."""
        if "/" not in text or "\0" in text or not self.moves:
            return text
        known = "|".join(map(re.escape, sorted(self.moves, key=len, reverse=True)))
        end = r"""\s=:,;"')\]"""
        start = r"""(?<![^\s=:,;"'(\[@])(?P<slashes>/*)"""  # as in sqlite:////project/a.db
        pattern = rf"{start}(?P<path>(?P<known>{known})(?![^/{end}])|(?P<home>{_HOME})?/[^{end}]+)"

        def moved(match: re.Match[str]) -> str:
            whole = re.compile(f"[^{end}]*").match(text, match.start("path"))
            if only_existing and whole and not os.path.exists(whole[0]):
                return match[0]
            if match["known"]:
                return match["slashes"] + self.moves[match["known"]]
            # It may start at the home folder, or reach the project through a link.
            full = match["path"]
            full = (
                os.path.expanduser(full.replace(match["home"], "~", 1)) if match["home"] else full
            )
            place = self.path(full)
            ending = "/" if full.endswith("/") else ""
            return match[0] if place == full else match["slashes"] + place + ending

        return re.sub(pattern, moved, text)

    def value(self, value: Any) -> Any:
        """Redirect the texts and paths anywhere in a config."""
        if type(value) is dict:
            return {key: self.value(item) for key, item in value.items()}
        if type(value) in (list, tuple):
            return type(value)(self.value(item) for item in value)
        if isinstance(value, os.PathLike) and os.path.isabs(value):
            return type(value)(self.path(os.fspath(value)))  # type: ignore[call-arg]
        if type(value) is not str:
            return value
        if self.journal and value.startswith("PYTHONPATH="):  # as in `env PYTHONPATH=src python`
            site = os.path.join(os.path.dirname(self.copy), SITE)
            return f"PYTHONPATH={site}:{self.text(value.partition('=')[2])}"
        return self.text(value)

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
        if self._is_users(full, os.path.realpath(path)):
            if not (replaces and os.path.islink(full)):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
            self.guard_entry(path)
            os.unlink(full)
            self.note("replaced", [full, was_read])

    def guard_entry(self, path: str) -> None:
        """Raise PermissionError if to make or remove `path` would change a folder of the user's."""
        folder, name = os.path.split(os.path.abspath(path))
        real = os.path.join(os.path.realpath(folder), name)
        if not real.startswith(f"{self.copy}/") and self._is_users(os.path.abspath(path), real):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)

    def _is_users(self, path: str, real: str) -> bool:
        if path.startswith(f"{self.copy}/"):
            is_target = any(f"{real}/".startswith(f"{target}/") for target in self.targets)
            return is_target or self.path(real) != real
        # A script that lies in a home folder may keep its caches in hidden folders there.
        return self.path(real) != real and "/." not in real

    def note(self, event: str, detail: object) -> None:
        if self.journal:
            # It cannot be written if the trial has ended, and this process is being stopped.
            with contextlib.suppress(OSError), open(self.journal, "a") as journal:
                journal.write(json.dumps([event, detail]) + "\n")


class _Importer:
    """Finds in the copy whatever an editable install or the import path names in the project."""

    def __init__(self) -> None:
        self.redirect: Redirect | None = None
        self.is_installed = False
        self.asking: set[str] = set()  # the modules that are being looked for

    def path_hook(self, entry: str) -> Any:
        redirect = self.redirect  # another thread may change it
        moved = redirect.path(entry) if redirect and os.path.isabs(entry) else entry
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
        redirect = self.redirect
        if not redirect or name in self.asking:  # another finder may be asking all others too
            return None
        finders = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
        self.asking.add(name)
        try:
            spec = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        finally:
            self.asking.discard(name)
        if not (spec and spec.has_location and spec.origin):
            return spec
        moved = redirect.path(os.path.abspath(spec.origin))
        if moved == os.path.abspath(spec.origin):
            return spec
        if not os.path.exists(moved):
            message = f"No module named {name!r}: {spec.origin} is not in the sweep's snapshot"
            raise ModuleNotFoundError(message, name=name)
        from importlib.util import spec_from_file_location

        return spec_from_file_location(name, moved)

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        redirect = self.redirect
        if event not in _WRITES or not redirect or isinstance(arguments[0], int):
            return
        path = os.fsdecode(arguments[0])
        if event == "open":
            if arguments[2] & os.O_ACCMODE:
                redirect.guard_write(path, bool(arguments[2] & os.O_TRUNC))
        elif arguments[-1] not in (-1, None):  # its name starts at a descriptor, as within rmtree
            return
        elif event == "os.mkdir" and os.path.isdir(path):
            # To make a folder that exists already shows that the trial keeps its outputs there.
            redirect.note("folder", os.path.abspath(path))
        else:
            for each in arguments[: 2 if event == "os.rename" else 1]:
                redirect.guard_entry(os.fsdecode(each))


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
        script = os.path.abspath(getattr(sys, "argv", [""])[0])
        if os.path.isfile(script) and redirect.path(script) != script:
            print(script, "This is the project's own file, not the snapshot's.", sep="\n")
            print("Start it by a path relative to the folder in which the trial began.", flush=True)
            os._exit(1)
        redirect.note("python", {"version": sys.version.split()[0], "path": sys.path})
        redirect_imports(redirect)
    others = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    spec = PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        from importlib.util import module_from_spec

        spec.loader.exec_module(module_from_spec(spec))


if __name__ == "sitecustomize":
    _customize_site()
