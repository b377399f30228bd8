"""The copies of a user's project that one worker keeps, and lends to one trial after another."""

import json
import os
import platform
import shutil
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil

from orchestrator.execution import landlock
from orchestrator.execution.fork_server import TERMINATE_SECONDS
from orchestrator.execution.messages import Reply, Work, WorkerSetup
from orchestrator.execution.output_folders import OutputFolders, folders_in, out_name
from orchestrator.execution.review import Review
from orchestrator.execution.shipping import receive
from orchestrator.execution.storage import SharedStorage, Storage
from orchestrator.execution.workplace import IN_USE, Outputs, Workplace
from orchestrator.planning import provenance
from orchestrator.planning.snapshots.copy import Copy, remove
from orchestrator.planning.snapshots.snapshot import Snapshot
from trainables import redirect
from trainables.cache import cache_home
from trainables.command.program import Program
from trainables.updates import divergence

COPIES = "copies"
MAX_COPIES = 4  # of different snapshots
TAIL_BYTES = 4_000  # of a trial's output, in which a refused write is looked for
REVIEW_SHARE = 0.02  # of a trial's time, that may go to looking at its files


class WorkerCopies:
    def __init__(self) -> None:
        self.copies: dict[str, Copy] = {}  # by their order's id, the most recently used last
        self.place: Workplace | None = None  # of the work in hand
        self.temporary: Path | None = None

    def lend(self, setup: WorkerSetup, work: Work, scratch: Path) -> Workplace:
        """Return a copy that is as the snapshot has it."""
        assert work.copy
        self.setup, self.work, self.order = setup, work, work.copy
        self.output = OutputFolders(setup.storage, work, scratch)
        roots, trial = folders_in(setup.storage), out_name(work)
        home = (roots[1] if roots else self._temporary()) / COPIES
        home.mkdir(parents=True, exist_ok=True)
        collect_copies(home, self.output.out.parent, only=trial)
        self.copy = copy = self._copy(home.resolve())
        # A trial's checkpoints may hold absolute paths, so each attempt gets the same path. But a
        # process that is reused has modules from the copy, which then cannot move.
        if not setup.reuse:
            copy.holder = copy.holder.rename(copy.holder.with_name(trial))
        copy.open_up(self.order.needed)
        copy.reset(self.order.without)
        self.journal, self.review_due = scratch / "journal", 0.0
        self.output_tail = b""
        self.written: set[str] | None = None  # known once it is done
        self.place = self._workplace(copy, trial, scratch)
        return self.place

    def _temporary(self) -> Path:
        self.temporary = self.temporary or Path(tempfile.mkdtemp(prefix="beaker-")).resolve()
        return self.temporary

    def _copy(self, home: Path) -> Copy:
        copy = self.copies.pop(self.order.id, None)
        if not (copy and copy.holder.exists()):
            description, archive = self._received((self.order.description, self.order.archive))
            snapshot = Snapshot(**json.loads(description.read_text()))
            copy = Copy(snapshot, archive, _idle(home), self._data_elsewhere(snapshot))
            (copy.holder / redirect.SITE).mkdir(parents=True)
            shutil.copy(redirect.__file__, copy.holder / redirect.SITE / "sitecustomize.py")
        copy.archive = self._received(self.order.archive)
        while len(self.copies) >= MAX_COPIES:
            remove(self.copies.pop(next(iter(self.copies))).holder)
        self.copies[self.order.id] = copy
        return copy

    def _received(self, value: Any) -> Any:
        storage = self.setup.storage
        return receive(value, storage) if isinstance(storage, SharedStorage) else value

    def _data_elsewhere(self, snapshot: Snapshot) -> dict[str, Path]:
        """Fetch the data that was sent, if this machine lacks some of it."""
        absent = [name for name in snapshot.data if not snapshot.path(name).exists()]
        if not (absent and self.order.data):
            return {}
        sent = self._received(self.order.data)
        return {name: sent / name for name in absent if (sent / name).exists()}

    def _workplace(self, copy: Copy, trial: str, scratch: Path) -> Workplace:
        snapshot, storage = copy.snapshot, self.setup.storage
        ours = [cache_home(), scratch, copy.holder.parent]
        ours = [path.resolve() for path in (*ours, *(folders_in(storage) or ()))]
        moves = copy.redirect(*ours, journal=str(self.journal))
        workdir = Path(moves.path(str(self.setup.trainable.folder)))
        workdir.mkdir(parents=True, exist_ok=True)
        outputs = Outputs(copy.holder, trial, snapshot.id, os.path.relpath(workdir, copy.tree))
        # Otherwise `uv run` would install the copy into the project's own environment.
        variables = {"PWD": str(workdir)} | (
            {"UV_NO_SYNC": "1"} if ".venv" in snapshot.shared else {}
        )
        if not (snapshot.data and self.order.blocks_writes and landlock.version()):
            return Workplace(outputs, copy.root, moves, variables)
        protected = [*map(snapshot.path, snapshot.trees), *map(Path, snapshot.targets)]
        # Landlock would let a trial make nothing directly in a folder above the project.
        if any(path.is_relative_to(Path(tempfile.gettempdir()).resolve()) for path in protected):
            variables["TMPDIR"] = str(self._temporary())
            ours.append(self._temporary())
        cache_home().mkdir(parents=True, exist_ok=True)
        writable = [*ours, *map(snapshot.path, snapshot.shared)]
        return Workplace(outputs, copy.root, moves, variables, protected, writable)

    def review(self, reply: Reply) -> None:
        """Add to a reply what the trial runs on, and what its copy shows of it."""
        if not self.place:
            reply.environment = provenance.environment()
            return
        lines = self.journal.read_text().split("\n")[:-1] if self.journal.exists() else []
        events = [json.loads(line) for line in lines]
        if not isinstance(self.setup.trainable, Program):
            events.append(["python", {"version": platform.python_version(), "path": sys.path}])
        pythons = [detail for event, detail in events if event == "python"]
        versions = provenance.versions_of(**pythons[-1]) if pythons else {}
        reply.environment = versions | {"hardware": provenance.hardware()}
        self.output_tail = (self.output_tail + reply.log)[-TAIL_BYTES:]
        review, start = Review(self.copy, self.place, self.order, events), time.monotonic()
        if self.work.phase == "prepare":
            return
        if reply.done:
            output = f"{reply.error}\n{self.output_tail.decode(errors='replace')}"
            folders = [self.output.out, self.output.resume]
            reply.files = review.when_done(output, folders, has_failed=bool(reply.error))
            self.written = review.written
        elif reply.waits or start > self.review_due:
            reply.files = review.while_running()
            self.review_due = time.monotonic() + (time.monotonic() - start) / REVIEW_SHARE
        has_other_cause = reply.files.was_hindered or (reply.files.old and reply.files.refused)
        if self.order.is_tried and not has_other_cause and "invalid" not in reply.notes:
            has_diverged = any(divergence(update, self.setup.metric) for update in reply.updates)
            reply.files.misses_inputs = has_diverged or bool(reply.error and not reply.timed_out)

    def take_back(self, *, is_done: bool, keeps_files: bool = True) -> None:
        """Call this when no process of the trial is left, or a reused one waits for more work."""
        if not self.place:
            return
        outputs, copy, self.place = self.place.outputs, self.copy, None
        if keeps_files:
            outputs.save(self.output.out, self.written, is_done=is_done)
            self.output.publish(now=True)
        (copy.holder / IN_USE).unlink(missing_ok=True)
        if not self.setup.reuse and copy.holder.exists():
            copy.holder = copy.holder.rename(_idle(copy.holder.parent))

    def close(self) -> None:
        for folder in (*(copy.holder for copy in self.copies.values()), self.temporary):
            if folder:
                remove(folder)
        self.copies, self.temporary = {}, None


def _idle(home: Path) -> Path:
    return home / f"worker-{os.urandom(6).hex()}"


def collect_copies(home: Path, out: Path, only: str | None = None) -> None:
    """Save what trials wrote in the copies of workers that are gone, and remove those copies."""
    for holder in list(home.glob("*")):
        outputs = Outputs.left_in(holder)
        if only is None or only in (holder.name, outputs and outputs.trial):
            if outputs:
                _wait_until_unused(holder)
                outputs.save(out / outputs.trial)
            (holder / IN_USE).unlink(missing_ok=True)
            remove(holder)


def _wait_until_unused(holder: Path) -> None:
    """Wait for a trial that is being stopped, which may still save a checkpoint."""
    folders = ((process, process.info["cwd"]) for process in psutil.process_iter(["cwd"]))
    users = [p for p, folder in folders if folder and Path(folder).is_relative_to(holder.resolve())]
    psutil.wait_procs(users, timeout=TERMINATE_SECONDS + 1)


def collect_all(storage: Storage) -> None:
    """Collect every copy in the storage. No worker may be using it."""
    if roots := folders_in(storage):
        collect_copies(roots[1] / COPIES, roots[0] / "out")
