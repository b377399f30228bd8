"""Main effects and two-way interactions of a grid, as contrasts between its arms."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from orchestrator.spec.arms import value_name
from orchestrator.verdicts.cells import SIGNS, MetricColumn, on_same_rows
from orchestrator.verdicts.comparisons import adjusted_p_values, is_flattered, weighted_sum
from orchestrator.verdicts.results import Results
from orchestrator.verdicts.statistics import ALPHA

Grid = Mapping[str, Mapping[str, str]]  # arm -> key -> value


@dataclass(frozen=True)
class Effect:
    """What changing one key of a grid gives, or what two changes give beyond their sum."""

    metric: str
    change: Mapping[str, str]  # one or two keys, with their new values
    against: Mapping[str, str]  # the baseline's values of those keys
    n_seeds: int
    effect: float
    low: float
    high: float
    p_holm: float
    clear: bool

    @property
    def kind(self) -> str:
        return "main" if len(self.change) == 1 else "interaction"


def grid_effects(results: Results, column: MetricColumn) -> list[Effect]:
    """Compare each value with the baseline's, averaged over the other keys. Holm's correction
    covers all effects of a metric. An effect is left out if one of its arms cannot be compared."""
    grid = full_grid(results)
    if not grid:
        return []
    reference = grid.get(results.baseline) or next(iter(grid.values()))
    tested = []
    for change in changes(grid, reference):
        weights = contrast(grid, reference, change)
        terms = [(weight, column.cells[name]) for name, weight in weights.items()]
        found = weighted_sum(results, column.metric, terms)
        if found.seeds and all(on_same_rows(cell, terms[0][1]) for _, cell in terms):
            ahead = (c for weight, c in terms if weight * found.mean * SIGNS[column.mode] >= 0)
            tested.append((change, found, not any(map(is_flattered, ahead))))
    p_values = adjusted_p_values([found for _, found, _ in tested], results.group_count)
    effects = []
    for (change, found, fair), p, p_with_luck in zip(tested, *p_values, strict=True):
        against = {key: reference[key] for key in change}
        low, high = found.without_luck().interval()
        figures = float(found.mean), float(low), float(high), float(p)
        clear = bool(fair and p_with_luck < ALPHA)
        effects.append(Effect(column.metric, change, against, found.seeds, *figures, clear))
    return effects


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
