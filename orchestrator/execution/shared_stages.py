"""Holds a trial back while another is training a stage that both need, so no worker waits."""

from orchestrator.ledger.records import TrialRecord
from orchestrator.planning.resolution import Sweep
from trainables.digests import digest
from trainables.updates import Update


class SharedStages:
    def __init__(self, sweep: Sweep) -> None:
        self.sweep = sweep
        self.training: dict[int, dict[str, str]] = {}  # by trial: each stage's name and key
        self.trained: set[str] = set()
        self.held: set[str] = set()  # the studies whose next trial has to wait

    def must_wait(self, trial: TrialRecord) -> bool:
        busy = {key for keys in self.training.values() for key in keys.values()} - self.trained
        if busy and not busy.isdisjoint(self._keys(trial).values()):
            self.held.add(trial.study)
        return trial.study in self.held

    def start(self, trial: TrialRecord) -> None:
        self.training[trial.id] = self._keys(trial)

    def note(self, trial: TrialRecord, update: Update) -> None:
        key = self.training.get(trial.id, {}).get(update.get("stage", ""))
        if key and update.get("progress") == 1:
            self.trained.add(key)
            self.held.clear()

    def end(self, trial_id: int) -> None:
        self.training.pop(trial_id, None)
        self.held.clear()

    def _keys(self, trial: TrialRecord) -> dict[str, str]:
        trainable = self.sweep.loaded.trainable
        if not trainable.hook("shared_stages"):
            return {}
        try:
            stages = trainable.ask("shared_stages", self.sweep.config(trial.study, trial.params))
        except ValueError:  # the driver fails this trial as it starts
            return {}
        return {name: digest([trial.seed, name, key]) for name, key in stages.items()}
