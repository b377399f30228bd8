"""Keep only what resuming and export need: checkpoints of unfinished trials, and the weights of
each study's best replicate."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from orchestrator.execution.storage import Storage
from orchestrator.ledger.folder import WORK, weights_folder
from orchestrator.ledger.records import TrialRecord
from orchestrator.search.study_state import StudyState
from trainables.folders import empty_folder, seal


@dataclass(frozen=True)
class Retention:
    folder: Path
    storage: Storage

    def collect_weights(self, trial: TrialRecord, study: StudyState) -> None:
        """Move a trial's weights into the sweep's folder, if they are to be kept. Call this before
        the trial is stored as complete, so that a crash cannot lose them."""
        if trial in study.with_weights().values():
            draft = empty_folder(self.folder / WORK / "scratch" / "weights")
            if not self.storage.fetch(f"weights/{trial.id}", draft):
                raise OSError(f"the weights of trial {trial.id} are missing from storage")
            seal(draft, weights_folder(self.folder, trial.id))

    def release(self, trial: TrialRecord, study: StudyState) -> None:
        """Delete what a trial kept in order to resume."""
        self.storage.delete(f"checkpoints/{trial.id}")
        self.storage.delete(f"resume/{trial.id}")
        if not trial.finished:  # it starts again from nothing
            self.discard(trial.id)
        if trial.phase == "replicate":
            self.storage.delete(f"weights/{trial.id}")
            self._drop_outdone_weights(study)

    def discard(self, trial_id: int) -> None:
        """Delete all that a trial has written."""
        for kind in ("checkpoints", "resume", "weights", "out"):
            self.storage.delete(f"{kind}/{trial_id}")
        shutil.rmtree(self.folder / "out" / str(trial_id), ignore_errors=True)

    def tidy(self, study_states: Iterable[StudyState]) -> None:
        """Finish what an earlier driver was killed in the middle of."""
        stored = {
            n for kind in ("checkpoints", "resume", "weights") for n in self.storage.names(kind)
        }
        for study in study_states:
            self._drop_outdone_weights(study)
            for trial in study.trials:
                if trial.finished and str(trial.id) in stored:
                    self.release(trial, study)

    def _drop_outdone_weights(self, study: StudyState) -> None:
        keep = {trial.id for trial in study.with_weights().values()}
        for trial in study.trials:
            if trial.phase == "replicate" and trial.id not in keep:
                shutil.rmtree(weights_folder(self.folder, trial.id), ignore_errors=True)
