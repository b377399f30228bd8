"""Sweeps of the made-up worlds through the real driver, with the ledger in memory."""

import sqlite3
import tempfile
from pathlib import Path
from unittest import mock

from orchestrator.execution.driver import Driver
from orchestrator.execution.messages import Reply
from orchestrator.execution.storage import LocalStorage
from orchestrator.ledger.database import Ledger
from orchestrator.ledger.migrations import migrate
from orchestrator.planning.resolution import Request, resolve
from orchestrator.reports.stored import full_results
from orchestrator.search.time_budget import TimeLeft
from orchestrator.spec import user_code
from tests.orchestrator.search import worlds
from trainables.importing import find_trainable
from trainables.trial import Trial

UNIT = {"uniform": [0, 1]}


class MemoryLedger(Ledger):
    def __init__(self, folder):
        self.folder, self._db = folder, sqlite3.connect(":memory:")
        migrate(self._db, 0)


def spec_of(*gains, world="1 key", **more):
    """One arm for each gain: a, b, c and so on."""
    arms = {chr(97 + at): {"draw": at, "gain": gain} for at, gain in enumerate(gains)}
    return {
        "trainable": f"{worlds.__file__}:train",
        "objective": {"metric": "accuracy"},
        "reuse": True,
        "base": {"world": world},
        "arms": arms,
        "search": {f"x{at}": UNIT for at in range(len(worlds.WORLDS[world].curvature))},
    } | more


class Lab:
    """Runs a spec. Each trial sends all of its updates at once, and takes `seconds(config)` on a
    made-up clock."""

    def __init__(self, spec, seconds=lambda config: 1.0):
        self.scratch = tempfile.TemporaryDirectory()
        self.folder, self.seconds, self.spent = Path(self.scratch.name), seconds, 0.0
        self.ledger = MemoryLedger(self.folder)
        # A process for the hooks would take longer than the whole sweep.
        with mock.patch.object(user_code, "find_apart", lambda *found: find_trainable(*found[:3])):
            self.sweep = resolve(Request(spec, self.folder))
        self.ledger.set_facts(layout=self.sweep.layout.model_dump())

    def driver(self):
        driver = Driver(self.sweep, self.ledger, LocalStorage(self.folder), lambda trial: None)
        if budget := driver.layout.time_budget:
            driver.time_left = lambda: TimeLeft(budget - self.spent)
        return driver

    def run(self):
        driver = self.driver()
        while work := driver.next_work():
            trial = Trial(self.folder, work.phase)
            updates = list(worlds.train(work.config, work.seed, trial))
            reply = Reply(updates, done=True, predictions=trial.predictions)
            reply.seconds = self.seconds(work.config)
            self.spent += reply.seconds
            driver.on_reply(work, reply)
        return full_results(self.ledger, self.ledger.layout())


def drive(spec):
    return Lab(spec).run()
