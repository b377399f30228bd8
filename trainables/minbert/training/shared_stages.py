"""A stage before the last is trained once for all trials that agree on it and share a seed."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock

from trainables.cache import Cache
from trainables.digests import digest
from trainables.keys import flatten
from trainables.minbert.config import identity
from trainables.minbert.config.settings import Settings, Stage
from trainables.minbert.features.shards import REVISION
from trainables.minbert.training.checkpoints import FILE, read_state, write_state
from trainables.minbert.training.loop import Loop, Update
from trainables.minbert.training.trial_model import TrialModel

# Listed by exclusion, so that a new setting is in the key until it is known not to matter.
IGNORED_BY = {
    "contrastive": {
        *("dropout", "features", "pair_input", "similarity_loss", "task_weights", "max_eval_rows")
    },
    "frozen": {"encoder_dropout"},
}


class _AbsentError(Exception):
    pass


def stage_key(settings: Settings, stage: Stage) -> dict[str, Any]:
    """The settings that decide the outcome of this stage and of those before it."""
    key = {}
    for earlier in settings.stages[: settings.stages.index(stage) + 1]:
        ignored = IGNORED_BY[earlier.name] | {"device", "precision"}
        general = {name: value for name, value in settings.general().items() if name not in ignored}
        key[earlier.name] = identity.distinguishing(
            flatten(general | {earlier.name: dict(earlier)})
        )
    return key


def share_stage(
    model: TrialModel,
    stage: Stage,
    seed: int,
    train: Callable[[], tuple[Loop, Iterator[Update]]],
    is_resumed: bool,
) -> Iterator[Update]:
    """Yield the stage's updates, and leave the model as the stage ends."""
    cache = model.cache
    key = [
        REVISION,
        identity.REVISION,
        seed,
        vars(model.hardware),
        stage_key(model.settings, stage),
    ]
    cache.root.mkdir(parents=True, exist_ok=True)
    # Training inside `cache.entry` could neither yield nor checkpoint, hence a lock of its own.
    with FileLock(cache.root / f"training-{digest(key)}.lock", thread_local=False):
        folder = None if is_resumed else _find(cache, key)
        is_replayed = folder is not None
        if folder is None:
            loop, updates = train()
            yield from updates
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
