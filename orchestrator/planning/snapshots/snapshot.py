"""A snapshot: the files of a project at one moment, from the working tree or from a commit.

A sweep keeps each of its snapshots as `snapshots/<id>.zip`.
"""

import contextlib
import functools
import hashlib
import os
import re
import shutil
import stat
import sys
import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from site import getusersitepackages
from typing import Any

from orchestrator.planning.snapshots import git
from orchestrator.planning.snapshots.file_kinds import is_prose, is_source, is_spec, is_tool_file
from orchestrator.planning.snapshots.fingerprints import fingerprints
from orchestrator.planning.snapshots.listing import list_files
from orchestrator.planning.snapshots.names import is_within, lineage, parent
from orchestrator.planning.snapshots.project import Project
from trainables.digests import digest
from trainables.errors import InputError
from trainables.folders import DRAFT, replacing

STORE = "snapshots"
MAX_FILES = 100_000
MAX_BYTES = 10**9
MODES = {"file": 0o100644, "program": 0o100755, "link": 0o120777}
UNWATCHED = ""  # in place of the fingerprint of a log, a notebook or the like


@dataclass(frozen=True)
class Snapshot:
    """Every name is relative to `root`. Only `files` are stored, and only they decide the id."""

    root: str
    trees: list[str]  # the folders that it covers: as a rule only "", the root
    files: dict[str, str]  # each as "<a key of MODES> <digest of its contents>"
    data: dict[str, str]  # the files and folders that stay where they are, with their fingerprints
    shared: list[str]  # those that trials use in place, and may write to
    sweeps: list[str]  # the folders of sweeps, which are left out
    folders: list[str]
    targets: list[str]  # the full paths of the data that links lead to, outside the project
    untracked: list[str]  # those of `files` and `data` that are neither code nor known to git
    commit: str = ""
    branch: str = ""
    is_dirty: bool = False  # whether its code differs from the commit's
    # The bytes of the files, until the snapshot is stored.
    contents: Mapping[str, bytes] = field(default_factory=dict, compare=False, repr=False)

    @functools.cached_property
    def id(self) -> str:
        return digest(self.files)[:12]

    @functools.cached_property
    def code_id(self) -> str:
        """An id that leaves out untracked files other than code and settings, such as results."""
        loose = {name for name in self.untracked if not is_source(name)}
        return digest({name: each for name, each in self.files.items() if name not in loose})[:12]

    @functools.cached_property
    def code_folders(self) -> set[str]:
        """The root, and the folders that have code in or below them."""
        code = filter(is_source, self.files.keys() - set(self.untracked))
        return {"", *(each for name in code for each in lineage(parent(name)))}

    @functools.cached_property
    def is_installed(self) -> bool:
        """Whether a Python that a command may use has an editable install of the project."""
        on_path = [
            Path(found).parents[1] for found in map(shutil.which, ("python", "python3")) if found
        ]
        environments = [Path(sys.prefix), *on_path, *map(self.path, self.shared)]
        sites = [site for each in environments for site in each.glob("lib/python*/site-packages")]
        pointers = (
            file
            for site in (*sites, Path(getusersitepackages()))
            for kind in ("*.pth", "*editable*.py")
            for file in site.glob(kind)
        )
        mention = re.compile(re.escape(os.fsencode(self.root)) + rb"(?![\w.-])")
        is_built = any(folder.endswith(".egg-info") for folder in self.folders)
        return is_built or any(mention.search(file.read_bytes()) for file in pointers)

    def as_json(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name != "contents"}

    def path(self, name: str) -> Path:
        """Return where a file lies in the user's project."""
        return Path(self.root, name)

    def archive(self, sweep_folder: Path) -> Path:
        return sweep_folder / STORE / f"{self.id}.zip"


def take(project: Project, earlier: Snapshot | None = None) -> Snapshot:
    """Read the working tree. Data that has not been touched since `earlier` is not hashed again."""
    listing = list_files(project)
    files, contents = _read(project.root, listing.stored)
    named = project.names(project.named)
    with_code = {"", *(parent(name) for name in files if is_source(name))}
    # In a data folder, documents may be the data.
    prose = (n for n in listing.data if is_prose(n, by_type=parent(n) in with_code))
    unwatched = set(prose) - named
    watched = {name: project.root / name for name in listing.data if name not in unwatched}
    data = fingerprints(watched, earlier.data if earlier else {})
    code = project.names(project.code)
    new = [name for name in (*files, *listing.data) if name not in listing.tracked]
    new_code = {name for name in new if name in code or name.endswith((".py", ".sh"))}
    commit, branch, is_dirty = git.head(_main_tree(project))
    return Snapshot(
        str(project.root),
        [project.name(tree) for tree in project.trees],
        files,
        dict.fromkeys(unwatched, UNWATCHED) | data,
        listing.shared,
        listing.sweeps,
        listing.folders,
        listing.targets,
        [name for name in new if name not in new_code],
        commit,
        branch,
        is_dirty or not new_code.isdisjoint(files),
        contents,
    )


