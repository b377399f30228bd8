"""What git knows of a project. Nothing here changes the user's repository or checkout."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Collection
from pathlib import Path

from orchestrator.planning.snapshots.names import is_within
from trainables.errors import InputError

SUBMODULE = "160000"  # its mode in a tree


class GitError(InputError):
    """git has refused a command."""


def git(folder: Path, *words: str, stdin: str = "", **variables: str) -> str:
    # In a hook of git's own, these name the repository that the hook is for.
    inherited = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    environment = {name: value for name, value in os.environ.items() if name not in inherited}
    try:
        done = subprocess.run(
            ["git", *words],
            cwd=folder,
            env=environment | {"GIT_OPTIONAL_LOCKS": "0"} | variables,
            input=os.fsencode(stdin),
            capture_output=True,
        )
    except FileNotFoundError:
        raise InputError(
            f"git is needed to tell which files {folder} ignores. Install it."
        ) from None
    if done.returncode:
        raise GitError(f"git {words[0]} failed in {folder}: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout)


def _names(output: str) -> set[str]:
    return {name.rstrip("/") for name in output.split("\0") if name}


def listed_files(folder: Path) -> tuple[set[str], set[str]]:
    """Return the tracked files, and the untracked ones that are not ignored. A folder that is no
    usable repository has only the latter, by its .gitignore files."""
    others = ("ls-files", "-z", "--others", "--exclude-standard")
    if (folder / ".git").exists():
        try:
            return _names(git(folder, "ls-files", "-z")), _names(git(folder, *others))
        except GitError:  # it is damaged, or another user's
            pass
    with tempfile.TemporaryDirectory() as empty:
        git(folder, "init", "--bare", "--template=", empty)
        return set(), _names(git(folder, *others, GIT_DIR=empty, GIT_WORK_TREE=str(folder)))


def head(folder: Path) -> tuple[str, str, bool]:
    """Return the commit, its branch, and whether a tracked file differs from it. The first two are
    empty where there is none."""
    if not (folder / ".git").exists():
        return "", "", False
    try:
        lines = git(folder, "status", "--porcelain=v2", "--branch", "-uno").splitlines()
    except GitError:
        return "", "", False
    facts = dict(line[2:].split(" ", 1) for line in lines if line.startswith("# "))
    commit, branch = (facts[f"branch.{name}"] for name in ("oid", "head"))
    is_dirty = len(lines) > len(facts)
    return commit.replace("(initial)", ""), branch.replace("(detached)", ""), is_dirty


def commit_of(folder: Path, ref: str) -> str:
    try:
        return git(folder, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}").strip()
    except GitError:
        raise InputError(f'"{ref}" is no branch, tag or commit of {folder}.') from None


def export(folder: Path, commit: str, target: Path, in_place: Collection[str]) -> set[str]:
    """Write a commit's files to `target` as a checkout would, with those of its submodules.

    A file that lies within `in_place` and equals the one in the working tree is not written.
    Return the names of those.
    """
    entries = [line.split("\t", 1) for line in _names(git(folder, "ls-tree", "-rz", commit))]
    differing = _names(git(folder, "diff", "--name-only", "--no-renames", "-z", commit, "--"))
    files, left = [], set()
    for (mode, _, revision), name in ((details.split(), name) for details, name in entries):
        if mode == SUBMODULE:
            if (folder / name / ".git").exists():
                within = {n.removeprefix(f"{name}/") for n in in_place if n.startswith(f"{name}/")}
                within |= {""} if is_within(name, in_place) else set()
                inner = export(folder / name, revision, target / name, within)
                left |= {f"{name}/{each}" for each in inner}
        elif name not in differing and is_within(name, in_place):
            left.add(name)
        else:
            files.append(name)
    with tempfile.TemporaryDirectory() as scratch:
        index = {"GIT_INDEX_FILE": f"{scratch}/index"}
        git(folder, "read-tree", commit, **index)
        write = ("checkout-index", "-z", "--stdin", f"--prefix={target}/")
        git(folder, *write, stdin="\0".join(files), **index)
    return left


def imitate(folder: Path, copy: Path, commit: str, branch: str) -> None:
    """Give a copy a repository of its own at this commit, for scripts that log their revision.
    It borrows the objects of the real one."""
    own = copy / ".git"
    (own / "refs").mkdir(parents=True)
    (own / "objects" / "info").mkdir(parents=True)
    (own / "HEAD").write_text(f"ref: refs/heads/{branch}\n" if branch else f"{commit}\n")
    refs = f"{commit} refs/heads/{branch}\n" if branch else ""
    (own / "packed-refs").write_text(refs)
    try:
        real = folder / git(folder, "rev-parse", "--git-common-dir").rstrip("\n")
        (own / "objects" / "info" / "alternates").write_bytes(bytes(real / "objects") + b"\n")
        tags = git(folder, "for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
        (own / "packed-refs").write_bytes(os.fsencode(refs + tags))
        if (real / "shallow").exists():
            shutil.copy(real / "shallow", own)
        git(copy, "read-tree", commit, GIT_DIR=str(own))
    except (InputError, OSError):  # this machine lacks git or the repository; HEAD is still right
        pass
