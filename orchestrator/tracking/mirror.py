"""MLflow mirrors the ledger, from a thread of the driver: one run for each trial.

Each run's tags say which state of its trial it shows. So whatever is missing, after a crash, an
outage or the loss of the database, is found by one listing and filled in once.
"""

import logging
import threading
import time
from pathlib import Path
from urllib.parse import urlsplit

from orchestrator.execution.storage import without_credentials
from orchestrator.ledger.database import Ledger
from orchestrator.ledger.records import TrialRecord

logger = logging.getLogger(__name__)

LOCAL_UI = "http://127.0.0.1:5000"
TRAINING_VIEW = "workflowType=machine_learning"  # or the UI shows its menus for GenAI
SYNC_SECONDS = 2.0
RETRY_SECONDS = 10.0
PATIENCE_SECONDS = 30.0  # at the end, for a server that makes no progress


class Tracker:
    def __init__(self, folder: Path, uri: str | None) -> None:
        self.folder, self.uri = folder, uri
        self.experiment_id: str | None = None
        self._stale: set[int] = set()
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._mirror, daemon=True)
        self._problem = ""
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
                self._problem = "it does not answer"
                break
        if self._problem:
            logger.warning(
                "MLflow lacks some runs (%s). The results are safe; "
                "the same command fills the runs in.",
                self._problem,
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
            self._closing.wait(RETRY_SECONDS)

    def _follow(self, ledger: Ledger) -> None:
        from orchestrator.tracking.experiment import Experiment, local_database

        experiment = Experiment(self.uri or local_database(self.folder.parent), ledger)
        self.experiment_id, self._problem = experiment.id, ""
        due = {trial.id for trial in ledger.trials()}
        while True:
            closing = self._closing.is_set()
            with self._lock:
                due, self._stale = due | self._stale, set()
            for trial_id in sorted(due | (experiment.open_trials() if closing else set())):
                experiment.show(ledger.trial(trial_id), stopped=closing)
                self._progressed = time.monotonic()
            if closing:
                return
            due = set()
            self._closing.wait(SYNC_SECONDS)

    def _note(self, error: Exception) -> None:
        # Only the type is shown for a server: the message may quote the URI and its password.
        problem = type(error).__name__ if self.uri else str(error)[:200]
        if self.uri:
            problem += f" from {without_credentials(self.uri)}"
        if not self._problem and not self._closing.is_set():
            logger.warning("MLflow cannot be written (%s). Training goes on.", problem)
        self._problem = problem

    def link(self) -> str | None:
        """The experiment in the UI: the server's, or that of `orchestrate ui`."""
        is_server = self.uri and urlsplit(self.uri).scheme in ("http", "https")
        host = without_credentials(self.uri or "").rstrip("/") if is_server else LOCAL_UI
        return (
            self.experiment_id and f"{host}/#/experiments/{self.experiment_id}/runs?{TRAINING_VIEW}"
        )
