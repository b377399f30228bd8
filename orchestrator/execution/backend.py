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
from orchestrator.ledger.folder import WORK
from orchestrator.planning import provenance
from orchestrator.planning.resolution import Sweep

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
        """Workers for this many trials. `stop` ends any wait for them."""


class SerialBackend:
    """One trial at a time. A trainable that reuses its process runs in this one, with no log of its
    output and no time limit."""

    @contextlib.contextmanager
    def start(
        self, sweep: Sweep, sweep_id: str, trials: int, stop: StopSignal
    ) -> Iterator[Workers]:
        storage = LocalStorage(sweep.folder.absolute() / WORK)
        setup = WorkerSetup.of(sweep.loaded, storage, int(sweep.loaded.spec.resources.cpu or 1))
        yield Workers(storage, lambda: 1, functools.partial(_run_serially, setup))


def _run_serially(setup: WorkerSetup, driver: Driver, tick: Tick) -> None:
    with contextlib.closing(TrialProcess()) as process:
        while work := driver.next_work():

            def hear(reply: Reply, work: Work = work) -> bool:
                tick()
                return driver.on_reply(work, reply)

            if setup.reuse:
                _run_here(setup, work, hear)
                continue
            process.start(setup, work)
            while hear(process.advance()):
                pass
            process.stop()


def _run_here(setup: WorkerSetup, work: Work, hear: Send) -> None:
    folder, since, goes_on = scratch_folder(setup), time.monotonic(), True
    here = Path.cwd()

    def send(reply: Reply) -> bool:
        nonlocal since, goes_on
        reply.seconds, since = time.monotonic() - since, time.monotonic()
        reply.environment = provenance.environment()
        with contextlib.chdir(here):
            goes_on = goes_on and hear(reply)
        return goes_on

    try:
        run_work(setup, work, folder, send)
    finally:
        shutil.rmtree(folder)
