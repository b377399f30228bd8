"""The verdicts of a sweep that runs in rounds, and when each comparison stops.

They are a function of the finished rounds alone. The driver and the report both call it, so they
agree, and an interruption changes no decision. docs/statistics.md has the method.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from orchestrator.verdicts.cells import (
    OVERALL,
    Cell,
    MetricColumn,
    on_same_rows,
    read_cell,
    share_of,
)
from orchestrator.verdicts.comparisons import Comparison, direction, is_flattered, lead
from orchestrator.verdicts.results import ArmResult, Results
from orchestrator.verdicts.statistics import ALPHA, UNLIMITED_SEEDS, Estimate

Looks = Mapping[str, Sequence[Comparison]]  # by arm, in order


def deciding_column(results: Results, columns: Sequence[MetricColumn]) -> MetricColumn:
    """The objective's. `overall` of a single task is not shown, so that task's takes its place."""
    by_metric = {column.metric: column for column in columns}
    tasks = {task for cell in by_metric[results.metric].cells.values() for task in cell.tasks}
    return by_metric[
        tasks.pop() if len(tasks) == 1 and tasks <= by_metric.keys() else results.metric
    ]


def take_looks(results: Results, column: MetricColumn) -> Looks:
    """Each look at which the arm and its baseline had finished the rounds, up to its stop."""
    assert results.settle
    looks: dict[str, list[Comparison]] = {}
    cell_at = functools.cache(lambda name, k: first_rounds(column.cells[name].arm, column, k))
    for arm, baseline in results.pairs():
        taken = looks[arm.name] = []
        finished = min(study.rounds for study in (*arm.studies, *baseline.studies))
        for rounds in results.settle.looks:
            if rounds > finished or (taken and taken[-1].stopped):
                break
            cells = cell_at(arm.name, rounds), cell_at(baseline.name, rounds)
            taken.append(look(results, column, *cells, results.settle.margin))
    return looks


def first_rounds(arm: ArmResult, column: MetricColumn, rounds: int) -> Cell:
    studies = [
        replace(study, rounds=rounds, replicates=[t for t in study.replicates if t.number < rounds])
        for study in arm.studies
    ]
    return read_cell(replace(arm, studies=studies), column.metric, column.split)


def look(
    results: Results, column: MetricColumn, cell: Cell, baseline: Cell, margin: float
) -> Comparison:
    """With a margin of 0, nothing is equivalent."""
    assert results.settle
    tests, rounds = len(results.pairs()) * results.group_count, cell.studies[0].rounds
    delta = lead(results, column.metric, cell, baseline)
    low, high = map(float, delta.interval(alpha=interval_level(tests)))
    p = min(float(delta.p_value()) * tests, 1)  # NaN stays NaN
    found = Comparison(delta, low, high, p, tests, "unclear", rounds=rounds)
    if math.isnan(p) or not on_same_rows(cell, baseline):
        return replace(found, stopped="flags")
    if -margin < low and high < margin:
        verdict = "unclear" if is_flattered(cell) or is_flattered(baseline) else "equivalent"
    elif p < ALPHA:
        verdict = direction(delta, column.mode, cell, baseline)
    elif margin and rows_are_the_limit(delta, tests, margin):
        return replace(found, stopped="rows", rows_needed=rows_needed(cell, delta, tests, margin))
    else:
        return replace(found, stopped="budget" if rounds == results.settle.looks[-1] else "")
    return replace(found, verdict=verdict, stopped="flags" if verdict == "unclear" else "settled")


def interval_level(tests: int) -> float:
    """An arm that is not equivalent can be called so by an error on one side only, so each test
    may have twice its share of ALPHA. The interval is never narrower than one of 95%."""
    return min(2 * ALPHA / tests, ALPHA)


def rows_are_the_limit(delta: Estimate, tests: int, margin: float) -> bool:
    """Whether no number of rounds would give a verdict, were the difference to move by a standard
    error in either direction."""
    size, error = abs(delta.mean), math.sqrt(delta.seed_variance)
    at_best = delta.with_seeds(UNLIMITED_SEEDS)
    may_differ = size + error >= at_best.margin(ALPHA / tests)
    return not may_differ and max(size - error, 0) + at_best.margin(interval_level(tests)) > margin


def rows_needed(cell: Cell, delta: Estimate, tests: int, margin: float) -> int:
    """The scored rows, over all tasks, at which their noise alone fills half of the margin. The
    other half is left for the rounds, and for the observed difference."""
    rows = sum(len(stored[0].values) for stored in cell.tasks.values())
    floor = delta.with_seeds(UNLIMITED_SEEDS).margin(interval_level(tests))
    return int(float(f"{rows * (2 * floor / margin) ** 2:.2g}"))


def compare_settled(
    results: Results, column: MetricColumn, deciding: MetricColumn, looks: Looks
) -> dict[str, Comparison]:
    """By arm, as of its latest look. Every metric stops when the deciding one does."""
    found = {}
    for arm, baseline in results.pairs():
        cells = column.cells[arm.name], column.cells[baseline.name]
        if not on_same_rows(*cells):
            continue
        if not looks[arm.name]:
            delta = lead(results, column.metric, *cells)
            found[arm.name] = Comparison(
                delta, math.nan, math.nan, math.nan, 1, "unclear", rounds=0
            )
            continue
        last = found[arm.name] = looks[arm.name][-1]
        if column is not deciding:
            cell, other = (first_rounds(each, column, last.rounds or 0) for each in (arm, baseline))
            own = look(results, column, cell, other, margin_in(results, column, deciding, cell))
            found[arm.name] = replace(own, stopped=last.stopped, rows_needed=last.rows_needed)
    return found


def margin_in(results: Results, column: MetricColumn, deciding: MetricColumn, cell: Cell) -> float:
    """The margin is in the deciding metric's units, so it holds in no other metric but `overall`
    of that one task."""
    if not results.settle or column.metric != OVERALL or [*cell.tasks] != [deciding.metric]:
        return 0.0
    return results.settle.margin * abs(share_of(cell.tasks[deciding.metric][0])[1])
