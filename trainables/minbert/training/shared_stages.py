"""A stage before the last is trained once for all trials that agree on it and share a seed."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from filelock import FileLock

from trainables.cache import Cache
from trainables.digests import digest
from trainables.minbert.config import identity
from trainables.minbert.config.settings import Stage
from trainables.minbert.features.shards import REVISION
from trainables.minbert.training.checkpoints import FILE, read_state, write_state
from trainables.minbert.training.loop import Loop, Update
from trainables.minbert.training.trial_model import TrialModel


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
    key = [REVISION, identity.REVISION, seed, vars(model.hardware), deciding]
    cache.root.mkdir(parents=True, exist_ok=True)
    # A sweep starts no trial whose stage another is training, so only other sweeps wait here.
    # Training inside `cache.entry` could neither yield nor checkpoint, hence a lock of its own.
    with FileLock(cache.root / f"training-{digest(key)}.lock", thread_local=False):
        folder = None if is_resumed else _find(cache, key)
        is_replayed = folder is not None
        if folder is None:
            loop, updates = train()
            for update in updates:
                if update["progress"] == 1:  # which tells the sweep that others can read the stage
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
    """Unlike `cache.has`, this also finds an entry that another node holds."""

    def give_up(folder: Path) -> None:
        raise _AbsentError

    try:
        return cache.entry("stage", key, give_up)
    except _AbsentError:
        return None


def _write(loop: Loop, folder: Path) -> None:
    """Keep only what the stage can have changed."""
    weights = loop.model.weights()
    if loop.stage.name == "contrastive":
        weights["heads"] = {"query": weights["heads"]["query"]}
    else:
        weights.pop("encoder", None)
    write_state(folder, {"weights": weights, "reports": loop.updates})
