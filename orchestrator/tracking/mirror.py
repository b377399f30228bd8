"""MLflow mirrors the ledger, from a thread of the driver: one run for each trial.

Each run's tags say which state of its trial it shows. So whatever is missing, after a crash, an
outage or the loss of the database, is found by one listing and filled in once.
"""

import logging
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.ledger.database import Ledger
from orchestrator.ledger.records import TrialRecord
from orchestrator.reports.links import sweep_link
from orchestrator.tracking.problems import Problem, describe

if TYPE_CHECKING:
    from orchestrator.tracking.experiment import Experiment

logger = logging.getLogger(__name__)

SYNC_SECONDS = 2.0
RETRY_SECONDS = 10.0
PATIENCE_SECONDS = 30.0  # at the end, for a server that makes no progress


class Tracker:
    def __init__(self, folder: Path, uri: str | None) -> None:
        self.folder, self.uri = folder, uri
        self._experiment: Experiment | None = None
        self._stale: set[int] = set()
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._mirror, daemon=True)
        self._problem: Problem | None = None
        self._progressed = 0.0

    def changed(self, trial: TrialRecord) -> None:
        with self._lock:
            self._stale.add(trial.id)
        if not self._thread.ident:  # only now, as importing MLflow would slow Ray's start
            self._thread.start()

    def close(self) -> None:
        """Write what is left, and mark the runs of unfinished trials as killed."""
        if not self._thread.ident:
            self._thread.start()
        self._progressed = time.monotonic()
        self._closing.set()
        while self._thread.is_alive():
            self._thread.join(0.1)
            if self.uri and time.monotonic() > self._progressed + PATIENCE_SECONDS:
                self._problem = Problem("it does not answer", lasting=False)
                break
        if self._problem:
            logger.warning(
                "MLflow lacks some runs (%s). The results are safe; %s same command fills the "
                "runs in.",
                self._problem.cause,
                "when that is mended, the" if self._problem.lasting else "the",
            )

    def publish(self, ledger: Ledger) -> None:
        """After `close`, once the reports are written: put the table and plots into MLflow."""
        if self._problem or not self._experiment:
            return
        from orchestrator.tracking.front_page import publish

        try:
            self._experiment.ledger = ledger  # the thread's own is closed
            publish(self._experiment, is_embedded=not self.uri)
        except Exception as error:
            logger.warning(
                "MLflow lacks the table and plots (%s).", describe(error, self.uri).cause
            )

    def _mirror(self) -> None:
        while True:
            last_try = self._closing.is_set()
            try:
                with Ledger(self.folder) as ledger:
                    self._follow(ledger)
                return
            except Exception as error:
                self._note(error)
            if last_try:
                return
            # A refused login is not tried again until the end, as that could lock the account.
            self._closing.wait(None if self._problem and self._problem.lasting else RETRY_SECONDS)

    def _follow(self, ledger: Ledger) -> None:
        from orchestrator.tracking.experiment import Experiment
        from orchestrator.tracking.front_page import save_views
        from orchestrator.tracking.store import local_database

        experiment = Experiment(self.uri or local_database(self.folder.parent), ledger)
        self._experiment, self._problem = experiment, None
        save_views(experiment)
        due = experiment.refresh()
        while True:
            closing = self._closing.is_set()
            with self._lock:
                due, self._stale = due | self._stale, set()
            for trial_id in sorted(experiment.refresh() if closing else due):
                experiment.show(ledger.trial(trial_id), stopped=closing)
                self._progressed = time.monotonic()
            if closing:
                save_views(experiment)  # now that the names of the scores are known
                return
            due = set()
            self._closing.wait(SYNC_SECONDS)

    def _note(self, error: Exception) -> None:
        problem = describe(error, self.uri)
        if not self._problem and not self._closing.is_set():
            logger.warning("MLflow cannot be written (%s). Training goes on.", problem.cause)
        self._problem = problem

    def link(self, ledger: Ledger) -> str:
        """The experiment in the UI: the server's, or that of `orchestrate ui`."""
        experiment_id = self._experiment.id if self._experiment else None
        earlier = ledger.fact("mlflow_link", "")
        return sweep_link(self.uri, ledger.fact("id"), experiment_id, earlier)
