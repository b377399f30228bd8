"""Versions of a user's code: taking them from git, and finding how they differ.

Nothing here imports the user's code, so a version that cannot even be imported can be named.
"""

import difflib
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from site import getsitepackages
from typing import Any

from orchestrator.ledger import database
from orchestrator.ledger.database import Ledger
from orchestrator.ledger.series import Version
from orchestrator.planning.snapshots import git
from orchestrator.planning.snapshots.copy import Copy
from orchestrator.planning.snapshots.fingerprints import contents_in, is_same
from orchestrator.planning.snapshots.listing import CODE_SUFFIXES, is_source
from orchestrator.planning.snapshots.names import base, is_within, lineage, parent, suffix
from orchestrator.planning.snapshots.project import Project, project_root
from orchestrator.planning.snapshots.snapshot import Snapshot, stored_contents, take, take_commit
from orchestrator.spec.load import LoadedSpec, Outline
from orchestrator.wording import listed, one_line
from trainables.errors import InputError
from trainables.folders import replace_file
from trainables.hook_process import HookProcess
from trainables.project_files import SOURCE_SUFFIXES

WORKING_TREE = "."
MAX_DIFFED_BYTES = 500_000  # of one file
_MLFLOW_FILES = ("mlflow.db", ".mlflow.db", "mlartifacts/")
_REQUIREMENTS = re.compile(
    r"(requirements|constraints).*\.txt|.*\.lock|environment\.ya?ml|pyproject\.toml|setup\.(py|cfg)"
)


@dataclass(frozen=True)
class Checkout:
    """A version with its files."""

    version: Version
    snapshot: Snapshot
    diff: str = ""  # against its baseline

    @property
    def files(self) -> dict[str, str]:
        """The files that make it this version: all but the untracked ones that are no code."""
        loose = _loose(self.snapshot)
        return {name: entry for name, entry in self.snapshot.files.items() if name not in loose}

    def process(self, sweep_name: str) -> HookProcess:
        """Return a process that imports this version's code, in a copy of its own."""
        process, copy = HookProcess(), Copy.temporary(self.snapshot, None)
        process.move_to(copy.redirect(), copy)
        return process

    def against(self, baseline: "Checkout") -> "Checkout":
        """Return it with its changes and its diff."""
        diffs = dict(_diffs(baseline, self))
        changes = {name: _counts(lines) for name, lines in diffs.items()}
        name = f"diffs/{baseline.version.code}-{self.version.code}.diff" if changes else ""
        version = self.version.model_copy(update={"changes": changes, "diff": name})
        return Checkout(version, self.snapshot, "".join(map("".join, diffs.values())))


def write_diff(file: Path, diff: str) -> None:
    file.parent.mkdir(exist_ok=True)
    replace_file(file, diff)


