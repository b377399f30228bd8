"""Keep only what resuming and export need: checkpoints of unfinished trials, and the weights of
each study's best replicate."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from orchestrator.execution.storage import Storage
from orchestrator.ledger.folder import WORK, weights_folder
from orchestrator.ledger.records import TrialRecord
from orchestrator.search.study_state import Standing
from trainables.folders import empty_folder, seal


@dataclass(frozen=True)
class Keeper:
    folder: Path
    storage: Storage

    def collect_weights(self, trial: TrialRecord, standing: Standing) -> None:
        """Called before the ledger hears that the trial is complete, so no crash falls between."""
        if trial.id in standing.weights_to_keep():
            draft = empty_folder(self.folder / WORK / "scratch" / "weights")
            if not self.storage.fetch(f"weights/{trial.id}", draft):
                raise OSError(f"the weights of trial {trial.id} are missing from storage")
            seal(draft, weights_folder(self.folder, trial.id))

    def release(self, trial: TrialRecord, standing: Standing) -> None:
        self.storage.delete(f"checkpoints/{trial.id}")
        if trial.phase == "replicate":
            self.storage.delete(f"weights/{trial.id}")
            self._drop_outdone_weights(standing)

    def tidy(self, standings: Iterable[Standing]) -> None:
        """Finish what an earlier driver was killed in the middle of."""
        stored = {*self.storage.names("checkpoints"), *self.storage.names("weights")}
        for standing in standings:
            self._drop_outdone_weights(standing)
            for trial in standing.trials:
                if trial.finished and str(trial.id) in stored:
                    self.release(trial, standing)

    def _drop_outdone_weights(self, standing: Standing) -> None:
        keep = standing.weights_to_keep()
        for trial in standing.trials:
            if trial.phase == "replicate" and trial.id not in keep:
                shutil.rmtree(weights_folder(self.folder, trial.id), ignore_errors=True)
