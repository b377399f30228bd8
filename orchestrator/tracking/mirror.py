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
from orchestrator.reports.links import current_link, sweep_link
from orchestrator.tracking.problems import Problem, describe

if TYPE_CHECKING:
    from orchestrator.tracking.experiment import Experiment

logger = logging.getLogger(__name__)

SYNC_SECONDS = 2.0
# The thread shares Python's interpreter lock with the driver, and a run costs it about 20 ms. So
# between two pauses it computes for at most this long, and catches up when the trials have ended.
WORK_SECONDS = 0.2
LONG_BACKLOG = 200  # runs; the user is told of the wait for more than these
RETRY_SECONDS = 10.0
PATIENCE_SECONDS = 30.0  # at the end, for a server that makes no progress


class Tracker:
    def __init__(self, folder: Path, uri: str | None) -> None:
        self.folder, self.uri = folder, uri
        self._experiment: Experiment | None = None
        self._stale: dict[int, None] = {}  # trials' ids, the longest waiting first
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._mirror, daemon=True)
        self._problem: Problem | None = None
        self._progressed = 0.0

    def changed(self, trial: TrialRecord) -> None:
        with self._lock:
            self._stale[trial.id] = None
        if not self._thread.ident:  # only now, as importing MLflow would slow Ray's start
            self._thread.start()

    def close(self) -> None:
        """Write what is left, and mark the runs of unfinished trials as killed."""
        if not self._thread.ident:
            self._thread.start()
        if len(self._stale) > LONG_BACKLOG and not self._problem:
            logger.info("Writing the last %s runs to MLflow.", f"{len(self._stale):,}")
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
        stored = dict.fromkeys(sorted(experiment.refresh()))
        with self._lock:
            self._stale = stored | self._stale
        while not self._closing.is_set():
            pause_at = time.thread_time() + WORK_SECONDS
            for trial_id in list(self._stale):
                if self._closing.is_set() or time.thread_time() > pause_at:
                    break
                with self._lock:
                    del self._stale[trial_id]
                experiment.show(ledger.trial(trial_id), stopped=False)
            self._closing.wait(SYNC_SECONDS)
        for trial_id in sorted(experiment.refresh()):
            self._progressed = time.monotonic()
            experiment.show(ledger.trial(trial_id), stopped=True)
        save_views(experiment)  # now that the names of the scores are known

    def _note(self, error: Exception) -> None:
        problem = describe(error, self.uri)
        if not self._problem and not self._closing.is_set():
            logger.warning("MLflow cannot be written (%s). Training goes on.", problem.cause)
        self._problem = problem

    def link(self, ledger: Ledger) -> str:
        """Return the link to the experiment, on the server or in `orchestrate ui`."""
        experiment_id = self._experiment.id if self._experiment else None
        earlier = ledger.fact("mlflow_link", "")
        link = sweep_link(self.uri, ledger.fact("id"), experiment_id, earlier)
        return current_link(link, self.folder)