def _main_tree(project: Project) -> Path:
    """Return the tree that holds the code, whose commit is the snapshot's."""
    start = next(iter(project.code), project.workdir)
    return next((tree for tree in project.trees if start.is_relative_to(tree)), project.trees[0])


def take_commit(working: Snapshot, ref: str) -> Snapshot:
    """Return the snapshot of a commit, given that of the working tree. The checkout is not touched.

    It has the working tree's data, and its untracked files other than code and settings.
    """
    if working.trees != [""] or not working.commit:
        raise InputError(f"{working.root} is not one git repository with a commit.")
    root = Path(working.root)
    commit = git.commit_of(root, ref)
    with tempfile.TemporaryDirectory() as scratch:
        left = git.export(root, commit, Path(scratch), {*working.data, *working.shared})
        paths = (path for path in Path(scratch).rglob("*") if path.is_symlink() or path.is_file())
        names = [path.relative_to(scratch).as_posix() for path in paths]
        names = [n for n in names if not (is_within(n, working.shared) or is_tool_file(n))]
        names = [name for name in names if not is_spec(Path(scratch), name)]
        files, contents = _read(Path(scratch), names)
    untracked = set(working.untracked)
    untracked -= files.keys()
    loose = {n: f for n, f in working.files.items() if n in untracked and not is_source(n)}
    tracked_now = git.listed_files(root)[0]
    data = {
        name: fingerprint
        for name, fingerprint in working.data.items()
        if name not in files and (name in left or name not in tracked_now)
    }
    for name in (name for name in files if is_within(name, data)):
        raise InputError(
            f"{ref} differs from the working tree in {name}, which lies in a large data folder. "
            "All versions read the same data."
        )
    return replace(
        working,
        files=dict(sorted((loose | files).items())),
        data=data,
        untracked=[name for name in working.untracked if name in data or name in loose],
        commit=commit,
        branch="",
        is_dirty=False,
        contents={**working.contents, **contents},
    )


def _read(root: Path, names: Iterable[str]) -> tuple[dict[str, str], dict[str, bytes]]:
    """Return the entries of `Snapshot.files`, and their contents."""
    statuses = {}
    for name in sorted(names):
        with contextlib.suppress(FileNotFoundError):
            statuses[name] = os.lstat(f"{root}/{name}")
    _refuse_too_large(root, {name: status.st_size for name, status in statuses.items()})
    files, contents = {}, {}
    for name, status in statuses.items():
        with contextlib.suppress(FileNotFoundError):
            if stat.S_ISLNK(status.st_mode):
                kind, contents[name] = "link", bytes((root / name).readlink())
            else:
                kind = "program" if status.st_mode & stat.S_IXUSR else "file"
                contents[name] = (root / name).read_bytes()
            files[name] = f"{kind} {hashlib.sha256(contents[name]).hexdigest()[:32]}"
    return files, contents


def _refuse_too_large(root: Path, sizes: dict[str, int]) -> None:
    if len(sizes) > MAX_FILES:
        excess = f"{len(sizes):,} files, and a snapshot takes {MAX_FILES:,}"
        counts = Counter(name.partition("/")[0] for name in sizes)
        largest = [f"{name}: {count:,} files" for name, count in counts.most_common(5)]
    elif (total := sum(sizes.values())) > MAX_BYTES:
        excess = f"{total / 1e6:,.0f} MB of files, and a snapshot takes {MAX_BYTES / 1e6:,.0f} MB"
        largest = [f"{name}: {size / 1e6:.1f} MB" for name, size in Counter(sizes).most_common(5)]
    else:
        return
    listed = "".join(f"\n  {line}" for line in largest)
    raise InputError(
        f"the project in {root} has {excess}. The largest are:{listed}\n"
        "Have git ignore what is not code, or list it under `share`. Trials can still read it."
    )


def store(snapshot: Snapshot, sweep_folder: Path) -> None:
    """Write the snapshot's archive, unless the sweep has it. It appears whole or not at all."""
    archive = snapshot.archive(sweep_folder)
    if archive.exists():
        return
    for draft in archive.parent.glob(f"*{DRAFT}"):  # left by a kill
        draft.unlink()
    with replacing(archive) as draft, zipfile.ZipFile(draft, "w") as zipped:
        for name, entry in snapshot.files.items():
            member = zipfile.ZipInfo(member_name(name))
            member.external_attr = MODES[entry.partition(" ")[0]] << 16
            zipped.writestr(member, snapshot.contents[name])


def member_name(name: str) -> str:
    """Return a file's name in the archive, which can hold only valid Unicode."""
    return name.encode(errors="backslashreplace").decode()


def stored_contents(snapshot: Snapshot, sweep_folder: Path) -> dict[str, bytes]:
    with zipfile.ZipFile(snapshot.archive(sweep_folder)) as zipped:
        return {name: zipped.read(member_name(name)) for name in snapshot.files}
