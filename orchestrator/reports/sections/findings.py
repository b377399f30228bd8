"""The sentences at the top of the report. They say no more than the table does."""

import math
from collections.abc import Callable, Sequence

from orchestrator.reports.groups import Group
from orchestrator.reports.sections.certainty import (
    scope,
    settling_advice,
    undecided,
    why_no_verdict,
)
from orchestrator.reports.summary import (
    MOST_NAMED,
    ShownMetric,
    flagged,
    names,
    settings_text,
)
from orchestrator.reports.winners import winners
from orchestrator.verdicts.ablation import Score
from orchestrator.verdicts.cells import OVERALL, SIGNS
from orchestrator.verdicts.effects import Effect
from orchestrator.verdicts.flags import FLAGS
from orchestrator.verdicts.results import Results
from orchestrator.wording import counted, listed, number, number_format, quoted

CAUTIONS = {
    "collapsed": "had replicates that collapsed to one answer",
    "untrained": "had a part that was never trained",
    "diverged": "had replicates that diverged",
    "failed": "had replicates that failed",
    "other-rows": "could not be compared with the baseline, having been scored on other rows",
}


def findings(group: Group) -> list[str]:
    results, metrics, main = group.results, group.metrics, group.main
    sentences = [
        progress(results, main),
        leader(main),
        against_baseline(main),
        *why_no_verdict(results, main),
        undecided(main),
        "" if group.name else settling_advice(results, main),
        grid_effects(main, group.effects),
        by_metric([metric for metric in metrics if metric is not main], in_brief),
        cautions(metrics),
        by_metric(metrics, below_trivial),
        "" if group.name else scope(results, main),
    ]
    return [sentence for sentence in sentences if sentence]


def progress(results: Results, metric: ShownMetric) -> str:
    empty = [row for row in metric.rows if not row.n_seeds]
    unfinished = flagged(metric.rows, "unfinished")
    if len(empty) == len(metric.rows):
        return val_so_far(results) if unfinished else "No arm has a result; see the warnings."
    sentences = ["The sweep is unfinished, so these findings may change."] if unfinished else []
    if empty:
        sentences.append(f"There is no result for {names(empty)}.")
    return " ".join(sentences)


def val_so_far(results: Results) -> str:
    found = [winner for winner in winners(results) if math.isfinite(winner.val)]
    if not found:
        return "No arm has a result yet."
    form = number_format([winner.val for winner in found], [])
    scores = listed(f"{number(winner.val, form)} for {quoted(winner.label)}" for winner in found)
    return (
        "No replicate has finished, so there are no held-out scores and no verdicts yet. The best "
        f"val/{results.metric} so far is {scores}. The best of a search is partly luck. "
        "Run the sweep again to go on."
    )


def best_rows(metric: ShownMetric) -> list[Score]:
    """Return the rows that share the best mean, or none if the arms cannot be ranked."""
    scored = [row for row in metric.rows if row.n_seeds]
    if len(scored) < 2 or not metric.mode or flagged(scored, "other-rows"):
        return []
    best = max(SIGNS[metric.mode] * row.mean for row in scored)
    return [row for row in scored if SIGNS[metric.mode] * row.mean == best]


def leader(metric: ShownMetric) -> str:
    scored = [row for row in metric.rows if row.n_seeds]
    if len(scored) == 1:
        (row,) = scored
        seeds = counted(row.n_seeds, "seed")
        return f"On {metric.title}, {quoted(row.arm)} scores {metric.score(row)} over {seeds}."
    if not (tied := best_rows(metric)):
        return ""
    top = tied[0]
    if top.best:
        return f"On {metric.title}, {quoted(top.arm)} is clearly best, at {metric.score(top)}."
    if len(tied) > 1:
        mean = number(top.mean, metric.form)
        return f"On {metric.title}, {names(tied)} share the best mean, {mean}."
    start = f"On {metric.title}, {quoted(top.arm)} has the best mean, {metric.score(top)}"
    if grave := [flag for flag in top.flags if FLAGS[flag].grave]:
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
    if same := [row for row in metric.rows if row.verdict == "equivalent"]:
        clauses.append(f"{names(same)} {'is' if len(same) == 1 else 'are'} equivalent")
    if not clauses:
        return ""
    (base,) = (row for row in metric.rows if row.verdict == "baseline")
    start = f"Against the baseline {quoted(base.arm)} ({number(base.mean, metric.form)})"
    return f"{start}, {'; '.join(clauses)}."


def grid_effects(metric: ShownMetric, effects: Sequence[Effect]) -> str:
    tested = [effect for effect in effects if not math.isnan(effect.p_holm)]
    sentences = []
    for kind, noun in (("main", "main effect"), ("interaction", "interaction")):
        found = [effect for effect in tested if effect.kind == kind]
        clear = [row for row in found if row.clear]
        if clear:
            top = max(clear, key=lambda row: abs(row.effect))
            size = number(top.effect, "+" + metric.form)
            change = settings_text(top.change)
            sentences.append(f"The largest clear {noun} is that of {change} ({size}).")
        elif any(effect.appeals for effect in found):
            sentences.append(f"No {noun} is clear until the arms behind have had their appeals.")
        elif found:
            sentences.append(f"No {noun} is clear.")
    return " ".join(sentences)


def by_metric(metrics: Sequence[ShownMetric], clause: Callable[[ShownMetric], str]) -> str:
    """Say something of each metric. Those of which the same is true share a sentence."""
    alike: dict[str, list[str]] = {}
    for metric in metrics:
        alike.setdefault(clause(metric), []).append(metric.name)
    return " ".join(f"On {listed(own)}, {text}." for text, own in alike.items() if text)


def in_brief(metric: ShownMetric) -> str:
    clauses = [
        f"{names(rows)} {'is' if len(rows) == 1 else 'are'} {verdict}"
        for verdict in ("better", "worse")
        if (rows := [row for row in metric.rows if row.verdict == verdict])
    ]
    if clauses:
        return "; ".join([f"{clauses[0]} than the baseline", *clauses[1:]])
    if waiting := flagged(metric.rows, "no-appeal"):
        return f"the verdict on {names(waiting)} awaits an appeal"
    tested = [row for row in metric.rows if math.isfinite(row.p_holm)]
    return "no arm clearly differs from the baseline" if tested else ""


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
        if SIGNS[metric.mode] * (row.mean - metric.trivial) <= 0
        and not {"collapsed", "other-rows"} & row.flags
    ]
    if not rows or not metric.mode or metric.scorer == OVERALL:
        return ""
    verb = "scores" if len(rows) == 1 else "score"
    better = "higher" if metric.mode == "max" else "better"
    return f"{names(rows)} {verb} no {better} than the trivial predictor"
