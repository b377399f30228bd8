"""Where each study stands: pure functions of the layout and the ledger's trials."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from orchestrator.ledger.records import ArmLayout, Layout, Study, TrialRecord
from trainables.contract import Mode, Phase, State


def best(
    trials: Iterable[TrialRecord], mode: Mode, state: State = "complete"
) -> TrialRecord | None:
    """A tie goes to the earlier trial, whichever finished first."""
    sign = -1 if mode == "max" else 1
    ranked = [trial for trial in trials if trial.state == state and trial.objective is not None]
    return min(ranked, key=lambda t: (sign * (t.objective or 0.0), t.number), default=None)


@dataclass
class StudyState:
    arm: ArmLayout
    study: Study
    seeds: int
    mode: Mode
    trials: list[TrialRecord] = field(default_factory=list)

    @property
    def name(self) -> str:
        return f"{self.arm.name} [{self.study.part}]" if self.study.part else self.arm.name

    @property
    def search(self) -> list[TrialRecord]:
        return [t for t in self.trials if t.phase == "search" and t.number < self.study.budget]

    @property
    def searching(self) -> bool:
        return sum(trial.finished for trial in self.search) < self.study.budget

    @property
    def leader(self) -> TrialRecord | None:
        """A pruned trial leads only if every trial that ran longer failed or diverged."""
        return best(self.search, self.mode) or best(self.search, self.mode, "pruned")

    @property
    def winner_id(self) -> int | None:
        """0 with nothing to search; None while the search runs, or if it found nothing."""
        if not self.study.budget:
            return 0
        leader = None if self.searching else self.leader
        return leader.id if leader else None

    @property
    def replicates(self) -> list[TrialRecord]:
        winner = self.winner_id
        own = (t for t in self.trials if t.phase == "replicate" and t.winner == winner)
        return sorted((t for t in own if t.number < self.seeds), key=lambda t: t.number)

    @property
    def best_replicate(self) -> TrialRecord | None:
        return best(self.replicates, self.mode)

    def finished(self) -> list[TrialRecord]:
        return [trial for trial in [*self.search, *self.replicates] if trial.finished]

    def planned(self) -> int:
        hopeless = not self.searching and self.winner_id is None
        return self.study.budget + (0 if hopeless else self.seeds)

    def next_missing(self, active: Iterable[int]) -> tuple[Phase, int] | None:
        """The phase and number of a trial that is neither finished nor active, and can start."""
        phase: Phase
        if self.searching:
            phase, trials, wanted = "search", self.search, self.study.budget
        elif self.winner_id is not None:
            phase, trials, wanted = "replicate", self.replicates, self.seeds
        else:
            return None
        taken = {trial.number for trial in trials if trial.finished or trial.id in active}
        return next(((phase, number) for number in range(wanted) if number not in taken), None)

    def with_weights(self) -> dict[int, TrialRecord]:
        """By winner, the replicate whose weights are kept: the best that it has ever had. So
        there is one whenever `trials` or `seeds` go back to an earlier number."""
        own = [trial for trial in self.trials if trial.phase == "replicate"]
        found = (
            best([t for t in own if t.winner == w], self.mode) for w in {t.winner for t in own}
        )
        return {trial.winner: trial for trial in found if trial}


def trials_done(studies: Collection[StudyState]) -> tuple[int, int]:
    return sum(len(each.finished()) for each in studies), sum(each.planned() for each in studies)


def study_states(layout: Layout, trials: Sequence[TrialRecord]) -> dict[str, StudyState]:
    """By study id."""
    by_study = defaultdict(list)
    for trial in trials:
        by_study[trial.study].append(trial)
    return {
        study_id: StudyState(arm, study, layout.seeds, layout.objective.mode, by_study[study_id])
        for study_id, (arm, study) in layout.studies().items()
    }
