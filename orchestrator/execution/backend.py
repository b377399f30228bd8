"""Where trials run. Users get Ray (cluster/launch.py); tests and simulations run them serially."""

import contextlib
import functools
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from orchestrator.execution.driver import Driver
from orchestrator.execution.messages import Reply, Work, WorkerSetup
from orchestrator.execution.stopping import StopSignal
from orchestrator.execution.storage import LocalStorage, Storage
from orchestrator.execution.trial_process import TrialProcess
from orchestrator.execution.trial_run import Send, run_work, scratch_folder
from orchestrator.execution.worker_copies import WorkerCopies
from orchestrator.execution.workplace import Workplace
from orchestrator.ledger.folder import WORK
from orchestrator.planning.resolution import Sweep
from trainables.redirect import imports_in_place, redirect_imports

Tick = Callable[[], None]  # is called often, and stops the run by raising


@dataclass(frozen=True)
class Workers:
    storage: Storage  # where they leave checkpoints and weights
    slots: Callable[[], int]  # how many trials can run at once
    run: Callable[[Driver, Tick], None]  # returns when the driver has no work left
    has_gpus: bool = False


class Backend(Protocol):
    def start(
        self, sweep: Sweep, sweep_id: str, trials: int, stop: StopSignal
    ) -> contextlib.AbstractContextManager[Workers]:
        """Provide workers for this many trials. `stop` ends any wait for them."""


class SerialBackend:
    """Runs one trial at a time. A trainable that reuses its process runs in this one, where its
    output is not logged and it has no time limit."""

    @contextlib.contextmanager
    def start(
        self, sweep: Sweep, sweep_id: str, trials: int, stop: StopSignal
    ) -> Iterator[Workers]:
        storage = LocalStorage(sweep.folder.absolute() / WORK)
        setup = WorkerSetup.of(sweep.loaded, storage, int(sweep.loaded.spec.resources.cpu or 1))
        yield Workers(storage, lambda: 1, functools.partial(_run_serially, setup))


def _run_serially(setup: WorkerSetup, driver: Driver, tick: Tick) -> None:
    with contextlib.closing(TrialProcess()) as process, contextlib.closing(_Here(setup)) as here:
        while work := driver.next_work():

            def hear(reply: Reply, work: Work = work) -> bool:
                tick()
                return driver.on_reply(work, reply)

            if setup.reuse:
                here.run(work, hear)
                continue
            process.start(setup, work)
            while hear(process.advance()):
                pass
            process.stop()


class _Here:
    """Runs trials in this process, which spares tests the start of another."""

    def __init__(self, setup: WorkerSetup) -> None:
        self.setup, self.copies = setup, WorkerCopies()
        self.place: Workplace | None = None

    def run(self, work: Work, hear: Send) -> None:
        folder, since, goes_on = scratch_folder(self.setup), time.monotonic(), True
        here, place = Path.cwd(), self.copies.lend(self.setup, work, folder) if work.copy else None
        if self.place and place and self.place.root != place.root:
            self.place.leave()
        self.place = place

        def send(reply: Reply) -> bool:
            nonlocal since, goes_on
            reply.seconds, since = time.monotonic() - since, time.monotonic()
            with contextlib.chdir(here), imports_in_place():
                self.copies.review(reply)
                if reply.ended or reply.is_void:
                    self.copies.take_back(is_done=reply.done, keeps_files=not reply.is_void)
                goes_on = goes_on and hear(reply)
            return goes_on

        try:
            run_work(self.setup, work, folder, place, send)
        finally:
            redirect_imports(None)
            self.copies.take_back(is_done=False)
            shutil.rmtree(folder)

    def close(self) -> None:
        if self.place:
            self.place.leave()
        self.copies.close()
