"""One arm against another: the difference between them, and the verdict that it supports.

A verdict depends only on the trials that are in the table, and not on the order of the looks.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from orchestrator.verdicts.appeals import Tuning, tuning_of
from orchestrator.verdicts.cells import OVERALL, SIGNS, Cell, MetricColumn, on_same_rows, share_of
from orchestrator.verdicts.contrasts import (
    LUCK_SHARE,
    Contrast,
    contrast,
    is_flattered,
    tested_together,
)
from orchestrator.verdicts.results import Results
from orchestrator.verdicts.statistics import ALPHA, UNLIMITED_SEEDS, Estimate


@dataclass(frozen=True)
class Comparison:
    """An arm minus its baseline, in one metric."""

    delta: Estimate
    low: float
    high: float
    p: float  # corrected for the number of tests and looks; NaN if nothing could be tested
    tests: int
    verdict: str = "unclear"
    within_luck: bool = False  # there would be a verdict, but for the luck of the searches
    # There would be a verdict after these appeals. See `Tuning.appeals`.
    appeals: Mapping[str, int] = field(default_factory=dict)
    is_open: bool = False  # more trials might still give a verdict
    sides: Sequence[Tuning] = ()  # while settling, those of the arm and of the baseline
    seeds: int | None = None  # behind the verdict, while settling
    stopped: str = ""  # while settling, why it is not open: settled, rows, budget or flags
    rows_needed: float = math.nan


def compare_arms(results: Results, columns: Sequence[MetricColumn]) -> list[dict[str, Comparison]]:
    """Return each column's comparisons with the baseline, by arm. An arm that was scored on other
    rows than the baseline has none. Every metric stops when the deciding one does."""
    deciding = deciding_column(results, columns)
    compared = [compare_column(results, c, margin_in(results, c, deciding)) for c in columns]
    [decided] = (own for own, column in zip(compared, columns, strict=True) if column is deciding)
    for arm in results.arms:
        if arm.name in decided and (look := (results.stored_looks or {}).get(arm.label)):
            now = decided[arm.name]
            delta = replace(now.delta, mean=np.asarray(look.delta))
            needed = math.nan
            if look.stopped == "rows" and results.settle:
                cell = deciding.cells[arm.name]
                needed = rows_needed(cell, delta, now.tests, results.settle.margin)
            decided[arm.name] = Comparison(
                *(delta, look.low, look.high, now.p, now.tests, look.verdict),
                is_open=not look.stopped,
                seeds=look.seeds,
                stopped=look.stopped,
                rows_needed=needed,
            )
    for own in (own for own in compared if own is not decided):
        for name in own.keys() & decided.keys():
            ending = ("is_open", "seeds", "stopped", "rows_needed")
            own[name] = replace(own[name], **{key: getattr(decided[name], key) for key in ending})
    return compared


def deciding_column(results: Results, columns: Sequence[MetricColumn]) -> MetricColumn:
    """Return the objective's column. `overall` of a single task is not shown, so that task's
    column takes its place."""
    by_metric = {column.metric: column for column in columns}
    tasks = {task for cell in by_metric[results.metric].cells.values() for task in cell.tasks}
    is_one_task = len(tasks) == 1 and tasks <= by_metric.keys()
    return by_metric[tasks.pop() if is_one_task else results.metric]


def margin_in(results: Results, column: MetricColumn, deciding: MetricColumn) -> float:
    """Return the margin in a column's units. It is given in those of the deciding metric, so it
    holds in no other but `overall` of that one task. With a margin of 0, nothing is equivalent."""
    if not results.settle or column is deciding:
        return results.settle.margin if results.settle else 0.0
    tasks = column.cells[results.baseline].tasks
    if column.metric != OVERALL or [*tasks] != [deciding.metric]:
        return 0.0
    return results.settle.margin * abs(share_of(tasks[deciding.metric][0])[1])


def compare_column(results: Results, column: MetricColumn, margin: float) -> dict[str, Comparison]:
    baseline = column.cells[results.baseline]
    cells = [c for c in column.cells.values() if c is not baseline and on_same_rows(c, baseline)]
    found = compare_pairs(results, column, [(cell, baseline) for cell in cells], margin)
    return {cell.arm.name: comparison for cell, comparison in zip(cells, found, strict=True)}


def compare_pairs(
    results: Results, column: MetricColumn, pairs: Sequence[tuple[Cell, Cell]], margin: float
) -> list[Comparison]:
    """Compare the first cell of each pair with the second. Together they have one error rate."""
    contrasts = [contrast(results, column, [(1, cell), (-1, other)]) for cell, other in pairs]
    tested = tested_together(contrasts, results.group_count)
    tests = max(sum(math.isfinite(p) for p, _ in tested), 1) * results.group_count
    compared = []
    for pair, found, (p, is_clear) in zip(pairs, contrasts, tested, strict=True):
        comparison = Comparison(found.delta, *found.delta.plain_interval(), p, tests)
        if is_clear and found.is_fair:
            verdict = "better" if found.gain > 0 else "worse"
            comparison = with_verdict(comparison, verdict, found.behind.appeals)
        elif found.is_fair:
            comparison = replace(comparison, within_luck=p < ALPHA)
        if results.settle:
            comparison = settled(results, column, pair, comparison, found, margin)
        elif results.looks and found.is_fair and not is_clear:
            comparison = replace(comparison, is_open=has_hope(results, comparison))
        compared.append(comparison)
    return compared


def with_verdict(comparison: Comparison, verdict: str, appeals: Mapping[str, int]) -> Comparison:
    verdict = "unclear" if appeals else verdict
    return replace(comparison, verdict=verdict, appeals=appeals, within_luck=False)


def has_hope(results: Results, comparison: Comparison) -> bool:
    """Return whether the last look would give a verdict, were the gap one standard error wider."""
    assert results.looks
    delta, last = comparison.delta, results.looks.last
    hoped = abs(delta.mean) + np.sqrt(delta.seed_variance)
    at_last = delta.with_seeds(last).margin(ALPHA / comparison.tests)
    return bool(1 < delta.seeds < last and hoped > at_last)


def are_identical(cell: Cell, other: Cell) -> bool:
    """Return whether two arms have exactly the same score at every seed that they share."""
    scores = dict(zip(other.seeds, other.measurement.scores, strict=True))
    own = zip(cell.seeds, cell.measurement.scores, strict=True)
    equal = [score == scores[seed] for seed, score in own if seed in scores]
    return bool(equal) and all(equal)


def settled(
    results: Results,
    column: MetricColumn,
    pair: tuple[Cell, Cell],
    comparison: Comparison,
    found: Contrast,
    margin: float,
) -> Comparison:
    """Add what settling adds: `equivalent`, the interval that it rests on, and when to stop."""
    assert results.settle
    delta, tests = comparison.delta, comparison.tests
    sides = [tuning_of(results, column.metric, [(1, cell)], gap=0) for cell in pair]
    low, high = bounds(delta, [side.luck for side in sides], SIGNS[column.mode], tests)
    seeds = min(len(study.replicates) for cell in pair for study in cell.studies)
    comparison = replace(comparison, low=low, high=high, sides=sides, seeds=seeds)
    is_unfair = are_identical(*pair) or any(map(is_flattered, pair))
    if -margin < low and high < margin:
        verdict = "unclear" if is_unfair else "equivalent"
        appeals = {} if is_unfair else sides[0].appeals | sides[1].appeals
        comparison = with_verdict(comparison, verdict, appeals)
    studies = [study for cell in pair for study in cell.studies]
    if any(study.searching or len(study.replicates) < study.seeds for study in studies):
        return replace(comparison, is_open=True)
    if comparison.verdict != "unclear":
        return replace(comparison, stopped="settled")
    if comparison.appeals:
        lengths = {study.id: study.length for study in studies}
        may_appeal = all(lengths[id_] < length for id_, length in comparison.appeals.items())
        return replace(comparison, is_open=may_appeal, stopped="" if may_appeal else "flags")
    is_barred = is_unfair and (not found.is_fair or (-margin < low and high < margin))
    if math.isnan(comparison.p) or is_barred:
        return replace(comparison, stopped="flags")
    is_last = seeds >= results.settle.last and not any(s.longer or s.unheard for s in sides)
    if margin and rows_are_the_limit(delta, tests, margin, is_last=is_last):
        needed = rows_needed(pair[0], delta, tests, margin)
        return replace(comparison, stopped="rows", rows_needed=needed)
    return replace(comparison, stopped="budget" if is_last else "", is_open=not is_last)


def bounds(delta: Estimate, lucks: Sequence[float], sign: int, tests: int) -> tuple[float, float]:
    """Return the interval that `equivalent` rests on, from the arm's and the baseline's luck.

    Poor tuning can only lower a score, so each end of the interval has the luck of one arm.
    """
    up, down = (
        float(replace(delta, luck_variance=LUCK_SHARE * luck).margin(one_sided(tests)))
        for luck in (reversed(lucks) if sign < 0 else lucks)
    )
    return float(delta.mean) - down, float(delta.mean) + up


def one_sided(tests: int) -> float:
    """Return the two-sided level of each test of equivalence. An arm that is not equivalent can be
    called so by an error on one side only, so a test may have twice its share."""
    return 2 * ALPHA / tests


def rows_are_the_limit(delta: Estimate, tests: int, margin: float, *, is_last: bool) -> bool:
    """Return whether no number of seeds would give a verdict. Before the last look, that has to
    hold wherever the difference moves within its 80% interval over seeds."""
    size = abs(delta.mean)
    error = replace(delta, share=1, luck_variance=0, example_variance=np.zeros(())).margin(0.2)
    error = np.zeros(()) if is_last else error
    at_best = delta.without_luck().with_seeds(UNLIMITED_SEEDS)
    may_differ = size + error >= at_best.margin(ALPHA / tests)
    return not may_differ and max(size - error, 0) + at_best.margin(one_sided(tests)) > margin


def rows_needed(cell: Cell, delta: Estimate, tests: int, margin: float) -> int:
    """Return the scored rows, over all tasks, at which their noise alone fills half of the margin.
    The other half is left for the seeds, the searches and the observed difference."""
    rows = sum(len(stored[0].values) for stored in cell.tasks.values())
    floor = delta.without_luck().with_seeds(UNLIMITED_SEEDS).margin(one_sided(tests))
    return int(float(f"{rows * (2 * floor / margin) ** 2:.2g}"))
