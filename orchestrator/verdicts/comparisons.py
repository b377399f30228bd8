"""One arm against another: the difference between them, and the verdict that it supports."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from orchestrator.verdicts.cells import SIGNS, Cell, MetricColumn, learned_nothing, on_same_rows
from orchestrator.verdicts.luck import search_luck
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


@dataclass(frozen=True)
class Comparison:
    """An arm minus its baseline, in one metric."""

    delta: Estimate
    low: float
    high: float
    p: float  # corrected for the number of tests; NaN if nothing could be tested
    tests: int
    verdict: str
    within_luck: bool = False  # there would be a verdict, but for the luck of the searches
    rounds: int | None = None  # behind the verdict, while settling
    stopped: str = ""  # why it needs no more rounds: settled, rows, budget or flags
    rows_needed: float = math.nan


def is_paired(results: Results, cells: Sequence[Cell]) -> bool:
    """Runs from elsewhere are paired if every seed of the arm with the fewest has its partners."""
    shared = set.intersection(*(set(cell.seeds) for cell in cells))
    return not results.sources or len(shared) == min(len(cell.seeds) for cell in cells)


def weighted_sum(results: Results, metric: str, terms: Sequence[tuple[float, Cell]]) -> Estimate:
    """A difference or an effect, with the luck of its searches or the share of its look."""
    measured = [(weight, cell.measurement) for weight, cell in terms]
    total = combine(measured)
    found = estimate(total)
    if not is_paired(results, [cell for _, cell in terms]):
        found = estimate_unpaired(measured)
    elif found.seeds > 1 and not total.influences and is_constant(total.scores):
        found = replace(found, seed_variance=rounding_variance(terms) / found.seeds)
    if results.settle:
        rounds = min(study.rounds for _, cell in terms for study in cell.studies)
        return replace(found, share=results.settle.share(rounds))
    luck = sum(weight**2 * search_luck(results, c, metric) for weight, c in terms if c.seeds)
    return replace(found, luck_variance=luck)


def rounding_variance(terms: Sequence[tuple[float, Cell]]) -> np.ndarray:
    """For a sum that is the same at every seed, which does not make it exact. Scores that move in
    steps, as accuracy does, can agree by chance, so each is given the error of rounding to the
    smallest step seen. If no score moves at all, nothing is known of the noise, and it is NaN."""
    moving = [c.measurement.scores for _, c in terms if not is_constant(c.measurement.scores)]
    step = min((np.diff(np.unique(scores)).min() for scores in moving), default=np.nan)
    return np.asarray(step**2 / 12 * sum(weight**2 for weight, _ in terms))


def lead(results: Results, metric: str, cell: Cell, other: Cell) -> Estimate:
    return weighted_sum(results, metric, [(1, cell), (-1, other)])


def adjusted_p_values(estimates: Sequence[Estimate], groups: int) -> tuple[np.ndarray, np.ndarray]:
    """With Holm's correction: for the settings that were found, and with the searches' luck.
    Each of the groups gets an equal share of the error rate."""
    plain = [each.without_luck().p_value() for each in estimates]
    lucky = [e.p_value() if e.luck_variance else p for e, p in zip(estimates, plain, strict=True)]
    return holm(groups * np.array(plain, dtype=float)), holm(groups * np.array(lucky, dtype=float))


def compare_once(results: Results, column: MetricColumn) -> dict[str, Comparison]:
    """By arm, for a sweep with one search in each study."""
    pairs = {
        arm.name: (column.cells[arm.name], column.cells[baseline.name])
        for arm, baseline in results.pairs()
    }
    pairs = {name: pair for name, pair in pairs.items() if on_same_rows(*pair)}
    deltas = [lead(results, column.metric, *pair) for pair in pairs.values()]
    plain, lucky = adjusted_p_values(deltas, results.group_count)
    tests, found = max(int(np.isfinite(plain).sum()), 1) * results.group_count, {}
    for name, delta, p, p_with_luck in zip(pairs, deltas, plain, lucky, strict=True):
        low, high = map(float, delta.without_luck().interval())
        verdict = direction(delta, column.mode, *pairs[name]) if p < ALPHA else "unclear"
        within_luck = verdict != "unclear" and not p_with_luck < ALPHA
        verdict = "unclear" if within_luck else verdict
        found[name] = Comparison(delta, low, high, float(p), tests, verdict, within_luck)
    return found


def direction(delta: Estimate, mode: str, cell: Cell, baseline: Cell) -> str:
    """The verdict on a difference that is not 0."""
    gain = SIGNS[mode] * delta.mean
    if gain == 0 or is_flattered(cell if gain > 0 else baseline):
        return "unclear"
    return "better" if gain > 0 else "worse"


def is_flattered(cell: Cell) -> bool:
    """Whether no verdict may go in its favour. A mean leaves out the replicates that were lost,
    and always giving the commonest class can outscore a model, but that is no win."""
    lost = any(t.state != "complete" for study in cell.studies for t in study.replicates)
    return lost or learned_nothing(cell)
