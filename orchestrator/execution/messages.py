"""What passes between the driver and a worker."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.execution.shipping import Shipped
from orchestrator.execution.storage import Storage
from trainables.contract import FetchedConfig, Job, Mode, Phase, SavedPredictions
from trainables.trainable import Trainable
from trainables.updates import Update

if TYPE_CHECKING:
    from orchestrator.spec.load import LoadedSpec


@dataclass(frozen=True, repr=False)
class WorkerSetup:
    """The same for all work of a sweep."""

    trainable: Trainable
    code: Shipped | None  # the user's trainable, where workers cannot see the driver's disk
    folder: Path  # the spec's, and the working folder wherever it exists
    storage: Storage
    metric: str
    mode: Mode
    cpus: int

    @classmethod
    def of(cls, loaded: "LoadedSpec", storage: Storage, cpus: int) -> "WorkerSetup":
        goal = loaded.spec.objective
        return cls(loaded.trainable, None, loaded.folder, storage, goal.metric, goal.mode, cpus)


@dataclass(frozen=True, repr=False)
class Work:
    """A trial, or with the phase `prepare` a job that trials share."""

    id: int  # of the trial, or the job's index
    phase: Phase
    config: FetchedConfig | Job
    seed: int = 0


@dataclass(repr=False)
class Reply:
    """What a worker did since it was last asked."""

    updates: list[Update] = field(default_factory=list)  # several only on return to a checkpoint
    done: bool = False
    error: str = ""
    disk_full: bool = False
    checkpointed: bool = False
    has_weights: bool = False
    seconds: float = 0.0
    log: bytes = b""
    notes: dict[str, str] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)
    predictions: dict[str, SavedPredictions] = field(default_factory=dict)
