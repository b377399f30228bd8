"""What the ledger holds: the layout of the table, and the trials."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from orchestrator.spec.model import Objective
from trainables.keys import Config


class StudyLayout(BaseModel):
    id: str
    part: str
    space: dict[str, dict[str, list[Any]]]
    budget: int
    settings: Config  # the fixed ones, with defaults, by dotted key
    written: Config  # the fixed ones, nested, as the spec gave them


class ArmLayout(BaseModel):
    name: str
    ablated: Config
    settings: Config
    studies: list[StudyLayout]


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

    def studies(self) -> dict[str, tuple[ArmLayout, StudyLayout]]:
        """By id. Arms with equal settings share a study, which is listed under the first."""
        found: dict[str, tuple[ArmLayout, StudyLayout]] = {}
        for arm in self.arms:
            for study in arm.studies:
                found.setdefault(study.id, (arm, study))
        return found


@dataclass
class TrialRecord:
    study: str
    phase: str  # search or replicate
    number: int  # within the study and phase, from 0
    seed: int
    params: Config
    winner: int = 0  # the id of the search trial that a replicate repeats, if there was a search
    id: int = 0  # given by the ledger, from 1
    state: str = "running"  # then complete, pruned, diverged or failed
    objective: float | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    rungs: dict[str, float] = field(default_factory=dict)  # its score wherever it was ranked
    notes: dict[str, str] = field(default_factory=dict)
    steps: int = 0  # reports so far
    error: str = ""
    seconds: float = 0.0
    started: float = 0.0
    ended: float | None = None

    @property
    def finished(self) -> bool:
        return self.state != "running"
