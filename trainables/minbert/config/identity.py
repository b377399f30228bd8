"""Which of minBERT's settings tell one study, or one shared stage, from another."""

from collections.abc import Mapping
from typing import Any

from trainables.data.declaration import TaskDeclaration
from trainables.minbert.config.settings import STAGES, WrittenSettings
from trainables.validation import without_defaults

# Raise this when the same settings and seed give other scores, as after a change to a default
# or to the arithmetic. Stored sweeps then resume only with --accept-changes.
REVISION = 1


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
        elif (first, value) != ("task_weights", 1):
            kept |= without_defaults(WrittenSettings, {key: value})
    return kept
