"""What the page, the plots and the terminal all need to know of a metric."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from orchestrator.verdicts.ablation import Conclusions, Score
from orchestrator.verdicts.cells import OVERALL, MetricColumn
from orchestrator.verdicts.predictions import trivial_score
from orchestrator.verdicts.results import Results
from orchestrator.wording import counted, listed, number_format, quoted, with_span
from trainables.data.kinds import ERRORS
from trainables.data.metrics import SCORERS
from trainables.facts import COUNT_TITLES

MOST_NAMED = 4


@dataclass(frozen=True)
class ShownMetric:
    """A column of a table: one metric's scores, and how to print them."""

    name: str
    mode: str
    scorer: str
    trivial: float
    form: str  # the format of its numbers
    rows: Sequence[Score]  # one for each arm
    tasks: tuple[tuple[str, str], ...] = ()  # those behind `overall`, with their scorers
    measure: str = ""  # the metric, in a column that is named for a group
    values: tuple[str, ...] = ()  # that group's values of `across`
    times: int = 1  # 100 if the paper's table shows it in percent

    @property
    def metric(self) -> str:
        return self.measure or self.name

    @property
    def scorer_title(self) -> str:
        return SCORERS[self.scorer].title if self.scorer in SCORERS.keys() - {"mean"} else ""

    @property
    def scale(self) -> str:
        measure = self.scorer_title or self.measure
        notes = [] if measure in ("", self.name) else [measure]
        return ", ".join([*notes, "lower is better"] if self.mode == "min" else notes)

    def means(self) -> np.ndarray:
        return np.array([row.mean for row in self.rows if row.n_seeds])

    @property
    def title(self) -> str:
        return f"{self.header()} ({self.scale})" if self.scale else self.header()

    def header(self, names: Mapping[str, str] | None = None) -> str:
        """Return the column's name. A group of several keys is headed by their values alone."""
        names = names or {}
        words = [self.name] if self.name in names else self.values or [self.name]
        return " / ".join(names.get(word, word) for word in words)

    def out_of_reach(self, difference: float) -> bool:
        """Whether no two scores of this metric can be so far apart."""
        return is_fraction(self.scorer) and difference > 1

    def score(self, row: Score) -> str:
        return with_span(row.mean, row.low, row.high, self.form)

    def delta(self, row: Score) -> str:
        return with_span(row.delta, row.delta_low, row.delta_high, "+" + self.form)


def is_fraction(scorer: str) -> bool:
    return scorer not in ("", "mean", *ERRORS)


def describe(column: MetricColumn, baseline: str) -> dict[str, Any]:
    """Say how and on what a metric is scored. Where arms differ, the baseline's rows count."""
    about: dict[str, Any] = {"metric": column.metric, "split": column.split, "mode": column.mode}
    cells = [column.cells[baseline], *column.cells.values()]
    cell = next((cell for cell in cells if cell.tasks and not cell.mismatch), None)
    if cell is None:
        return about | {"scorer": "", "trivial": math.nan}
    about["trivial"] = trivial_score(cell, column.metric)
    if column.metric not in cell.tasks:
        return about | {"scorer": OVERALL}
    stored = cell.tasks[column.metric][0]
    facts = {k: v for k, v in stored.facts.items() if k in COUNT_TITLES and v is not None}
    return about | facts | {"scorer": stored.examples.scorer, "rows": len(stored.values)}


def shown_metrics(conclusions: Conclusions) -> list[ShownMetric]:
    """Return a group's columns. With a single task, `overall` only repeats it and is left out."""
    metrics: list[ShownMetric] = []
    for column in conclusions.columns:
        about = describe(column, conclusions.results.baseline)
        rows, scorer = conclusions.scores[column.metric], about["scorer"]
        margins = [(row.high - row.low) / 2 for row in rows]
        margins += [row.delta_high - row.delta for row in rows]
        # Fractions get the same digits however near 0 they are.
        form = number_format([1.0] if is_fraction(scorer) else [r.mean for r in rows], margins)
        tasks = tuple((m.name, m.scorer) for m in metrics) if scorer == OVERALL else ()
        metrics.append(
            ShownMetric(column.metric, column.mode, scorer, about["trivial"], form, rows, tasks)
        )
    return metrics[:1] if len(metrics) == 2 and metrics[1].scorer == OVERALL else metrics


