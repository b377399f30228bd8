"""One piece of work, inside the process that runs it: updates, checkpoints and results."""

import contextlib
import faulthandler
import itertools
import json
import os
import signal
import tempfile
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from orchestrator.errors import StorageError, is_disk_full
from orchestrator.execution.messages import InSnapshot, Reply, Work, WorkerSetup
from orchestrator.execution.output_folders import OutputFolders
from orchestrator.execution.preloading import Libraries
from orchestrator.execution.shipping import ClusterCache, receive
from orchestrator.execution.storage import LocalStorage, SharedStorage, link_tree
from orchestrator.execution.workplace import Workplace
from orchestrator.planning import cache_size
from orchestrator.planning.inputs import map_paths
from orchestrator.search.pruning import Rungs
from trainables.cache import Cache
from trainables.errors import ProgramError, TrialLostError
from trainables.folders import empty_folder
from trainables.reporting import session
from trainables.trial import Trial
from trainables.updates import Update, divergence, read_update

# In a checkpoint, beside the trainable's files: what the trial had given until then.
UPDATES, PREDICTIONS, WEIGHTS = ".reports.json", ".predictions.json", ".weights"
STACK_SIGNAL = signal.SIGUSR2
Send = Callable[[Reply], bool]  # returns whether the work should go on


class _Stopped(BaseException):
    """Ends a trial. It is not an Exception, so that the user's `except` blocks let it pass."""


def serve(pipe: Connection) -> None:
    """Run the work that the worker sends: one piece, or with `reuse` many."""

    def send(reply: Reply) -> bool:
        pipe.send(reply)
        return pipe.recv() if reply.waits else True

    with contextlib.suppress(EOFError, ConnectionError):
        for count in itertools.count():
            setup, work, folder, place = pipe.recv()
            with (folder / "log").open("ab") as log:  # by descriptor, for C libraries too
                os.dup2(log.fileno(), 1)
                os.dup2(log.fileno(), 2)
            faulthandler.enable(2)
            faulthandler.register(STACK_SIGNAL, 2)
            if place and not count:
                place.protect_project()
            run_work(setup, work, folder, place, send)


def scratch_folder(setup: WorkerSetup) -> Path:
    """Make a trial's scratch folder. It lies in local storage, so that saving is a rename."""
    parent = setup.storage.root / "scratch" if isinstance(setup.storage, LocalStorage) else None
    if parent:
        parent.mkdir(parents=True, exist_ok=True)
    return Path(tempfile.mkdtemp(prefix="beaker-trial-", dir=parent))


def run_work(
    setup: WorkerSetup, work: Work, folder: Path, place: Workplace | None, send: Send
) -> None:
    """Run the work and send its replies. An error of the trainable fails the trial, whereas after
    an error of the storage it counts as lost, and is tried again."""
    try:
        reply = _TrialRun(setup, work, folder, place, send).run()
    except (OSError, TrialLostError) as error:
        reply = Reply(lost=str(error), disk_full=is_disk_full(error))
    send(reply)


