"""The driver's side of the copies: what each trial's copy holds, and what the copies show."""

import json
import logging
import os
from collections.abc import Collection, Iterable
from dataclasses import asdict, replace
from pathlib import Path

from orchestrator.errors import SweepError
from orchestrator.execution.data_watch import DataWatch, own_input
from orchestrator.execution.messages import CopyOrder, Reply, Work, WorkerSetup
from orchestrator.execution.old_outputs import OldOutputs
from orchestrator.execution.output_folders import out_name
from orchestrator.execution.retention import Retention
from orchestrator.execution.shipping import Shipped, Shipper
from orchestrator.execution.storage import LocalStorage, SharedStorage, Storage
from orchestrator.execution.worker_copies import collect_all
from orchestrator.ledger.database import Ledger
from orchestrator.ledger.folder import WORK, append_log
from orchestrator.planning.changes import project_of
from orchestrator.planning.inputs import map_paths
from orchestrator.planning.recording import commit_name, record_packages
from orchestrator.planning.resolution import Sweep
from orchestrator.planning.snapshots.file_kinds import is_source
from orchestrator.planning.snapshots.names import is_within, lineage
from orchestrator.planning.snapshots.project import Project
from orchestrator.planning.snapshots.snapshot import UNWATCHED, Snapshot, store, take
from orchestrator.wording import listed
from trainables.digests import digest
from trainables.folders import file_sizes, replace_file

logger = logging.getLogger(__name__)

MAX_SENT_BYTES = 2**30  # of one data file or folder; a larger one must be on the nodes already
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


def throwaway_order(setup: WorkerSetup, work: Work, sweep: Sweep | None) -> CopyOrder:
    """Put a snapshot into the work's temporary storage, for a trial that no sweep records.

    It is the code that the sweep's first arm would run, or else the project as it is now.
    """
    assert isinstance(setup.storage, LocalStorage)
    folder, named = setup.storage.root.parent, setup.trainable.possible_inputs(dict(work.config))
    project = Project.of(setup.trainable, setup.share, named, folder)
    snapshot = (sweep and sweep.snapshot_of(next(iter(sweep.probes)))) or take(project)
    if sweep and (stored := snapshot.archive(sweep.folder)).exists():
        replace_file(snapshot.archive(folder), stored.read_bytes())
    store(snapshot, folder)
    return copy_order(snapshot, folder, project.names(project.named))


