"""The table alone, as it goes into a paper. The spec's `table` key shapes it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from orchestrator.reports.caption import CAVEATS, caption
from orchestrator.reports.document import PageCell, PageTable
from orchestrator.reports.groups import (
    Group,
    all_scores,
    arm_names,
    as_column,
    count_verdicts,
    table_columns,
)
from orchestrator.reports.summary import ShownMetric, is_fraction, reference_score, verdict_mark
from orchestrator.spec.arms import value_name, value_names
from orchestrator.spec.directions import has_word, known_range
from orchestrator.spec.table_style import AVERAGE, WINS, TableStyle
from orchestrator.verdicts.ablation import Score
from orchestrator.verdicts.cells import OVERALL
from orchestrator.verdicts.results import ArmResult, Results
from orchestrator.wording import number, number_format, with_span
from trainables.keys import is_within

ARROWS = {"max": " ↑", "min": " ↓", "": ""}
NOT_FRACTIONS = "loss|mse|mae|rmse|nll|seconds|time|latency"
OFF = ("null", "false", "none", "off", "no", "0", "0.0", "[]")

Column = tuple[str, Sequence[str | PageCell]]  # its header, and an entry for each arm


def style_mistakes(results: Results, groups: Sequence[Group]) -> list[str]:
    arms = results.arms
    searched = [key for arm in arms for study in arm.studies for key in study.space]
    ablated = [key for arm in arms for key in arm.ablated]
    scores = all_scores(groups)
    metrics = list(dict.fromkeys(score.metric for score in scores))
    found = results.table.mistakes(
        rows=[*arm_names(results), *results.references],
        settings=[*ablated, *searched, *(key for arm in arms for key in arm.settings)],
        ablated=ablated,
        groups={
            arm.group: value_names(results.across.get(arm.group, {})) for arm in arms if arm.group
        },
        metrics=metrics if any(score.n_seeds for score in scores) else None,
    )
    return [message for _, message in found]


def paper_table(results: Results, groups: Sequence[Group]) -> PageTable:
    """Return the table, with its caption as the note."""
    style = results.table
    shown = [scaled(column, style) for column in chosen_columns(results, groups)]
    titles = headers(shown, style)
    scores: list[Column] = [
        (title, [entry(column, row, style) for row in column.rows])
        for title, column in zip(titles, shown, strict=True)
    ]
    left, right = name_columns(results), summary_columns(results, shown)
    columns = [*left, *scores, *right.values()]
    rows = [list(row) for row in zip(*(entries for _, entries in columns), strict=True)]
    footer = [
        [style.names.get(name, name), *[""] * (len(left) - 1), *figures, *[""] * len(right)]
        for name, given in results.references.items()
        if any(figures := [reference_entry(given, column) for column in shown])
    ]
    names = "".join("c" if {*entries} <= {"✓", "✗"} else "n" for _, entries in left)
    kinds = names + "d" * len(scores) + "".join("c" if key == WINS else "d" for key in right)
    note = caption(results, shown, [*right], references=bool(footer))
    return PageTable([title for title, _ in columns], kinds, rows, note, footer)


def chosen_columns(results: Results, groups: Sequence[Group]) -> Sequence[ShownMetric]:
    wanted = results.table.columns
    by_name = {group.name: group for group in groups}
    columns, arms = [], arm_names(results)
    for group in [by_name[name] for name in wanted if name in by_name] or groups:
        own = {metric.name: metric for metric in group.metrics}
        own.setdefault(OVERALL, group.main)  # of a single task, it is that task's score
        named = [own[name] for name in wanted if name in own and name not in by_name]
        if not group.name:
            return named or group.metrics
        columns += [as_column(group, metric, arms) for metric in named or [group.main]]
    return columns or table_columns(results, groups)


def scaled(column: ShownMetric, style: TableStyle) -> ShownMetric:
    """Apply the style's `digits`, and its `percent` if the scores are fractions."""
    means = [row.mean for row in column.rows if row.n_seeds]
    fraction = is_fraction(column.scorer) or (
        all(abs(mean) <= 1 for mean in means) and not has_word(column.metric, NOT_FRACTIONS)
    )
    if style.percent and fraction:
        form = number_format([100.0], [50 * (row.high - row.low) for row in column.rows])
        column = replace(column, times=100, form=form)
    return column if style.digits is None else replace(column, form=f".{style.digits}f")


