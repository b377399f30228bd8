"""For a script whose author will change a line. Outside a sweep, none of this does anything."""

from collections.abc import Iterable, Mapping
from typing import Any

from trainables.reporting import session

__all__ = ["TrainerCallback", "report", "save_predictions"]


def report(update: Mapping[str, Any]) -> None:
    """Send metrics to the sweep, as in report({"val/accuracy": 0.9, "epoch": 3})."""
    if current := session.current():
        current.report(update)


def save_predictions(metric: str, predictions: Iterable[float], **details: Any) -> None:
    """Keep the per-example results behind `heldout/<metric>`. See `Trial.save_predictions`."""
    if current := session.current():
        current.save_predictions(metric, predictions, **details)


def __getattr__(name: str) -> Any:
    if name != "TrainerCallback":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from trainables.reporting.trainer import TrainerCallback  # imports transformers

    return TrainerCallback
