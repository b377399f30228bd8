"""Where each study stands: a pure function of the layout and the ledger's trials."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from orchestrator.ledger.records import ArmLayout, Effort, Layout, Study, TrialRecord
from orchestrator.search import widening
from orchestrator.search.seeds import replicate_numbers
from orchestrator.spec.ranges import Range, space_size
from trainables.contract import Mode, Phase, State


class Slot(NamedTuple):
    """A trial that the sweep needs. The ledger may have it already."""

    phase: Phase
    number: int
    winner: TrialRecord | None  # whose settings it repeats, or in a widened range starts from
    trial: TrialRecord | None
    stretch: widening.Stretch | None = None  # of a widened range

    @property
    def is_filled(self) -> bool:
        return bool(self.trial and self.trial.finished)


class Schedule(NamedTuple):
    slots: Sequence[Slot]  # as far as they are known: what follows a search depends on its winner
    ranges: dict[str, Range]  # as far as they have widened
    later: int = 0  # trials that are wanted, and have no slot yet
    is_cut: bool = False  # the time budget has left out trials of the search


@dataclass
class StudyState:
    arm: ArmLayout
    study: Study
    effort: Effort
    mode: Mode
    trials: list[TrialRecord] = field(default_factory=list)
    named_seeds: Sequence[int] = ()
    rounds: Collection[int] | None = None  # see `Layout.rounds`
    _known: tuple[object, Schedule | None] = (None, None)  # with what it was made from

    @property
    def name(self) -> str:
        return f"{self.arm.label} [{self.study.part}]" if self.study.part else self.arm.label

    @property
    def numbers(self) -> Sequence[int]:
        """The numbers of the replicates that it should have."""
        if self.effort.numbers is not None:
            return self.effort.numbers
        return replicate_numbers(self.effort.seeds, self.named_seeds)

    @property
    def size(self) -> float:
        """The number of points in its space."""
        return space_size({key: Range.read(written) for key, written in self.study.space.items()})

    @property
    def schedule(self) -> Schedule:
        now = self.effort, [trial.state for trial in self.trials]
        if now != self._known[0] or self._known[1] is None:
            self._known = now, self._schedule()
        assert self._known[1]
        return self._known[1]

    def _schedule(self) -> Schedule:
        """Lay out the first search, the trials in widened ranges, the appeal and the replicates."""
        study, most = self.study, self.effort.cut
        ranges = {key: Range.read(written) for key, written in study.space.items()}
        if self.rounds is not None:
            kept = (trial for trial in self.trials if trial.id in self.rounds)
            return Schedule([Slot(t.phase, t.number, None, t) for t in kept], ranges)
        usable = (trial for trial in self.trials if trial.phase != "search" or not trial.round)
        stored = {(trial.phase, trial.number, trial.winner): trial for trial in usable}

        def slot(phase: Phase, number: int, winner: TrialRecord | None = None) -> Slot:
            trial = stored.get((phase, number, winner.id if winner else 0))
            return Slot(phase, number, winner, trial)

        slots = [slot("search", number) for number in range(study.budget)]
        appeal = [slot("search", number) for number in range(study.budget, self.effort.trials)]
        for step in range(len(study.narrower) + widening.MOST_STEPS):
            if not all(each.is_filled for each in slots) or not (leader := self._leader(slots)):
                break
            if step < len(study.narrower):
                old, new = [*study.narrower, study.space][step : step + 2]
                stretches = widening.added(old, new, [e.trial.params for e in slots if e.trial])
            else:
                extended = {e.stretch.key for e in slots if e.stretch and not e.stretch.is_given}
                ranges, stretches = widening.widen(ranges, study.limits, leader.params, extended)
            numbered = enumerate(stretches, len(slots))
            slots += [slot("search", n, leader)._replace(stretch=each) for n, each in numbered]
        is_cut = most is not None and len(slots) + len(appeal) > most
        slots, appeal = slots[:most], appeal[: None if most is None else max(most - len(slots), 0)]
        if not all(each.is_filled for each in slots):
            return Schedule(slots, ranges, len(appeal) + len(self.numbers), is_cut)
        slots += appeal
        if not all(each.is_filled for each in appeal):
            # Until the appeal has ended, the table keeps the replicates of the winner before it.
            last = max(stored.values(), key=lambda t: (t.phase == "replicate", t.id))
            winner = next((t for t in self.trials if t.id == last.winner), None)
            earlier = (slot("replicate", number, winner) for number in self.numbers)
            slots += [each for each in earlier if each.is_filled]
            return Schedule(slots, ranges, len(self.numbers), is_cut)
        if (leader := self._leader(slots)) or not study.budget:
            slots += [slot("replicate", number, leader) for number in self.numbers]
        return Schedule(slots, ranges, 0, is_cut)

    def _leader(self, slots: Sequence[Slot]) -> TrialRecord | None:
        """Return the best search trial. A pruned one leads only if all that ran longer broke."""
        found = [each.trial for each in slots if each.trial and each.phase == "search"]
        return best(found, self.mode) or best(found, self.mode, "pruned")

    def _started(self, phase: Phase) -> list[TrialRecord]:
        return [slot.trial for slot in self.schedule.slots if slot.trial and slot.phase == phase]

    @property
    def search(self) -> list[TrialRecord]:
        return self._started("search")

    @property
    def replicates(self) -> list[TrialRecord]:
        return self._started("replicate")

    @property
    def leader(self) -> TrialRecord | None:
        """The best search trial so far. Once the search has ended, it is the winner."""
        return self._leader(self.schedule.slots)

    @property
    def best_replicate(self) -> TrialRecord | None:
        return best(self.replicates, self.mode)

    @property
    def is_searching(self) -> bool:
        return self.missing_search_trials() > 0

    def finished(self) -> list[TrialRecord]:
        return [slot.trial for slot in self.schedule.slots if slot.trial and slot.is_filled]

    def missing(self, active: Collection[int] = ()) -> list[Slot]:
        """Return the slots whose trials are neither finished nor active."""
        waiting = (slot for slot in self.schedule.slots if not slot.is_filled)
        return [slot for slot in waiting if not (slot.trial and slot.trial.id in active)]

    def planned(self) -> int:
        return len(self.schedule.slots) + self.schedule.later

    def missing_search_trials(self) -> int:
        without_slot = max(self.schedule.later - len(self.numbers), 0)
        return without_slot + sum(slot.phase == "search" for slot in self.missing())

    def is_done(self) -> bool:
        return not self.missing()

    def with_weights(self) -> dict[int, TrialRecord]:
        """Return the replicates whose weights are kept: the best that each winner has ever had.
        So there is one when `trials` or `seeds` go back to an earlier number."""
        rivals = defaultdict(list)
        for trial in self.trials:
            if trial.phase == "replicate":
                rivals[_weights_key(trial)].append(trial)
        return {key: kept for key, each in rivals.items() if (kept := best(each, self.mode))}

    def to_export(self) -> TrialRecord | None:
        kept, keys = self.with_weights(), {_weights_key(trial) for trial in self.replicates}
        if self.rounds is None and len(keys) > 1:  # it has gone on from the first of its rounds
            keys.discard(-1)
        return best((kept[key] for key in sorted(keys) if key in kept), self.mode)


def _weights_key(replicate: TrialRecord) -> int:
    """Return what a replicate shares its one kept model with: its winner, or all old rounds."""
    return -1 if replicate.round and replicate.winner else replicate.winner


def best(
    trials: Iterable[TrialRecord], mode: Mode, state: State = "complete"
) -> TrialRecord | None:
    """Return the best trial on val. A tie goes to the lower number, whichever finished first."""
    sign = -1 if mode == "max" else 1
    ranked = [trial for trial in trials if trial.state == state and trial.objective is not None]
    return min(ranked, key=lambda t: (sign * (t.objective or 0.0), t.number), default=None)


def trials_done(studies: Collection[StudyState]) -> tuple[int, int]:
    return sum(len(each.finished()) for each in studies), sum(each.planned() for each in studies)


def study_states(layout: Layout, trials: Sequence[TrialRecord]) -> dict[str, StudyState]:
    """Return the state of each study that may run trials, by its id."""
    by_study = defaultdict(list)
    for trial in trials:
        by_study[trial.study].append(trial)
    rounds = None if layout.rounds is None else set(layout.rounds)
    mode, named = layout.objective.mode, layout.named_seeds
    active = {study.id for arm in layout.active_arms for study in arm.studies}
    return {
        id_: StudyState(arm, study, layout.effort_of(study), mode, by_study[id_], named, rounds)
        for id_, (arm, study) in layout.studies().items()
        if id_ in active
    }
