"""Finds the project that a user's code belongs to."""

import os
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from trainables.cache import cache_home
from trainables.project_files import is_installed
from trainables.trainable import Trainable

PROJECT_MARKERS = ("pyproject.toml", "setup.py", "setup.cfg", ".gitignore")
ENVIRONMENT_MARKERS = {"pyvenv.cfg", "conda-meta"}
CACHE_VARIABLES = (
    *("HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "TORCH_HOME", "XDG_CACHE_HOME"),
    *("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR", "RAY_TMPDIR"),
)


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


def is_personal(folder: Path) -> bool:
    """Return whether the folder holds everything of a user's, rather than one project."""
    return folder in (Path.home().resolve(), Path(tempfile.gettempdir()).resolve(), folder.parent)


def project_root(folder: Path) -> Path:
    """Return the root of the repository. Without one, return the nearest folder that looks like
    the root of a project, or else `folder`."""
    above = [each for each in (folder, *folder.parents) if not is_personal(each)]
    repositories = [each for each in above if os.path.lexists(each / ".git")]
    while len(repositories) > 1 and (repositories[1] / ".gitmodules").exists():
        if (repositories[0] / ".git").is_dir() or "/worktrees/" in _gitdir(repositories[0]):
            break
        del repositories[0]  # a submodule
    marked = (each for each in above if any((each / name).exists() for name in PROJECT_MARKERS))
    return next(iter(repositories), None) or next(marked, folder)


def _gitdir(repository: Path) -> str:
    return (repository / ".git").read_text(errors="replace")
