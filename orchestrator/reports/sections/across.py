"""The findings and differences of a sweep with groups."""

import math
from collections.abc import Sequence
from typing import Any

from orchestrator.reports.document import Block, PageTable
from orchestrator.reports.groups import Group, count_verdicts, pooled, table_columns
from orchestrator.reports.results import Results
from orchestrator.reports.sections.certainty import scope, stops, within_luck
from orchestrator.reports.sections.findings import cautions, progress
from orchestrator.reports.summary import verdict_text
from orchestrator.reports.wording import counted, listed, p_text, quoted

MOST_ARMS = 6
OUTCOMES = ("better", "worse", "equivalent", "unclear")


def group_findings(results: Results, groups: Sequence[Group]) -> list[str]:
    whole = pooled(results, groups)
    sentences = [
        progress(whole),
        *tally(results, groups),
        *stops(results, whole),
        within_luck(results, whole),
        cautions([whole]),
        scope(results, whole),
    ]
    return [sentence for sentence in sentences if sentence]


def tally(results: Results, groups: Sequence[Group]) -> list[str]:
    """In how many groups each arm wins or loses."""
    by_arm = zip(*(column.rows for column in table_columns(results, groups)), strict=True)
    tested = [rows for rows in by_arm if any(math.isfinite(row.p_holm) for row in rows)]
    if not tested:
        return []
    tested.sort(key=lambda rows: count_verdicts(rows, "worse") - count_verdicts(rows, "better"))
    sentences = [outcomes(rows, results.baseline) for rows in tested[:MOST_ARMS]]
    if len(tested) > MOST_ARMS:
        sentences.append(f"The table has {counted(len(tested) - MOST_ARMS, 'more arm')}.")
    comparisons = sum(math.isfinite(row.p_holm) for rows in tested for row in rows)
    correction = (
        f"Each verdict is within its group, and allows for all {counted(comparisons, 'comparison')}"
        " of the table. Unclear does not mean equal."
    )
    return [*sentences, correction]


def outcomes(rows: Sequence[Any], baseline: str) -> str:
    clauses: list[str] = []
    for outcome in OUTCOMES:
        hit = [row.group for row in rows if row.verdict == outcome and math.isfinite(row.p_holm)]
        if hit:
            share = f"{len(hit)}" if clauses else f"{len(hit)} of {counted(len(rows), 'group')}"
            named = f" ({listed(map(quoted, hit), 4)})" * (len(hit) < len(rows))
            clauses.append(f"{outcome} in {share}{named}")
    return f"Against the baseline {quoted(baseline)}, {quoted(rows[0].arm)} is {listed(clauses)}."


def group_differences(groups: Sequence[Group]) -> list[Block]:
    rows = [
        [group.name, row.arm, group.main.delta(row), p_text(row.p_holm), verdict_text(row)]
        for group in groups
        for row in group.main.rows
        if row.verdict != "baseline"
    ]
    note = "Each interval stands alone, while p allows for the number of arms and groups."
    headers = ["Group", "Arm", "Difference", "p", "Verdict"]
    return [PageTable(headers, "nnddn", rows, note)] if rows else []
