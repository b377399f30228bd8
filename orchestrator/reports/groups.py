"""The groups of a sweep as the page shows them. A sweep without `across` is one group."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from orchestrator.reports.summary import ShownMetric, main_metric, shown_metrics
from orchestrator.reports.tables import Tables
from orchestrator.spec.arms import arm_label, value_name
from orchestrator.verdicts.results import Results


@dataclass(frozen=True)
class Group:
    results: Results
    tables: Tables
    metrics: Sequence[ShownMetric]

    @property
    def name(self) -> str:
        return self.results.group

    @property
    def main(self) -> ShownMetric:
        return main_metric(self.results, self.metrics)


def split_groups(results: Results, tables: Tables) -> list[Group]:
    own = [(each, tables.of_group(each.group)) for each in results.groups()]
    return [Group(each, frames, shown_metrics(frames)) for each, frames in own]


def arm_names(results: Results) -> list[str]:
    return list(dict.fromkeys(arm.name for arm in results.arms))


def table_columns(results: Results, groups: Sequence[Group]) -> Sequence[ShownMetric]:
    """The columns of the main table: the metrics or, with `across`, each group's main one."""
    if not groups[0].name:
        return groups[0].metrics
    return [as_column(group, group.main, arm_names(results)) for group in groups]


def as_column(group: Group, metric: ShownMetric, arms: Sequence[str]) -> ShownMetric:
    """Under the group's name, with a row for every arm: runs made elsewhere may leave gaps."""
    blank: dict[str, Any] = dict.fromkeys(metric.rows[0]._fields, math.nan)
    blank |= {"n_seeds": 0, "verdict": "unclear", "best": False, "group": group.name}
    blank |= dict.fromkeys(blank.keys() & {"flags", "noise", "stopped"}, "")
    found = {row.arm: row for row in metric.rows}
    rows = [found.get(arm) or metric.rows[0]._replace(**blank | {"arm": arm}) for arm in arms]
    rows = [row._replace(metric=group.name) for row in rows]
    values = tuple(map(value_name, group.results.across.get(group.name, {}).values()))
    return replace(metric, name=group.name, measure=metric.name, values=values, rows=rows)


def labelled(row: Any) -> Any:
    return row._replace(arm=arm_label(row.group, row.arm))


def pooled(results: Results, groups: Sequence[Group]) -> ShownMetric:
    """The main rows of all groups in one list, for sentences that name arms but no scores."""
    names = list({group.main.name for group in groups})
    rows = [labelled(row) for group in groups for row in group.main.rows]
    return replace(groups[0].main, name="each group's score" if names[1:] else names[0], rows=rows)


def count_verdicts(rows: Sequence[Any], verdict: str) -> int:
    return sum(row.verdict == verdict for row in rows)
