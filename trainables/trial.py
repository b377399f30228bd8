"""The optional third parameter of a trainable."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from trainables.cache import Cache
from trainables.contract import Mode, Phase, SavedExamples, SavedPredictions
from trainables.folders import empty_folder


@dataclass
class Trial:
    """What a trial may know of its sweep, and where it puts what should outlive it."""

    folder: Path  # scratch space, removed when the trial ends
    phase: Phase = "replicate"
    metric: str = "overall"  # the trial is judged by val/<metric> ...
    mode: Mode = "max"  # ... which is better when larger ("max") or smaller ("min")
    cpus: int = 1
    shared: Cache = field(default_factory=Cache)
    checkpoint: Path | None = None  # the folder to continue from, after an interruption
    notes: dict[str, str] = field(default_factory=dict)  # recorded with the trial, e.g. device
    predictions: dict[str, SavedPredictions] = field(default_factory=dict)
    gpus: float = 0.0  # its share of a GPU
    prepared: dict[str, str] = field(default_factory=dict)  # the notes of the shared jobs
    # Lists the files that it has written into its copy of the project, by their names in out/.
    written: Callable[[], dict[str, Path]] = dict

    def new_checkpoint(self) -> Path:
        """Return an empty folder to save into. It becomes the checkpoint at the next `yield`,
        so it should hold the state from which the code after that `yield` continues."""
        return empty_folder(self.folder / "checkpoint")

    def new_weights(self) -> Path:
        """Return an empty folder for the chosen model. It is kept for each arm's best replicate."""
        return empty_folder(self.folder / "weights")

    def save_predictions(
        self,
        metric: str,
        predictions: Iterable[Any],
        *,
        scorer: str = "mean",
        labels: Iterable[Any] | None = None,
        texts: Sequence[Sequence[str]] = (),
        classes: Sequence[str] = (),
        groups: Iterable[int] | None = None,
        facts: Mapping[str, Any] | None = None,
    ) -> None:
        """Keep the per-example results behind the reported score `metric`.

        Classes are given as indices into `classes` or, for a multilabel scorer, as a 0 or 1 for
        each of them. `texts` holds one or two columns. Examples
        with the same number in `groups` are not independent of each other. The scorer "mean"
        averages the predictions themselves. `trainables.facts.Facts` lists the keys of `facts`.
        """
        from trainables.data.metrics import SCORERS  # late, as it imports numpy

        if scorer not in SCORERS:
            raise ValueError(f"scorer must be one of {', '.join(SCORERS)}, not {scorer!r}")
        if labels is None and scorer != "mean":
            raise ValueError(f"the scorer {scorer} needs labels")
        read: Callable[[Any], Any] = float
        if SCORERS[scorer].of_sets:
            read = partial(_flags, count=len(classes))
        values = [read(value) for value in predictions]
        examples: SavedExamples = {
            "scorer": scorer,
            "size": len(values),
            "labels": None if labels is None else [read(label) for label in labels],
            "texts": [[str(text) for text in column] for column in texts],
            "classes": [str(name) for name in classes],
            "groups": None if groups is None else [int(group) for group in groups],
        }
        columns: list[Any] = [examples["labels"], examples["groups"], *examples["texts"]]
        if any(column is not None and len(column) != len(values) for column in columns):
            raise ValueError(f"{metric}: labels, texts and groups need one entry per prediction")
        self.predictions[metric] = {
            "examples": examples,
            "values": values,
            "facts": dict(facts or {}),
        }


def _flags(row: Iterable[float], count: int) -> list[int]:
    flags = [float(flag) for flag in row]
    if len(flags) != count or not set(flags) <= {0, 1}:
        raise ValueError("a multilabel row needs a 0 or a 1 for each entry of `classes`")
    return [int(flag) for flag in flags]
