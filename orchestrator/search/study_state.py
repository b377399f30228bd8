"""Where each study stands: pure functions of the layout and the ledger's trials."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from orchestrator.ledger.records import ArmLayout, Layout, StudyLayout, TrialRecord


def best(trials: Iterable[TrialRecord], mode: str, state: str = "complete") -> TrialRecord | None:
    """A tie goes to the earlier trial, whichever finished first."""
    sign = -1 if mode == "max" else 1
    ranked = [trial for trial in trials if trial.state == state and trial.objective is not None]
    return min(ranked, key=lambda t: (sign * (t.objective or 0.0), t.number), default=None)


@dataclass
class Standing:
    arm: ArmLayout
    study: StudyLayout
    seeds: int
    mode: str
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
        """A pruned trial leads only if every trial that outlived it came to grief."""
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

    def next_missing(self, active: Iterable[int]) -> tuple[str, int] | None:
        """The phase and number of a trial that is neither finished nor active, and can start."""
        if self.searching:
            phase, trials, wanted = "search", self.search, self.study.budget
        elif self.winner_id is not None:
            phase, trials, wanted = "replicate", self.replicates, self.seeds
        else:
            return None
        taken = {trial.number for trial in trials if trial.finished or trial.id in active}
        return next(((phase, number) for number in range(wanted) if number not in taken), None)

    def weights_to_keep(self) -> set[int]:
        """The best replicate's. An earlier winner keeps its best too, since it is the winner
        again if the budget goes back."""
        by_winner = defaultdict(list)
        for trial in self.trials:
            if trial.phase == "replicate":
                by_winner[trial.winner].append(trial)
        kept = [best(trials, self.mode) for trials in by_winner.values()]
        return {trial.id for trial in [self.best_replicate, *kept] if trial}


def standings(layout: Layout, trials: Sequence[TrialRecord]) -> dict[str, Standing]:
    """By study id."""
    by_study = defaultdict(list)
    for trial in trials:
        by_study[trial.study].append(trial)
    return {
        study_id: Standing(arm, study, layout.seeds, layout.objective.mode, by_study[study_id])
        for study_id, (arm, study) in layout.studies().items()
    }
