"""Main effects and two-way interactions of a grid, as contrasts between its arms."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from orchestrator.spec.arms import value_name
from orchestrator.verdicts.cells import MetricColumn, on_same_rows
from orchestrator.verdicts.contrasts import contrast, tested_together
from orchestrator.verdicts.results import Results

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
    appeals: Mapping[str, int]  # it would be clear after these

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
        weights = arm_weights(grid, reference, change)
        terms = [(weight, column.cells[name]) for name, weight in weights.items()]
        found = contrast(results, column, terms)
        if found.delta.seeds and all(on_same_rows(cell, terms[0][1]) for _, cell in terms):
            tested.append((change, found))
    outcomes = tested_together([found for _, found in tested], results.group_count)
    effects = []
    for (change, found), (p, is_clear) in zip(tested, outcomes, strict=True):
        against, delta = {key: reference[key] for key in change}, found.delta
        figures = delta.seeds, float(delta.mean), *delta.plain_interval(), p
        appeals = found.behind.appeals if is_clear and found.is_fair else {}
        clear = is_clear and found.is_fair and not appeals
        effects.append(Effect(column.metric, change, against, *figures, clear, appeals))
    return effects


def full_grid(results: Results) -> Grid:
    """Return the arms' values if two or more keys vary, and every combination is an arm."""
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


def arm_weights(
    grid: Grid, reference: Mapping[str, str], change: Mapping[str, str]
) -> dict[str, float]:
    """Return each arm's weight in a difference for one key, or one of differences for two."""
    signs = {
        name: math.prod((values[k] == change[k]) - (values[k] == reference[k]) for k in change)
        for name, values in grid.items()
    }
    repeats = sum(map(abs, signs.values())) / 2 ** len(change)
    return {name: sign / repeats for name, sign in signs.items() if sign}
