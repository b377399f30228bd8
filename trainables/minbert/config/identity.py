"""Which of minBERT's settings tell one study from another."""

from collections.abc import Mapping
from typing import Any

from trainables.minbert.config.settings import SETTINGS, STAGES

# Raise this when the same settings and seed give other scores, as after a change to a default
# or to the arithmetic. Stored sweeps then resume only with --accept-changes.
REVISION = 1


def distinguishing(fixed: Mapping[str, Any]) -> dict[str, Any]:
    """The stages that run, and the settings that differ from their defaults."""
    defaults = {key: setting.default for key, setting in SETTINGS.items()}
    defaults |= {f"{name}.{key}": s.default for name in STAGES for key, s in STAGES[name].items()}
    stages = {name: True for key in fixed if (name := key.partition(".")[0]) in STAGES}
    return stages | {key: value for key, value in fixed.items() if value != defaults.get(key, ...)}
