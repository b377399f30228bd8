"""Tables of differences from the baseline, and of the effects in a grid."""

import math
from collections.abc import Sequence

from orchestrator.reports.document import Block, PageTable, Paragraph
from orchestrator.reports.groups import Group
from orchestrator.reports.naming import arm_header, under
from orchestrator.reports.sections.certainty import seeds_would_help, too_close
from orchestrator.reports.summary import (
    ShownMetric,
    intervals_sentence,
    settings_text,
    verdict_text,
)
from orchestrator.verdicts.ablation import Score
from orchestrator.verdicts.results import Results
from orchestrator.verdicts.statistics import POWER
from orchestrator.wording import number, p_text, with_span

MOST_INTERACTIONS = 12


def difference_tables(results: Results, metrics: Sequence[ShownMetric]) -> list[Block]:
    ordered = sorted(metrics, key=lambda metric: metric.name != results.metric)
    tested = [metric for metric in ordered if any(math.isfinite(r.delta) for r in metric.rows)]
    unless = " where seeds match" if results.sources else ""
    note = f"Differences are paired by seed{unless}. {intervals_sentence(results)}"
    if any(too_close(metric) for metric in tested):
        note += (
            f" “Detectable” is the true difference that would get a verdict about {POWER:.0%} of "
            "the time, given the noise seen here."
        )
    tables = [difference_table(metric, arm_header(results)) for metric in tested]
    return [Paragraph(note), *tables] if tables else []


def difference_table(metric: ShownMetric, header: str) -> PageTable:
    close = {row.arm for row in too_close(metric)}
    rows = [
        [under(header, row.arm), metric.delta(row), p_text(row.p_holm), verdict_text(row)]
        + (outlook(metric, row) if row.arm in close else ["", ""])
        for row in metric.rows
        if row.verdict != "baseline"
    ]
    headers = [
        header,
        f"Difference in {metric.name}",
        "p",
        "Verdict",
        "Detectable",
        "Would more seeds help?",
    ]
    end = None if close else -2
    return PageTable(headers[:end], "nddndn"[:end], [row[:end] for row in rows])


def outlook(metric: ShownMetric, row: Score) -> list[str]:
    if seeds_would_help(row):
        advice = f"yes: {number(row.detectable_twice_seeds, metric.form)} with twice the seeds"
    else:
        advice = f"little: {number(row.detectable_any_seeds, metric.form)} at best"
    size = "none" if metric.out_of_reach(row.detectable) else number(row.detectable, metric.form)
    return [size, advice]


def effect_tables(group: Group) -> list[Block]:
    metric = group.main
    mains = [effect for effect in group.effects if effect.kind == "main"]
    pairs = [effect for effect in group.effects if effect.kind == "interaction"]
    main_text = f"Main effects on {metric.name}: each change, averaged over the other ablated keys."
    pair_text = (
        "Interactions: how much more two changes give together than the sum of what each gives "
        "alone. Holm's correction covers all main effects and interactions."
    )
    if len(pairs) > MOST_INTERACTIONS:
        pair_text += f" These are the {MOST_INTERACTIONS} largest of {len(pairs):,}."
        pairs = sorted(pairs, key=lambda pair: -abs(pair.effect))[:MOST_INTERACTIONS]
    blocks: list[Block] = []
    for note, found in ((main_text, mains), (pair_text, pairs)):
        rows = [
            [
                settings_text(row.change),
                settings_text(row.against),
                with_span(row.effect, row.low, row.high, "+" + metric.form),
                p_text(row.p_holm),
                "clear" if row.clear else "awaits an appeal" if row.appeals else "unclear",
            ]
            for row in found
        ]
        if rows:
            blocks.append(
                PageTable(["Change", "Against", "Effect", "p", "Verdict"], "nnddn", rows, note)
            )
    return blocks
