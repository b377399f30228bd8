"""One piece of work inside a worker, a report at a time. Nothing here knows of Ray."""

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

from orchestrator.execution.messages import Step, Work, is_disk_full
from orchestrator.execution.shipping import ClusterCache, receive
from orchestrator.execution.storage import SharedStorage
from trainables.cache import Cache
from trainables.folders import empty_folder
from trainables.interface import Report
from trainables.trial import Trial

HISTORY = ".reports.json"  # in a checkpoint: the reports that led to it
MAX_LOG_BYTES = 1_000_000  # per report; the end is kept


class Execution:
    """An error of the trainable ends the trial and is reported. An error of storage is raised,
    and so counts as a fault of the infrastructure, after which the trial is tried again."""

    def __init__(self, work: Work) -> None:
        self.work, shop = work, work.workshop
        self.storage, self.trainable, self.config = shop.storage, shop.trainable, work.config
        scratch, cache = None, Cache()
        if isinstance(self.storage, SharedStorage):
            cache, self.config = ClusterCache(self.storage), receive(work.config, self.storage)
            if shop.code:
                root = receive(shop.code, self.storage)
                self.trainable = dataclasses.replace(self.trainable, root=root)
        else:
            scratch = self.storage.root / "scratch"
            scratch.mkdir(parents=True, exist_ok=True)
        if shop.folder.is_dir():
            os.chdir(shop.folder)
        self.folder = Path(tempfile.mkdtemp(prefix="beaker-trial-", dir=scratch))
        self.trial = Trial(self.folder, work.phase, shop.metric, shop.mode, shop.cpus, cache)
        self.history: list[Report] = []
        self.reports = self._run()
        self.replay = work.phase != "prepare" and self._restore()

    def step(self) -> Step:
        if self.replay:
            self.replay = False
            return Step(list(self.history))
        start, step = time.monotonic(), Step()
        with self._logging(step):
            try:
                step.reports = [next(self.reports)]
            except StopIteration:
                step.done = True
            except (Exception, SystemExit) as error:
                step.log = traceback.format_exc().encode()
                step.done, step.disk_full = True, is_disk_full(error)
                step.error = f"{type(error).__name__}: {error}"
        self.history += step.reports
        if step.reports and (self.folder / "checkpoint").exists():
            self._hand_in_checkpoint()
            step.checkpointed = True
        if step.done and not step.error and self.work.phase == "replicate":
            step.predictions, step.has_weights = self.trial.predictions, self._hand_in_weights()
        step.notes = {str(key): str(value) for key, value in self.trial.notes.items()}
        step.seconds = time.monotonic() - start
        return step

    def close(self) -> None:
        """Runs the `finally` blocks of a trial that was pruned."""
        with contextlib.suppress(Exception):
            self.reports.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _run(self) -> Generator[Report, None, None]:
        if self.work.phase != "prepare":
            yield from self.trainable.run(self.config, self.work.seed, self.trial)
        elif prepare := self.trainable.hook("prepare"):
            prepare(self.config, self.trial)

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
    def _logging(self, step: Step) -> Iterator[None]:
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
            step.log = log.read() + step.log