class _TrialRun:
    def __init__(
        self, setup: WorkerSetup, work: Work, folder: Path, place: Workplace | None, send: Send
    ) -> None:
        self.work, self.send, self.storage = work, send, setup.storage
        self.trainable, cache = setup.trainable, Cache()
        self.config: Any = work.config
        if isinstance(self.storage, SharedStorage):
            cache, self.config = ClusterCache(self.storage), receive(work.config, self.storage)
        own = empty_folder(folder / "trial")
        self.trial = Trial(own, work.phase, setup.metric, setup.mode, setup.cpus, cache)
        self.trial.gpus, self.trial.prepared = setup.gpus, dict(work.prepared)
        self.output = OutputFolders(self.storage, work, folder)
        self.place, self.libraries = place, Libraries()
        self.describe = self.trainable.describe  # with the paths that the user knows
        if place:
            self.trainable = self.trainable.redirected(place.redirect)
            own_inputs = map_paths(self.config, lambda each: place.root / each.name, InSnapshot)
            self.config = place.redirect.value(own_inputs)
            self.trial.written, cache.snapshot = place.outputs.written, place.outputs.snapshot_id
        self.rungs = Rungs(setup.metric)
        self.history: list[Update] = []

    def run(self) -> Reply:
        reply = Reply(done=True)
        try:
            with contextlib.ExitStack() as stack:
                stack.enter_context(cache_size.bounded(self.trial.shared))
                stack.enter_context(contextlib.chdir(self.trainable.folder))
                if self.place:
                    stack.enter_context(self.place.entered())
                    stack.enter_context(self.libraries.watching_variables())
                self._train()
        except _Stopped as stop:
            if stop.__cause__:
                raise stop.__cause__ from None
        except (Exception, SystemExit) as error:
            if isinstance(error, TrialLostError | StorageError):
                raise
            if not isinstance(error, ProgramError):
                traceback.print_exc()
            reply.disk_full = is_disk_full(error)
            reply.error = self.describe(error)
        else:
            if self.work.phase == "replicate":
                reply.predictions, reply.has_weights = self.trial.predictions, self._keep_weights()
        self.output.publish(now=True)
        reply.libraries = self.libraries.new()
        return self._with_facts(reply)

    def _train(self) -> None:
        self._guarded(self._restore_outputs)
        if self.work.phase == "prepare":
            self.trainable.ask("prepare", self.config, self.trial)
            return
        self._guarded(self._restore)
        places = session.Session(
            self.output.out,
            self.output.resume,
            self.trial.phase,
            self.trial.metric,
            self.trial.mode,
        )
        updates = self.trainable.run(self.config, self.work.seed, self.trial)
        with (
            session.receiving(places, self.trial, self._report),
            contextlib.closing(updates),
        ):
            for update in updates:
                self._guarded(self._emit, update)

    def _report(self, reported: object) -> None:
        self._guarded(self._emit, read_update(reported, self.trial))

    def _guarded(self, step: Callable[..., None], *arguments: object) -> None:
        """Call `step`, and keep any error in it from being blamed on the trainable."""
        try:
            step(*arguments)
        except Exception as error:
            raise _Stopped from error

    def _emit(self, *updates: Update) -> None:
        self.history += updates
        reply = Reply(list(updates))
        if (self.trial.folder / "checkpoint").exists():
            self._keep_checkpoint()
            reply.checkpointed = True
        self.output.publish(fill=self.place.outputs.save if self.place else None)
        # Only where the driver may end the trial, or learns of a checkpoint, is it waited for.
        ranked = [self.rungs.add(update) and self.work.phase == "search" for update in updates]
        broken = (divergence(update, self.trial.metric) for update in updates)
        reply.waits = reply.checkpointed or any(ranked) or any(broken)
        reply.waits |= "invalid" in self.trial.notes
        if not self.send(self._with_facts(reply)):
            raise _Stopped

    def _with_facts(self, reply: Reply) -> Reply:
        reply.notes = {str(key): str(value) for key, value in self.trial.notes.items()}
        return reply

    def _restore_outputs(self) -> None:
        self.output.fetch()
        if self.place:
            self.place.outputs.restore(self.output.out)

    def _restore(self) -> None:
        parent = f"checkpoints/{self.work.id}"
        for name in sorted(self.storage.names(parent), key=int, reverse=True):
            folder = empty_folder(self.trial.folder / "restored")
            if self.storage.fetch(f"{parent}/{name}", folder):
                self.trial.checkpoint = folder
                if (folder / PREDICTIONS).exists():
                    self.trial.predictions = json.loads((folder / PREDICTIONS).read_text())
                self._emit(*json.loads((folder / UPDATES).read_text()))
                return

    def _weights(self) -> Path | None:
        """Return the latest weights that the trial has saved, before or after an interruption."""
        places = (self.trial.folder / "weights", self.trial.folder / "restored" / WEIGHTS)
        return next((place for place in places if any(place.glob("*"))), None)

    def _keep_checkpoint(self) -> None:
        """Store the new checkpoint, and delete the older one once the new one is whole."""
        folder, parent = self.trial.folder / "checkpoint", f"checkpoints/{self.work.id}"
        (folder / UPDATES).write_text(json.dumps(self.history))
        if self.work.phase == "replicate":
            (folder / PREDICTIONS).write_text(json.dumps(self.trial.predictions))
            if weights := self._weights():
                link_tree(weights, folder / WEIGHTS)
        self.storage.hand_in(f"{parent}/{len(self.history)}", folder)
        for name in set(self.storage.names(parent)) - {str(len(self.history))}:
            self.storage.delete(f"{parent}/{name}")

    def _keep_weights(self) -> bool:
        if weights := self._weights():
            self.storage.hand_in(f"weights/{self.work.id}", weights)
        return bool(weights)
