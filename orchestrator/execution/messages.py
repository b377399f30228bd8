"""What passes between the driver and a worker."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.execution.shipping import Shipped
from orchestrator.execution.storage import Storage
from orchestrator.spec.durations import parse_duration
from trainables.contract import FetchedConfig, Job, Mode, Phase, SavedPredictions
from trainables.trainable import Trainable
from trainables.updates import Update

if TYPE_CHECKING:
    from orchestrator.spec.load import LoadedSpec


@dataclass(frozen=True, repr=False)
class WorkerSetup:
    """What all work of a sweep has in common. Only the cores and GPUs may differ."""

    trainable: Trainable
    storage: Storage
    metric: str
    mode: Mode
    cpus: int
    reuse: bool  # whether a trial's process also runs the next
    trial_seconds: float
    gpus: float = 0.0
    share: Sequence[Path] = ()  # the paths that all trials use in place

    @classmethod
    def of(cls, loaded: "LoadedSpec", storage: Storage, cpus: int) -> "WorkerSetup":
        spec, trainable = loaded.spec, loaded.trainable
        reuse = trainable.is_built_in if spec.reuse is None else spec.reuse
        seconds = parse_duration(spec.trial_time_limit) if spec.trial_time_limit else math.inf
        goal, share = spec.objective, [Path(name) for name in spec.share]
        return cls(trainable, storage, goal.metric, goal.mode, cpus, reuse, seconds, share=share)

    def seconds_for(self, work: "Work") -> float:
        return math.inf if work.phase == "prepare" else self.trial_seconds


@dataclass(frozen=True, repr=False)
class CopyOrder:
    """Tells a worker which copy of a user's project a trial gets. Names are the snapshot's."""

    id: str  # the same for all work that can use the same copy, one after another
    description: Path | Shipped  # the Snapshot, as JSON
    archive: Path | Shipped
    named: Sequence[str]  # the files and folders that the spec names
    data: Shipped | None = None  # their data, for a node that lacks it
    without: Sequence[str] = ()  # old outputs
    needed: Sequence[str] = ()  # what is known not to be an old output
    is_tried: bool = False  # whether some of `without` may prove to be needed
    blocks_writes: bool = True  # by Landlock
    lists_reads: bool = False  # of all files, and not only of the untracked ones


@dataclass(frozen=True)
class InSnapshot:
    """Stands for an input `Path` of which each copy has its own."""

    name: str


@dataclass(frozen=True, repr=False)
class Work:
    """A trial, or with the phase `prepare` a job that trials share."""

    id: int  # of the trial, or the job's index
    phase: Phase
    config: FetchedConfig | Job
    seed: int = 0
    prepared: dict[str, str] = field(default_factory=dict)  # the notes of the shared jobs
    copy: CopyOrder | None = None  # minBERT needs none


@dataclass(frozen=True, repr=False)
class Order:
    """A piece of work with all that a cluster's worker needs to run it."""

    setup: WorkerSetup
    work: Work
    resources: dict[str, float]  # what the worker holds
    variables: dict[str, str]  # for its environment


@dataclass(repr=False)
class FileFacts:
    """What a trial's copy of the project shows of it. Most is known only once it is done."""

    old: dict[str, str] = field(default_factory=dict)  # what it may have resumed from, and how
    misses_inputs: bool = False  # it failed or diverged as it was tried without such files
    was_hindered: bool = False  # Landlock refused it something outside the project
    is_redirected: bool = True  # False if no Python of its command had its imports led to the copy
    refused: set[str] = field(default_factory=set)  # the data that it was not allowed to write
    patterns: set[str] = field(default_factory=set)  # of the names that it wrote
    folders: set[str] = field(default_factory=set)  # that it wrote in
    large: dict[str, tuple[int, str]] = field(default_factory=dict)  # files that it wrote
    read: set[str] | None = None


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
    libraries: list[str] = field(default_factory=list)  # to load in advance for later trials
    files: FileFacts = field(default_factory=FileFacts)

    @property
    def ended(self) -> bool:
        return self.done or bool(self.lost)

    @property
    def is_void(self) -> bool:
        """Whether the trial is not to go on, and nothing that it wrote is to be kept."""
        files = self.files
        return bool(
            files.old or files.misses_inputs or files.was_hindered or "invalid" in self.notes
        )

    def add(self, later: "Reply") -> None:
        """Merge in a later reply. Updates, output and notes add up; the rest is replaced."""
        self.updates += later.updates
        kept = {"updates": self.updates, "log": self.log + later.log}
        vars(self).update(vars(later) | kept | {"notes": self.notes | later.notes})
