"""How a script's updates reach its trial: by a call in the trial's process, or through a file."""

import contextlib
import itertools
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from trainables.contract import Mode, Phase
from trainables.folders import replace_file
from trainables.trial import Trial
from trainables.updates import Update, read_update

VARIABLE = "BEAKER_TRIAL"
MESSAGES = "messages.jsonl"  # from a command to the process that started it


@dataclass(frozen=True)
class Session:
    out: Path  # a command's {out}
    folder: Path  # for our own files, which survive an interruption
    phase: Phase
    metric: str
    mode: Mode

    def as_variable(self) -> dict[str, str]:
        return {VARIABLE: json.dumps(asdict(self), default=str)}

    @property
    def state(self) -> Path:
        """The folder for checkpoints."""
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

    @property
    def history(self) -> "History":
        """This trial's updates. Only the trial's own process has them."""
        return _receiver[0].history

    def _blank_trial(self) -> Trial:
        return Trial(self.folder, self.phase, self.metric, self.mode)

    def _predictions(self) -> dict[str, Any]:
        file = self.folder / "predictions.json"
        return json.loads(file.read_text()) if file.exists() else {}


class History:
    """A trial's updates, kept in a file. A script that is started again either continues from
    files of its own or begins anew, and its first update tells which earlier ones still count."""

    def __init__(self, file: Path, saved_in: Sequence[Path]) -> None:
        self.file = file
        self.has_saved = any(next(folder.glob("*"), None) for folder in saved_in)
        lines = file.read_text().split("\n")[:-1] if file.exists() else []
        self.earlier: list[Update] = [json.loads(line) for line in lines]
        self.given: list[Update] = []

    def add(self, update: Update) -> list[Update]:
        """Store an update. Return it, after the earlier ones that count if it is the first."""
        updates = [update] if self.given else [*self._before(update), update]
        self.file.parent.mkdir(parents=True, exist_ok=True)
        with self.file.open("a" if self.given else "w") as file:
            file.writelines(json.dumps(each) + "\n" for each in updates)
        self.given += updates
        return updates

    def all(self) -> list[Update]:
        """Return every update that counts, also if the script found its work done and gave none."""
        return self.given or (self.earlier if self.has_saved else [])

    def _before(self, first: Update) -> list[Update]:
        keys = [key for key in ("progress", "epoch", "step") if key in first]

        def is_done_again(old: Update) -> bool:
            if not keys:
                return old == first or not self.has_saved
            shared = [key for key in keys if key in old]
            is_alike = bool(shared) and old.get("stage") == first.get("stage")
            return is_alike and [old[key] for key in shared] >= [first[key] for key in shared]

        return list(itertools.takewhile(lambda old: not is_done_again(old), self.earlier))


class _Receiver:
    def __init__(self, session: Session, deliver: Callable[[object], None]) -> None:
        self.session, self.deliver, self.pid = session, deliver, os.getpid()
        self.history = History(session.folder / "updates.jsonl", [session.out, session.state])

    def add(self, update: Update) -> None:
        for each in self.history.add(update):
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
    """Deliver what a script reports while its trial runs, and then give the trial its predictions
    and weights."""
    _receiver[:] = [receiver := _Receiver(session, deliver)]
    try:
        yield
        for update in [] if receiver.history.given else receiver.history.all():
            deliver(update)
    finally:
        _receiver.clear()
    trial.predictions |= session._predictions()
    if session.weights.exists():
        shutil.copytree(session.weights, trial.new_weights(), dirs_exist_ok=True)


def _is_first_rank() -> bool:
    """Under torchrun, every process runs the same script."""
    return os.environ.get("RANK", "0") == "0"
