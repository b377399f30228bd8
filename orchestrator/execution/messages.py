"""What passes between the driver and a worker."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from orchestrator.execution.shipping import Shipped
from orchestrator.execution.storage import Storage
from trainables.interface import Report, Trainable
from trainables.keys import Config


@dataclass(frozen=True, repr=False)
class Workshop:
    """The same for all work of a sweep."""

    trainable: Trainable
    code: Shipped | None  # the user's trainable, where workers cannot see the driver's disk
    folder: Path  # the spec's, and the working folder wherever it exists
    storage: Storage
    metric: str
    mode: str
    cpus: int


@dataclass(frozen=True, repr=False)
class Work:
    """A trial, or with the phase `prepare` a job that trials share."""

    workshop: Workshop
    id: int  # of the trial, or the job's index
    phase: str
    config: Config
    seed: int = 0


@dataclass(repr=False)
class Step:
    """What a worker did since it was last asked."""

    reports: list[Report] = field(default_factory=list)  # several only on return to a checkpoint
    done: bool = False
    error: str = ""
    disk_full: bool = False
    checkpointed: bool = False
    has_weights: bool = False
    seconds: float = 0.0
    log: bytes = b""
    notes: dict[str, str] = field(default_factory=dict)
    predictions: dict[str, dict[str, Any]] = field(default_factory=dict)


def is_disk_full(error: BaseException) -> bool:
    """By the message, since torch, safetensors and SQLite each wrap it in a type of their own."""
    signs = ("No space left on device", "Disk quota exceeded", "database or disk is full")
    return any(sign in str(error) for sign in signs)
