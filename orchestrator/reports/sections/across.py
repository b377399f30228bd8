"""The findings and differences of a sweep with groups."""

import math
from collections.abc import Sequence

from orchestrator.reports.document import Block, PageTable
from orchestrator.reports.groups import Group, count_verdicts, pooled, table_columns
from orchestrator.reports.sections.certainty import scope, stops, within_luck
from orchestrator.reports.sections.findings import cautions, progress
from orchestrator.reports.summary import ShownMetric, verdict_word
from orchestrator.verdicts.ablation import Score
from orchestrator.verdicts.results import Results
from orchestrator.wording import counted, listed, quoted

MOST_ARMS = 6
GROUPS_PER_TABLE = 4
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
    sentences = [outcomes(rows) for rows in tested[:MOST_ARMS]]
    if len(tested) > MOST_ARMS:
        sentences.append(f"The table has {counted(len(tested) - MOST_ARMS, 'more arm')}.")
    comparisons = sum(math.isfinite(row.p_holm) for rows in tested for row in rows)
    correction = (
        f"The baseline of each group is {quoted(results.baseline)}. Verdicts allow for all "
        f"{counted(comparisons, 'comparison')} of the table, and unclear does not mean equal."
    )
    return [*sentences, correction]


def outcomes(rows: Sequence[Score]) -> str:
    clauses = []
    for outcome in OUTCOMES:
        hit = [row.group for row in rows if row.verdict == outcome and math.isfinite(row.p_holm)]
        named = f" ({listed(map(quoted, hit), 4)})" * (0 < len(hit) < len(rows))
        if outcome == "better":
            share = f"{len(hit)} of {counted(len(rows), 'group')}"
            clauses.append(f"better than the baseline in {share}{named}")
        elif hit or outcome == "worse":
            clauses.append(f"{outcome} in {len(hit)}{named}")
    return f"{quoted(rows[0].arm)} is {listed(clauses)}."


def group_differences(columns: Sequence[ShownMetric]) -> list[Block]:
    """In the shape of the main table."""
    note = (
        "Each interval stands alone, while verdicts allow for the number of arms and groups, so an "
        "interval may exclude 0 and the verdict still be unclear. The details say, for each group, "
        "whether more seeds would help."
    )
    tables: list[Block] = []
    for start in range(0, len(columns), GROUPS_PER_TABLE):
        shown = columns[start : start + GROUPS_PER_TABLE]
        rows = [
            [cells[0].arm, *map(difference_text, shown, cells)]
            for cells in zip(*(column.rows for column in shown), strict=True)
            if cells[0].verdict != "baseline"
        ]
        headers, kinds = ["Arm", *(column.header() for column in shown)], "n" + "d" * len(shown)
        tables += [PageTable(headers, kinds, rows, "" if start else note)] if rows else []
    return tables


def difference_text(column: ShownMetric, row: Score) -> str:
    return f"{column.delta(row)} " * math.isfinite(row.delta) + verdict_word(row)
