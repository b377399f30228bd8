"""One judgement in words: for the terminal, for a pull request, and as JSON."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from orchestrator.ledger.series import Finding, Judgement, Series, Version
from orchestrator.reports.document import Block, Bullets, Code, Heading, Notice, Paragraph
from orchestrator.spec.durations import format_duration
from orchestrator.verdicts.series import Standing, standing
from orchestrator.verdicts.statistics import ALPHA
from orchestrator.wording import counted, listed, number, number_format, one_line, shortened

FORMAT = 1  # of the JSON
LINE_LENGTH = 96
MOST_FILES = 20  # in a pull request's summary
OUTCOMES = {0: "Passed", 1: "Cannot run", 2: "Refused", 3: "Dropped", 4: "Undecided"}  # by status
# {change} and {base} are the two versions, and {blamed} is the one that the finding names.
HEADLINES = {
    "better": "{change} is better than {base}",
    "no-worse": "{change} is no worse than {base}, within {margin}",
    "identical": "{change} scores exactly as {base} does",
    "same-code": "{change} has the same contents as {base}, so nothing was trained",
    "no-gain": "{change} shows no gain over {base}",
    "worse": "{change} is worse than {base}",
    "undecided": "the runs cannot show that {change} is {claim}",
    "ignores-seed": "{blamed} gives the same scores at every seed",
    "crashed": "{blamed} has crashed",
    "refused": "{blamed} is not scored as the series is",
}
REASONS = {
    "protect": "It differs from what the series began with in {detail}, which is protected.",
    "scoring": "It reports other held-out scores or rows than the baseline, or scores that its "
    "predictions do not give.",
    "collapsed": "It gives one answer for nearly every row.",
    "loading": "It cannot be loaded: {detail}",
    "failed": "Its trial failed: {detail}",
    "diverged": "It diverged: {detail}",
    "seeds": "The scores vary too much between seeds for so small a {small}.",
    "rows": "More seeds would not help: there are too few held-out rows for so small a {small}.",
    "search": "More seeds would not help: the luck of the searches could make up the difference.",
    "appeal": "Most trials of the baseline's appeal failed, so it may only be badly tuned.",
    "bypassed": "The scores are exactly alike, but no trial opened {detail}. So both versions may "
    "have run one installed or compiled copy. Install the project with pip install -e, or build "
    "it as part of the command.",
    "ignores-seed": "Luck cannot then be told from a gain. Have the script take all its randomness "
    "from the seed that it is given. If the score is at its ceiling, judge by a finer one.",
}


def name_of(version: Version) -> str:
    return "the working tree" if version.ref == "." else version.ref


def commit_of(version: Version) -> str:
    return version.commit[:7] + (" with edits" if version.is_dirty else "")


def outcome(judgement: Judgement) -> str:
    return "Unfinished" if judgement.status is None else OUTCOMES[judgement.status]


def headline(judgement: Judgement, change: str, base: str) -> str:
    """Return the verdict as a sentence, in which the versions have these names."""
    found, margin = _finding(judgement), f"{judgement.margin or 0:g}"
    better = f"better than {base}"
    return HEADLINES[found.verdict].format(
        change=change,
        base=base,
        blamed=base if found.blamed == "baseline" else change,
        margin=margin,
        claim=better if judgement.margin is None else f"within {margin} of {base}",
    )


def explanation(judgement: Judgement) -> str:
    found = _finding(judgement)
    small = "gain" if judgement.margin is None else "margin"
    detail = one_line(found.detail.partition("\n")[0]).removesuffix(" Its output ended with:")
    return REASONS.get(found.reason or found.verdict, "").format(detail=detail, small=small)


def message(judgement: Judgement) -> str:
    """Return the verdict and its reason, for a reader who sees nothing else."""
    names = map(name_of, (judgement.candidate, judgement.baseline))
    return f"{headline(judgement, *names)}. {explanation(judgement)}".strip()


def _finding(judgement: Judgement) -> Finding:
    assert judgement.finding
    return judgement.finding


def score_format(findings: Sequence[Finding]) -> str:
    measured = [each for each in findings if each.score is not None]
    reaches = [((each.high or 0) - (each.low or 0)) / 2 for each in measured]
    return number_format([each.score or 0.0 for each in measured], reaches)


def difference(found: Finding, form: str) -> str:
    """Return the difference with its interval, or "" if nothing was measured."""
    if found.delta is None or found.low is None or found.high is None:
        return ""
    if found.verdict == "identical":
        return "0"
    delta, low, high = (number(each, f"+{form}") for each in (found.delta, found.low, found.high))
    return f"{delta} [{low}, {high}]"


def _standing(series: Series, last: Judgement) -> Standing:
    others = [each for each in series.judgements if each.number != last.number]
    return standing([*others, last], -1 if series.mode == "min" else 1)


def standing_facts(series: Series, last: Judgement) -> list[tuple[str, str]]:
    """Return what the whole series has used up, and what was lost on the way to this version."""
    now, count = _standing(series, last), len(series.judgements)
    looks = {0: "not yet looked at", 1: "looked at once"}
    heldout = looks.get(now.heldout_looks, f"looked at {now.heldout_looks} times")
    text = (
        f"{count} {'try' if count == 1 else 'tries'}; heldout {heldout}; "
        f"{now.error_rate_spent:.1%} of the {ALPHA:.0%} error rate spent"
    )
    if not now.no_worse_passes:
        return [("Series", text)]
    passes = f"{now.no_worse_passes} --no-worse pass{'es' if now.no_worse_passes > 1 else ''}"
    lost = f"{max(now.lost, 0):.2g}"
    lost += f" (at most {now.lost_at_most:.2g})" if now.lost_at_most > 0 else ""
    return [("Series", text), ("Lost", f"{lost} in {passes} since the last gain")]


def facts(series: Series, judgement: Judgement) -> list[tuple[str, str]]:
    """Return the figures of a judgement, each with a label. None holds a user's branch or file."""
    found, rows = _finding(judgement), []
    form = score_format([found])
    if found.score is not None and found.baseline_score is not None:
        scores = " → ".join(number(each, form) for each in (found.baseline_score, found.score))
        seeds = counted(found.seeds, "fresh seed" if found.error_rate else "seed")
        measured = f"{found.split} {one_line(series.metric)} {scores} over {seeds}"
        rows.append(("Score", measured + (" (lower is better)" if series.mode == "min" else "")))
        if found.verdict != "identical":
            level = 1 - (2 * found.error_rate if found.error_rate else ALPHA)
            rows.append(("Difference", f"{difference(found, form)}, a {100 * level:.4g}% interval"))
    if judgement.margin is not None and judgement.run_seconds:  # it may be a speed-up
        times = " → ".join(f"{each:,.1f} s" for each in judgement.run_seconds)
        rows.append(("Time", f"{times} for the median run"))
    return rows


