"""Main effects and two-way interactions of a grid, as contrasts between its arms."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

from orchestrator.spec.arms import value_name
from orchestrator.verdicts.cells import SIGNS, MetricColumn, on_same_rows
from orchestrator.verdicts.comparisons import adjusted_p_values, is_flattered, weighted_sum
from orchestrator.verdicts.results import Results
from orchestrator.verdicts.statistics import ALPHA

Grid = Mapping[str, Mapping[str, str]]  # arm -> key -> value


def effect_rows(results: Results, column: MetricColumn) -> list[dict[str, Any]]:
    """Each value against the baseline's, averaged over the other keys. Holm's correction covers
    all effects of a metric. An effect is left out if one of its arms cannot be compared."""
    grid = full_grid(results)
    if not grid:
        return []
    reference = grid.get(results.baseline) or next(iter(grid.values()))
    rows, estimates, fairs = [], [], []
    for change in changes(grid, reference):
        weights = contrast(grid, reference, change)
        cells = [column.cells[name] for name in weights]
        effect = weighted_sum(results, column.metric, [(weights[c.arm.name], c) for c in cells])
        if effect.seeds and all(on_same_rows(cell, cells[0]) for cell in cells):
            low, high = effect.without_luck().interval()
            estimates.append(effect)
            ahead = (
                c for c in cells if weights[c.arm.name] * effect.mean * SIGNS[column.mode] >= 0
            )
            fairs.append(not any(map(is_flattered, ahead)))
            rows.append(
                {
                    "metric": column.metric,
                    "kind": "main" if len(change) == 1 else "interaction",
                    "change": ", ".join(f"{key}={value}" for key, value in change.items()),
                    "against": ", ".join(f"{key}={reference[key]}" for key in change),
                    "n_seeds": effect.seeds,
                    "effect": float(effect.mean),
                    "low": float(low),
                    "high": float(high),
                }
            )
    return [
        row | {"p_holm": p, "clear": bool(fair and p_with_luck < ALPHA)}
        for row, fair, p, p_with_luck in zip(
            rows, fairs, *adjusted_p_values(estimates, results.group_count), strict=True
        )
    ]


def full_grid(results: Results) -> Grid:
    """Empty unless two or more keys vary and every combination of their values is an arm."""
    arms = {
        arm.name: {key: value_name(value) for key, value in arm.ablated.items()}
        for arm in results.arms
        if arm.ablated
    }
    if results.design != "grid" or not arms:
        return {}
    varied = {key: values for key, values in levels(arms).items() if len(values) > 1}
    if len(varied) < 2 or len(arms) != math.prod(len(values) for values in varied.values()):
        return {}
    return {name: {key: values[key] for key in varied} for name, values in arms.items()}


def levels(grid: Grid) -> dict[str, list[str]]:
    keys = next(iter(grid.values()))
    return {key: list(dict.fromkeys(values[key] for values in grid.values())) for key in keys}


def changes(grid: Grid, reference: Mapping[str, str]) -> Iterator[dict[str, str]]:
    others = {k: [v for v in values if v != reference[k]] for k, values in levels(grid).items()}
    for size in (1, 2):
        for keys in itertools.combinations(others, size):
            for values in itertools.product(*(others[key] for key in keys)):
                yield dict(zip(keys, values, strict=True))


def contrast(
    grid: Grid, reference: Mapping[str, str], change: Mapping[str, str]
) -> dict[str, float]:
    """The weight of each arm: a difference for one key, a difference of differences for two."""
    signs = {
        name: math.prod((values[k] == change[k]) - (values[k] == reference[k]) for k in change)
        for name, values in grid.items()
    }
    repeats = sum(map(abs, signs.values())) / 2 ** len(change)
    return {name: sign / repeats for name, sign in signs.items() if sign}
