"""The types that pass between a trainable and a sweep. hooks.py has the functions."""

from typing import Any, Literal, NewType, NotRequired, TypedDict

Phase = Literal["prepare", "search", "replicate"]
State = Literal["running", "complete", "pruned", "diverged", "failed", "invalid"]
Mode = Literal["max", "min"]

# A trainable chooses its own keys, so these types say only how far a config has come.
WrittenConfig = NewType("WrittenConfig", dict[str, Any])  # as the spec gives it
CheckedConfig = NewType("CheckedConfig", dict[str, Any])  # valid, and with its defaults
FetchedConfig = NewType("FetchedConfig", dict[str, Any])  # with each input file as a Path

RUNGS = (1 / 8, 1 / 4, 1 / 2)  # the progress within a stage at which trials are ranked


class Job(TypedDict):
    """A piece of work that trials share. A trainable adds the keys that it needs."""

    size: NotRequired[int]  # its weight in the progress bar
    gpu: NotRequired[float]  # the share of a GPU that it needs


class SavedExamples(TypedDict):
    """The rows behind a held-out score. See `Trial.save_predictions`."""

    scorer: str
    size: int
    labels: list[float] | list[list[int]] | None
    texts: list[list[str]]
    classes: list[str]
    groups: list[int] | None


class SavedPredictions(TypedDict):
    examples: SavedExamples
    values: list[float] | list[list[int]]
    facts: dict[str, Any]


class CostEstimate(TypedDict):
    """What `orchestrate plan` shows. Each list of numbers has an entry per config."""

    trial_seconds: list[float]  # a search trial that is not pruned
    replicate_seconds: list[float]
    weights_bytes: list[int]
    checkpoint_bytes: list[int]
    stage_bytes: NotRequired[list[int]]  # what each trial may add to the shared cache
    shared_seconds: float
    shared_bytes: int
    shared: list[str]  # sentences on the work that trials share
    data: list[dict[str, Any]]  # task, split, rows and labels
