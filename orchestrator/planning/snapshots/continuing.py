"""Decides which snapshot a run of a sweep uses, and finds what has changed since the last run.

The ledger's fact "snapshot" describes the sweep's snapshot, and "watched" holds the fingerprints of
paths outside it. Trials add "old_outputs" (see execution/old_outputs.py), and "untracked_inputs":
the untracked files and folders that they have read, if the file system tells.
"""

import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestrator.ledger import database
from orchestrator.ledger.database import Ledger
from orchestrator.planning.snapshots.copy import Copy
from orchestrator.planning.snapshots.file_kinds import is_prose, is_source
from orchestrator.planning.snapshots.fingerprints import GONE, contents_in, fingerprints, is_same
from orchestrator.planning.snapshots.names import is_within, parent
from orchestrator.planning.snapshots.project import Project
from orchestrator.planning.snapshots.snapshot import UNWATCHED, Snapshot, stored_contents, take
from trainables.errors import InputError
from trainables.hook_process import HookProcess

# Before a fingerprint: a setting names this path, and no trial has shown yet whether it is written.
UNPROVEN = "?"


@dataclass(frozen=True)
class Found:
    """What a run goes on with, and the changes that it must be allowed to go on despite."""

    snapshot: Snapshot | None = None
    code_changes: list[str] = field(default_factory=list)  # which the stored snapshot would avoid
    data_changes: list[str] = field(default_factory=list)


def stored_snapshot(ledger: Ledger) -> Snapshot | None:
    """Return the sweep's snapshot. If the project has moved with the sweep, it has the new root."""
    if not (stored := ledger.fact("snapshot")):
        return None
    was, root = Path(stored.pop("sweep_folder")), Path(stored["root"])
    now = ledger.folder.resolve()
    if now != was and was.is_relative_to(root):
        moved = Path(os.path.normpath(now / os.path.relpath(root, was)))
        if not root.exists() or any((moved / name).exists() for name in stored["files"]):
            stored["root"] = str(moved)
    return Snapshot(**stored)


def stored_code(sweep_folder: Path) -> HookProcess:
    """Return a process that works in a copy of the sweep's snapshot, if it has one."""
    process = HookProcess()
    if (sweep_folder / database.FILE).exists():
        with Ledger(sweep_folder) as ledger:
            snapshot = stored_snapshot(ledger)
        if snapshot:
            copy = Copy.temporary(snapshot, _archive(snapshot, sweep_folder))
            process.move_to(copy.redirect(), copy)
    return process


def _archive(snapshot: Snapshot, sweep_folder: Path) -> Path:
    if not (archive := snapshot.archive(sweep_folder)).exists():
        raise InputError(f"{archive} is missing. Restore it, or go on without --stored-code.")
    return archive


def choose_snapshot(
    project: Project, ledger: Ledger, *, keeps_code: bool, has_results: bool
) -> Found:
    """Compare the project with the stored snapshot. With `keeps_code`, only its data is compared.
    Otherwise, if something has changed or no result depends on it, a new one takes its place."""
    old = stored_snapshot(ledger)
    if old is None:
        return Found(take(project))
    hidden = set(ledger.fact("old_outputs", {}).get("hidden", ()))
    if keeps_code:
        _archive(old, ledger.folder)
        share = [os.path.relpath(path, old.root) for path in project.share]
        shared = {*old.shared, *(name for name in share if not name.startswith("../"))}
        kept, changes = _with_data_as_it_is(replace(old, shared=sorted(shared)), {}, hidden)
        return Found(kept, [], changes)
    new = take(project, old)
    moved = replace(old, root=new.root, shared=new.shared, sweeps=new.sweeps, targets=new.targets)
    kept, data_changes = _with_data_as_it_is(moved, new.data, hidden)
    named = project.names([*project.named, *project.code])
    before = {*old.files, *old.data}
    added = {name for name in (*new.files, *new.data) if not is_within(name, before)}
    # A new arm may name a new file, and what is no longer shared must be in the copy.
    places = {*named.difference(old.folders), *old.shared}
    wanted = {name for name in added if is_within(name, places)}
    differences = _edits(old, new, wanted) | dict.fromkeys(
        _additions(old, new, added - wanted), "is new"
    )
    counts = _Relevance(old, new, named, ledger).counts
    changes = [_said(project, n, change) for n, change in differences.items() if counts(n, change)]
    if changes or data_changes or not has_results:
        return Found(new, changes, data_changes)
    return Found(_extended(kept, new, wanted, ledger.folder), changes, data_changes)


