"""Sentences on how firm the verdicts are, and on what would make them firmer."""

import math
from collections.abc import Sequence
from statistics import fmean, median

from orchestrator.reports.summary import ShownMetric, flagged, names
from orchestrator.spec.durations import format_duration
from orchestrator.verdicts.ablation import Score
from orchestrator.verdicts.results import Results, StudyResult
from orchestrator.verdicts.statistics import ALPHA, unseen_failure_rate
from orchestrator.wording import counted, number

WORTH_IT = 0.85  # more seeds help if twice as many shrink the detectable difference to this share
NOISIER = 1.5  # arms whose detectable difference is this many times the median are set apart


def too_close(metric: ShownMetric) -> list[Score]:
    """The rows that were tested once, and whose difference is within the noise."""
    return [row for row in metric.rows if row.p_holm >= ALPHA and not is_in_rounds(row)]


def is_in_rounds(row: Score) -> bool:
    return row.rounds is not None


def seeds_would_help(row: Score) -> bool:
    return bool(row.detectable_twice_seeds < WORTH_IT * row.detectable)


def luck_is_the_limit(row: Score) -> bool:
    """Whether the searches' luck is over half of the variance that more seeds cannot remove."""
    return bool(row.detectable_any_seeds < 5 * row.luck)


def undecided(metric: ShownMetric) -> str:
    rows = too_close(metric)
    if not rows:
        if still := [r for r in flagged(metric.rows, "no-spread") if r.verdict == "unclear"]:
            return f"There is no verdict on {names(still)}: scores are the same at every seed."
        alone = len(metric.rows) > 1 and max(row.n_seeds for row in metric.rows) == 1
        return "One seed cannot tell a difference from luck, so there is no verdict." * alone
    start = f"The data cannot tell {names(rows)} from the baseline"
    now, twice, floor = (
        median(getattr(row, column) for row in rows)
        for column in ("detectable", "detectable_twice_seeds", "detectable_any_seeds")
    )
    if not 0 < now < math.inf:
        return f"{start}."
    these = "this arm" if len(rows) == 1 else "these arms"
    reach = f"For {these}, a difference of about {number(now, metric.form)} would have shown."
    if metric.out_of_reach(now):
        reach = f"For {these}, no difference of any size would have shown reliably."
    if any(r.verdict in ("better", "worse") and NOISIER * r.detectable < now for r in metric.rows):
        reach += " A smaller one shows in arms that vary less."
    if 2 * sum(map(seeds_would_help, rows)) >= len(rows):
        advice = (
            f"More seeds would help: twice as many would detect about {number(twice, metric.form)}."
        )
    else:
        lucky = 2 * sum(map(luck_is_the_limit, rows)) >= len(rows)
        remedy = "repeated searches, which --settle runs" if lucky else "a larger evaluation set"
        advice = (
            f"More seeds would change little: to detect less than about "
            f"{number(floor, metric.form)} takes {remedy}."
        )
    text = f"{start}, which does not show that they are equal. {reach} {advice}"
    if noisier := [row for row in rows if row.detectable > NOISIER * now]:
        text += f" With {names(noisier)}, only a larger difference would show."
    return text


def within_luck(results: Results, metric: ShownMetric) -> str:
    """Names the command that settles the rows flagged search-luck, and its cost."""
    rows = flagged(metric.rows, "search-luck")
    if not rows:
        return ""
    # A large gap is no margin: a twentieth of the scores is the most that is proposed.
    size = max(max(abs(row.mean), abs(row.mean - row.delta)) for row in rows)
    margin = float(f"{min(size / 20, *(abs(row.delta) for row in rows)):.1g}")
    studies = {study.id: study for arm in results.arms for study in arm.studies}.values()
    trials, seconds = sum(s.budget + 1 for s in studies), sum(map(seconds_of_a_round, studies))
    command = results.command or "orchestrate sweep SPEC"
    least, most = 1, 4
    return (
        f"The gap between {names(rows)} and the baseline is within the luck of the searches: "
        f"another search could close it. To settle it, run: {command} --settle {margin:g} "
        "(the number is the largest difference that does not matter to you). "
        f"That takes {least * trials:,} to {most * trials:,} trials, about "
        f"{format_duration(least * seconds)} to {format_duration(most * seconds)} of trial time."
    )


def seconds_of_a_round(study: StudyResult) -> float:
    search, replicate = (
        fmean([trial.seconds for trial in trials if trial.state == "complete"] or [0])
        for trials in (study.search, study.replicates)
    )
    return study.budget * search + replicate


def stops(results: Results, metric: ShownMetric) -> list[str]:
    """Why each comparison stopped, in a sweep that is settling."""
    if not results.settle:
        return []
    margin, sentences = f"±{results.settle.margin:g}", []
    compared = [row for row in metric.rows if row.verdict != "baseline" and is_in_rounds(row)]
    for reason in ("settled", "rows", "budget", "flags", ""):
        if not (rows := [row for row in compared if row.stopped == reason]):
            continue
        after = f"after {rounds_of(rows)}"
        if reason == "settled":
            text = f"Settled on {metric.name}, with a margin of {margin}, {after}: {names(rows)}."
        elif reason == "rows":
            text = (
                f"Stopped {after}, as the scored rows are too few for more rounds to help: "
                f"{names(rows)}. To settle within {margin} takes about "
                f"{max(row.rows_needed for row in rows):,} rows in all, or else a larger margin."
            )
        elif reason == "budget":
            text = (
                f"Not settled when the rounds ran out, {after}: {names(rows)}. "
                "A larger margin or a higher settle.max_rounds may settle it."
            )
        elif reason == "flags":
            text = f"Stopped {after} with no verdict, because of the warnings: {names(rows)}."
        else:
            text = f"Still open {after}: {names(rows)}."
        sentences.append(text)
    return sentences


def rounds_of(rows: Sequence[Score]) -> str:
    least, most = min(row.rounds or 0 for row in rows), max(row.rounds or 0 for row in rows)
    return (f"{least} to " if least < most else "") + counted(most, "round")


def scope(results: Results, metric: ShownMetric) -> str:
    """What the verdicts are about, and what they cannot exclude."""
    tested = [row for row in metric.rows if math.isfinite(row.p_holm)]
    if not tested:
        return ""
    budget = max(study.budget for arm in results.arms for study in arm.studies)
    about = f"Nothing was searched, so verdicts on {metric.name} are about the spec's settings."
    if results.sources and not budget:
        about = (
            f"Verdicts on {metric.name} are about the settings that these runs had. The luck of "
            "any tuning, and runs that were not kept, are not counted."
        )
    elif budget and results.settle:
        about = (
            f"Each round had a new search, so verdicts on {metric.name} are about what a search of "
            f"{counted(budget, 'trial')} gives on average, not about the best that an arm could do."
        )
    elif budget:
        about = (
            f"Verdicts on {metric.name} come from one search of {counted(budget, 'trial')} in each "
            "arm. They allow for an estimate of its luck, but are not settled."
        )
    seeds = min(row.n_seeds for row in tested)
    return (
        f"{about} With {counted(seeds, 'seed')}, a kind of failure that none of them met could "
        f"still strike {unseen_failure_rate(seeds):.0%} of runs."
    )
