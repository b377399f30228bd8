"""Each arm's score, and its comparison with the baseline: the rows of ablation.csv."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from orchestrator.verdicts.cells import SIGNS, Cell, MetricColumn, known_range, on_same_rows
from orchestrator.verdicts.comparisons import Comparison, compare_once, lead
from orchestrator.verdicts.flags import FLAGS
from orchestrator.verdicts.results import Results
from orchestrator.verdicts.settling import compare_settled, deciding_column, take_looks
from orchestrator.verdicts.statistics import UNLIMITED_SEEDS, estimate


def compare_arms(
    results: Results, columns: Sequence[MetricColumn]
) -> list[Mapping[str, Comparison]]:
    """For each column, by arm. The baseline has none, nor has an arm that has other rows."""
    if not results.settle:
        return [compare_once(results, column) for column in columns]
    deciding = deciding_column(results, columns)
    looks = take_looks(results, deciding)
    return [compare_settled(results, column, deciding, looks) for column in columns]


def ablation_rows(
    results: Results,
    column: MetricColumn,
    comparisons: Mapping[str, Comparison],
    flags: Mapping[str, Collection[str]],
) -> list[dict[str, Any]]:
    """One row per arm. `flags` holds the names of each arm's flags in this column."""
    rows = {name: score_row(cell, column.metric) for name, cell in column.cells.items()}
    for name, comparison in comparisons.items():
        rows[name] |= comparison_row(comparison)
    rows[results.baseline]["verdict"] = "baseline"
    best = clearly_best(results, column, rows, flags)
    return [
        row | {"metric": column.metric, "flags": " ".join(flags[name]), "best": name == best}
        for name, row in rows.items()
    ]


def score_row(cell: Cell, metric: str) -> dict[str, Any]:
    score = estimate(cell.measurement)
    low, high = np.clip(score.interval(cell.bounds), *known_range(metric, cell.measurement.scores))
    noise = "seeds+examples" if cell.measurement.influences else "seeds"
    return {
        "arm": cell.arm.name,
        "n_seeds": score.seeds,
        "mean": float(score.mean),
        "low": float(low),
        "high": float(high),
        "sd": float(np.std(cell.measurement.scores, ddof=1)) if score.seeds > 1 else math.nan,
        "verdict": "unclear",
        "noise": noise if score.seeds > 1 else "",
        "rounds": min(study.rounds for study in cell.studies) or None,
        "stopped": "",
    }


def comparison_row(comparison: Comparison) -> dict[str, Any]:
    delta, tests = comparison.delta, comparison.tests
    row: dict[str, Any] = {
        "delta": float(delta.mean),
        "delta_low": comparison.low,
        "delta_high": comparison.high,
        "p_holm": comparison.p,
        "verdict": comparison.verdict,
        "stopped": comparison.stopped,
        "rows_needed": comparison.rows_needed,
        "luck": math.sqrt(delta.luck_variance),
    }
    if comparison.stopped:
        row["rounds"] = comparison.rounds
    if delta.seeds > 1:
        row |= {
            "detectable": float(delta.detectable(tests)),
            "detectable_twice_seeds": float(delta.with_seeds(2 * delta.seeds).detectable(tests)),
            "detectable_any_seeds": float(delta.with_seeds(UNLIMITED_SEEDS).detectable(tests)),
        }
        if not delta.counts_examples:
            row["noise"] = "seeds"
    return row


def clearly_best(
    results: Results,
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
    cell, rivals = column.cells[leader], [column.cells[name] for name in others]
    agreed = rows[leader]["verdict"] == "better" or all(
        rows[name]["verdict"] == "worse" for name in others
    )
    if not agreed or any(FLAGS[name].grave for name in flags[leader]):
        return None
    if not all(on_same_rows(cell, rival) for rival in rivals):
        return None
    leads = (lead(results, column.metric, cell, rival) for rival in rivals)
    return leader if all(sign * each.mean > each.margin() for each in leads) else None
