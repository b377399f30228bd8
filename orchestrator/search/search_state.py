"""Where one search stands, with the replicates of its winner."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from orchestrator.ledger.records import Study, TrialRecord
from orchestrator.search import widening
from orchestrator.spec.ranges import Range
from trainables.contract import Mode, Phase, State


def best(
    trials: Iterable[TrialRecord], mode: Mode, state: State = "complete"
) -> TrialRecord | None:
    """A tie goes to the earlier trial, whichever finished first."""
    sign = -1 if mode == "max" else 1
    ranked = [trial for trial in trials if trial.state == state and trial.objective is not None]
    return min(ranked, key=lambda t: (sign * (t.objective or 0.0), t.number), default=None)


class Slot(NamedTuple):
    """A trial that the sweep needs. The ledger may have it already."""

    phase: Phase
    number: int
    winner: TrialRecord | None  # whose settings it repeats, or in a widened range starts from
    trial: TrialRecord | None
    part: widening.Part | None = None  # of a widened range


@dataclass(frozen=True)
class SearchState:
    round: int  # 0 unless the sweep is settling
    slots: Sequence[Slot]  # as far as they are known: what follows depends on the winner
    leader: TrialRecord | None
    searching: bool
    planned: int
    ranges: dict[str, Range]  # of the keys that may widen, as they are now

    @classmethod
    def of(
        cls,
        study: Study,
        mode: Mode,
        round_: int,
        seeds: Sequence[int],
        trials: Sequence[TrialRecord],
    ) -> "SearchState":
        """`trials` are those that it may use, and of two for one slot the later is used."""
        stored = {(trial.phase, trial.number, trial.winner): trial for trial in trials}

        def slot(phase: Phase, number: int, winner: TrialRecord | None) -> Slot:
            return Slot(
                phase, number, winner, stored.get((phase, number, winner.id if winner else 0))
            )

        slots = [slot("search", number, None) for number in range(study.budget)]
        ranges = {key: Range.parse(key, study.space[key]) for key in study.limits}
        for widened in range(widening.MOST_STEPS + 1):
            found = [each.trial for each in slots if each.trial]
            searching = sum(trial.finished for trial in found) < len(slots)
            # A pruned trial leads only if every trial that ran longer failed or diverged.
            leader = best(found, mode) or best(found, mode, "pruned")
            if searching or not leader or widened == widening.MOST_STEPS:
                break
            extended = {each.part.key for each in slots if each.part}
            ranges, parts = widening.widen(ranges, study.limits, leader.params, extended)
            numbered = enumerate(parts, len(slots))
            slots += [slot("search", n, leader)._replace(part=part) for n, part in numbered]
        planned = len(slots) + len(seeds) * bool(searching or leader or not slots)
        if not searching and (leader or not slots):
            slots += [slot("replicate", number, leader) for number in seeds]
        return cls(round_, slots, leader, searching, planned, ranges)

    def trials(self, phase: Phase) -> list[TrialRecord]:
        return [slot.trial for slot in self.slots if slot.trial and slot.phase == phase]

    def missing(self, active: Collection[int] = ()) -> list[Slot]:
        """Those that are neither finished nor active."""
        return [
            s for s in self.slots if not (s.trial and (s.trial.finished or s.trial.id in active))
        ]