def headers(columns: Sequence[ShownMetric], style: TableStyle) -> list[str]:
    """Return the columns' headers. Where a group has several, each also names its metric."""
    names = [column.name for column in columns]
    titles = []
    for column in columns:
        title = column.header(style.names)
        if names.count(column.name) > 1 and column.measure:
            title += f": {style.names.get(column.measure, column.measure)}"
        titles.append(title + ARROWS[column.mode])
    return titles


def entry(column: ShownMetric, row: Score, style: TableStyle) -> PageCell:
    mean, low, high, sd = (column.times * each for each in (row.mean, row.low, row.high, row.sd))
    text = number(mean, column.form)
    if style.spread == "interval":
        text = with_span(mean, low, high, column.form)
    elif style.spread == "sd" and math.isfinite(sd):
        text += f" ± {number(sd, column.form)}"
    caveat = " †" if row.n_seeds and CAVEATS.keys() & row.flags else ""
    return PageCell(text + verdict_mark(row) + caveat, bold=row.best)


def reference_entry(given: Mapping[str, float], column: ShownMetric) -> str:
    score = reference_score(given, column)
    return number(column.times * score, column.form) if math.isfinite(score) else ""


def name_columns(results: Results) -> list[Column]:
    """Return the columns of names and factors. Names are left out if the factors say it all."""
    style = results.table
    first = {arm.name: arm for arm in reversed(results.arms)}
    arms = [first[name] for name in arm_names(results)]
    ablated = list(dict.fromkeys(key for arm in arms for key in arm.ablated))
    keys = ablated if style.factors is True else style.factors or []
    factors: list[Column] = [(style.names.get(k, k), factor_entries(k, arms)) for k in keys]
    unnamed = all(arm.ablated and arm.name not in style.names for arm in arms)
    if unnamed and set(ablated) <= set(keys) and not results.references:
        return factors
    title = style.names.get(ablated[0], ablated[0]) if len(ablated) == 1 and not keys else "Arm"
    names = [style.names.get(arm.name, arm.name) for arm in arms]
    return [(style.names.get("arm", title), names), *factors]


def factor_entries(key: str, arms: Sequence[ArmResult]) -> list[str]:
    """Give a cross where a factor is off. Elsewhere give a tick, or its value if they vary."""
    values = [factor_value(key, arm) for arm in arms]
    on = {value for value in values if value.lower() not in OFF}
    ticked = len(on) == 1 and (on != set(values) or on == {"true"})
    return ["✗" if value not in on else "✓" if ticked else value for value in values]


def factor_value(key: str, arm: ArmResult) -> str:
    searched = [name for study in arm.studies for name in study.space]
    settings = {**dict.fromkeys(searched, "tuned"), **arm.settings, **arm.ablated}
    if key in settings:
        return value_name(settings[key])
    return value_name(any(is_within(name, [key]) for name in settings))  # a stage


def summary_columns(results: Results, columns: Sequence[ShownMetric]) -> dict[str, Column]:
    """Return the average and the wins over the groups, if each group has one column."""
    style, names = results.table, [column.name for column in columns]
    if not columns[0].measure or len(set(names)) < max(len(names), 2):
        return {}
    by_arm = list(zip(*(column.rows for column in columns), strict=True))
    found: dict[str, Column] = {}
    if are_comparable(columns):
        times, form = columns[0].times, columns[0].form
        means = [number(times * fmean(row.mean for row in rows), form) for rows in by_arm]
        found[AVERAGE] = style.names.get(AVERAGE, "Average"), means
    if len(by_arm) > 1:
        found[WINS] = style.names.get(WINS, "Better/worse"), [*map(wins_and_losses, by_arm)]
    chosen = {*style.columns} & {*names, AVERAGE, WINS}
    return {key: column for key, column in found.items() if not chosen or key in chosen}


def wins_and_losses(rows: Sequence[Score]) -> str:
    tested = any(math.isfinite(row.p_holm) for row in rows)
    return f"{count_verdicts(rows, 'better')}/{count_verdicts(rows, 'worse')}" if tested else ""


def are_comparable(columns: Sequence[ShownMetric]) -> bool:
    """Whether all are one measure with one bounded scale. The losses of two data sets are not,
    nor are an accuracy and a correlation."""
    if any("other-rows" in row.flags for column in columns for row in column.rows):
        return False
    if all(is_fraction(column.scorer) for column in columns):
        kinds = {column.scorer if column.scorer != OVERALL else column.tasks for column in columns}
        return len(kinds) == 1
    ranges = {(column.metric, *known_range(column.metric, column.means())) for column in columns}
    return len(ranges) == 1 and math.isfinite(ranges.pop()[-1])
