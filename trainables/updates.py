"""An update is what a trial yields as it trains: metrics, and a few markers that place them."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from trainables.trial import Trial

Update = dict[str, Any]
MARKERS: dict[str, Callable[[Any], Any]] = {
    "stage": str,
    "progress": float,
    "prunable": bool,
    "final": bool,
}
POSITIONS = ("step", "epoch", "progress")  # the keys that say how far training has come
MAX_DEPTH = 8


def read_update(yielded: object, trial: Trial) -> Update:
    """Return what a trainable gave as a flat update of floats, and put its texts in the trial's
    notes. A metric that is not a finite number is left out, unless it shows divergence."""
    if not isinstance(yielded, Mapping):
        example = f'{{"val/{trial.metric}": 0.9}}'
        raise TypeError(f"a trainable gives mappings such as {example}, not {yielded!r:.60}")
    flat, update = dict(_leaves(yielded, "")), {}
    for key, value in flat.items():
        if isinstance(value, str) and key not in MARKERS:
            trial.notes[key] = value
            continue
        name = f"val/{key}" if key == trial.metric and f"val/{key}" not in flat else key
        try:
            number = MARKERS.get(key, float)(value)
        except (TypeError, ValueError, RuntimeError) as error:
            if key in MARKERS or _is_objective(name, trial.metric):
                raise TypeError(f'the reported "{key}" is not a number: {value!r:.60}') from error
            continue
        if key in MARKERS or math.isfinite(number) or is_vital(name, trial.metric):
            update[name] = number
    return update


def _leaves(mapping: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    """Yield the values by their joined keys: {"val": {"f1": 0.5}} gives val/f1."""
    for key, value in mapping.items():
        if isinstance(value, Mapping) and prefix.count("/") < MAX_DEPTH:
            yield from _leaves(value, f"{prefix}{key}/")
        elif value is not None:
            yield f"{prefix}{key}", value


def _is_objective(name: str, metric: str) -> bool:
    return name in (f"val/{metric}", f"heldout/{metric}")


def is_vital(name: str, metric: str) -> bool:
    """Whether a trial has diverged if this is not finite: the objective, or a loss."""
    return _is_objective(name, metric) or bool(re.search(r"loss$|(^|/)loss/", name.lower()))


def divergence(update: Update, metric: str) -> str:
    """Return why this update shows that training has diverged, or "" if it does not."""
    broken = {key: value for key, value in metrics_of(update).items() if not math.isfinite(value)}
    return next((f"{key} is {broken[key]}" for key in broken if is_vital(key, metric)), "")


def metrics_of(update: Update) -> dict[str, float]:
    """Return an update's numbers, without its markers and any texts."""
    return {k: v for k, v in update.items() if k not in MARKERS and not isinstance(v, str)}
