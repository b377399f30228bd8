"""A private copy of a snapshot, in which one trial after another runs.

Stored files are unpacked, and data is linked to. The copy lies as deep as the project does within
its nearest parent folders, whose other entries are linked too, so that `../data` is still found.

Everything that we put into a copy gets a time of modification that follows from its name. So what
a trial has written can be told without any record, also after a crash.
"""

import contextlib
import functools
import itertools
import os
import shutil
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from orchestrator.planning.snapshots import git
from orchestrator.planning.snapshots.file_kinds import is_source
from orchestrator.planning.snapshots.names import is_within, lineage, parent
from orchestrator.planning.snapshots.snapshot import Snapshot, member_name
from trainables.project_files import OUR_PACKAGES
from trainables.redirect import UNREAD, Redirect
from trainables.trainable import Trainable

PARENTS = 3  # above the project, that a relative path can reach
MAX_NEIGHBOURS = 5_000  # that are linked in one parent folder
MAX_OPENED_LINKS = 250_000
TREE = "tree"
_KEPT = ("__pycache__", ".git")  # neither output, nor removed between trials


def stamp(snapshot_id: str, name: str) -> int:
    """Return the time of modification of an untouched file, in whole seconds."""
    return UNREAD + 2 * (zlib.crc32(os.fsencode(snapshot_id + name)) % 2**24)


def scan(tree: Path) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yield everything in a copy with its name from `tree`. Links are not followed."""
    folders, start = [str(tree)], len(str(tree)) + 1
    for folder in folders:
        with contextlib.suppress(OSError):  # a running trial may remove it
            for entry in list(os.scandir(folder)):
                if entry.name not in _KEPT:
                    yield entry.path[start:], entry
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)


def is_untouched(snapshot_id: str, name: str, entry: os.DirEntry[str]) -> bool:
    try:
        return entry.stat(follow_symlinks=False).st_mtime == stamp(snapshot_id, name)
    except FileNotFoundError:
        return True


def written_files(tree: Path, snapshot_id: str) -> list[str]:
    """Return the names of the files and links that a trial has made or changed in a copy."""
    return [
        name
        for name, entry in scan(tree)
        if (entry.is_symlink() or entry.is_file()) and not is_untouched(snapshot_id, name, entry)
    ]


def remove(path: Path) -> None:
    """Remove a file, a link or a folder, even one that a trial has made read-only."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        for folder, names, _ in os.walk(path):
            for each in (Path(folder), *(Path(folder, name) for name in names)):
                with contextlib.suppress(OSError):
                    if not each.is_symlink():
                        each.chmod(0o700)
        shutil.rmtree(path, ignore_errors=True)


