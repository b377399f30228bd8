"""The sentences at the top of the report. They say no more than the table does."""

import math
from collections.abc import Callable, Sequence
from statistics import median
from typing import Any

import pandas as pd

from orchestrator.reports.cells import OVERALL, SIGNS
from orchestrator.reports.flags import FLAGS
from orchestrator.reports.results import Results
from orchestrator.reports.statistics import ALPHA
from orchestrator.reports.summary import ShownMetric, main_metric
from orchestrator.reports.wording import counted, listed, number, quoted

WORTH_IT = 0.85  # more seeds help if twice as many shrink the detectable difference to this share
NOISIER = 1.5  # arms whose detectable difference is this many times the median are set apart
MOST_NAMED = 4
CAUTIONS = {
    "collapsed": "had replicates that collapsed to one answer",
    "untrained": "had a part that was never trained",
    "diverged": "had replicates that diverged",
    "failed": "had replicates that failed",
    "other-rows": "could not be compared with the baseline, having been scored on other rows",
}


def findings(results: Results, metrics: Sequence[ShownMetric], effects: pd.DataFrame) -> list[str]:
    main = main_metric(results, metrics)
    sentences = [
        progress(main),
        leader(main),
        against_baseline(main),
        undecided(main),
        grid_effects(main, effects[effects["metric"] == main.name]),
        by_metric([metric for metric in metrics if metric is not main], in_brief),
        cautions(metrics),
        by_metric(metrics, below_trivial),
        scope(results, main),
    ]
    return [sentence for sentence in sentences if sentence]


def flagged(rows: Sequence[Any], flag: str) -> list[Any]:
    return [row for row in rows if flag in row.flags.split()]


def names(rows: Sequence[Any]) -> str:
    return f"{len(rows)} arms" if len(rows) > MOST_NAMED else listed(quoted(r.arm) for r in rows)


def progress(metric: ShownMetric) -> str:
    empty = [row for row in metric.rows if not row.n_seeds]
    unfinished = flagged(metric.rows, "unfinished")
    if len(empty) == len(metric.rows):
        return "No arm has a result" + (" yet." if unfinished else "; see the warnings.")
    sentences = ["The sweep is unfinished, so these findings may change."] if unfinished else []
    if empty:
        sentences.append(f"There is no result for {names(empty)}.")
    return " ".join(sentences)


def leader(metric: ShownMetric) -> str:
    scored = [row for row in metric.rows if row.n_seeds]
    if len(scored) == 1:
        (row,) = scored
        seeds = counted(row.n_seeds, "seed")
        return f"On {metric.title}, {quoted(row.arm)} scores {metric.score(row)} over {seeds}."
    if not scored or not metric.mode or flagged(scored, "other-rows"):
        return ""
    top = max(scored, key=lambda row: SIGNS[metric.mode] * row.mean)
    if top.best:
        return f"On {metric.title}, {quoted(top.arm)} is clearly best, at {metric.score(top)}."
    tied = [row for row in scored if row.mean == top.mean]
    if len(tied) > 1:
        mean = number(top.mean, metric.form)
        return f"On {metric.title}, {names(tied)} share the best mean, {mean}."
    start = f"On {metric.title}, {quoted(top.arm)} has the best mean, {metric.score(top)}"
    if grave := [flag for flag in top.flags.split() if FLAGS[flag].grave]:
        return f"{start}, but see its warnings ({', '.join(grave)})."
    if flagged(metric.rows, "unfinished"):
        return f"{start}, so far."
    rival = "every other arm" if len(scored) > 2 else "the other arm"
    return f"{start}, but it is not clearly ahead of {rival}."


def against_baseline(metric: ShownMetric) -> str:
    clauses = []
    for verdict in ("better", "worse"):
        rows = sorted((r for r in metric.rows if r.verdict == verdict), key=lambda r: -abs(r.delta))
        gains = [f"{quoted(row.arm)} ({number(row.delta, '+' + metric.form)})" for row in rows]
        if len(gains) > MOST_NAMED:
            clauses.append(f"{len(gains)} arms are {verdict}, most of all {gains[0]}")
        elif gains:
            clauses.append(f"{listed(gains)} {'is' if len(gains) == 1 else 'are'} {verdict}")
    if not clauses:
        return ""
    (base,) = (row for row in metric.rows if row.verdict == "baseline")
    start = f"Against the baseline {quoted(base.arm)} ({number(base.mean, metric.form)})"
    return f"{start}, {'; '.join(clauses)}."