class Repository:
    """A user's repository, with its working tree as it was when this was made."""

    def __init__(self, outline: Outline, sweep_folder: Path) -> None:
        if not outline.has_own_code:
            message = (
                "versions are those of your own code, and this spec has no command or trainable"
            )
            raise outline.places.error(message, "versions")
        starts = [outline.workdir] if outline.workdir else [outline.folder, Path.cwd()]
        roots = ((project_root(start.resolve()), start.resolve()) for start in starts)
        if not (found := [(root, start) for root, start in roots if (root / ".git").exists()]):
            raise InputError(
                f"versions of the code come from git, and {starts[0]} is in no repository. "
                "Commit the code, or name its folder as the spec's workdir."
            )
        self.root, workdir = found[0]
        self.folder, self.outline = sweep_folder, outline
        share, watch = (tuple(map(self._real, paths)) for paths in (outline.share, outline.watch))
        project = Project(
            self.root, (self.root,), workdir, (), share, watch, sweep_folder.resolve()
        )
        stored = self.stored("working_tree")
        self.working = take(project, Snapshot(**stored) if stored else None)
        if not self.working.commit:
            raise InputError(f"the repository in {self.root} has no commit yet. Commit the code.")
        self.protect = sorted({self._protected_name(path) for path in outline.protect})

    def _real(self, path: Path) -> Path:
        """Resolve the links above the repository, but not those within it."""
        top = next((each for each in path.parents if each.resolve() == self.root), None)
        return top.resolve() / path.relative_to(top) if top else path.resolve()

    def _protected_name(self, path: Path) -> str:
        if self.root not in (real := self._real(path)).parents:
            message = f"protect: {path} is not within the repository. To guard it, use `watch`."
            raise self.outline.places.error(message, "protect")
        return real.relative_to(self.working.root).as_posix()

    def stored(self, fact: str) -> dict[str, Any]:
        if not (self.folder / database.FILE).exists():
            return {}
        with Ledger(self.folder) as ledger:
            return ledger.fact(fact) or {}

    def checkout(self, ref: str, commit: str = "") -> Checkout:
        """Return the version that `ref` names, or named when it stood at `commit`."""
        if ref == WORKING_TREE:
            return self._described(ref, self.working)
        snapshot = take_commit(self.working, commit or ref)
        # A sweep's folder that was committed is no part of the code, here or in the working tree.
        sweeps = self.working.sweeps
        beside = tuple(f"{parent(s)}/{n}".lstrip("/") for s in sweeps for n in _MLFLOW_FILES)
        files = snapshot.files.items()
        own = {n: each for n, each in files if not (is_within(n, sweeps) or n.startswith(beside))}
        return self._described(ref, replace(snapshot, files=own))

    def _described(self, ref: str, snapshot: Snapshot) -> Checkout:
        show = ("log", "-1", "--no-show-signature", "--format=%s", snapshot.commit, "--")
        subject = git.git(Path(snapshot.root), *show)
        version = Version(
            ref=one_line(ref),
            code=snapshot.code_id,
            commit=snapshot.commit,
            subject=one_line(subject).strip(),
            is_dirty=snapshot.is_dirty,
        )
        return Checkout(version, snapshot)

    def for_sweep(self, *, keeps_code: bool) -> tuple[list[Checkout], list[str]]:
        """Return the spec's versions, and notices. One that has results keeps its commit,
        and with `keeps_code` every stored one keeps its contents."""
        begun, checkouts, notices = self._begun(keeps_code), [], []
        for ref in self.outline.versions:
            if ref == WORKING_TREE and keeps_code and ref in begun:
                checkouts.append(self._stored_working_tree())
                continue
            earlier = (
                self._commit(begun[ref].commit) if ref in begun.keys() - {WORKING_TREE} else ""
            )
            checkouts.append(self.checkout(ref, earlier))
            if earlier and (now := self._commit(ref)) != earlier:
                moved = f"has moved to {now[:7]}" if now else "is gone"
                advice = f' To try the new one, add "{now[:7]}" to versions.' if now else ""
                notices.append(
                    f'"{ref}" {moved}. Its arm keeps {earlier[:7]}, the commit that it began with.'
                    + advice
                )
        return checkouts, notices

    def _commit(self, ref: str) -> str:
        try:
            return git.commit_of(Path(self.working.root), ref)
        except InputError:
            return ""

    def _begun(self, with_unscored: bool) -> dict[str, Version]:
        """Return the stored sweep's versions that have a result, by their refs."""
        if not self.stored("layout"):
            return {}
        with Ledger(self.folder) as ledger, ledger.unchanging():
            scored = {trial.study for trial in ledger.trials() if trial.objective is not None}
            arms = [
                a
                for a in ledger.layout().arms
                if with_unscored or any(s.id in scored for s in a.studies)
            ]
        return {arm.version.ref: arm.version for arm in arms if arm.version}

    def _stored_working_tree(self) -> Checkout:
        old = Snapshot(**self.stored("working_tree"))
        if not old.archive(self.folder).exists():
            raise InputError(f"{old.archive(self.folder)} is missing. Go on without --stored-code.")
        kept = {name: getattr(old, name) for name in ("files", "commit", "branch", "is_dirty")}
        untracked = [*old.untracked, *self.working.data.keys() & self.working.untracked]
        contents = stored_contents(old, self.folder)
        snapshot = replace(self.working, **kept, untracked=untracked, contents=contents)
        return self._described(WORKING_TREE, snapshot)

    def protected(self, checkout: Checkout) -> dict[str, str]:
        """Return the fingerprint of each file that a version has under `protect`."""
        entries = _fingerprints(checkout.snapshot, checkout.snapshot.files)
        ways = {folder for name in self.protect for folder in lineage(name)}
        return {n: each for n, each in entries.items() if is_within(n, self.protect) or n in ways}

    def check_protect(self, baseline: Checkout) -> None:
        """Refuse a path that protects nothing, which is most likely misspelt."""
        found = self.protected(baseline)
        for name in self.protect:
            exists = Path(self.working.root, name).exists()
            if not any(is_within(n, [name]) or (exists and is_within(name, [n])) for n in found):
                is_shared = is_within(name, self.working.shared)
                why = "is shared, so trials may change it" if is_shared else "does not exist"
                message = f'protect: {name} {why} in "{baseline.version.ref}".'
                raise self.outline.places.error(message, "protect")

    def refuse_tampering(self, checkouts: Sequence[Checkout]) -> None:
        first, *others = checkouts
        self.check_protect(first)
        for other in others:
            if names := differing(self.protected(first), self.protected(other)):
                refs = f'"{other.version.ref}" differs from "{first.version.ref}"'
                message = (
                    f"{refs} in {listed(names)}, under protect, so their scores cannot be compared."
                )
                raise self.outline.places.error(message, "protect")

    def check_holds(self, loaded: LoadedSpec) -> None:
        """Refuse a spec whose code lies elsewhere, and so would be the same in every version."""
        trainable = loaded.trainable
        entries = [] if trainable.entry_file else [trainable.folder]
        entries += trainable.code[:1]
        if trainable.is_built_in or not all(e.is_relative_to(self.root) for e in entries):
            message = f"the code that the spec runs is not in {self.root}, so it has no versions."
            raise loaded.places.error(f"{message} Name its folder as workdir.", "versions")