class SweepCopies:
    def __init__(self, sweep: Sweep, ledger: Ledger, storage: Storage) -> None:
        self.sweep, self.ledger = sweep, ledger
        self.shipper = Shipper(storage) if isinstance(storage, SharedStorage) else None
        # Each by the identity of a snapshot, since two commits may have the same files.
        self.orders: dict[int, CopyOrder] = {}
        self.code: dict[int, dict[str, str]] = {}
        self.studies: dict[int, str] = {}  # by trial
        self.old = OldOutputs(**ledger.fact("old_outputs", {}))
        self.blocks_writes = ledger.fact("blocks_writes", True)
        self.large_files: dict[tuple[str, int, str], set[int]] = {}  # the seeds that made each
        self.packages: dict[str, str] = {}  # as in the manifest
        self.untracked_inputs: list[str] | None = ledger.fact("untracked_inputs")
        self.data = DataWatch(sweep, ledger)
        collect_all(storage)
        if disturbed := ledger.fact("disturbed_trials"):
            for trial_id in disturbed:
                Retention(sweep.folder, storage).discard(trial_id)
            ledger.set_facts(disturbed_trials=[])

    def assign(self, work: Work, study_id: str | None = None) -> Work:
        """Return the work with the order for its copy. A shared job may have no study."""
        if work.phase != "prepare" and study_id:
            self.data.unchecked.add(work.id)
            self.studies[work.id] = study_id
        if not (snapshot := self.sweep.snapshot_of(study_id)):
            return work
        if id(snapshot) not in self.orders:
            named = {os.path.relpath(path, snapshot.root) for path in project_of(self.sweep).named}
            order = copy_order(snapshot, self.sweep.folder, named, self.shipper)
            self.orders[id(snapshot)] = replace(order, lists_reads=bool(self.sweep.snapshots))
        order = self.old.complete(self.orders[id(snapshot)], out_name(work))
        # A shared job is not run again if Landlock hinders it.
        blocks_writes = self.blocks_writes and work.phase != "prepare"
        config = map_paths(work.config, lambda path: own_input(path, snapshot))
        return replace(work, config=config, copy=replace(order, blocks_writes=blocks_writes))

    def environment(self, study_id: str) -> dict[str, str]:
        """Return what the report should say of the files that a study's trials run with."""
        snapshot = self.sweep.snapshot_of(study_id)
        if id(snapshot) not in self.code:
            commit = commit_name(self.sweep, study_id)
            self.code[id(snapshot)] = {
                "snapshot": snapshot.id if snapshot else "",
                "git commit": commit,
            }
        files = {"untracked inputs": self.untracked_inputs, "old outputs left out": self.old.hidden}
        facts = self.code[id(snapshot)] | {key: listed(names or ()) for key, names in files.items()}
        return {key: text for key, text in facts.items() if text}

    def must_repeat(self, work: Work, reply: Reply, running: Collection[int]) -> bool:
        """Look at a trial's reply, and return whether the trial has to start again from nothing.
        Raises SweepError if its data has changed, before the reply is stored."""
        snapshot = self.sweep.snapshot_of(self.studies[work.id])
        if snapshot and not reply.files.is_redirected and snapshot.is_installed:
            self.data.check_code(snapshot)
        if self.data.is_due(reply):
            self.data.check(self.old.hidden, after_result=reply.done and not reply.error)
            self.data.unchecked = set(running) - ({work.id} if reply.done else set())
        if not snapshot:
            return False
        if reply.files.was_hindered:
            if self.blocks_writes:
                logger.info("A trial was refused a write outside the project, so it runs again.")
            self.blocks_writes = False
            self.ledger.set_facts(blocks_writes=False)
            return True
        if self._must_repeat_for_old_outputs(work, reply):
            without = listed([*self.old.hidden, *self.old.trying.get(out_name(work), ())])
            how = f"without {without}" if without else "with all of the project's files"
            append_log(
                self.sweep.folder, work.id, f"It starts again, {how}.\n".encode(errors="replace")
            )
            return True
        if reply.error and reply.files.refused:
            names = listed(sorted(reply.files.refused))
            reply.error += f"\nTrials may not write to {names}. To let them, list it under `share`."
        if reply.done and reply.environment != self.packages:
            self.packages = reply.environment
            record_packages(self.sweep.folder, reply.environment)
        if reply.done and not reply.error:
            self._note_reads(snapshot, self.studies[work.id], reply.files.read)
            self._note_downloads(work, reply)
        return False

    def _must_repeat_for_old_outputs(self, work: Work, reply: Reply) -> bool:
        before = asdict(self.old)
        try:
            return self.old.must_repeat(out_name(work), reply)
        except SweepError:
            # Whatever the user decides, the trials that were being tried start again from nothing.
            self.ledger.set_facts(disturbed_trials=[work.id, *map(int, self.old.trying)])
            self.old.trying, self.old.returned = {}, {}
            raise
        finally:
            if asdict(self.old) != before:
                self.ledger.set_facts(old_outputs=asdict(self.old))

    def _note_reads(self, snapshot: Snapshot, study_id: str, read: set[str] | None) -> None:
        """Say once which untracked files trials read, since an old checkpoint may be among them."""
        if self.sweep.snapshots:
            stored = self.ledger.fact("read_files", {})
            earlier = stored.get(study_id, [])
            now = None if read is None or earlier is None else sorted({*earlier, *read})
            if stored.get(study_id, ...) != now:
                self.ledger.set_facts(read_files=stored | {study_id: now})
        untracked = {n for n in (read or set()) & set(snapshot.untracked) if not is_source(n)}
        named = self.orders[id(snapshot)].named
        tops = {_top(name, snapshot) for name in untracked if name not in named}
        if new := sorted(tops - set(self.untracked_inputs or ())):
            logger.info("Besides their code, trials read %s.", listed(new))
        now = None if read is None else sorted([*(self.untracked_inputs or ()), *new])
        if now != self.untracked_inputs:
            self.untracked_inputs = now
            self.ledger.set_facts(untracked_inputs=now)

    def _note_downloads(self, work: Work, reply: Reply) -> None:
        same = []
        for name, (size, sample) in reply.files.large.items():
            seeds = self.large_files.setdefault((name, size, sample), set())
            if work.seed not in seeds:
                seeds.add(work.seed)
                same += [(size, name)] if len(seeds) == SAME_DOWNLOADS else []
        if same and (snapshot := self.sweep.snapshot):
            size, name = max(same)
            spec_folder = self.sweep.loaded.folder.resolve()
            logger.warning(
                "Every trial makes the same %s (%.0f MB). If that is a download or a cache, have "
                "them share it: `share: [%s]`.",
                *(
                    name,
                    size / 1e6,
                    os.path.relpath(snapshot.path(_top(name, snapshot)), spec_folder),
                ),
            )

    def check(self) -> None:
        """Check the data now, as at the end of a run."""
        self.data.check(self.old.hidden)


def _top(name: str, snapshot: Snapshot) -> str:
    """Return the highest folder above a file that has no code in or below it, or else the file."""
    return [each for each in lineage(name) if each not in snapshot.code_folders][-1]
