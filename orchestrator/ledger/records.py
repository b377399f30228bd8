"""What the ledger holds: the layout of the table, and the trials."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from orchestrator.spec.model import Objective
from trainables.contract import Phase, State
from trainables.keys import Config


class Study(BaseModel):
    """One search, and the replicates of its winner."""

    id: str
    part: str
    space: dict[str, dict[str, Any]]
    budget: int
    settings: Config  # the fixed ones, with defaults, by dotted key
    written: Config  # the fixed ones, nested, as the spec gave them


class ArmLayout(BaseModel):
    name: str
    ablated: Config
    settings: Config
    studies: list[Study]
    group: str = ""  # arms are compared only within their group


class Layout(BaseModel):
    """The latest spec, as far as is needed to read the ledger without that spec."""

    name: str
    arms: list[ArmLayout]
    baseline: str
    objective: Objective
    seeds: int
    design: str
    sampler: str
    pruner: str
    notices: list[str]
    references: dict[str, dict[str, float]]
    command: str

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
    number: int  # within the study and phase, from 0
    seed: int
    params: Config
    winner: int = 0  # the id of the search trial that a replicate repeats, if there was a search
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
    round: int = 0  # a study may repeat its search and replicates, and 0 is the first time
    environment: dict[str, str] = field(default_factory=dict)  # its code, versions and machine

    @property
    def finished(self) -> bool:
        return self.state != "running"
