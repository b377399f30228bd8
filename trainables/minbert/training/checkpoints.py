"""When a trial saves its state, and in what form."""

import os
import time
from pathlib import Path
from typing import Any

import torch

from trainables.trial import Trial

FORMAT_VERSION = 1
FILE = "state.pt"


class Checkpoints:
    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        # bert-base with its optimizer is over a gigabyte, so not every update is worth one.
        self.seconds = float(os.environ.get("ORCHESTRATE_CHECKPOINT_SECONDS", "300"))
        self.saved_at = time.monotonic()

    def is_due(self) -> bool:
        return time.monotonic() - self.saved_at >= self.seconds

    def save(self, state: dict[str, Any]) -> None:
        write_state(self.trial.new_checkpoint(), state)
        self.saved_at = time.monotonic()


def write_state(folder: Path, state: dict[str, Any]) -> None:
    # Through a Python file, a full disk is an OSError; torch's own writer hides the cause.
    with (folder / FILE).open("wb") as file:
        try:
            torch.save({"format_version": FORMAT_VERSION, **state}, file)
        except RuntimeError as error:
            raise (error.__context__ if isinstance(error.__context__, OSError) else error) from None


def read_state(folder: Path) -> dict[str, Any]:
    state = torch.load(folder / FILE, "cpu", weights_only=True)
    if state["format_version"] != FORMAT_VERSION:
        raise ValueError(f"{folder} was saved by another version of this package")
    return state
