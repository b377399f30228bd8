"""All that a report is made from: a sweep's arms, their studies, and the finished trials."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from orchestrator.ledger.gpu_use import GpuUse
from orchestrator.ledger.records import Look
from orchestrator.ledger.series import Version
from orchestrator.spec.arms import arm_label
from orchestrator.spec.table_style import TableStyle
from orchestrator.verdicts.looks import Looks
from trainables.contract import Mode, Phase, State
from trainables.facts import Facts


@dataclass(frozen=True, eq=False)
class EvaluationSet:
    """The rows on which a metric was scored. Equal digests mean the same rows and scorer."""

    digest: str
    scorer: str  # a key of SCORERS
    labels: np.ndarray | None  # floats: indices into `classes`, or similarities
    texts: Sequence[Sequence[str]] = ()  # no, one or two columns
    classes: Sequence[str] = ()
    clusters: np.ndarray | None = None  # rows with the same number are not independent


@dataclass(frozen=True, eq=False)
class Predictions:
    examples: EvaluationSet
    values: np.ndarray
    facts: Facts = field(default_factory=Facts)


@dataclass(frozen=True)
class TrialResult:
    """A finished trial."""

    id: str
    phase: Phase
    number: int  # k-th search trial or k-th seed, from 0
    seed: int
    state: State
    objective: float | None  # on val
    seconds: float
    error: str = ""
    params: Mapping[str, Any] = field(default_factory=dict)  # the searched keys' values
    metrics: Mapping[str, float] = field(default_factory=dict)  # val/sst, heldout/sst, train/loss
    # Every update in order: its metrics, `stage` ("" if none) and, if given, `progress`.
    curve: Sequence[Mapping[str, Any]] = ()
    predictions: Mapping[str, Predictions] = field(default_factory=dict)  # by metric, as "sst"
    notes: Mapping[str, str] = field(default_factory=dict)  # such as device and precision
    # What it ran on: Python, package versions, the git commit, hardware and the code's digest.
    environment: Mapping[str, str] = field(default_factory=dict)
    round: int = 0  # from 1 in a sweep that an earlier release settled in rounds


@dataclass(frozen=True)
class StudyResult:
    """One search and the replicates of its winner."""

    id: str
    part: str  # the task's name if the arm trains one model per task, else ""
    space: Mapping[str, Mapping[str, Any]]  # {"frozen.lr": {"loguniform": [1e-4, 0.1]}}
    budget: int  # trials planned for the first search; 0 with nothing to search
    winner: Mapping[str, Any] | None  # None while the search runs, or if no trial completed
    search: Sequence[TrialResult] = ()
    replicates: Sequence[TrialResult] = ()  # of the winner, in any state
    superseded: Sequence[TrialResult] = ()  # of an earlier winner or budget: in no table
    seeds: int = 0  # replicates that are wanted so far
    length: int = 0  # finished trials of its first search and its appeal
    appeal: int = 0  # that length after a whole appeal; 0 if it cannot appeal
    exhaustive: bool = False  # the search tries every point of its space
    searching: bool = False  # a search has trials left, perhaps only in a range that it widened
    written: Mapping[str, Any] = field(default_factory=dict)  # its fixed settings, as in the spec
    # The first range of each key that `widen`, or an edit of the spec, has extended to `space`.
    widened: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    @property
    def trials(self) -> list[TrialResult]:
        return [*self.search, *self.replicates]


@dataclass(frozen=True)
class ArmResult:
    """A row of the table. With several studies, replicates with one seed together make one
    result, and a metric that several of them report (`overall`) is their mean."""

    name: str
    ablated: Mapping[str, Any]  # its values of the `ablate` keys; empty for an entry of `arms`
    settings: Mapping[str, Any]  # all fixed settings, by dotted key
    studies: Sequence[StudyResult]
    runs_url: str = ""  # its runs in the MLflow UI
    group: str = ""  # its name is its own, and it is compared, only within this
    cautions: Mapping[str, Sequence[str]] = field(default_factory=dict)  # from compare, by flag
    # From compare, by metric: the variance that choosing its settings adds.
    luck: Mapping[str, float] = field(default_factory=dict)
    version: Version | None = None  # of the code, with its changes against the baseline

    @property
    def label(self) -> str:
        return arm_label(self.group, self.name)


@dataclass(frozen=True)
class Results:
    name: str
    arms: Sequence[ArmResult]
    baseline: str
    metric: str = "overall"  # the objective
    mode: Mode = "max"
    seeds: int = 1  # the most replicates that a study has been asked for
    design: str = "grid"  # or one_at_a_time
    sampler: str = "tpe"
    pruner: str = "asha"
    notices: Sequence[str] = ()  # for the top of the report: sample data, --quick
    earlier_seeds: Sequence[int] = ()  # smaller seed counts at which the sweep had finished before
    earlier_trials: Sequence[int] = ()  # the same for the budget of each search
    looks: Looks | None = None  # without them there is one look, at whatever seeds there are
    # Only of a sweep that was settled in rounds, whose verdicts are kept. By the arms' labels.
    stored_looks: Mapping[str, Look] | None = None
    references: Mapping[str, Mapping[str, float]] = field(default_factory=dict)  # row -> metric
    command: str = ""  # reproduces the sweep
    wall_seconds: float = 0.0
    shared_seconds: float = 0.0  # spent on work that trials share, such as the encoder pass
    gpu_use: GpuUse = field(default_factory=GpuUse)  # empty where nothing was measured
    gpu_advice: str = ""
    directions: Mapping[str, Mode] = field(default_factory=dict)  # declared, by metric
    sources: Sequence[str] = ()  # of runs that were made elsewhere, and not by one sweep
    quote_texts: bool = True  # if false, the error analysis gives row numbers in place of texts
    table: TableStyle = field(default_factory=TableStyle)
    across: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # group -> its values
    # Set by `groups`. The error rate is split evenly, so each group gets 1 / group_count of it.
    group: str = ""
    group_count: int = 1

    @property
    def settle(self) -> Looks | None:
        """The looks of a sweep that is settling."""
        return self.looks if self.looks and self.looks.margin else None

    def groups(self) -> list["Results"]:
        """Return each group as a sweep of its own. Arms are compared only within one of these."""
        names = dict.fromkeys(arm.group for arm in self.arms)
        if self.group or not any(names):
            return [self]
        return [
            replace(
                self,
                arms=[arm for arm in self.arms if arm.group == name],
                group=name,
                group_count=len(names),
            )
            for name in names
        ]

    def without_links(self) -> "Results":
        """Return the same results, with no arm linked to its runs in MLflow."""
        return replace(self, arms=[replace(arm, runs_url="") for arm in self.arms])
