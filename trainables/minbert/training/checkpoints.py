"""Saved training state: a trial's own checkpoints, and the stages that trials share.

A stage before the last is trained once for all trials that agree on it and share a seed.
"""

import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

from trainables.cache import Cache
from trainables.digests import digest
from trainables.minbert.config import identity
from trainables.minbert.config.settings import Stage
from trainables.minbert.features.shards import CACHE_REVISION
from trainables.minbert.training.loop import Loop, Update
from trainables.minbert.training.trial_model import TrialModel
from trainables.trial import Trial

FORMAT_VERSION = 1
FILE = "state.pt"


class Checkpoints:
    """Saves a trial's state, at most once per interval."""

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


class _AbsentError(Exception):
    pass


def share_stage(
    model: TrialModel,
    stage: Stage,
    seed: int,
    train: Callable[[], tuple[Loop, Iterator[Update]]],
    is_resumed: bool,
) -> Iterator[Update]:
    """Yield the stage's updates, and leave the model as the stage ends."""
    cache = model.cache
    deciding = identity.shared_stages(model.settings)[stage.name]
    key = [CACHE_REVISION, identity.REVISION, seed, vars(model.hardware), deciding]
    cache.root.mkdir(parents=True, exist_ok=True)
    # A sweep starts no trial whose stage another is training, so only other sweeps wait here.
    # Training inside `cache.entry` could neither yield nor checkpoint, hence a lock of its own.
    with FileLock(cache.root / f"training-{digest(key)}.lock", thread_local=False):
        folder = None if is_resumed else _find(cache, key)
        is_replayed = folder is not None
        if folder is None:
            loop, updates = train()
            for update in updates:
                if update["progress"] == 1:  # the sweep lets others read the stage after this
                    cache.entry("stage", key, partial(_write, loop))
                yield update
            folder = cache.entry("stage", key, partial(_write, loop))
    outcome = read_state(folder)
    model.load(outcome["weights"])
    if "encoder" in outcome["weights"]:
        model.trained = digest(folder / FILE)
    if is_replayed:
        yield from outcome["reports"]


def _find(cache: Cache, key: object) -> Path | None:
    """Return a shared stage's folder, or None. Unlike `cache.has`, this asks other nodes too."""

    def give_up(folder: Path) -> None:
        raise _AbsentError

    try:
        return cache.entry("stage", key, give_up)
    except _AbsentError:
        return None


def _write(loop: Loop, folder: Path) -> None:
    """Save the stage's updates, and only those weights that it can have changed."""
    weights = loop.model.weights()
    if loop.stage.name == "contrastive":
        weights["heads"] = {"query": weights["heads"]["query"]}
    else:
        weights.pop("encoder", None)
    write_state(folder, {"weights": weights, "reports": loop.updates})
