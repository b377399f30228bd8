"""What the ledger holds: the layout of the table, and the trials."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from orchestrator.ledger.rounds import RoundPlan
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
    budget: int
    settings: Config  # the fixed ones, with defaults, by dotted key
    written: Config  # the fixed ones, nested, as the spec gave them
    limits: dict[str, list[int | float]] = {}  # how far each key with `widen` may go


class ArmLayout(BaseModel):
    name: str
    ablated: Config
    settings: Config
    studies: list[Study]
    group: str = ""  # arms are compared only within their group

    @property
    def label(self) -> str:
        return arm_label(self.group, self.name)


class Look(BaseModel):
    """What one comparison showed after some rounds, and what was decided."""

    rounds: int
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
    seeds: int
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
    settle: RoundPlan | None = None
    looks: dict[str, list[Look]] = {}  # while settling, by the label of each arm that is compared
    rounds: dict[str, int] = {}  # that those looks call for, by study

    def seeds_of(self, study_id: str) -> int:
        return self.rounds.get(study_id, self.settle.looks[0]) if self.settle else self.seeds

    def budgets(self) -> dict[str, int]:
        """Those that a user might raise after seeing the table, which the report then discloses."""
        budgets = {"trials": max(study.budget for _, study in self.studies().values())}
        return budgets | (
            {"rounds": self.settle.looks[-1]} if self.settle else {"seeds": self.seeds}
        )

    def open_arms(self) -> list[str]:
        return [arm for arm, looks in self.looks.items() if not (looks and looks[-1].stopped)]

    def studies(self) -> dict[str, tuple[ArmLayout, Study]]:
        """By id. Arms with equal settings share a study, which is listed under the first."""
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
    round: int = 0  # from 1 if it ran while settling
    environment: dict[str, str] = field(default_factory=dict)  # its code, versions and machine
    rejected: list[Config] = field(default_factory=list)  # the invalid points that it drew first
    rejection: str = ""  # why the last of them was invalid

    @property
    def finished(self) -> bool:
        return self.state != "running"
