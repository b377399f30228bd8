"""An update is what a trial yields as it trains: metrics, and a few markers that place them."""

from collections.abc import Callable, Mapping
from typing import Any

from trainables.trial import Trial

Update = dict[str, Any]
MARKERS: dict[str, Callable[[Any], Any]] = {
    "stage": str,
    "progress": float,
    "prunable": bool,
    "final": bool,
}


def read_update(yielded: object, trial: Trial) -> Update:
    """Numbers become floats, and other texts than markers go to the trial's notes."""
    if not isinstance(yielded, Mapping):
        example = f'{{"val/{trial.metric}": 0.9}}'
        raise TypeError(f"a trainable yields mappings such as {example}, not {yielded!r:.60}")
    update: Update = {}
    for key, value in yielded.items():
        if value is None:
            continue
        if isinstance(value, str) and key not in MARKERS:
            trial.notes[str(key)] = value
            continue
        name = f"val/{key}" if key == trial.metric and f"val/{key}" not in yielded else str(key)
        try:
            update[name] = MARKERS.get(key, float)(value)
        except (TypeError, ValueError, RuntimeError) as error:
            raise TypeError(f'the reported "{key}" is not a number: {value!r:.60}') from error
    return update


def metrics_of(update: Update) -> dict[str, float]:
    return {key: value for key, value in update.items() if key not in MARKERS}
