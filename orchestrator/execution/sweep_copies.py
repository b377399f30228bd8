"""The driver's side of the copies: what each trial's copy holds, and whether its data is intact."""

import json
import logging
import os
import time
from collections.abc import Collection, Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from orchestrator.errors import SweepError
from orchestrator.execution.messages import CopyOrder, InSnapshot, Reply, Work
from orchestrator.execution.old_outputs import OldOutputs
from orchestrator.execution.retention import Retention
from orchestrator.execution.shipping import Shipped, Shipper
from orchestrator.execution.storage import SharedStorage, Storage
from orchestrator.execution.worker_copies import collect_all
from orchestrator.ledger.database import Ledger
from orchestrator.ledger.folder import WORK
from orchestrator.planning.changes import project_of
from orchestrator.planning.inputs import map_paths, paths_in
from orchestrator.planning.recording import commit_name, record_packages
from orchestrator.planning.resolution import Sweep
from orchestrator.planning.snapshots.continuing import UNPROVEN
from orchestrator.planning.snapshots.fingerprints import times, times_in
from orchestrator.planning.snapshots.listing import Project
from orchestrator.planning.snapshots.names import is_within, lineage
from orchestrator.planning.snapshots.snapshot import UNWATCHED, Snapshot, store, take
from orchestrator.wording import listed
from trainables.digests import digest
from trainables.folders import file_sizes, replace_file
from trainables.trainable import Trainable

logger = logging.getLogger(__name__)

MAX_SENT_BYTES = 2**30  # of one data file or folder; a larger one must be on the nodes already
CHECK_SHARE = 0.02  # of the time, that may go to checking the data
CHECK_SECONDS = 2.0  # between checks, unless a trial ends
SAME_DOWNLOADS = 3  # trials with different seeds that make the same file, before that is said


def copy_order(
    snapshot: Snapshot, sweep_folder: Path, named: Iterable[str], shipper: Shipper | None = None
) -> CopyOrder:
    """Return the order for a stored snapshot's copies. With `shipper`, any node can follow it."""
    # Without fingerprints, since that of a short secret would give it away.
    text = json.dumps(snapshot.as_json() | {"data": dict.fromkeys(snapshot.data, UNWATCHED)})
    id_, named = digest(text), sorted(named)
    description = sweep_folder.absolute() / WORK / "scratch" / f"{id_}.json"
    replace_file(description, text)
    order = CopyOrder(id_, description, snapshot.archive(sweep_folder.absolute()), named)
    if not shipper:
        return order
    files: dict[str, Path] = {}
    for name in named:
        own = {each: snapshot.path(each) for each in snapshot.data if is_within(each, {name})}
        own |= {name: snapshot.path(name)} if is_within(name, snapshot.data) else {}
        sizes = {
            f"{each}/{inner}".rstrip("/"): size
            for each, path in own.items()
            for inner, size in (file_sizes(path) if path.is_dir() else _size(path)).items()
        }
        if sum(sizes.values()) <= MAX_SENT_BYTES:
            files |= {each: snapshot.path(each) for each in sizes}
    return replace(
        order,
        description=shipper.ship(order.description),
        archive=shipper.ship(order.archive),
        data=Shipped(shipper.send(files), "") if files else None,
    )


def _size(file: Path) -> dict[str, int]:
    return {"": file.stat().st_size} if file.exists() else {}


def throwaway_order(
    trainable: Trainable, share: Iterable[Path], work: Work, folder: Path
) -> CopyOrder:
    """Take a snapshot into a temporary folder, for a trial that belongs to no sweep."""
    project = Project.of(trainable, share, trainable.possible_inputs(dict(work.config)), folder)
    store(snapshot := take(project), folder)
    order = copy_order(snapshot, folder, project.names(project.named))
    return replace(order, needed=snapshot.untracked, blocks_writes=False)


