"""Each arm against the baseline: the rows of ablation.csv."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from orchestrator.reports.cells import SIGNS, Cell, MetricColumn, on_same_rows
from orchestrator.reports.flags import FLAGS, learned_nothing
from orchestrator.reports.statistics import ALPHA, Estimate, difference, estimate, holm

UNLIMITED_SEEDS = 10**9


def compare_arms(
    column: MetricColumn, baseline: str, flags: Mapping[str, Collection[str]]
) -> list[dict[str, Any]]:
    """One row per arm. `flags` holds the names of each arm's flags in this column."""
    base = column.cells[baseline]
    rows = {name: score_row(cell) for name, cell in column.cells.items()}
    paired = {
        name: difference(cell.measurement, base.measurement)
        for name, cell in column.cells.items()
        if name != baseline and on_same_rows(cell, base)
    }
    deltas = {name: estimate(measurement) for name, measurement in paired.items()}
    p_values = holm(np.array([delta.p_value() for delta in deltas.values()], dtype=float))
    tests = max(int(np.isfinite(p_values).sum()), 1)
    for (name, delta), p in zip(deltas.items(), p_values, strict=True):
        rows[name] |= delta_row(delta, tests) | {"p_holm": float(p)}
        rows[name]["verdict"] = verdict(delta, p, column.mode, column.cells[name], base)
        if delta.seeds > 1 and not paired[name].influences:
            rows[name]["noise"] = "seeds"
    rows[baseline]["verdict"] = "baseline"
    best = clearly_best(column, rows, flags)
    return [
        row | {"metric": column.metric, "flags": " ".join(flags[name]), "best": name == best}
        for name, row in rows.items()
    ]


def score_row(cell: Cell) -> dict[str, Any]:
    score = estimate(cell.measurement)
    low, high = score.interval(cell.bounds)
    noise = "seeds+examples" if cell.measurement.influences else "seeds"
    return {
        "arm": cell.arm.name,
        "n_seeds": score.seeds,
        "mean": float(score.mean),
        "low": float(low),
        "high": float(high),
        "verdict": "unclear",
        "noise": noise if score.seeds > 1 else "",
    }


def delta_row(delta: Estimate, tests: int) -> dict[str, float]:
    low, high = delta.interval()
    row = {"delta": delta.mean, "delta_low": low, "delta_high": high}
    if delta.seeds > 1:
        row |= {
            "detectable": delta.detectable(tests),
            "detectable_twice_seeds": delta.with_seeds(2 * delta.seeds).detectable(tests),
            "detectable_any_seeds": delta.with_seeds(UNLIMITED_SEEDS).detectable(tests),
        }
    return {key: float(value) for key, value in row.items()}


def verdict(delta: Estimate, p: float, mode: str, cell: Cell, baseline: Cell) -> str:
    gain = SIGNS[mode] * delta.mean
    # Always giving the commonest class can outscore a model, but that is no win.
    if not p < ALPHA or gain == 0 or learned_nothing(cell if gain > 0 else baseline):
        return "unclear"
    return "better" if gain > 0 else "worse"


def clearly_best(
    column: MetricColumn,
    rows: Mapping[str, Mapping[str, Any]],
    flags: Mapping[str, Collection[str]],
) -> str | None:
    """The arm that beats every other in a paired test, and whose verdicts say the same."""
    sign = SIGNS[column.mode]
    scored = [name for name, row in rows.items() if row["n_seeds"]]
    if len(scored) < 2 or not sign or any("unfinished" in names for names in flags.values()):
        return None
    leader, *others = sorted(scored, key=lambda name: -sign * rows[name]["mean"])
    if any(FLAGS[name].grave for name in flags[leader]):
        return None
    agreed = rows[leader]["verdict"] == "better" or all(
        rows[name]["verdict"] == "worse" for name in others
    )
    rivals = [column.cells[name] for name in others]
    return leader if agreed and beats_all(column.cells[leader], rivals, sign) else None


def beats_all(cell: Cell, rivals: Sequence[Cell], sign: int) -> bool:
    if not all(on_same_rows(cell, rival) for rival in rivals):
        return False
    leads = (estimate(difference(cell.measurement, rival.measurement)) for rival in rivals)
    return all(sign * lead.mean > lead.margin() for lead in leads)
