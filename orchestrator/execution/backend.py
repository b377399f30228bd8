"""Where trials run. Users get Ray (cluster/launch.py); tests and simulations run them serially."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

from orchestrator.execution.messages import WorkerSetup
from orchestrator.execution.storage import LocalStorage, Storage
from orchestrator.execution.trial_run import TrialRun
from orchestrator.ledger.folder import WORK
from orchestrator.planning.resolution import Sweep
from orchestrator.search.driver import Driver

Tick = Callable[[], None]  # is called often, and stops the run by raising


@dataclass(frozen=True)
class Workers:
    storage: Storage  # where they leave checkpoints and weights
    slots: Callable[[], int]  # how many trials can run at once
    run: Callable[[Driver, Tick], None]  # returns when the driver has no work left


class Backend(Protocol):
    def start(
        self, sweep: Sweep, sweep_id: str, trials: int
    ) -> contextlib.AbstractContextManager[Workers]:
        """Workers for this many trials."""


class SerialBackend:
    """One trial at a time, from this process."""

    @contextlib.contextmanager
    def start(self, sweep: Sweep, sweep_id: str, trials: int) -> Iterator[Workers]:
        storage = LocalStorage(sweep.folder.absolute() / WORK)
        setup = WorkerSetup.of(sweep.loaded, storage, int(sweep.loaded.spec.resources.cpu or 1))
        yield Workers(storage, lambda: 1, functools.partial(_run_serially, setup))


def _run_serially(setup: WorkerSetup, driver: Driver, tick: Tick) -> None:
    while work := driver.next_work():
        with contextlib.closing(TrialRun(setup, work)) as run:
            goes_on = True
            while goes_on:
                reply = run.advance()
                tick()
                goes_on = driver.on_reply(work, reply)
