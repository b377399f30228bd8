"""How a script reaches its trial: by a call within the trial's process, or else through files."""

import contextlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from trainables.contract import Mode, Phase
from trainables.folders import replace_file
from trainables.reporting.history import History
from trainables.trial import Trial
from trainables.updates import read_update

VARIABLE = "BEAKER_TRIAL"
MESSAGES = "messages.jsonl"  # from a command to the process that started it


@dataclass(frozen=True)
class Session:
    out: Path  # a command's {out}
    folder: Path  # ours, and kept through an interruption
    phase: Phase
    metric: str
    mode: Mode

    def as_variable(self) -> dict[str, str]:
        return {VARIABLE: json.dumps(asdict(self), default=str)}

    @property
    def state(self) -> Path:
        """For checkpoints."""
        return self.folder / "state"

    @property
    def weights(self) -> Path:
        return self.folder / "weights"

    def report(self, reported: Mapping[str, Any]) -> None:
        trial = self._blank_trial()
        message = read_update(reported, trial) | trial.notes
        if _receiver and _receiver[0].pid == os.getpid():
            _receiver[0].add(message)
        elif _receiver:
            raise RuntimeError("report must be called in the process that runs the trainable")
        elif _is_first_rank():
            with (self.folder / MESSAGES).open("a") as messages:
                messages.write(json.dumps(message) + "\n")

    def save_predictions(self, metric: str, predictions: Iterable[float], **details: Any) -> None:
        if _receiver or _is_first_rank():
            trial = self._blank_trial()
            trial.predictions = self._predictions()
            trial.save_predictions(metric, predictions, **details)
            replace_file(self.folder / "predictions.json", json.dumps(trial.predictions))

    def reported(self) -> set[str]:
        """The keys that this trial has reported, also before an interruption."""
        return _receiver[0].keys.union(*_receiver[0].history.finish())

    def _blank_trial(self) -> Trial:
        return Trial(self.folder, self.phase, self.metric, self.mode)

    def _predictions(self) -> dict[str, Any]:
        file = self.folder / "predictions.json"
        return json.loads(file.read_text()) if file.exists() else {}


class _Receiver:
    def __init__(self, session: Session, deliver: Callable[[object], None]) -> None:
        self.session, self.deliver, self.pid = session, deliver, os.getpid()
        self.keys: set[str] = set()
        self.history = History(session.folder / "updates.jsonl", [session.out, session.state])

    def add(self, message: Mapping[str, Any]) -> None:
        for each in self.history.add(message):
            self.keys.update(each)
            self.deliver(each)


_receiver: list[_Receiver] = []


def current() -> Session | None:
    if _receiver:
        return _receiver[0].session
    if VARIABLE not in os.environ:
        return None
    fields = json.loads(os.environ[VARIABLE])
    return Session(Path(fields.pop("out")), Path(fields.pop("folder")), **fields)


@contextlib.contextmanager
def receiving(session: Session, trial: Trial, deliver: Callable[[object], None]) -> Iterator[None]:
    """Around a trial. What the script has saved becomes the trial's at the end."""
    _receiver[:] = [receiver := _Receiver(session, deliver)]
    try:
        yield
        for message in receiver.history.finish():
            deliver(message)
    finally:
        _receiver.clear()
    trial.predictions |= session._predictions()
    if session.weights.exists():
        shutil.copytree(session.weights, trial.new_weights(), dirs_exist_ok=True)


def _is_first_rank() -> bool:
    """Under torchrun, every process runs the same script."""
    return os.environ.get("RANK", "0") == "0"
