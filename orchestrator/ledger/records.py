"""What the ledger holds: the layout of the table, and the trials."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from orchestrator.ledger.series import Question, Version
from orchestrator.spec.arms import arm_label
from orchestrator.spec.model import Objective
from orchestrator.spec.table_style import TableStyle
from trainables.contract import Mode, Phase, State
from trainables.keys import Config


class Study(BaseModel):
    """One search, and the replicates of its winner."""

    id: str
    part: str
    space: dict[str, dict[str, Any]]
    budget: int  # the trials of its first search
    settings: Config  # the fixed ones, with defaults, by dotted key
    written: Config  # the fixed ones, nested, as the spec gave them
    limits: dict[str, list[int | float]] = {}  # how far each key with `widen` may go
    appeal: int = 0  # the length of its search after a whole appeal; 0 if it cannot appeal
    narrower: list[dict[str, dict[str, Any]]] = []  # its spaces before the user made them wider
    void: int = 0  # trials of appeals in those spaces, which do not count towards a new one


class ArmLayout(BaseModel):
    name: str
    ablated: Config
    settings: Config
    studies: list[Study]
    group: str = ""  # arms are compared only within their group
    version: Version | None = None  # of the code, with `versions` or in a series

    @property
    def label(self) -> str:
        return arm_label(self.group, self.name)


@dataclass(frozen=True)
class Effort:
    """How much a study has been asked to run so far."""

    trials: int  # the length of its search, without the trials in widened ranges
    seeds: int
    cut: int | None = None  # the time budget has ended its search after so many trials
    numbers: tuple[int, ...] | None = None  # of its replicates, where they are not the first ones


@dataclass(frozen=True)
class Look:
    """What a comparison showed when a sweep that is settling last looked at it."""

    seeds: int
    delta: float
    low: float
    high: float
    verdict: str
    stopped: str  # empty if it goes on


class Layout(BaseModel):
    """The latest spec, as far as is needed to read the ledger without that spec."""

    name: str
    arms: list[ArmLayout]
    baseline: str  # a name that every group has
    objective: Objective
    seeds: int  # that each study begins with
    most_seeds: int
    design: str
    sampler: str
    pruner: str
    notices: list[str]
    references: dict[str, dict[str, float]]
    command: str
    named_seeds: list[int] = []  # if the spec lists them; `seeds` is then their count
    directions: dict[str, Mode] = {}  # the spec's `metrics`
    table: TableStyle = TableStyle()
    across: dict[str, Config] = {}  # each group's values, by its name
    data_dir: str | None = None  # as it was given
    margin: float = 0.0  # 0 unless the sweep is settling
    time_budget: float | None = None  # in seconds
    efforts: dict[str, Effort] = {}  # by study, once it has been asked for more than at first
    is_concluded: bool = False  # no more will be asked of any study
    looks: dict[str, Look] = {}  # while settling, by the label of each arm that is compared
    # Format 2 settled a sweep in rounds of repeated searches. Until such a sweep runs more trials,
    # its table is made of the trials with these ids, and its verdicts are those of `looks`.
    rounds: list[int] | None = None
    # In a series, every version that has been judged is an arm, and this is what was asked last.
    question: Question | None = None

    @property
    def active_arms(self) -> list[ArmLayout]:
        """The arms that may run trials."""
        asked = self.question and (self.question.baseline, self.question.candidate)
        return [arm for arm in self.arms if not asked or arm.name in asked]

    def effort_of(self, study: Study) -> Effort:
        return self.efforts.get(study.id) or Effort(study.budget, self.seeds)

    def may_add_seeds(self, effort: Effort) -> bool:
        return bool(self.question) or effort.seeds < self.most_seeds

    def budgets(self) -> dict[str, int]:
        """Return the limits that a user might raise after seeing the table, which the report then
        discloses. Settling allows for any number of seeds."""
        budgets = {"trials": max(study.budget for _, study in self.studies().values())}
        return budgets if self.margin else budgets | {"seeds": self.most_seeds}

    def studies(self) -> dict[str, tuple[ArmLayout, Study]]:
        """Return each study by its id. One that arms with equal settings share has the first
        arm."""
        found: dict[str, tuple[ArmLayout, Study]] = {}
        for arm in self.arms:
            for study in arm.studies:
                found.setdefault(study.id, (arm, study))
        return found


@dataclass
class TrialRecord:
    study: str
    phase: Phase
    number: int  # within the study and phase, from 0; see `replicate_numbers` for named seeds
    seed: int
    params: Config
    winner: int = 0  # the id of the search trial that it repeats, or whose range it widens
    id: int = 0  # given by the ledger, from 1
    state: State = "running"
    objective: float | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    rungs: dict[str, float] = field(default_factory=dict)  # its score wherever it was ranked
    notes: dict[str, str] = field(default_factory=dict)
    steps: int = 0  # updates so far
    error: str = ""
    seconds: float = 0.0
    started: float = 0.0
    ended: float | None = None
    round: int = 0  # see `Layout.rounds`; a new search uses only the trials of round 0
    environment: dict[str, str] = field(default_factory=dict)  # its code, versions and machine
    rejected: list[Config] = field(default_factory=list)  # the invalid points that it drew first
    rejection: str = ""  # why the last of them was invalid

    @property
    def finished(self) -> bool:
        return self.state != "running"
