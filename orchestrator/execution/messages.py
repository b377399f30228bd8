"""What passes between the driver and a worker."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from orchestrator.execution.project_copy import ProjectCopy
from orchestrator.execution.storage import Storage
from orchestrator.spec.durations import parse_duration
from trainables.contract import FetchedConfig, Job, Mode, Phase, SavedPredictions
from trainables.trainable import Trainable
from trainables.updates import Update

if TYPE_CHECKING:
    from orchestrator.spec.load import LoadedSpec


@dataclass(frozen=True, repr=False)
class WorkerSetup:
    """The same for all work of a sweep, but for its share of cores and GPUs."""

    trainable: Trainable
    storage: Storage
    metric: str
    mode: Mode
    cpus: int
    reuse: bool  # whether a trial's process also runs the next
    trial_seconds: float
    project: ProjectCopy | None = None  # where workers may not see the driver's disk
    gpus: float = 0.0

    @classmethod
    def of(cls, loaded: "LoadedSpec", storage: Storage, cpus: int) -> "WorkerSetup":
        spec, trainable = loaded.spec, loaded.trainable
        reuse = trainable.is_built_in if spec.reuse is None else spec.reuse
        seconds = parse_duration(spec.trial_time_limit) if spec.trial_time_limit else math.inf
        goal = spec.objective
        return cls(trainable, storage, goal.metric, goal.mode, cpus, reuse, seconds)

    def seconds_for(self, work: "Work") -> float:
        return math.inf if work.phase == "prepare" else self.trial_seconds


@dataclass(frozen=True, repr=False)
class Work:
    """A trial, or with the phase `prepare` a job that trials share."""

    id: int  # of the trial, or the job's index
    phase: Phase
    config: FetchedConfig | Job
    seed: int = 0
    prepared: dict[str, str] = field(default_factory=dict)  # the notes of the shared jobs


@dataclass(frozen=True, repr=False)
class Order:
    """Work as a worker of a cluster gets it."""

    setup: WorkerSetup
    work: Work
    resources: dict[str, float]  # what the worker holds
    variables: dict[str, str]  # for its environment


@dataclass(repr=False)
class Reply:
    """What a worker did since it was last asked."""

    updates: list[Update] = field(default_factory=list)
    waits: bool = False  # until it hears whether to go on
    done: bool = False
    error: str = ""  # of the trainable
    lost: str = ""  # why it ended through no error of the trainable, and may be tried again
    crowded: bool = False  # lost for want of room on a shared GPU, which is not held against it
    timed_out: bool = False
    disk_full: bool = False
    checkpointed: bool = False
    has_weights: bool = False
    seconds: float = 0.0
    log: bytes = b""
    notes: dict[str, str] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)
    predictions: dict[str, SavedPredictions] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # see FileUse.news
    libraries: list[str] = field(default_factory=list)  # to load in advance for later trials

    @property
    def ended(self) -> bool:
        return self.done or bool(self.lost)

    def add(self, later: "Reply") -> None:
        """Only the last of several replies can wait or end, so it has all but their updates."""
        self.updates += later.updates
        kept = {"updates": self.updates, "log": self.log + later.log}
        vars(self).update(vars(later) | kept | {"notes": self.notes | later.notes})