class SweepCopies:
    def __init__(self, sweep: Sweep, ledger: Ledger, storage: Storage) -> None:
        self.sweep, self.ledger = sweep, ledger
        self.shipper = Shipper(storage) if isinstance(storage, SharedStorage) else None
        self.orders: dict[int, CopyOrder] = {}  # by the identity of their snapshot
        self.old = OldOutputs(**ledger.fact("old_outputs", {}))
        self.blocks_writes = ledger.fact("blocks_writes", True)
        self.large_files: dict[tuple[str, int, str], set[int]] = {}  # the seeds that made each
        self.code: dict[int, dict[str, str]] = {}
        self.recorded: dict[str, str] = {}
        self.data = _Data(sweep, ledger)
        collect_all(storage)
        for trial_id in ledger.fact("disturbed_trials", []):
            Retention(sweep.folder, storage).discard(trial_id)
        ledger.set_facts(disturbed_trials=[])

    def assign(self, work: Work, study_id: str | None = None) -> Work:
        """Return the work with the order for its copy. A job that trials share has no study."""
        if work.phase != "prepare":
            self.data.unchecked.add(work.id)
        if not (snapshot := self.sweep.snapshot_of(study_id)):
            return work
        if id(snapshot) not in self.orders:
            project = project_of(self.sweep)
            named = {os.path.relpath(path, snapshot.root) for path in project.named}
            self.orders[id(snapshot)] = copy_order(snapshot, self.sweep.folder, named, self.shipper)
        own = self.old.order(str(work.id))
        order = replace(self.orders[id(snapshot)], blocks_writes=self.blocks_writes, **own)
        config: Any = map_paths(work.config, lambda path: _input(path, snapshot))
        return replace(work, config=config, copy=order)

    def environment(self, study_id: str) -> dict[str, str]:
        """Return what names the code of a study's trials."""
        snapshot = self.sweep.snapshot_of(study_id)
        if id(snapshot) not in self.code:
            named = {
                "snapshot": snapshot and snapshot.id,
                "git commit": commit_name(self.sweep, study_id),
            }
            self.code[id(snapshot)] = {key: value for key, value in named.items() if value}
        return self.code[id(snapshot)]

    def must_repeat(self, work: Work, reply: Reply, running: Collection[int]) -> bool:
        """Look at a trial's reply, and return whether the trial has to start again from nothing.
        Raises SweepError if its data has changed, before the reply is stored."""
        if self.data.is_due(reply):
            self.data.check(self.old.hidden, after_result=reply.done and not reply.error)
            self.data.unchecked = set(running) - ({work.id} if reply.done else set())
        if not work.copy:
            return False
        if reply.done and reply.environment != self.recorded:
            self.recorded = reply.environment
            record_packages(self.sweep.folder, reply.environment)
        if reply.hindered:
            if self.blocks_writes:
                logger.info("A trial was refused a write outside the project, so it runs again.")
            self.blocks_writes = False
            self.ledger.set_facts(blocks_writes=False)
            return True
        before = asdict(self.old)
        try:
            repeats = self.old.must_repeat(str(work.id), reply)
        except SweepError:
            # Whatever the user decides, trials that were being tried start again from nothing.
            tried = [work.id, *map(int, self.old.trying)]
            self.old.trying, self.old.returned = {}, {}
            self.ledger.set_facts(old_outputs=asdict(self.old), disturbed_trials=tried)
            raise
        if asdict(self.old) != before:
            self.ledger.set_facts(old_outputs=asdict(self.old))
        if self.old.hidden != before["hidden"]:
            new = sorted(set(self.old.hidden) - set(before["hidden"]))
            logger.warning(
                "Trials start without %s, which an earlier run has left in the project. Your own "
                "files stay as they are.",
                listed(new),
            )
        if reply.error and reply.refused and not repeats:
            reply.error += (
                f"\nTrials only read {listed(reply.refused)}. To let them all write there, list "
                "it under `share`."
            )
        self._note_downloads(work, reply)
        return repeats

    def _note_downloads(self, work: Work, reply: Reply) -> None:
        same = []
        for name, (size, sample) in reply.large_files.items():
            seeds = self.large_files.setdefault((name, size, sample), set())
            if work.seed not in seeds:
                seeds.add(work.seed)
                same += [(size, name)] if len(seeds) == SAME_DOWNLOADS else []
        if same:
            size, name = max(same)
            logger.warning(
                "Every trial makes the same %s (%.0f MB). If that is a download or a cache, have "
                "them share it: `share: [%s]`.",
                *(name, size / 1e6, [*lineage(name)][-2]),
            )

    def check(self) -> None:
        """Check the data now, as at the end of a run."""
        self.data.check(self.old.hidden)


def _input(path: Path, snapshot: Snapshot) -> Path | InSnapshot:
    """Mark an input of a fetch hook that the snapshot holds, so that it is read from the copy."""
    name = os.path.relpath(path.resolve(), snapshot.root)
    return InSnapshot(name) if name in snapshot.files else path


class _Data:
    """Stops the sweep when data changes. The trials that may have seen the change are noted, and
    start again in the next run, unless it accepts the change."""

    def __init__(self, sweep: Sweep, ledger: Ledger) -> None:
        self.ledger, self.snapshot = ledger, sweep.snapshot
        self.watched = ledger.fact("watched", {"paths": {}})
        inputs = paths_in(sweep.all_probes())
        snapshot = sweep.snapshot
        inputs = [path for path in inputs if not snapshot or _input(path, snapshot) == path]
        self.inputs = {str(path): times(path) for path in inputs}
        self.unchecked: set[int] = set()  # the trials that have run since the last check
        self.last, self.cost = time.monotonic(), 0.0

    def is_due(self, reply: Reply) -> bool:
        """Return whether to check now: at the end of each trial, if that is cheap enough."""
        if reply.done and any(each.startswith(UNPROVEN) for each in self.watched["paths"].values()):
            return True
        wait = self.cost / CHECK_SHARE if self.cost > 0.01 else 0.0
        return time.monotonic() >= self.last + max(wait, 0.0 if reply.done else CHECK_SECONDS)

    def check(self, hidden: Collection[str], *, after_result: bool = False) -> None:
        start = time.monotonic()
        self._compare(set(hidden), after_result)
        self.last = time.monotonic()
        self.cost = self.last - start

    def _compare(self, hidden: set[str], after_result: bool) -> None:
        outside = self.watched["paths"]
        for path, before in list(outside.items()):
            if after_result and before.startswith(UNPROVEN):
                is_input = times(path) == times_in(before := before.removeprefix(UNPROVEN))
                outside[path] = before if is_input else UNWATCHED
                self.ledger.set_facts(watched=self.watched)
        expected = self.inputs | {p: f for p, f in outside.items() if not f.startswith(UNPROVEN)}
        if snapshot := self.snapshot:
            data = ((n, f) for n, f in snapshot.data.items() if not is_within(n, hidden))
            expected |= {f"{snapshot.root}/{name}": fingerprint for name, fingerprint in data}
        for path, before in expected.items():
            if before and times(path) != times_in(before):
                self.ledger.set_facts(disturbed_trials=sorted(self.unchecked))
                raise SweepError(
                    f"{path} changed while the sweep ran. Undo that to resume, go on with "
                    "--accept-changes, or start a new sweep with --name. If trials are meant to "
                    "write there, list it under `share`.",
                    2,
                )
