"""The findings and differences of a sweep with groups."""

import math
from collections.abc import Sequence

from orchestrator.reports.document import Block, PageTable
from orchestrator.reports.groups import Group, count_verdicts, pooled, table_columns
from orchestrator.reports.naming import arm_header, under
from orchestrator.reports.sections.certainty import (
    scope,
    settling_advice,
    too_close,
    why_no_verdict,
)
from orchestrator.reports.sections.findings import best_rows, cautions, progress
from orchestrator.reports.summary import ShownMetric, intervals_sentence, verdict_word
from orchestrator.verdicts.ablation import Score
from orchestrator.verdicts.results import Results
from orchestrator.wording import counted, listed, quoted

MOST_ARMS = 6
GROUPS_PER_TABLE = 4
OUTCOMES = ("better", "worse", "equivalent", "unclear")


def group_findings(results: Results, groups: Sequence[Group]) -> list[str]:
    whole = pooled(results, groups)
    sentences = [
        progress(results, whole),
        leaders(groups),
        *tally(results, groups),
        *why_no_verdict(results, whole),
        settling_advice(results, whole),
        cautions([whole]),
        scope(results, whole),
    ]
    return [sentence for sentence in sentences if sentence]


def leaders(groups: Sequence[Group]) -> str:
    """Name the arm with the best mean in each group, and say where its lead is clear."""
    where: dict[tuple[str, bool], list[str]] = {}
    for group in groups:
        if len(best := best_rows(group.main)) == 1:
            where.setdefault((best[0].arm, best[0].best), []).append(quoted(group.name))
    clauses = [
        f"{quoted(arm)} {'is clearly best' if clear else 'has the best mean, but no clear lead,'} "
        f"in {'every group' if len(names) == len(groups) > 1 else listed(names, 4)}."
        for (arm, clear), names in sorted(where.items(), key=lambda item: -len(item[1]))
    ]
    return " ".join(clauses[:MOST_ARMS])


def tally(results: Results, groups: Sequence[Group]) -> list[str]:
    """Say in how many groups each arm is better or worse than the baseline."""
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
        f"Verdicts are against {quoted(results.baseline)} in the same group, and allow for all "
        f"{counted(comparisons, 'comparison')}. Unclear does not mean equal."
    )
    return [*sentences, correction]


def outcomes(rows: Sequence[Score]) -> str:
    clauses = []
    for outcome in OUTCOMES:
        hit = [row.group for row in rows if row.verdict == outcome and math.isfinite(row.p_holm)]
        named = f" ({listed(map(quoted, hit), 4)})" if 0 < len(hit) < len(rows) else ""
        if outcome == "better":
            share = f"{len(hit)} of {counted(len(rows), 'group')}"
            clauses.append(f"better than the baseline in {share}{named}")
        elif hit or outcome == "worse":
            clauses.append(f"{outcome} in {len(hit)}{named}")
    return f"{quoted(rows[0].arm)} is {listed(clauses)}."


def group_differences(results: Results, columns: Sequence[ShownMetric]) -> list[Block]:
    """Return tables of differences with a row for each arm and a column for each group."""
    note = intervals_sentence(results)
    if any(map(too_close, columns)):
        note += " The details say, for each gap within the noise, whether more seeds would help."
    header, tables = arm_header(results), list[Block]()
    for start in range(0, len(columns), GROUPS_PER_TABLE):
        shown = columns[start : start + GROUPS_PER_TABLE]
        rows = [
            [under(header, cells[0].arm), *map(difference_text, shown, cells)]
            for cells in zip(*(column.rows for column in shown), strict=True)
            if cells[0].verdict != "baseline"
        ]
        headers, kinds = [header, *(column.header() for column in shown)], "n" + "d" * len(shown)
        tables += [PageTable(headers, kinds, rows, "" if start else note)] if rows else []
    return tables


def difference_text(column: ShownMetric, row: Score) -> str:
    word = verdict_word(row)
    return f"{column.delta(row)} {word}" if math.isfinite(row.delta) else word
