"""One piece of work inside a worker, an update at a time. Nothing here knows of Ray."""

import contextlib
import dataclasses
import json
import os
import shutil
import sys
import tempfile
import time
import traceback
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

from orchestrator.errors import is_disk_full
from orchestrator.execution import cache_size, provenance
from orchestrator.execution.messages import Reply, Work, WorkerSetup
from orchestrator.execution.shipping import ClusterCache, receive
from orchestrator.execution.storage import SharedStorage
from trainables.cache import Cache
from trainables.folders import empty_folder
from trainables.trial import Trial
from trainables.updates import Update

HISTORY = ".reports.json"  # in a checkpoint: the updates that led to it
MAX_LOG_BYTES = 1_000_000  # per update; the end is kept


class TrialRun:
    """An error of the trainable ends the trial and is reported. An error of storage is raised,
    and so counts as a fault of the infrastructure, after which the trial is tried again."""

    def __init__(self, setup: WorkerSetup, work: Work) -> None:
        self.work, self.storage, self.trainable = work, setup.storage, setup.trainable
        self.config: Any = work.config
        scratch, cache = None, Cache()
        if isinstance(self.storage, SharedStorage):
            cache, self.config = ClusterCache(self.storage), receive(work.config, self.storage)
            if setup.code:
                root = receive(setup.code, self.storage)
                self.trainable = dataclasses.replace(self.trainable, root=root)
        else:
            scratch = self.storage.root / "scratch"
            scratch.mkdir(parents=True, exist_ok=True)
        self.working_folder = setup.folder if setup.folder.is_dir() else Path.cwd()
        self.folder = Path(tempfile.mkdtemp(prefix="beaker-trial-", dir=scratch))
        self.trial = Trial(self.folder, work.phase, setup.metric, setup.mode, setup.cpus, cache)
        self.history: list[Update] = []
        self.updates = self._run()
        self.replay = work.phase != "prepare" and self._restore()

    def advance(self) -> Reply:
        reply = Reply(environment=provenance.versions() | {"hardware": provenance.hardware()})
        if self.replay:
            self.replay, reply.updates = False, list(self.history)
            return reply
        start = time.monotonic()
        with self._logging(reply), contextlib.chdir(self.working_folder):
            try:
                reply.updates = [next(self.updates)]
            except StopIteration:
                reply.done = True
            except (Exception, SystemExit) as error:
                reply.log = traceback.format_exc().encode()
                reply.done, reply.disk_full = True, is_disk_full(error)
                reply.error = f"{type(error).__name__}: {error}"
        self.history += reply.updates
        if reply.updates and (self.folder / "checkpoint").exists():
            self._hand_in_checkpoint()
            reply.checkpointed = True
        if reply.done and not reply.error and self.work.phase == "replicate":
            reply.predictions, reply.has_weights = self.trial.predictions, self._hand_in_weights()
        reply.notes = {str(key): str(value) for key, value in self.trial.notes.items()}
        reply.seconds = time.monotonic() - start
        return reply

    def close(self) -> None:
        """Runs the `finally` blocks of a trial that was pruned."""
        with contextlib.suppress(Exception), contextlib.chdir(self.working_folder):
            self.updates.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _run(self) -> Generator[Update, None, None]:
        if self.work.phase != "prepare":
            with cache_size.bounded(self.trial.shared):
                yield from self.trainable.run(self.config, self.work.seed, self.trial)
        else:
            self.trainable.ask("prepare", self.config, self.trial)

    def _restore(self) -> bool:
        parent = f"checkpoints/{self.work.id}"
        for name in sorted(self.storage.names(parent), key=int, reverse=True):
            folder = empty_folder(self.folder / "restored")
            if self.storage.fetch(f"{parent}/{name}", folder):
                self.history = json.loads((folder / HISTORY).read_text())
                self.trial.checkpoint = folder
                return True
        return False

    def _hand_in_checkpoint(self) -> None:
        """The older one goes only when the new one is whole."""
        folder, parent = self.folder / "checkpoint", f"checkpoints/{self.work.id}"
        (folder / HISTORY).write_text(json.dumps(self.history))
        self.storage.hand_in(f"{parent}/{len(self.history)}", folder)
        for name in set(self.storage.names(parent)) - {str(len(self.history))}:
            self.storage.delete(f"{parent}/{name}")

    def _hand_in_weights(self) -> bool:
        if saved := (self.folder / "weights").exists():
            self.storage.hand_in(f"weights/{self.work.id}", self.folder / "weights")
        return saved

    @contextlib.contextmanager
    def _logging(self, reply: Reply) -> Iterator[None]:
        """Capture the file descriptors, so that the output of C libraries is logged too."""
        with tempfile.TemporaryFile(dir=self.folder) as log:
            originals = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
            for descriptor in originals:
                os.dup2(log.fileno(), descriptor)
            try:
                yield
            finally:
                with contextlib.suppress(OSError):
                    sys.stdout.flush()
                    sys.stderr.flush()
                for descriptor, original in originals.items():
                    os.dup2(original, descriptor)
                    os.close(original)
            log.seek(max(0, log.seek(0, os.SEEK_END) - MAX_LOG_BYTES))
            reply.log = log.read() + reply.log