def notices(judgement: Judgement) -> list[str]:
    found = _finding(judgement)
    on_val = ["The code reports no heldout score, so this rests on the rows that screened it."]
    return [*(on_val if found.error_rate and found.split == "val" else []), *judgement.notices]


def changed_files(version: Version) -> list[str]:
    return [f"{name} +{added} -{removed}" for name, (added, removed) in version.changes.items()]


def terminal_lines(
    series: Series, judgement: Judgement, folder: Path, new_trials: int, is_stored: bool
) -> list[str]:
    """Return the verdict, and then a few indented lines."""
    found, pair = _finding(judgement), (judgement.candidate, judgement.baseline)
    rows = facts(series, judgement)
    if judgement.candidate.changes:
        rows.append(("Changed", listed(changed_files(judgement.candidate), most=4)))
    if is_stored:
        rows.append(("Trials", f"none: this is the stored answer of try {judgement.number}"))
    elif judgement.trials:
        rows.append(
            ("Trials", f"{new_trials} new, {format_duration(judgement.seconds)} of training")
        )
    rows += [*standing_facts(series, judgement), ("Report", str(folder / "series.md"))]
    if found.trial:
        rows.append(("Log", f"orchestrate log {folder} {found.trial}"))
    if found.verdict == "crashed" and found.blamed == "candidate" and found.trial:
        rows.append(("Again", "add --retry-failed, if the cause lay outside the code"))
    said = [explanation(judgement), *notices(judgement)]
    return [
        f"{outcome(judgement)}: {headline(judgement, *map(name_of, pair))}.",
        *(
            f"  {line}"
            for text in said
            for line in textwrap.wrap(
                text, LINE_LENGTH, break_long_words=False, break_on_hyphens=False
            )
        ),
        *(f"  | {one_line(line)}" for line in found.output),
        *(f"  {label:<11}{text}" for label, text in rows),
    ]