def _edits(old: Snapshot, new: Snapshot, wanted: set[str]) -> dict[str, str]:
    """Say what has become of each stored file that differs. One of `wanted` may be it, renamed."""
    renamed = {new.files[name] for name in wanted if name in new.files}
    edits: dict[str, str] = {}
    for name, entry in old.files.items():
        if not (now := new.files.get(name) or new.data.get(name)):
            edits |= {} if entry in renamed else {name: "is gone"}
        elif contents_in(now) != contents_in(entry):
            edits[name] = "has changed"
    return edits


def _additions(old: Snapshot, new: Snapshot, added: set[str]) -> Iterator[str]:
    """Yield the new files that unchanged code could come across, and new code."""
    untracked, folders = set(new.untracked), set(old.folders)
    for name in sorted(added):
        is_among_its_kind = is_source(name) or parent(name) not in old.code_folders
        if name not in untracked or (parent(name) in folders and is_among_its_kind):
            yield name


class _Relevance:
    """Decides whether the user may have meant a change to count."""

    def __init__(self, old: Snapshot, new: Snapshot, named: set[str], ledger: Ledger) -> None:
        outputs, read = ledger.fact("old_outputs", {}), ledger.fact("untracked_inputs")
        self.named, self.untracked = named, {*old.untracked, *new.untracked}
        self.absent = {*outputs.get("hidden", ()), *new.shared}
        self.written = set(outputs.get("folders", ())) - old.code_folders
        self.read = None if read is None else {*read, *named, *outputs.get("needed", ())}

    def counts(self, name: str, change: str) -> bool:
        if is_within(name, self.absent) or (is_prose(name) and name not in self.named):
            return False
        if name not in self.untracked:
            return True
        if self.read is not None and not is_source(name):
            return is_within(name, self.read)
        return not (change == "is new" and is_within(name, self.written))


def _said(project: Project, name: str, change: str) -> str:
    return f"{os.path.relpath(project.root / name, project.workdir)} {change}"


def _with_data_as_it_is(
    old: Snapshot, known: Mapping[str, str], hidden: Collection[str]
) -> tuple[Snapshot, list[str]]:
    """Return the snapshot with its data's present fingerprints, and the changes to that data."""
    names = [name for name in old.data if not is_within(name, old.shared)]
    unknown = {name: old.path(name) for name in names if not known.get(name)}
    now = {**known, **fingerprints(unknown, old.data)}
    changes = [
        f"{name} {'is gone' if now[name] == GONE else 'has changed'}"
        for name in names
        if old.data[name] and not is_within(name, hidden) and not is_same(old.data[name], now[name])
    ]
    data = {name: now[name] if old.data[name] else UNWATCHED for name in names if now[name] != GONE}
    return replace(old, data=data), changes


def _extended(old: Snapshot, new: Snapshot, names: set[str], sweep_folder: Path) -> Snapshot:
    """Return the old snapshot with these names of the new one added."""
    if not old.archive(sweep_folder).exists():  # it was deleted, and only prose has changed since
        return new
    if not names:
        return old
    files = old.files | {name: entry for name, entry in new.files.items() if name in names}
    return replace(
        old,
        files=dict(sorted(files.items())),
        data=old.data | {name: each for name, each in new.data.items() if name in names},
        untracked=old.untracked + [name for name in new.untracked if name in names],
        contents={**new.contents, **stored_contents(old, sweep_folder)},
    )


def watch_outside(
    root: Path, listed: Collection[Path], named: Collection[Path], ledger: Ledger
) -> tuple[dict[str, str], list[str]]:
    """Return the fingerprints of paths outside the snapshot, and the changes since the last run.

    The `listed` paths are inputs for certain. One that a setting has only `named` may be an output.
    """
    stored = ledger.fact("watched", {})
    earlier = stored.get("paths", {})
    # What lay beside a project may have moved with it.
    old_root = stored.get("root", root)
    earlier = {
        os.path.normpath(root / os.path.relpath(path, old_root)): each
        for path, each in earlier.items()
    } | earlier
    certain = set(map(str, listed))
    paths = {str(path): path for path in (*listed, *named)}
    outputs = {name for name in paths if earlier.get(name) == UNWATCHED} - certain
    found = fingerprints({n: path for n, path in paths.items() if n not in outputs}, earlier)
    changes = []
    for name, now in found.items():
        before = earlier.get(name) or UNPROVEN
        if not before.startswith(UNPROVEN) and not is_same(before, now):
            changes.append(f"{os.path.relpath(name, root)} has changed")
        elif before.startswith(UNPROVEN) and name not in certain:
            found[name] = UNPROVEN + now
    return found | dict.fromkeys(outputs, UNWATCHED), changes
