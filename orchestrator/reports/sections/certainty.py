"""Sentences on how firm the verdicts are, and on what would make them firmer."""

import math
from statistics import median

from orchestrator.reports.legend import tuning
from orchestrator.reports.summary import ShownMetric, flagged, names, seeds_text
from orchestrator.verdicts.ablation import Score
from orchestrator.verdicts.results import Results
from orchestrator.verdicts.statistics import ALPHA, unseen_failure_rate
from orchestrator.wording import counted, number, quoted

WORTH_IT = 0.85  # more seeds help if twice as many shrink the detectable difference to this share
NOISIER = 1.5  # arms whose detectable difference is this many times the median are set apart
LARGEST_MARGIN = 0.05  # of the scores' size, that is ever proposed for --settle
STOPS = {
    "settled": "Settled on {metric}, with a margin of ±{margin:g}, after {seeds}: {arms}.",
    "rows": "Stopped after {seeds}, as the scored rows are too few for more seeds to help: {arms}. "
    "To settle within ±{margin:g} takes about {rows:,.0f} rows in all, or else a larger margin.",
    "budget": "Not settled at the limit of {seeds}: {arms}. A larger margin or a higher "
    "settle.max_rounds may settle it.",
    "flags": "Stopped after {seeds} with no verdict, because of the warnings: {arms}.",
    "": "Still open after {seeds}: {arms}.",
}


def too_close(metric: ShownMetric) -> list[Score]:
    """Return the rows whose difference is within the noise, and that are not being settled."""
    return [row for row in metric.rows if row.p_holm >= ALPHA and row.rounds is None]


def seeds_would_help(row: Score) -> bool:
    return bool(row.detectable_twice_seeds < WORTH_IT * row.detectable)


def luck_is_the_limit(row: Score) -> bool:
    """Whether the searches' luck is over half of the variance that more seeds cannot remove."""
    return bool(row.detectable_any_seeds < 5 * row.luck)


def undecided(metric: ShownMetric) -> str:
    """Say which arms the data cannot tell from the baseline, and what would."""
    rows = too_close(metric)
    if not rows:
        if still := [r for r in flagged(metric.rows, "no-spread") if r.verdict == "unclear"]:
            return f"There is no verdict on {names(still)}: scores are the same at every seed."
        if len(metric.rows) > 1 and max(row.n_seeds for row in metric.rows) == 1:
            return "One seed cannot tell a difference from luck, so there is no verdict."
        return ""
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
        advice = (
            "More seeds would change little: to detect less than about "
            f"{number(floor, metric.form)} takes "
            f"{'longer searches' if lucky else 'a larger evaluation set'}."
        )
    text = f"{start}, which does not show that they are equal. {reach} {advice}"
    if noisier := [row for row in rows if row.detectable > NOISIER * now]:
        text += f" With {names(noisier)}, only a larger difference would show."
    return text


def why_no_verdict(results: Results, metric: ShownMetric) -> list[str]:
    """Say why gaps that are beyond the noise have no verdict, and what to run for one."""
    sentences = [*stops(results, metric), awaited_appeals(metric)]
    if rows := flagged(metric.rows, "search-luck"):
        sentences.append(
            f"For {names(rows)}, the gap to the baseline is within the luck of the searches: "
            "better tuning of the arm that is behind could close it."
        )
    return [sentence for sentence in sentences if sentence]


def awaited_appeals(metric: ShownMetric) -> str:
    rows = flagged(metric.rows, "no-appeal")
    facts = [fact for row in rows for fact in row.facts["no-appeal"]]
    if not facts:
        return ""
    if not all(fact.total for fact in facts):
        remedy = "Run the sweep without --quick and without appeal: false to get one."
    elif any(fact.count < fact.total for fact in facts):
        remedy = "Run the sweep again, with this baseline and enough --budget, to get one."
    else:
        remedy = "Most trials of the appeal failed. Mend the cause, and use --retry-failed."
    return (
        f"There is no verdict on {names(rows)} yet. The gap may be due to poor tuning, so no "
        f"verdict goes against an arm until it has had an appeal, a much longer search. {remedy}"
    )


def stops(results: Results, metric: ShownMetric) -> list[str]:
    """Say why each comparison stopped, in a sweep that is settling."""
    if not results.settle:
        return []
    compared = [row for row in metric.rows if row.verdict != "baseline" and row.rounds is not None]
    return [
        text.format(
            metric=metric.name,
            margin=results.settle.margin,
            seeds=seeds_text([row.rounds or 0 for row in rows]),
            arms=names(rows),
            rows=max(row.rows_needed for row in rows),
        )
        for reason, text in STOPS.items()
        if (rows := [row for row in compared if row.stopped == reason])
    ]


def settling_advice(results: Results, metric: ShownMetric) -> str:
    """Give the command that settles the unclear rows, if more seeds or longer searches could."""
    searched = [s for arm in results.arms for s in arm.studies if s.budget and not s.exhaustive]
    is_possible = not results.sources and all(study.appeal for study in searched)
    if results.settle or not is_possible or flagged(metric.rows, "unfinished"):
        return ""
    lucky = flagged(metric.rows, "search-luck")
    close = [row for row in too_close(metric) if seeds_would_help(row) or luck_is_the_limit(row)]
    gaps = [abs(row.delta) for row in lucky] + [row.detectable_twice_seeds for row in close]
    if not gaps or not metric.mode:
        return ""
    size = max(max(abs(row.mean), abs(row.mean - row.delta)) for row in [*lucky, *close])
    if not (margin := float(f"{min(LARGEST_MARGIN * size, *gaps):.1g}")) > 0:
        return ""
    return (
        "To go on with more seeds and longer searches, at the same error rate, run: "
        f"{results.command or 'orchestrate sweep SPEC'} --settle {margin:g} (the number is the "
        "largest difference that does not matter to you). With plan in place of sweep, it says "
        "what that costs."
    )


def scope(results: Results, metric: ShownMetric) -> str:
    """Say what the verdicts are about, and what they cannot exclude."""
    tested = [row for row in metric.rows if math.isfinite(row.p_holm)]
    if not tested:
        return ""
    is_tuned = any(study.budget for arm in results.arms for study in arm.studies)
    verdicts = f"Verdicts on {metric.name}"
    if results.sources:
        about = f"{verdicts} hold at the settings that these runs tried. "
        if is_tuned or any(arm.luck for arm in results.arms):
            about += "They allow for the luck of choosing among those, but not for runs left out."
        else:
            about += "The luck of any tuning, and runs that were not kept, are not counted."
    elif not is_tuned:
        about = f"Nothing was searched, so verdicts on {metric.name} are about the spec's settings."
    elif results.stored_looks is not None:
        about = (
            f"{tuning(results, quoted, 'arm')} {verdicts} are therefore about what such a search "
            "gives on average, not about the best that an arm could do."
        )
    else:
        about = (
            f"{verdicts} are about each arm's best settings within the ranges searched. "
            + tuning(results, quoted, "arm")
        )
    seeds = min(row.n_seeds for row in tested)
    return (
        f"{about} With {counted(seeds, 'seed')}, a kind of failure that none of them met could "
        f"still strike {unseen_failure_rate(seeds):.0%} of runs."
    )