def summary(series: Series, judgement: Judgement) -> list[Block]:
    """Return a page for a pull request. The user's names stand in a block of code, in which
    nothing becomes a link or notifies anyone."""
    found, files = _finding(judgement), changed_files(judgement.candidate)
    versions = [
        f"{role:<10}{name_of(each)}, {commit_of(each)}: {shortened(each.subject, 72)}"
        for role, each in (("change", judgement.candidate), ("baseline", judgement.baseline))
    ]
    more = [f"and {len(files) - MOST_FILES} more"] if len(files) > MOST_FILES else []
    rows = facts(series, judgement)
    if judgement.trials:
        rows.append(
            ("Trials", f"{len(judgement.trials)}, {format_duration(judgement.seconds)} of training")
        )
    why, quotes_user = explanation(judgement), bool(found.detail)
    quoted = [*([why] if quotes_user else []), *map(one_line, found.output)]
    return [
        Heading(f"{outcome(judgement)}: {headline(judgement, 'the change', 'the baseline')}", 3),
        *([Paragraph(why)] if why and not quotes_user else []),
        *([Code("\n".join(quoted))] if quoted else []),
        Bullets([*rows, *standing_facts(series, judgement)]),
        *map(Notice, notices(judgement)),
        Code("\n".join([*versions, *(["", *files[:MOST_FILES], *more] if files else [])])),
    ]


def summary_file(judgement: Judgement) -> str:
    return f"judgements/{judgement.number}.md"


def _version_json(version: Version) -> dict[str, Any]:
    return version.model_dump(include={"ref", "commit", "subject", "is_dirty", "code"})


def judgement_json(
    series: Series, judgement: Judgement, folder: Path, new_trials: int, is_stored: bool
) -> dict[str, Any]:
    found, now = _finding(judgement), _standing(series, judgement)
    return {
        **unjudged_json(
            found.verdict, judgement.status, f"{outcome(judgement)}: {message(judgement)}"
        ),
        "passed": judgement.passed,
        "delta": found.delta,
        "delta_low": found.low,
        "delta_high": found.high,
        "new_trials": new_trials,
        "stored": is_stored,
        "number": judgement.number,
        "metric": series.metric,
        "mode": series.mode,
        "margin": judgement.margin,
        **found.model_dump(include={"reason", "split", "seeds", "score", "baseline_score"}),
        **found.model_dump(include={"error_rate", "blamed", "trial", "output"}),
        "candidate": _version_json(judgement.candidate),
        "baseline": _version_json(judgement.baseline),
        "changed_files": list(judgement.candidate.changes),
        "series": {"tries": len(series.judgements), **vars(now)},
        "notices": notices(judgement),
        "folder": folder,
        "summary": folder / summary_file(judgement),
    }


def unjudged_json(verdict: str, status: int | None, text: str) -> dict[str, Any]:
    """Return the keys that every answer has, also one that is only an error."""
    return {
        "format": FORMAT,
        "passed": False,
        "verdict": verdict,
        "status": status,
        "message": text,
        **dict.fromkeys(("delta", "delta_low", "delta_high")),
        "new_trials": 0,
    }
