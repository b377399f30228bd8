"""A trial's view of its copy of the project: entering it, and keeping what the trial writes there.

What it has written is linked into `out/<trial>/`. Until the trial is done, a hidden list there
names those files, and a later attempt finds them in its copy again.
"""

import contextlib
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.execution import landlock
from orchestrator.planning.snapshots.copy import TREE, remove, written_files
from trainables.folders import replace_file
from trainables.redirect import SITE, Redirect, redirect_imports

WRITTEN = ".written.json"
IN_USE = "trial.json"  # beside a copy, for as long as it may hold files that out/ does not
UP = "_up"  # stands for .. in out/


@dataclass(frozen=True)
class Outputs:
    """The files that one trial writes in one copy."""

    holder: Path
    trial: str  # its folder's name in out/
    snapshot_id: str
    workdir: str  # from the top of the copy

    @classmethod
    def left_in(cls, holder: Path) -> "Outputs | None":
        try:
            return cls(holder, *json.loads((holder / IN_USE).read_text()))
        except (OSError, ValueError):
            return None

    def written(self, names: Iterable[str] | None = None) -> dict[str, Path]:
        """Map the name that each file has in out/ to its place in the copy. `names` spares the
        search for the files, if they are known."""
        tree = self.holder / TREE
        names = written_files(tree, self.snapshot_id) if names is None else names
        return {self._name_in_out(name): tree / name for name in names}

    def _name_in_out(self, name: str) -> str:
        parts = os.path.relpath(f"/{name}", f"/{self.workdir}").split("/")
        return "/".join(UP if part == ".." else part for part in parts)

    def restore(self, out: Path) -> None:
        """Put back what an earlier attempt wrote, and mark the copy as in use."""
        tree = self.holder / TREE
        for name in (name for name in _listed(out) if os.path.lexists(out / name)):
            parts = [".." if part == UP else part for part in name.split("/")]
            place = tree / os.path.normpath(Path("/", self.workdir, *parts))[1:]
            for folder in reversed(place.relative_to(tree).parents):
                if (tree / folder).is_symlink():  # nothing may be written through it
                    (tree / folder).unlink()
            _link(out / name, place)
        (self.holder / IN_USE).write_text(json.dumps([self.trial, self.snapshot_id, self.workdir]))

    def save(self, out: Path, names: Iterable[str] | None = None, *, is_done: bool = False) -> None:
        if not (self.holder / IN_USE).exists():
            return
        written = self.written(names)
        for name, file in written.items():
            with contextlib.suppress(FileNotFoundError):  # a running trial has just removed it
                _link(file, out / name)
        for name in set(_listed(out)) - written.keys():
            remove(out / name)
            with contextlib.suppress(OSError):
                if (out / name).parent != out:
                    (out / name).parent.rmdir()
        if written and not is_done:
            replace_file(out / WRITTEN, json.dumps(list(written)))
        else:
            (out / WRITTEN).unlink(missing_ok=True)


def _listed(out: Path) -> list[str]:
    return json.loads((out / WRITTEN).read_text()) if (out / WRITTEN).exists() else []


def _link(file: Path, target: Path) -> None:
    """Give a file a second name. Where that cannot be done, copy it."""
    if os.path.lexists(target) and os.path.samestat(file.lstat(), target.lstat()):
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    remove(target)
    try:
        os.link(file, target, follow_symlinks=False)
    except (OSError, NotImplementedError):
        shutil.copy2(file, target, follow_symlinks=False)


@dataclass(frozen=True)
class Workplace:
    """What a trial's process needs to know of its copy."""

    outputs: Outputs
    root: Path  # of the project, in the copy
    redirect: Redirect
    variables: dict[str, str]
    protected: list[Path] = field(default_factory=list)
    writable: list[Path] = field(default_factory=list)

    def protect_project(self) -> None:
        """Have the kernel refuse writes to the user's files, for the rest of this process."""
        if self.protected:
            landlock.protect(self.protected, self.writable)

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Lead imports and variables to the copy, here and in the programs that a trial starts."""
        earlier = dict(os.environ)
        moved = {name: self.redirect.text(value) for name, value in earlier.items()}
        path = [str(self.outputs.holder / SITE), moved.get("PYTHONPATH")]
        moved["PYTHONPATH"] = os.pathsep.join(filter(None, path))
        moved |= self.redirect.as_variable() | self.variables
        changed = {name: value for name, value in moved.items() if earlier.get(name) != value}
        os.environ.update(changed)
        tempfile.tempdir = None  # so that it reads TMPDIR again
        redirect_imports(self.redirect)
        try:
            yield
        finally:
            tempfile.tempdir = None
            for name in changed:
                os.environ.pop(name, None)
            os.environ.update({name: earlier[name] for name in changed.keys() & earlier.keys()})

    def leave(self) -> None:
        """Forget the copy's modules, in a process that goes on to other work."""
        inside = f"{self.outputs.holder}/"
        for name, module in list(sys.modules.items()):
            known = getattr(module, "__dict__", {})
            places = [known.get("__file__"), *getattr(known.get("__path__"), "_path", ())]
            if any(isinstance(place, str) and place.startswith(inside) for place in places):
                del sys.modules[name]
        sys.path[:] = [entry for entry in sys.path if not str(entry).startswith(inside)]