class Copy:
    """`holder` is a folder of its own, and may be renamed between trials. `elsewhere` gives other
    places for data that this machine does not have at the project's path."""

    def __init__(
        self,
        snapshot: Snapshot,
        archive: Path | None,
        holder: Path,
        elsewhere: Mapping[str, Path] | None = None,
    ) -> None:
        self.snapshot, self.archive, self.holder = snapshot, archive, holder
        live = Path(snapshot.root)
        parts = live.parts[1:][-PARENTS:]
        self.prefix = "".join(f"{part}/" for part in parts)  # of the project's names in the tree
        self.files = {
            self.prefix + name: name
            for name in snapshot.files
            if not is_within(name, snapshot.shared)
        }
        self.links = {
            self.prefix + name: str((elsewhere or {}).get(name) or live / name)
            for name in (*snapshot.data, *snapshot.shared)
            if not (name and is_within(parent(name), snapshot.shared))
        }
        own = [
            self.prefix + name for name in snapshot.folders if not is_within(name, snapshot.shared)
        ]
        own += [parent(name) for name in (*self.files, *self.links)]
        self.folders = {each for name in set(own) for each in lineage(name.rstrip("/"))}
        self.data = {self.prefix + name for name in snapshot.data}
        self.with_paths: set[str] = set()  # the files and links that lead to the holder
        self.untracked = {self.prefix + name for name in snapshot.untracked}
        self._link_neighbours(live.parents[len(parts) - 1] if parts else live)

    def _link_neighbours(self, top: Path) -> None:
        trees = [(self.prefix + tree).rstrip("/") for tree in self.snapshot.trees]
        for folder in {each for tree in trees for each in lineage(tree)} - set(trees):
            with contextlib.suppress(OSError):
                for own in sorted(os.listdir(top / folder))[:MAX_NEIGHBOURS]:  # noqa: PTH208
                    name = f"{folder}/{own}".lstrip("/")
                    if name not in self.folders and own not in _KEPT:
                        self.links[name] = str(top / name)

    @classmethod
    def temporary(cls, snapshot: Snapshot, archive: Path | None) -> "Copy":
        """Return a whole copy that is removed when nothing refers to it any more."""
        copy = cls(snapshot, archive, Path(tempfile.mkdtemp(prefix="beaker-copy-")).resolve())
        weakref.finalize(copy, remove, copy.holder)
        copy.reset()
        return copy

    @property
    def tree(self) -> Path:
        return self.holder / TREE

    @property
    def root(self) -> Path:
        return self.tree / self.prefix

    def redirect(self, *in_place: Path, journal: str = "") -> Redirect:
        """Return what leads the project's paths here, except for those `in_place`."""
        snapshot = self.snapshot
        kept = [*map(snapshot.path, (*snapshot.shared, *snapshot.sweeps)), *OUR_PACKAGES]
        moves = {str(path): str(path) for path in (*kept, *in_place, self.holder)}
        moves |= {str(snapshot.path(tree)): str(self.root / tree) for tree in snapshot.trees}
        return Redirect(moves, journal, str(self.tree), snapshot.targets)

    def open_up(self, names: Collection[str]) -> None:
        """Link these data folders file by file, so that trials can add files to them."""
        for name in (self.prefix + name for name in names):
            if name in self.data and name in self.links and Path(self.links[name]).is_dir():
                target = self.links[name]
                entries = list(itertools.islice(scan(Path(target)), MAX_OPENED_LINKS))
                if len(entries) < MAX_OPENED_LINKS:
                    del self.links[name]
                    self.untracked.discard(name)
                    self.folders.add(name)
                    for inner, entry in entries:
                        if entry.is_dir(follow_symlinks=False):
                            self.folders.add(f"{name}/{inner}")
                        else:
                            self.links[f"{name}/{inner}"] = entry.path

    def reset(self, without: Collection[str] = ()) -> None:
        """Make the copy what the snapshot says, less the files and folders `without`."""
        hidden = {self.prefix + name for name in without}
        missing = {*self.folders, *self.files, *self.links} - {""}
        missing = {name for name in missing if not is_within(name, hidden)} if hidden else missing
        is_new = not self.tree.exists()
        self.tree.mkdir(parents=True, exist_ok=True)
        for name, entry in scan(self.tree):
            if entry.is_dir(follow_symlinks=False):
                is_right = name in self.folders and os.access(entry.path, os.R_OK | os.W_OK)
            else:
                is_right = name not in self.folders and self._is_as_made(name, entry)
            if is_right and name in missing:
                missing.remove(name)
                if name in self.untracked and entry.stat(follow_symlinks=False).st_atime != UNREAD:
                    self._stamp(name)
            else:
                remove(Path(entry.path))
        with contextlib.ExitStack() as stack:
            zipped = None
            for name in sorted(missing):
                if name in self.files and self.archive and not zipped:
                    zipped = stack.enter_context(zipfile.ZipFile(self.archive))
                self._make(name, zipped)
        if is_new and self.snapshot.commit and self.snapshot.trees == [""]:
            git.imitate(
                Path(self.snapshot.root), self.root, self.snapshot.commit, self.snapshot.branch
            )

    def _is_as_made(self, name: str, entry: os.DirEntry[str]) -> bool:
        if name in self.with_paths:  # the holder may have been renamed
            return False
        if entry.is_symlink():
            return is_untouched(self.snapshot.id, name, entry)
        status = entry.stat(follow_symlinks=False)
        is_program = name in self.files and self.snapshot.files[self.files[name]][0] == "p"
        mode = 0o700 if is_program else 0o600
        is_own = status.st_nlink == 1  # or an earlier trial's output is the same file
        return (
            is_own
            and status.st_mode & 0o700 == mode
            and is_untouched(self.snapshot.id, name, entry)
        )

    def _make(self, name: str, zipped: zipfile.ZipFile | None) -> None:
        path = f"{self.tree}/{name}"
        if name in self.folders:
            os.mkdir(path)  # noqa: PTH102
            return
        if name in self.links:
            os.symlink(self.links[name], path)  # noqa: PTH211
        else:
            own = self.files[name]
            contents = zipped.read(member_name(own)) if zipped else self.snapshot.contents[own]
            kind = self.snapshot.files[own].partition(" ")[0]
            if kind == "link" or is_source(own) or own.endswith(".json"):
                contents = self._redirected(name, contents)
            if kind == "link":
                os.symlink(contents, path)  # noqa: PTH211
            else:
                mode = 0o777 if kind == "program" else 0o666
                with os.fdopen(
                    os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb"
                ) as file:
                    file.write(contents)
        self._stamp(name)

    def _redirected(self, name: str, contents: bytes) -> bytes:
        """Return a file's contents with the project's absolute paths leading to this copy."""
        trees = [self.snapshot.path(tree) for tree in self.snapshot.trees]
        if not any(os.fsencode(f"/{tree.name}") in contents for tree in trees):
            return contents
        # A short path such as /app or /data may also be the end of another, or of a URL.
        text, is_short = os.fsdecode(contents), any(len(tree.parts) <= 2 for tree in trees)
        if (moved := self.redirect().text(text, only_existing=is_short)) != text:
            self.with_paths.add(name)
        return os.fsencode(moved)

    def _stamp(self, name: str) -> None:
        """Set the times of a file. Most file systems update its time of access when it is read."""
        at = stamp(self.snapshot.id, name)
        os.utime(f"{self.tree}/{name}", (UNREAD, at), follow_symlinks=False)

    @functools.cached_property
    def tells_reads(self) -> bool:
        """Whether this file system updates the time of access of a file that is read, and of a link
        that is followed."""
        file, link = self.holder / "probe", self.holder / "link"
        file.write_text("probe")
        link.symlink_to(file.name)
        for path in (file, link):
            os.utime(path, (UNREAD, UNREAD + 2), follow_symlinks=False)
        link.read_text()
        return UNREAD not in (file.lstat().st_atime, link.lstat().st_atime)

    def was_read(self, name: str) -> bool:
        """Return whether a file has been opened, or a link followed, since the last reset."""
        try:
            return os.lstat(f"{self.tree}/{name}").st_atime != UNREAD
        except OSError:
            return True


def run_hooks_from(snapshot: Snapshot, archive: Path | None, trainable: Trainable) -> None:
    """Have the trainable's hooks called in a copy of the snapshot from now on."""
    if trainable.process and trainable.hooks:
        copy = Copy.temporary(snapshot, archive)
        trainable.process.move_to(copy.redirect(), copy)
