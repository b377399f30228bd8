"""Which of minBERT's settings tell one study, or one shared stage, from another."""

from collections.abc import Mapping
from typing import Any

from trainables.data.declaration import TaskDeclaration
from trainables.keys import flatten
from trainables.minbert.config.settings import STAGES, Lora, Settings, WrittenSettings
from trainables.validation import without_defaults

# Raise this when the same settings and seed give other scores, as after a change to a default or
# to a random draw. Stored sweeps then resume only with --accept-changes. Another order of rounding
# needs only a new CACHE_REVISION: another CPU, or number of threads, changes that order too.
REVISION = 1

SPEED_SETTINGS = ("graphs", "deterministic")  # these change no score, beyond rounding
FILLED_IN = (("task_weights", 1), ("fold", None))  # defaults that no field declares

# The general settings that cannot affect a stage. A new setting counts until it is listed here.
IGNORED_BY = {
    "contrastive": "dropout features pair_input similarity_loss task_weights max_eval_rows",
    "frozen": "encoder_dropout",
}


def distinguishing(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that identify a study: its stages, and all that is not a default.

    `settings` and the result are both by dotted key.
    """
    kept: dict[str, Any] = {}
    for key, value in settings.items():
        first, dot, last = key.partition(".")
        if key.startswith("finetune.lora."):
            kept |= {"finetune": True, "finetune.lora": True}
            if without_defaults(Lora, {key.removeprefix("finetune.lora."): value}):
                kept[key] = value
        elif first in STAGES:
            kept[first] = True
            if dot and without_defaults(STAGES[first], {last: value}):
                kept[key] = value
        elif key == "tasks":
            kept[key] = [without_defaults(TaskDeclaration, task) for task in value]
        elif key not in SPEED_SETTINGS and (first, value) not in FILLED_IN:
            kept |= without_defaults(WrittenSettings, {key: value})
    return kept


def shared_stages(settings: Settings) -> dict[str, list[dict[str, Any]]]:
    """Map each stage before the last to the settings that decide it and the earlier stages."""
    keys, so_far = {}, list[dict[str, Any]]()
    for stage in settings.stages[:-1]:
        ignored = [*IGNORED_BY[stage.name].split(), "device", "precision"]
        general = {key: value for key, value in settings.general().items() if key not in ignored}
        so_far = [*so_far, distinguishing(flatten(general | {stage.name: stage.as_dict()}))]
        keys[stage.name] = so_far
    return keys