def settings_text(settings: Mapping[str, str]) -> str:
    return ", ".join(f"{key}={value}" for key, value in settings.items())


def flagged(rows: Sequence[Score], flag: str) -> list[Score]:
    return [row for row in rows if flag in row.flags]


def names(rows: Sequence[Score]) -> str:
    return f"{len(rows)} arms" if len(rows) > MOST_NAMED else listed(quoted(r.arm) for r in rows)


def verdict_word(row: Score) -> str:
    if row.verdict == "unclear" and math.isnan(row.p_holm):
        return "not compared" if math.isnan(row.delta) else "not tested"
    return row.verdict


def verdict_text(row: Score) -> str:
    """Return the verdict and, while settling, its seeds and the reason for an early stop."""
    if not row.stopped or math.isnan(row.p_holm):
        return verdict_word(row)
    reason = "" if row.stopped == "settled" else f", stopped by {row.stopped}"
    return f"{row.verdict} ({counted(row.rounds or 0, 'seed')}{reason})"


def seeds_text(counts: Sequence[int]) -> str:
    least, most = min(counts), max(counts)
    return f"{least} to {most} seeds" if least < most else counted(most, "seed")


def verdict_mark(row: Score) -> str:
    if row.verdict in ("better", "worse"):
        return " ▲" if row.delta > 0 else " ▼"
    return " ≈" if row.verdict == "equivalent" else ""


def reference_score(given: Mapping[str, float], metric: ShownMetric) -> float:
    """Return the figure that `references` gives for the column's group or for its metric."""
    return given.get(metric.name, given.get(metric.metric, math.nan))


def common_flags(metrics: Sequence[ShownMetric]) -> set[str]:
    """Return the flags that every arm has in the same columns, and that no row need repeat."""
    by_arm = zip(*(metric.rows for metric in metrics), strict=True)
    found = [{(flag, row.metric) for row in rows for flag in row.flags} for rows in by_arm]
    common = set.intersection(*found)
    return {flag for flag, _ in common} - {flag for flag, _ in set.union(*found) - common}


def main_metric(results: Results, metrics: Sequence[ShownMetric]) -> ShownMetric:
    return next((metric for metric in metrics if metric.name == results.metric), metrics[0])


def notices(results: Results) -> list[str]:
    """Return the sweep's notices, and one for each budget that was raised after it had ended."""
    budget = max(study.budget for arm in results.arms for study in arm.studies)
    raised = (
        ("Seeds", results.earlier_seeds, counted(results.seeds, "seed")),
        ("Search trials", results.earlier_trials, counted(budget, "trial")),
    )
    return [
        *results.notices,
        *(
            f"{added} were added after this sweep had finished with "
            f"{listed(map(str, sorted(earlier)))}; it now has {now}. Each further look at the "
            "results raises the chance of a false verdict, and the p-values do not allow for that."
            for added, earlier, now in raised
            if earlier
        ),
    ]


def has_looks(results: Results) -> bool:
    """Whether the sweep adds seeds in steps, and looks at the results after each."""
    return bool(results.looks and results.looks.first < results.looks.last)


def intervals_sentence(results: Results) -> str:
    """Say how the intervals of differences relate to the verdicts."""
    if results.settle:
        return (
            "The interval of a difference is the one that “equivalent” rests on. It allows for the "
            "number of arms, the repeated looks and the luck of any searches."
        )
    looks = " and for seeds added in steps" if has_looks(results) else ""
    return (
        "Each interval of a difference is a 95% one that stands alone. Verdicts also allow for the "
        f"number of comparisons{looks}, so an interval may exclude 0 and the verdict be unclear."
    )


def noise_sentence(metrics: Sequence[ShownMetric]) -> str:
    """Say what the intervals count, or nothing if there are none."""
    partial = [m.name for m in metrics if any(row.noise == "seeds" for row in m.rows)]
    full = any(row.noise == "seeds+examples" for metric in metrics for row in metric.rows)
    both = "Brackets are 95% intervals that count seed noise and the finite evaluation set"
    if full and partial:
        return f"{both}; in {listed(partial)}, some or all count seed noise only."
    if partial:
        return (
            "Brackets are 95% intervals that count seed noise only, not the finite evaluation "
            "set: that needs per-example predictions."
        )
    return f"{both}." if full else ""
