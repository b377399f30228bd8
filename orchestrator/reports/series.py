"""The pages of a series: series.md, series.csv, its plot, and each judgement's summary."""

import csv
import io
import os
import time
from pathlib import Path
from typing import Any

from orchestrator.ledger.series import Finding, Judgement, Series
from orchestrator.reports import judgement as words
from orchestrator.reports.document import (
    Block,
    Bullets,
    Figure,
    Heading,
    PageCell,
    PageTable,
    Paragraph,
)
from orchestrator.reports.formats import markdown
from orchestrator.reports.links import current_link, with_view
from orchestrator.spec.durations import format_duration
from orchestrator.wording import counted, listed, shortened
from trainables.data.cells import spreadsheet_safe
from trainables.folders import replace_file

SUBJECT_LENGTH = 50
NOTE = (
    "The difference is the change's score minus its baseline's. A change that the screen drops is "
    "measured on val. Only a confirmation looks at heldout, with fresh seeds."
)


def write_series(series: Series, folder: Path, link: str = "") -> None:
    """Write the pages. The summaries of judgements that have been written stay as they were."""
    link = current_link(link, folder)
    for judgement in (each for each in series.judgements if each.finding):
        file = folder / words.summary_file(judgement)
        if judgement.number > series.written or not file.exists():
            file.parent.mkdir(exist_ok=True)
            until = series.model_copy(update={"judgements": series.judgements[: judgement.number]})
            replace_file(file, markdown.render(words.summary(until, judgement)))
    replace_file(folder / "series.csv", _csv([_record(each, link) for each in series.judgements]))
    replace_file(folder / "series.md", markdown.render(_page(series, _plot(series, folder), link)))


def _plot(series: Series, folder: Path) -> list[Block]:
    is_wanted = os.environ.get("ORCHESTRATE_NO_PLOTS", "") in ("", "0")
    if not (is_wanted and any(each.val is not None for each in series.judgements)):
        return []
    from orchestrator.reports.plots.series import series_plot

    figure: Figure = series_plot(series)
    (folder / "plots").mkdir(exist_ok=True)
    replace_file(folder / "plots" / f"{figure.name}.png", figure.images.png)
    return [figure]


def _page(series: Series, plot: list[Block], link: str) -> list[Block]:
    judgements = series.judgements
    passed = [each for each in judgements if each.passed]
    gains = sum(each.margin is None for each in passed)
    trials, seconds = sum(len(j.trials) for j in judgements), sum(j.seconds for j in judgements)
    form = words.score_format([each.finding for each in judgements if each.finding])
    direction = "lower" if series.mode == "min" else "higher"
    facts = [
        ("Judged by", f"{series.metric}, of which {direction} is better" if series.metric else ""),
        ("Passed", f"{gains} as better, and {len(passed) - gains} as no worse"),
        *words.standing_facts(series, judgements[-1]),
        ("Protected", listed(series.ruler.protect if series.ruler else [], most=12)),
        ("Cost", f"{counted(trials, 'trial')}, {format_duration(seconds)} of training"),
    ]
    headers = ["Try", "Change", "Against", "Verdict", "Difference", "On", "Diff", "Trials"]
    rows = [_row(each, form, link) for each in judgements]
    reasons = [
        (f"Try {each.number}", words.message(each))
        for each in judgements
        if each.finding and words.explanation(each)
    ]
    return [
        Heading(f"{series.name}: {counted(len(judgements), 'change')} judged", level=1),
        Bullets([(label, text) for label, text in facts if text]),
        *plot,
        PageTable(headers, "dtttdtdd", rows),
        Paragraph(NOTE),
        *([Bullets(reasons)] if reasons else []),
    ]


def _row(judgement: Judgement, form: str, link: str) -> list[str | PageCell]:
    found, change, base = judgement.finding, judgement.candidate, judgement.baseline
    subject = "edits" if change.is_dirty else shortened(change.subject, SUBJECT_LENGTH)
    verdict: str = found.verdict if found else "unfinished"
    if judgement.margin is not None:
        verdict += f" (margin {judgement.margin:g})"
    added, removed = (sum(counts[at] for counts in change.changes.values()) for at in (0, 1))
    return [
        PageCell(str(judgement.number), url=words.summary_file(judgement) if found else ""),
        f"{words.name_of(change)}: {subject}",
        f"{words.name_of(base)} ({words.commit_of(base)})",
        PageCell(f"kept: {verdict}" if judgement.passed else verdict, bold=judgement.passed),
        words.difference(found, form) if found else "",
        f"{found.split}, {counted(found.seeds, 'seed')}" if found and found.split else "",
        PageCell(f"+{added} -{removed}", url=change.diff) if change.diff else "",
        PageCell(str(len(judgement.trials)), url=_runs(judgement, link)),
    ]


def _runs(judgement: Judgement, link: str) -> str:
    """Return the link to the candidate's runs in MLflow."""
    return with_view(link, judgement.studies[0]) if link and judgement.studies else ""


def _record(judgement: Judgement, link: str) -> dict[str, Any]:
    found = judgement.finding or Finding(verdict="undecided")
    change, base = judgement.candidate, judgement.baseline
    return {
        "number": judgement.number,
        "time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(judgement.started)),
        "candidate": change.ref,
        "commit": change.commit,
        "is_dirty": change.is_dirty,
        "subject": change.subject,
        "baseline": base.ref,
        "baseline_commit": base.commit,
        "margin": judgement.margin,
        "passed": judgement.passed,
        "verdict": found.verdict if judgement.finding else "unfinished",
        **found.model_dump(include={"reason", "split", "seeds", "score", "baseline_score"}),
        "delta": found.delta,
        "delta_low": found.low,
        "delta_high": found.high,
        "error_rate": found.error_rate,
        "val": judgement.val,
        "baseline_val": judgement.baseline_val,
        "trials": len(judgement.trials),
        "seconds": round(judgement.seconds, 2),
        "diff": change.diff,
        "runs": _runs(judgement, link),
    }


def _csv(records: list[dict[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(records[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: spreadsheet_safe(v) for key, v in each.items()} for each in records)
    return text.getvalue()
