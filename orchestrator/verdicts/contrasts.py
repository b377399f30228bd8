"""A weighted sum of arms' scores, such as a difference or an effect, and whether it is clear."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from orchestrator.spec.model import USUAL_SEEDS
from orchestrator.verdicts.appeals import Tuning, tuning_of
from orchestrator.verdicts.cells import SIGNS, Cell, MetricColumn, learned_nothing
from orchestrator.verdicts.results import Results
from orchestrator.verdicts.statistics import (
    ALPHA,
    Estimate,
    combine,
    estimate,
    estimate_unpaired,
    holm,
    is_constant,
)

# How much of a search's luck counts after an appeal. With few seeds, their own wide margin covers
# much of what poor tuning leaves. Both were chosen by simulation.
LUCK_SHARE, LUCK_SHARE_WITH_MANY_SEEDS = 0.5, 0.9

Terms = Sequence[tuple[float, Cell]]


@dataclass(frozen=True)
class Contrast:
    delta: Estimate  # with the luck that counts against a verdict
    gain: int  # 1 if the sum speaks for the arms of positive weight, -1 if against, or else 0
    behind: Tuning
    is_fair: bool  # a verdict may go in favour of the arms that are ahead

    def is_beyond(self, alpha: float) -> bool:
        return bool(abs(self.delta.mean) > self.delta.margin(alpha))


def contrast(results: Results, column: MetricColumn, terms: Terms) -> Contrast:
    delta = paired_sum(results, terms)
    gain = int(np.sign(np.nan_to_num(SIGNS[column.mode] * delta.mean)))
    side = terms if results.sources else [(w, cell) for w, cell in terms if w * gain <= 0]
    behind = tuning_of(results, column.metric, side, abs(float(delta.mean)))
    has_many = results.settle or delta.seeds > USUAL_SEEDS[-1]
    share = 1 if results.sources else LUCK_SHARE_WITH_MANY_SEEDS if has_many else LUCK_SHARE
    is_fair = bool(gain) and not any(is_flattered(cell) for w, cell in terms if w * gain > 0)
    return Contrast(replace(delta, luck_variance=share * behind.luck), gain, behind, is_fair)


def paired_sum(results: Results, terms: Terms) -> Estimate:
    measured = [(weight, cell.measurement) for weight, cell in terms]
    if not is_paired(results, [cell for _, cell in terms]):
        return estimate_unpaired(measured)
    total = combine(measured)
    found = estimate(total)
    if found.seeds > 1 and not total.influences and is_constant(total.scores):
        found = replace(found, seed_variance=rounding_variance(terms) / found.seeds)
    return replace(found, share=results.looks.share(found.seeds)) if results.looks else found


def is_paired(results: Results, cells: Sequence[Cell]) -> bool:
    """Return whether the arms are compared seed by seed. Runs from elsewhere are only if they have
    the same seeds, so that a difference is that of the means beside it."""
    return not results.sources or len({frozenset(c.seeds) for c in cells if c.seeds}) <= 1


def rounding_variance(terms: Terms) -> np.ndarray:
    """Return the variance of a sum that is the same at every seed, which does not make it exact.

    Scores that move in steps, as accuracy does, can agree by chance, so each is given the error of
    rounding to the smallest step seen. If no score moves at all, the noise is unknown: NaN.
    """
    moving = [c.measurement.scores for _, c in terms if not is_constant(c.measurement.scores)]
    step = min((np.diff(np.unique(scores)).min() for scores in moving), default=np.nan)
    return np.asarray(step**2 / 12 * sum(weight**2 for weight, _ in terms))


def is_flattered(cell: Cell) -> bool:
    """Return whether no verdict may go in its favour. A mean leaves out the replicates that were
    lost, and always giving the commonest class can outscore a model, but that is no win."""
    lost = any(t.state != "complete" for study in cell.studies for t in study.replicates)
    return lost or learned_nothing(cell)


def tested_together(contrasts: Sequence[Contrast], groups: int) -> list[tuple[float, bool]]:
    """Return each contrast's p-value for the settings that were found, and whether it is clear
    with the luck of the searches. Both have Holm's correction, and an equal share for each group.
    """
    plain = holm(groups * np.array([c.delta.without_luck().p_value() for c in contrasts], float))
    tests, clear = int(np.isfinite(plain).sum()), set[int]()
    while left := tests - len(clear):
        level = ALPHA / groups / left
        passed = {at for at, c in enumerate(contrasts) if plain[at] < ALPHA and c.is_beyond(level)}
        if passed <= clear:
            break
        clear |= passed
    return [(float(p), at in clear) for at, p in enumerate(plain)]
