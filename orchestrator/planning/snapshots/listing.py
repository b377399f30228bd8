"""Sorts a project's files into those that a snapshot stores, data, and what trials share."""

import os
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.ledger.database import FILE as LEDGER
from orchestrator.planning.snapshots import git
from orchestrator.planning.snapshots.file_kinds import (
    CODE_SUFFIXES,
    SETTINGS_SUFFIXES,
    is_log,
    is_source,
    is_spec,
    is_tool_file,
    may_be_secret,
)
from orchestrator.planning.snapshots.names import base, lineage, parent, suffix
from orchestrator.planning.snapshots.project import (
    ENVIRONMENT_MARKERS,
    Project,
    caches,
    is_personal,
)

MAX_TRACKED_BYTES = 10 * 2**20  # of one file that is stored, if it is tracked or is code
MAX_UNTRACKED_BYTES = 2**20
# A folder without code is data if it has more than this.
MAX_FOLDER_FILES = 2_000
MAX_FOLDER_BYTES = 100 * 2**20
# A data folder is linked as a whole if it has more than MAX_FOLDER_FILES. But os.walk and rglob do
# not enter a link from above, so below the project's top level, files are linked one by one.
MAX_NESTED_LINKS = 50_000

_SHARED_FOLDERS = {"node_modules", ".pixi", ".tox", ".nox"}
_BESIDE_SWEEPS = re.compile(r"\.?mlflow\.db.*|mlartifacts")
_STORAGE = re.compile(r"beaker-[0-9a-f]{16}")


@dataclass
class Listing:
    """The names of a project's files and folders, by what becomes of them."""

    stored: list[str] = field(default_factory=list)
    data: list[str] = field(default_factory=list)  # linked to, and not writable
    shared: list[str] = field(default_factory=list)  # linked to, and writable
    sweeps: list[str] = field(default_factory=list)  # our own files, which no copy has
    folders: list[str] = field(default_factory=list)
    targets: list[str] = field(default_factory=list)  # of the links to data outside, as full paths
    tracked: set[str] = field(default_factory=set)


@dataclass
class _Folder:
    name: str
    files: list[str] = field(default_factory=list)
    folders: list["_Folder"] = field(default_factory=list)
    count: int = 0  # of the files in and below it
    leads_to_code: bool = False  # in or below it
    is_mixed: bool = False  # it holds a shared path or a sweep, so it cannot be one link

    def walk(self) -> Iterator["_Folder"]:
        yield self
        for folder in self.folders:
            yield from folder.walk()


def list_files(project: Project) -> Listing:
    lister = _Lister(project)
    for tree in project.trees:
        lister.sort(lister.read(project.name(tree), (tree,), takes_all=True))
    return lister.listing


