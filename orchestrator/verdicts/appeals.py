"""The appeal: no verdict goes against a tuned arm until its search has been made much longer.

A difference is about each arm's best settings. Only poor tuning of the arm that is behind can
make it too large, so that arm gets the trials, and only its luck counts against the verdict.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from orchestrator.verdicts.cells import Cell
from orchestrator.verdicts.luck import study_luck
from orchestrator.verdicts.results import Results, StudyResult

# An appeal ends after a third of its new trials if the gap is then this many times what tuning
# has gained. Chosen by simulation, in which it added no false verdicts.
HOPELESS_GAP = 1.5
LONGEST = 4  # times its appeal, that a search may become while settling
WORTH_LENGTHENING = 1.5  # a search whose luck is less than this many times the least is left alone


@dataclass
class Tuning:
    """How well the arms on one side of a difference have been tuned."""

    luck: float = 0.0  # the variance that their searches add, once the appeals have been heard
    # By study: the length of search that a verdict against it waits for. 0 if it cannot appeal.
    appeals: dict[str, int] = field(default_factory=dict)
    unheard: dict[str, int] = field(default_factory=dict)  # those of `appeals` that can still run
    # By study: a length beyond its appeal, and the part of `luck` that it might remove.
    longer: dict[str, tuple[int, float]] = field(default_factory=dict)


def tuning_of(
    results: Results, metric: str, side: Sequence[tuple[float, Cell]], gap: float
) -> Tuning:
    """Sum up the searches of these weighted cells, which are behind by `gap`."""
    found, weights = Tuning(), sum(abs(weight) for weight, _ in side)
    for weight, cell in side:
        if not cell.seeds:
            continue
        found.luck += weight**2 * cell.arm.luck.get(metric, 0.0)
        share, score = (weight / len(cell.studies)) ** 2, cell.measurement.scores.mean()
        for study in (study for study in cell.studies if study.budget):
            luck = study_luck(results, study, metric, score)
            hopeless = gap / weights > HOPELESS_GAP * luck.gain
            length = study.budget + (study.appeal - study.budget) // 3 if hopeless else study.appeal
            # Runs that were made elsewhere cannot appeal. Their verdicts hold as they were tuned.
            if not (results.sources or study.exhaustive or has_appealed(study, length)):
                found.appeals[study.id] = length if study.appeal else 0
                found.unheard |= {study.id: length} if study.length < length <= study.appeal else {}
                found.luck += share * luck.least
                continue
            found.luck += share * luck.variance
            has_room = not study.exhaustive and study.length < LONGEST * study.appeal
            if has_room and luck.variance > WORTH_LENGTHENING * luck.least:
                longer = min(max(2 * study.length, study.appeal), LONGEST * study.appeal)
                found.longer[study.id] = longer, share * (luck.variance - luck.least)
    return found


def has_appealed(study: StudyResult, length: int) -> bool:
    """Return whether the search has this length. An appeal whose trials mostly failed is none."""
    failed = sum(t.state == "failed" and t.number >= study.budget for t in study.search)
    is_long = bool(study.appeal) and study.length >= length and not study.searching
    return is_long and 2 * failed <= study.length - study.budget
