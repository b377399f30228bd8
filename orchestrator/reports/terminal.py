"""The table that is printed at the end of a sweep."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from rich import box
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.console import Group as Stack
from rich.table import Table
from rich.text import Text

from orchestrator.reports.groups import all_scores, pooled, split_groups, table_columns
from orchestrator.reports.naming import arm_header, under, with_keys
from orchestrator.reports.sections.across import leaders, tally
from orchestrator.reports.sections.certainty import settling_advice, too_close, why_no_verdict
from orchestrator.reports.summary import (
    ShownMetric,
    common_flags,
    flagged,
    intervals_sentence,
    noise_sentence,
    notices,
    verdict_word,
)
from orchestrator.reports.warnings import warning_sentences
from orchestrator.reports.winners import SO_FAR, setting_cells, winners, winners_title
from orchestrator.verdicts.ablation import Score
from orchestrator.verdicts.results import Results
from orchestrator.wording import number, number_format, one_line

STYLES = {"better": "green", "worse": "red", "baseline": "dim", "equivalent": "blue", "unclear": ""}
MOST_WINNERS = 24
ROOM_FOR_WORDS = 30  # columns, for an arm, its verdict and the gaps


def terminal_table(results: Results) -> RenderableType:
    results, groups = with_keys(results, split_groups(results))
    metrics, main = table_columns(results, groups), pooled(results, groups)
    warnings = warning_sentences(all_scores(groups), results).items()
    notes = [noise_sentence(metrics)]
    if results.settle:
        notes.append(intervals_sentence(results))
    elif any(r.delta_low * r.delta_high > 0 for metric in metrics for r in too_close(metric)):
        notes.append(
            "Verdicts are stricter than the intervals: they allow for the number of tests."
        )
    sentences = [leaders(groups), *tally(results, groups)] if groups[0].name else []
    sentences += why_no_verdict(results, main)
    if flagged(main.rows, "search-luck"):
        sentences.append(settling_advice(results, main))
    return Stack(
        *(Text(one_line(notice), "yellow") for notice in notices(results)),
        ScoreTable(metrics, arm_header(results), compared=len(metrics[0].rows) > 1),
        *(Text(one_line(sentence)) for sentence in sentences if sentence),
        *(Text(one_line(note), "dim") for note in notes if note),
        *(Text.assemble((f"{flag}: ", "yellow"), one_line(text)) for flag, text in warnings),
        *winner_lines(results),
    )


def winner_lines(results: Results) -> list[Text]:
    found = [winner for winner in winners(results) if winner.settings]
    form, lines = number_format([winner.val for winner in found], []), []
    for winner in found[:MOST_WINNERS]:
        keys = list(winner.settings)
        text = ", ".join(map("{}={}".format, keys, setting_cells(winner, keys)))
        if not winner.is_final:
            text += f", with val/{results.metric} {number(winner.val, form)}{SO_FAR}"
        lines.append(Text(one_line(f"  {winner.label}: {text}")))
    if len(found) > MOST_WINNERS:
        lines.append(Text(f"  and {len(found) - MOST_WINNERS:,} more"))
    return [Text(), Text(f"{winners_title(results)}:", "bold"), *lines] if lines else []


@dataclass(frozen=True)
class ScoreTable:
    """A block of rows per metric. Words wrap before numbers do, and nothing is cut off."""

    metrics: Sequence[ShownMetric]
    header: str  # of the arms' column
    compared: bool

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        common = common_flags(self.metrics)
        blocks = [self.block(metric, common) for metric in self.metrics]
        numbers = ["score", "difference"] if self.compared else ["score"]
        rows = [row for block in blocks for row in block[1:]]
        widths = [max(len(row[n + 1]) for row in rows) for n in range(len(numbers))]
        fits = sum(widths) + ROOM_FOR_WORDS <= options.max_width
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 0, 0, 1))
        table.add_column(
            Text("arm" if self.header == "Arm" else one_line(self.header)), overflow="fold"
        )
        for header, width in zip(numbers, widths, strict=True):
            table.add_column(header, overflow="fold", width=max(width, 10) if fits else None)
        table.add_column("verdict" if self.compared else "flags", overflow="fold")
        for block in blocks:
            table.add_section()
            for row in block:
                table.add_row(*row)
        yield table

    def block(self, metric: ShownMetric, common: set[str]) -> list[list[Text]]:
        direction = "higher is better" if metric.mode == "max" else ""
        scale = ", ".join(filter(None, [metric.scale, direction]))
        rows = [[Text(one_line(metric.name), "bold cyan"), Text(scale, "cyan")]]
        rows += [self.row(metric, row, common) for row in metric.rows]
        if math.isfinite(metric.trivial):
            trivial = number(metric.trivial, metric.form)
            rows.append([Text("(trivial)", "dim"), Text(trivial, "dim"), Text()])
        return rows

    def row(self, metric: ShownMetric, row: Score, common: set[str]) -> list[Text]:
        arm = Text(one_line(under(self.header, row.arm)))
        score = Text(metric.score(row), "bold" if row.best else "")
        flags = Text(" ".join(flag for flag in row.flags if flag not in common), "yellow")
        if not self.compared:
            return [arm, score, flags]
        delta = Text(metric.delta(row) if math.isfinite(row.delta) else "")
        return [
            arm,
            score,
            delta,
            Text.assemble((verdict_word(row), STYLES[row.verdict]), " ", flags),
        ]