def grid_effects(metric: ShownMetric, effects: pd.DataFrame) -> str:
    tested = effects.dropna(subset="p_holm")
    sentences = []
    for kind, noun in (("main", "main effect"), ("interaction", "interaction")):
        found = tested[tested["kind"] == kind]
        clear = [row for row in found.itertuples() if row.clear]
        if clear:
            top = max(clear, key=lambda row: abs(row.effect))
            size = number(top.effect, "+" + metric.form)
            sentences.append(f"The largest clear {noun} is that of {top.change} ({size}).")
        elif len(found):
            sentences.append(f"No {noun} is clear.")
    return " ".join(sentences)


def too_close(metric: ShownMetric) -> list[Any]:
    """The rows that were tested and gave no verdict."""
    return [row for row in metric.rows if row.p_holm >= ALPHA]


def seeds_would_help(row: Any) -> bool:
    return bool(row.detectable_twice_seeds < WORTH_IT * row.detectable)


def undecided(metric: ShownMetric) -> str:
    rows = too_close(metric)
    if not rows:
        alone = len(metric.rows) > 1 and max(row.n_seeds for row in metric.rows) == 1
        return "One seed cannot tell a difference from luck, so there is no verdict." * alone
    start = f"The data cannot tell {names(rows)} from the baseline"
    spread = [row for row in rows if row.detectable > 0]
    if not spread:
        return f"{start}: the scores are the same at every seed."
    sizes = [
        median(getattr(row, column) for row in spread)
        for column in ("detectable", "detectable_twice_seeds", "detectable_any_seeds")
    ]
    now, twice, floor = (number(size, metric.form) for size in sizes)
    reach = f"This sweep could have detected a difference of about {now} or more."
    if not math.isfinite(sizes[0]):
        return f"{start}."
    if metric.out_of_reach(sizes[0]):
        reach = "This sweep is too small to detect a difference of any size reliably."
    if 2 * sum(map(seeds_would_help, spread)) >= len(spread):
        advice = f"More seeds would help: twice as many would detect about {twice}."
    else:
        advice = (
            f"More seeds would help little: to detect less than about {floor} takes a larger "
            "evaluation set."
        )
    text = f"{start}, which does not show that they are equal. {reach} {advice}"
    if noisier := [row for row in spread if row.detectable > NOISIER * sizes[0]]:
        text += f" With {names(noisier)}, only a larger difference would show: see Differences."
    return text


def by_metric(metrics: Sequence[ShownMetric], clause: Callable[[ShownMetric], str]) -> str:
    """Metrics of which the same is true share a sentence."""
    alike: dict[str, list[str]] = {}
    for metric in metrics:
        alike.setdefault(clause(metric), []).append(metric.name)
    return " ".join(f"On {listed(group)}, {text}." for text, group in alike.items() if text)


def in_brief(metric: ShownMetric) -> str:
    clauses = [
        f"{names(rows)} {'is' if len(rows) == 1 else 'are'} {verdict}"
        for verdict in ("better", "worse")
        if (rows := [row for row in metric.rows if row.verdict == verdict])
    ]
    if clauses:
        return "; ".join([f"{clauses[0]} than the baseline", *clauses[1:]])
    tested = [row for row in metric.rows if math.isfinite(row.p_holm)]
    all_close = tested and len(tested) == len(too_close(metric))
    return "no arm clearly differs from the baseline" if all_close else ""


def cautions(metrics: Sequence[ShownMetric]) -> str:
    sentences = []
    for flag, happened in CAUTIONS.items():
        hit = {metric.name: flagged(metric.rows, flag) for metric in metrics}
        arms = list({row.arm: row for rows in hit.values() for row in rows}.values())
        tasks = [name for name, rows in hit.items() if rows and name != OVERALL]
        where = f" ({', '.join(tasks)})" if tasks and flag in ("collapsed", "untrained") else ""
        if arms:
            sentences.append(f"{names(arms)} {happened}{where}.")
    if any(flagged(metric.rows, "no-heldout") for metric in metrics):
        sentences.append("Scores flagged no-heldout are from the data that chose the model.")
    return " ".join(sentences)


def below_trivial(metric: ShownMetric) -> str:
    rows = [
        row
        for row in metric.rows
        if row.mean <= metric.trivial and not {"collapsed", "other-rows"} & {*row.flags.split()}
    ]
    if not rows or metric.mode != "max" or metric.scorer == OVERALL:
        return ""
    verb = "scores" if len(rows) == 1 else "score"
    return f"{names(rows)} {verb} no higher than the trivial predictor"


def scope(results: Results, metric: ShownMetric) -> str:
    budgets = {study.budget for arm in results.arms for study in arm.studies}
    if not any(math.isfinite(row.p_holm) for row in metric.rows):
        return ""
    if budgets == {0}:
        return "Nothing was searched, so verdicts are about each arm at the spec's fixed settings."
    return (
        "Verdicts are about the settings that each arm's search found in at most "
        f"{counted(max(budgets), 'trial')}, not about the best that an arm could do."
    )
