"""The groups of a sweep as the page shows them. A sweep without `across` is one group."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from orchestrator.reports.summary import ShownMetric, main_metric, shown_metrics
from orchestrator.spec.arms import arm_label, value_name
from orchestrator.verdicts.ablation import Conclusions, Score, conclude
from orchestrator.verdicts.effects import Effect
from orchestrator.verdicts.predictions import Recall, recalls
from orchestrator.verdicts.results import Results

MOST_DETAILED_GROUPS = 12  # the others get their findings and tables, but no plots or examples


@dataclass(frozen=True)
class Group:
    conclusions: Conclusions
    metrics: Sequence[ShownMetric]

    @property
    def results(self) -> Results:
        return self.conclusions.results

    @property
    def scores(self) -> list[Score]:
        """Every score, arm by arm."""
        by_arm = zip(*self.conclusions.scores.values(), strict=True)
        return [score for scores in by_arm for score in scores]

    @property
    def effects(self) -> list[Effect]:
        """The effects on the main metric."""
        return [effect for effect in self.conclusions.effects if effect.metric == self.main.name]

    @cached_property
    def recalls(self) -> list[Recall]:
        return [recall for column in self.conclusions.columns for recall in recalls(column)]

    @property
    def name(self) -> str:
        return self.results.group

    @property
    def main(self) -> ShownMetric:
        return main_metric(self.results, self.metrics)


def split_groups(results: Results) -> list[Group]:
    return [Group(found, shown_metrics(found)) for found in map(conclude, results.groups())]


def all_scores(groups: Sequence[Group]) -> list[Score]:
    return [score for group in groups for score in group.scores]


def arm_names(results: Results) -> list[str]:
    return list(dict.fromkeys(arm.name for arm in results.arms))


def table_columns(results: Results, groups: Sequence[Group]) -> Sequence[ShownMetric]:
    """Return the main table's columns: the metrics or, with `across`, each group's main one."""
    if not groups[0].name:
        return groups[0].metrics
    return [as_column(group, group.main, arm_names(results)) for group in groups]


def as_column(group: Group, metric: ShownMetric, arms: Sequence[str]) -> ShownMetric:
    """Name a metric's column for its group, with an empty row for any arm that it lacks."""
    found = {row.arm: row for row in metric.rows}
    rows = [found.get(arm) or Score(arm, metric.name, group.name) for arm in arms]
    rows = [replace(row, metric=group.name) for row in rows]
    values = tuple(map(value_name, group.results.across.get(group.name, {}).values()))
    if len(values) == 1 and values[0] != group.name:  # the name has its key, as in epochs=2
        values = ()
    return replace(metric, name=group.name, measure=metric.name, values=values, rows=rows)


def labelled(row: Score) -> Score:
    return replace(row, arm=arm_label(row.group, row.arm))


def pooled(results: Results, groups: Sequence[Group]) -> ShownMetric:
    """Join the main rows of all groups, for sentences that name arms but no scores."""
    names = list({group.main.name for group in groups})
    rows = [labelled(row) for group in groups for row in group.main.rows]
    return replace(groups[0].main, name="each group's score" if names[1:] else names[0], rows=rows)


def count_verdicts(rows: Sequence[Score], verdict: str) -> int:
    return sum(row.verdict == verdict for row in rows)
