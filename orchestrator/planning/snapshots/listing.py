"""Finds a project, and sorts its files into those that a snapshot stores and the data."""

import os
import re
import stat
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ruamel.yaml import YAML, YAMLError

from orchestrator.ledger.database import FILE as LEDGER
from orchestrator.planning.snapshots import git
from orchestrator.planning.snapshots.names import base, lineage, parent, suffix
from orchestrator.spec.model import Spec
from trainables.cache import cache_home
from trainables.project_files import SOURCE_SUFFIXES, is_installed
from trainables.trainable import Trainable

MAX_TRACKED_BYTES = 10 * 2**20  # of one file that is stored, if it is tracked or is code
MAX_UNTRACKED_BYTES = 2**20
# A folder without code is data if it has more than this.
MAX_FOLDER_FILES = 2_000
MAX_FOLDER_BYTES = 100 * 2**20
# A data folder is linked as a whole if it has more than MAX_FOLDER_FILES. But os.walk and rglob do
# not enter a link from above, so below the project's top level, files are linked one by one.
MAX_NESTED_LINKS = 50_000

CODE_SUFFIXES = SOURCE_SUFFIXES | {".pyx", ".c", ".cc", ".cpp", ".cu", ".h", ".hpp", ".rs", ".go"}
SETTINGS_SUFFIXES = {".yaml", ".yml", ".toml", ".gin", ".ini", ".cfg", ".jsonnet"}
PROJECT_MARKERS = ("pyproject.toml", "setup.py", "setup.cfg", ".gitignore")
ENVIRONMENT_MARKERS = {"pyvenv.cfg", "conda-meta"}
CACHE_VARIABLES = (
    *("HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "TORCH_HOME", "XDG_CACHE_HOME"),
    *("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR", "RAY_TMPDIR"),
)
_SHARED_FOLDERS = {"node_modules", ".pixi", ".tox", ".nox"}
# What editors and other tools leave behind. No trial gets these.
_TOOL_FILES = re.compile(
    r"\.git|__pycache__|\.(idea|vscode|claude|cursor|hypothesis|ipynb_checkpoints|DS_Store)"
    r"|\.\w+_cache|\.coverage|\.nfs\w+|\..*\.sw.|.*~|\.?#.*|nohup\.out|slurm-.*\.(out|err)"
)
_LOG = re.compile(r".*\.(log|out|err|pid)|.*\.[oe]\d+")
_SECRET = re.compile(
    r"(^|/)(\.(?!gitignore$)|id_(rsa|ed25519)$|(secret|credential|token)s?(\.\w+)?$)|\.(pem|key|env)$"
)
_PROSE = re.compile(
    r".*\.(md|markdown|rst|ipynb|tex|bib|pdf|docx|pptx|odt)|\.git(ignore|attributes)"
    r"|(readme|licen[cs]e|notice|authors|notes|todo|changelog|changes|citation)(\.(txt|cff))?",
    re.IGNORECASE,
)
_PICTURE = re.compile(r".*\.(png|jpe?g|gif|svg|html)")
_PROSE_FOLDERS = {"doc", "docs", "figures", "figs", "notebooks", "paper", "plots", ".github"}
_BESIDE_SWEEPS = re.compile(r"\.?mlflow\.db.*|mlartifacts")
_STORAGE = re.compile(r"beaker-[0-9a-f]{16}")
_SPEC_KEYS = {"command", "trainable", "ablate", "arms"}
_MAY_BE_SPEC = re.compile(rb"""\b(command|trainable|ablate|arms|extends)["']?\s*:""")


@dataclass(frozen=True)
class Project:
    """Where a user's code lies. All names within a snapshot are relative to `root`."""

    root: Path
    trees: tuple[Path, ...]  # the repository, or two if the code lies outside that of the workdir
    workdir: Path
    code: tuple[Path, ...]  # the files that the spec names as its code
    share: tuple[Path, ...] = ()
    named: tuple[Path, ...] = ()  # what the command, a setting or `watch` names
    sweep_folder: Path | None = None

    @classmethod
    def of(
        cls,
        trainable: Trainable,
        share: Iterable[Path] = (),
        named: Iterable[Path] = (),
        sweep_folder: Path | None = None,
    ) -> "Project":
        code = tuple(_real(file) for file in trainable.code if not is_in_environment(file))
        workdir = trainable.folder.resolve()
        starts = [workdir, *(r.resolve() for r in trainable.roots if not is_installed(f"{r}/"))]
        starts = [s for s in starts if s == workdir or any(f.is_relative_to(s) for f in code)]
        found = {project_root(start) for start in starts}
        trees = tuple(sorted(tree for tree in found if found.isdisjoint(tree.parents)))
        return cls(
            Path(os.path.commonpath(trees)),
            trees,
            workdir,
            code,
            tuple(map(_real, share)),
            tuple(dict.fromkeys(map(_real, named))),
            sweep_folder and sweep_folder.resolve(),
        )

    def name(self, path: Path) -> str:
        return "" if path == self.root else path.relative_to(self.root).as_posix()

    def holds(self, path: Path) -> bool:
        return any(path.is_relative_to(tree) for tree in self.trees)

    def names(self, paths: Iterable[Path]) -> set[str]:
        return {self.name(path) for path in paths if self.holds(path)}


def _real(path: Path) -> Path:
    """Resolve the links in a path, except for those within a project, which a copy has too."""
    top = project_root(path.parent)
    return top.resolve() / path.relative_to(top)


def is_in_environment(path: Path) -> bool:
    markers = (folder / marker for folder in path.parents[:3] for marker in ENVIRONMENT_MARKERS)
    return is_installed(str(path)) or any(map(os.path.lexists, markers))


def caches() -> list[Path]:
    """Return the folders in which libraries keep downloads and scratch files, if any are set."""
    chosen = [Path(os.environ[name]) for name in CACHE_VARIABLES if os.environ.get(name)]
    return [folder.resolve() for folder in (*chosen, cache_home())]


def _is_personal(folder: Path) -> bool:
    """Return whether the folder holds everything of a user's, rather than one project."""
    return folder in (Path.home().resolve(), Path(tempfile.gettempdir()).resolve(), folder.parent)


def project_root(folder: Path) -> Path:
    """Return the root of the repository. Without one, return the nearest folder that looks like
    the root of a project, or else `folder`."""
    above = [each for each in (folder, *folder.parents) if not _is_personal(each)]
    repositories = [each for each in above if os.path.lexists(each / ".git")]
    while len(repositories) > 1 and (repositories[1] / ".gitmodules").exists():
        if (repositories[0] / ".git").is_dir() or "/worktrees/" in _gitdir(repositories[0]):
            break
        del repositories[0]  # a submodule
    marked = (each for each in above if any((each / name).exists() for name in PROJECT_MARKERS))
    return next(iter(repositories), None) or next(marked, folder)


def _gitdir(repository: Path) -> str:
    return (repository / ".git").read_text(errors="replace")


def is_source(name: str) -> bool:
    return suffix(name) in CODE_SUFFIXES or suffix(name) in SETTINGS_SUFFIXES


def is_tool_file(name: str) -> bool:
    return any(_TOOL_FILES.fullmatch(part) for part in name.split("/"))


def is_log(name: str) -> bool:
    return bool(_LOG.fullmatch(name))


def is_prose(name: str, *, by_type: bool = True) -> bool:
    """Return whether a file is for people to read, so that a change to it stops nothing. Without
    `by_type`, it is not enough that the file is a document."""
    if by_type and (
        _PROSE.fullmatch(base(name)) or (_PICTURE.fullmatch(name) and not parent(name))
    ):
        return True
    is_for_readers = name.partition("/")[0] in _PROSE_FOLDERS and not name.endswith(".py")
    return is_for_readers or is_log(name) or name.endswith(".ipynb")


def is_spec(folder: Path, name: str, depth: int = 0) -> bool:
    """Return whether a file describes a sweep, and so is no part of the code."""
    if not name.endswith((".yaml", ".yml")):
        return False
    file = folder / name
    try:
        text = file.read_bytes() if file.stat().st_size < MAX_UNTRACKED_BYTES else b""
        document = YAML(typ="safe").load(text) if _MAY_BE_SPEC.search(text) else None
    except (OSError, YAMLError, ValueError, RecursionError):
        return False
    if not isinstance(document, dict) or document.keys() - {*Spec.model_fields, "extends"}:
        return False
    extended = str(document.get("extends"))
    is_marked = bool(document.keys() & _SPEC_KEYS)
    return is_marked or (depth < 10 and is_spec(file.parent, extended, depth + 1))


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
    holds_code: bool = False  # in it
    leads_to_code: bool = False  # in or below it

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
        is_personal = is_tree and _is_personal(path)
        for own, entry in sorted(entries.items()):
            full = prefix + own
            if full in self.skipped or (_TOOL_FILES.fullmatch(own) and full not in self.named):
                continue
            if is_personal and full not in self.ways and _is_apart(entry):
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
        folder.holds_code = any(map(self._is_code, folder.files))
        folder.count = len(folder.files) + sum(each.count for each in folder.folders)
        below = any(each.leads_to_code for each in folder.folders)
        folder.leads_to_code = folder.holds_code or below or name in self.ways
        return folder

    def _read_below(
        self, folder: _Folder, entry: os.DirEntry[str], within: tuple[Path, ...], takes_all: bool
    ) -> None:
        path, name = Path(entry.path), f"{folder.name}/{entry.name}".lstrip("/")
        is_ours = os.path.lexists(f"{entry.path}/{LEDGER}") or _STORAGE.fullmatch(entry.name)
        is_environment = any(os.path.lexists(f"{entry.path}/{m}") for m in ENVIRONMENT_MARKERS)
        # A link such as scratch -> /scratch/me leads to much more than this project's data.
        is_busy = entry.is_symlink() and any(p.is_relative_to(path.resolve()) for p in self.busy)
        if is_busy or (name not in self.ways and (is_environment or entry.name in _SHARED_FOLDERS)):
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
            if below.leads_to_code:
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
        if name not in self.taken or (not is_tracked and not is_code and _SECRET.search(name)):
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
