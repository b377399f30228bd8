"""Which of minBERT's settings tell one study, or one shared stage, from another."""

from collections.abc import Mapping
from typing import Any

from trainables.data.declaration import TaskDeclaration
from trainables.keys import flatten
from trainables.minbert.config.settings import STAGES, Settings, WrittenSettings
from trainables.validation import without_defaults

# Raise this when the same settings and seed give other scores, as after a change to a default
# or to the arithmetic. Stored sweeps then resume only with --accept-changes.
REVISION = 1

SPEED_SETTINGS = ("graphs", "deterministic")  # these change no score, beyond rounding

# Listed by exclusion, so that a new setting counts until it is known not to matter.
IGNORED_BY = {
    "contrastive": "dropout features pair_input similarity_loss task_weights max_eval_rows",
    "frozen": "encoder_dropout",
}


def distinguishing(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Of settings by dotted key: the stages that run, and whatever differs from its default."""
    kept: dict[str, Any] = {}
    for key, value in settings.items():
        first, dot, last = key.partition(".")
        if first in STAGES:
            kept[first] = True
            if dot and without_defaults(STAGES[first], {last: value}):
                kept[key] = value
        elif key == "tasks":
            kept[key] = [without_defaults(TaskDeclaration, task) for task in value]
        elif (first, value) not in (
            ("task_weights", 1),
            ("fold", None),
        ) and key not in SPEED_SETTINGS:
            kept |= without_defaults(WrittenSettings, {key: value})
    return kept


def shared_stages(settings: Settings) -> dict[str, list[dict[str, Any]]]:
    """For each stage before the last, the settings that decide it and the stages before it."""
    keys, so_far = {}, list[dict[str, Any]]()
    for stage in settings.stages[:-1]:
        ignored = [*IGNORED_BY[stage.name].split(), "device", "precision"]
        general = {key: value for key, value in settings.general().items() if key not in ignored}
        so_far = [*so_far, distinguishing(flatten(general | {stage.name: dict(stage)}))]
        keys[stage.name] = so_far
    return keys
