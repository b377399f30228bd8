"""Where each study stands: pure functions of the layout and the ledger's trials."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from orchestrator.ledger.records import ArmLayout, Layout, Study, TrialRecord
from orchestrator.search.search_state import SearchState, best
from orchestrator.search.seeds import replicate_numbers
from trainables.contract import Mode


@dataclass
class StudyState:
    arm: ArmLayout
    study: Study
    seeds: int  # while settling, the rounds that are wanted so far: each has one seed
    mode: Mode
    settling: bool = False
    trials: list[TrialRecord] = field(default_factory=list)
    named_seeds: Sequence[int] = ()
    _known: tuple[object, list[SearchState]] = (None, [])  # and the trials' states at the time

    @property
    def numbers(self) -> Sequence[int]:
        """Of the replicates that it should have."""
        return replicate_numbers(self.seeds, self.named_seeds)

    @property
    def name(self) -> str:
        return f"{self.arm.label} [{self.study.part}]" if self.study.part else self.arm.label

    def searches(self) -> list[SearchState]:
        """One, or while settling one for each round."""
        if (now := (self.seeds, [trial.state for trial in self.trials])) != self._known[0]:
            self._known = now, self._searches()
        return self._known[1]

    def _searches(self) -> list[SearchState]:
        usable = defaultdict(list)
        for trial in self.trials:
            usable[trial.round if trial.phase == "search" else None].append(trial)
        replicates = usable[None]
        if not self.settling:
            return [SearchState.of(self.study, self.mode, 0, self.numbers, usable[0] + replicates)]
        # Round 1 has the seeds of the ordinary search. Up to the first trial that was pruned, that
        # search is what round 1 would be, so those trials are not run again.
        pruned = [trial.number for trial in usable[0] if trial.state == "pruned"]
        usable[1][:0] = [t for t in usable[0] if not pruned or t.number < min(pruned)]
        return [
            SearchState.of(
                self.study, self.mode, n + 1, range(n, n + 1), usable[n + 1] + replicates
            )
            for n in range(self.seeds)
        ]

    @property
    def search(self) -> list[TrialRecord]:
        return [trial for each in self.searches() for trial in each.trials("search")]

    @property
    def replicates(self) -> list[TrialRecord]:
        return [trial for each in self.searches() for trial in each.trials("replicate")]

    @property
    def leader(self) -> TrialRecord | None:
        return best((each.leader for each in self.searches() if each.leader), self.mode)

    @property
    def best_replicate(self) -> TrialRecord | None:
        return best(self.replicates, self.mode)

    def finished(self) -> list[TrialRecord]:
        slots = (slot for each in self.searches() for slot in each.slots)
        return [slot.trial for slot in slots if slot.trial and slot.trial.finished]

    def planned(self) -> int:
        return sum(each.planned for each in self.searches())

    def missing_search_trials(self) -> int:
        return sum(slot.phase == "search" for each in self.searches() for slot in each.missing())

    def is_done(self) -> bool:
        return not any(each.missing() for each in self.searches())

    def rounds_done(self) -> int:
        """Without a gap, from the first."""
        unfinished = (each.round - 1 for each in self.searches() if each.missing())
        return next(unfinished, self.seeds) if self.settling else 0

    def with_weights(self) -> dict[int, TrialRecord]:
        """The replicates whose weights are kept: the best that each winner has ever had, and one
        for all rounds. So there is one when `trials` or `seeds` go back to an earlier number."""
        rivals = defaultdict(list)
        for trial in self.trials:
            if trial.phase == "replicate":
                rivals[_weights_key(trial)].append(trial)
        return {key: kept for key, each in rivals.items() if (kept := best(each, self.mode))}

    def to_export(self) -> TrialRecord | None:
        kept, keys = self.with_weights(), {_weights_key(trial) for trial in self.replicates}
        return best((kept[key] for key in sorted(keys) if key in kept), self.mode)


def _weights_key(replicate: TrialRecord) -> int:
    return -1 if replicate.round and replicate.winner else replicate.winner


def trials_done(studies: Collection[StudyState]) -> tuple[int, int]:
    return sum(len(each.finished()) for each in studies), sum(each.planned() for each in studies)


def study_states(layout: Layout, trials: Sequence[TrialRecord]) -> dict[str, StudyState]:
    """By study id."""
    by_study = defaultdict(list)
    for trial in trials:
        by_study[trial.study].append(trial)
    mode, settling = layout.objective.mode, layout.settle is not None
    return {
        id_: StudyState(
            arm, study, layout.seeds_of(id_), mode, settling, by_study[id_], layout.named_seeds
        )
        for id_, (arm, study) in layout.studies().items()
    }