class _Lister:
    def __init__(self, project: Project) -> None:
        self.project, self.root, self.listing = project, project.root, Listing()
        self.code, self.named = project.names(project.code), project.names(project.named)
        self.workdir = project.name(project.workdir)
        # The folders on the way to something that the spec names.
        self.ways = {p for n in {*self.code, self.workdir} for p in lineage(n)}
        self.ways_to_named = {each for name in self.named for each in lineage(name)}
        self.listing.shared += sorted(project.names([*project.share, *caches()]) - self.ways)
        self.listing.sweeps += project.names(filter(None, [project.sweep_folder])) - self.ways
        self.busy = [*caches(), *filter(None, [project.sweep_folder])]
        self.skipped = {*self.listing.shared, *self.listing.sweeps}
        self.ways_to_skipped = {each for name in self.skipped for each in lineage(name)}
        self.taken: set[str] = set()  # the files that git does not ignore

    def read(self, name: str, within: tuple[Path, ...], takes_all: bool) -> _Folder:
        """List a folder and all below it. `within` holds the tree and the targets of the links that
        led here. With `takes_all`, git has no say in what is stored."""
        folder, path, prefix = _Folder(name), self.root / name, f"{name}/" if name else ""
        try:
            entries = {entry.name: entry for entry in os.scandir(path)}
        except OSError:
            entries = {}
        is_tree, is_followed = path == within[0], len(within) > 1
        may_be_read = is_tree or (not is_followed and (takes_all or name in self.taken))
        if may_be_read and (".git" in entries or (takes_all and ".gitignore" in entries)):
            tracked, others = git.listed_files(path)
            self.listing.tracked |= {prefix + each for each in tracked}
            self.taken |= {prefix + each for each in tracked | others}
            takes_all = False
        # Code in an ignored folder, such as scratch/, is swept as if there were no repository.
        own_code = [code for code in self.code if parent(code) == name]
        if own_code and not is_tree and not any(n.startswith(prefix) for n in self.taken):
            takes_all = True
        set_aside = len(self.listing.shared) + len(self.listing.sweeps)
        is_home = is_tree and is_personal(path)
        for own, entry in sorted(entries.items()):
            full = prefix + own
            if full in self.skipped or (is_tool_file(own) and full not in self.named):
                continue
            if is_home and full not in self.ways and _is_apart(entry):
                self.listing.shared.append(full)
            elif entry.is_symlink() and not self._leaves(Path(entry.path), within):
                folder.files.append(full)
                self.taken.add(full)
            elif entry.is_dir():
                self._read_below(folder, entry, within, takes_all)
            elif entry.is_file():
                folder.files.append(full)
                if not entry.is_symlink() and (takes_all or full in self.code):
                    self.taken.add(full)
                elif entry.is_symlink():
                    self.taken.discard(full)
                    self.listing.targets.append(os.path.realpath(entry.path))
        if any(parent(sweep) == name for sweep in self.listing.sweeps):
            self._set_aside_mlflow(folder)
        folder.count = len(folder.files) + sum(each.count for each in folder.folders)
        below = any(each.leads_to_code for each in folder.folders)
        folder.leads_to_code = below or name in self.ways or any(map(self._is_code, folder.files))
        has_grown = len(self.listing.shared) + len(self.listing.sweeps) > set_aside
        folder.is_mixed = has_grown or name in self.ways_to_skipped
        return folder

    def _read_below(
        self, folder: _Folder, entry: os.DirEntry[str], within: tuple[Path, ...], takes_all: bool
    ) -> None:
        path, name = Path(entry.path), f"{folder.name}/{entry.name}".lstrip("/")
        is_ours = os.path.lexists(f"{entry.path}/{LEDGER}") or _STORAGE.fullmatch(entry.name)
        is_environment = any(os.path.lexists(f"{entry.path}/{m}") for m in ENVIRONMENT_MARKERS)
        # A link such as scratch -> /scratch/me leads to much more than this project's data.
        is_busy = entry.is_symlink() and any(p.is_relative_to(path.resolve()) for p in self.busy)
        if (
            is_busy
            and self.project.sweep_folder
            and self.project.sweep_folder.parent == path.resolve()
        ):
            self.listing.sweeps.append(name)
        elif is_busy or (
            name not in self.ways and (is_environment or entry.name in _SHARED_FOLDERS)
        ):
            self.listing.shared.append(name)
        elif name not in self.ways and is_ours and name not in self.ways_to_named:
            self.listing.sweeps.append(name)
        else:
            followed = (path.resolve(),) if entry.is_symlink() else ()
            self.listing.targets += map(str, followed)
            takes_all = takes_all and not followed and not is_ours
            is_hidden = entry.name.startswith(".") and name not in self.ways
            folder.folders.append(self.read(name, within + followed, takes_all and not is_hidden))

    def _leaves(self, link: Path, within: tuple[Path, ...]) -> bool:
        """Return whether a link leads to data outside the project, and not round in a circle."""
        target = Path(os.path.realpath(link))
        is_circle = any(each.is_relative_to(target) for each in (*within, link.parent.resolve()))
        return link.exists() and not self.project.holds(target) and not is_circle

    def _set_aside_mlflow(self, folder: _Folder) -> None:
        names = [*folder.files, *(each.name for each in folder.folders)]
        ours = {name for name in names if _BESIDE_SWEEPS.fullmatch(base(name))}
        folder.files = [name for name in folder.files if name not in ours]
        folder.folders = [each for each in folder.folders if each.name not in ours]

    def _is_code(self, name: str) -> bool:
        if name not in self.taken:
            return False
        is_setting = suffix(name) in SETTINGS_SUFFIXES and name in self.listing.tracked
        return is_setting or suffix(name) in CODE_SUFFIXES or name in self.code

    def sort(self, folder: _Folder) -> None:
        """Sort a folder that has code in or below it."""
        self.listing.folders.append(folder.name)
        loose = [n for n in folder.files if n not in self.listing.tracked and not is_source(n)]
        crowded = set(loose) - self.code if len(loose) > MAX_FOLDER_FILES else set()
        for name in folder.files:
            is_own = name in self.listing.tracked or name in self.named
            if is_own or not is_log(name):
                self._sort_file(name, may_store=name not in crowded)
        is_top = folder.name == self.workdir or self.root / folder.name in self.project.trees
        for below in folder.folders:
            if below.leads_to_code or (below.is_mixed and below.count > MAX_FOLDER_FILES):
                self.sort(below)
            elif below.count > (MAX_FOLDER_FILES if is_top else MAX_NESTED_LINKS):
                self.listing.data.append(below.name)
            else:
                self._sort_without_code(below)

    def _sort_without_code(self, folder: _Folder) -> None:
        self.listing.folders += [each.name for each in folder.walk()]
        files = [name for each in folder.walk() for name in each.files]
        may_store = len(files) <= MAX_FOLDER_FILES and (
            sum(self._stored_size(name) or 0 for name in files) <= MAX_FOLDER_BYTES
        )
        for name in files:
            self._sort_file(name, may_store=may_store)

    def _sort_file(self, name: str, *, may_store: bool) -> None:
        if name in self.named or not is_spec(self.root, name):
            is_stored = may_store and self._stored_size(name) is not None
            (self.listing.stored if is_stored else self.listing.data).append(name)

    def _stored_size(self, name: str) -> int | None:
        """Return the size of a file that may be stored, and None for any other."""
        is_tracked = name in self.listing.tracked
        is_code = suffix(name) in CODE_SUFFIXES or name in self.code
        if name not in self.taken or (not is_tracked and not is_code and may_be_secret(name)):
            return None
        try:
            status = os.lstat(f"{self.root}/{name}")
        except OSError:
            return None
        is_readable = stat.S_ISLNK(status.st_mode) or os.access(f"{self.root}/{name}", os.R_OK)
        most = MAX_TRACKED_BYTES if is_tracked or is_code else MAX_UNTRACKED_BYTES
        return status.st_size if status.st_size <= most and is_readable else None


def _is_apart(entry: os.DirEntry[str]) -> bool:
    """Return whether something in a home folder is no part of a script that lies there."""
    if entry.name.startswith("."):
        return True
    return entry.is_dir() and not any(Path(entry.path).glob("*.py"))