def _loose(snapshot: Snapshot) -> set[str]:
    return {name for name in snapshot.untracked if name in snapshot.files and not is_source(name)}


def _fingerprints(snapshot: Snapshot, files: Collection[str]) -> dict[str, str]:
    """Return the fingerprints of the data and of these files. A file's has no times, so that only
    its contents count."""
    own = {name: contents_in(snapshot.files[name]) for name in files}
    return snapshot.data | {name: f"{contents} {contents}" for name, contents in own.items()}


def differing(one: Mapping[str, str], other: Mapping[str, str]) -> list[str]:
    """Return the names whose fingerprints differ, or that only one side has."""
    same = {name for name in one.keys() & other.keys() if is_same(one[name], other[name])}
    return sorted((one.keys() | other.keys()) - same)


def common_inputs(snapshot: Snapshot) -> dict[str, str]:
    """Return the fingerprints of what all versions take from the working tree."""
    return _fingerprints(snapshot, _loose(snapshot))


def changed_inputs(working: Snapshot, ledger: Ledger) -> list[str]:
    """Name the common inputs that stored trials have read and that have changed, and new ones
    beside them. Other untracked files, such as notes and results, may change as they like."""
    if not (stored := ledger.fact("working_tree")):
        return []
    before, now = common_inputs(Snapshot(**stored)), common_inputs(working)
    # A study has None where the file system does not tell what was read.
    by_study = (ledger.fact("read_files") or {"": None}).values()
    read = {name for names in by_study for name in (before if names is None else names)}
    hidden = ledger.fact("old_outputs", {}).get("hidden", ())
    with_code = {parent(name) for name in working.files if suffix(name) in CODE_SUFFIXES}
    folders = {parent(name) for name in read} - with_code - {""}
    changes = []
    for name in (name for name in differing(before, now) if not is_within(name, hidden)):
        if name in read and name in before and (name in now or name not in working.files):
            changes.append(f"{name} {'has changed' if name in now else 'is gone'}")
        elif name not in before and name not in stored["files"] and parent(name) in folders:
            changes.append(f"{name} is new")
    return changes


def package_notices(version: Version) -> list[str]:
    if not (names := [name for name in version.changes if _REQUIREMENTS.fullmatch(base(name))]):
        return []
    return [
        f'"{version.ref}" changes {listed(names)}, but all versions run with the packages that are '
        "installed now."
    ]


def bypassed(checkout: Checkout, read: Collection[str] | None) -> list[str]:
    """Return the changed code that a version's trials seem to need, and did not open. They may then
    have run an installed or a compiled copy, which is the same for every version.

    `read` is None if the file system does not tell. Then all that has such a copy is returned.
    """
    files, contents = checkout.files, checkout.snapshot.contents
    opened = [name for name in read or () if name in files and suffix(name) in CODE_SUFFIXES]
    sources = b"\n".join(contents[name] for name in opened).decode(errors="replace")
    imports = " ".join(re.findall(r"(?:^\s*(?:import|from)|\s-m)\s.*", sources, re.MULTILINE))
    found = []
    for name in sorted(checkout.version.changes.keys() & files.keys() - set(opened)):
        top = name  # the outermost package that holds it
        while f"{parent(top)}/__init__.py" in files:
            top = parent(top)
        if read is None:
            is_elsewhere = any(Path(site, base(top)).exists() for site in getsitepackages())
        else:
            is_imported = re.search(rf"\b{re.escape(base(top).removesuffix('.py'))}\b", imports)
            is_opened = any(is_within(each, [top]) for each in opened)
            is_elsewhere = not opened or bool(is_imported and not is_opened)
        is_compiled = suffix(name) not in SOURCE_SUFFIXES
        if suffix(name) in CODE_SUFFIXES and (is_elsewhere or is_compiled):
            found.append(name)
    return found


def _diffs(old: Checkout, new: Checkout) -> Iterator[tuple[str, list[str]]]:
    """Yield the name of each file that differs, with the lines of its unified diff."""
    files = old.files, new.files
    for name in sorted(n for n in files[0] | files[1] if files[0].get(n) != files[1].get(n)):
        sides = zip((old, new), files, "ab", strict=True)
        own = [
            (c.snapshot.contents[name], f"{side}/{one_line(name)}")
            if name in known
            else (b"", "/dev/null")
            for c, known, side in sides
        ]
        (before, was), (after, now) = own
        if any(b"\0" in text or len(text) > MAX_DIFFED_BYTES for text in (before, after)):
            yield one_line(name), [f"Binary files {was} and {now} differ\n"]
            continue
        texts = (re.findall(r".*\n|.+", each.decode(errors="replace")) for each in (before, after))
        lines = difflib.unified_diff(next(texts), next(texts), was, now)
        unended = "\n\\ No newline at end of file\n"
        yield one_line(name), [line if line.endswith("\n") else line + unended for line in lines]


def _counts(diff: list[str]) -> tuple[int, int]:
    """Return the lines that a file's diff adds and removes."""
    marks = [line[0] for line in diff[2:]]
    return marks.count("+"), marks.count("-")
