"""What the sweep ran on, and how to run it again."""

import math
from collections.abc import Sequence
from typing import Any

from orchestrator.ledger.series import Version
from orchestrator.reports.document import Block, Bullets, Code, PageCell, PageTable
from orchestrator.reports.tables import COST_NOTES
from orchestrator.verdicts.cells import MetricColumn
from orchestrator.verdicts.results import Results
from orchestrator.wording import listed, number
from trainables.facts import COUNT_TITLES

DATA_HEADERS = {"rows": "Scored rows", **COUNT_TITLES}


def data_table(columns: Sequence[MetricColumn]) -> list[Block]:
    counts = {column.metric: data_counts(column) for column in columns}
    shown = [name for name in DATA_HEADERS if any(found[name] for found in counts.values())]
    rows = [
        [task, *(span(found[name]) for name in shown)]
        for task, found in counts.items()
        if found["rows"]
    ]
    differ = any(len(values) > 1 for found in counts.values() for values in found.values())
    note = "Where arms or seeds differ, these are the least and the most." if differ else ""
    headers = ["Task", *(DATA_HEADERS[name] for name in shown)]
    return [PageTable(headers, "n" + "d" * len(shown), rows, note)] if rows else []


def data_counts(column: MetricColumn) -> dict[str, set[Any]]:
    """Collect the values that each count has in the replicates of all arms."""
    stored = [each for c in column.cells.values() for each in c.tasks.get(column.metric, [])]
    facts = [{**each.facts, "rows": len(each.values)} for each in stored]
    return {name: {each.get(name) for each in facts} - {None} for name in DATA_HEADERS}


def span(values: set[float]) -> str:
    ends = dict.fromkeys([min(values), max(values)]) if values else [math.nan]
    return " to ".join(number(end, ",.0f") for end in ends)


def reproduction(results: Results) -> list[Block]:
    """Give the command, and every value that the trials in the table ran with."""
    values: dict[str, dict[str, None]] = {}
    for trial in (t for arm in results.arms for study in arm.studies for t in study.trials):
        for key, value in {**trial.notes, **trial.environment}.items():
            values.setdefault(key, {})[str(value)] = None
    facts = [(key, listed(each)) for key, each in values.items() if key not in COST_NOTES]
    facts += [("runs from", source) for source in results.sources]
    blocks: list[Block] = [Code(results.command)] if results.command else []
    return [*blocks, Bullets(facts)] if facts else blocks


def version_table(results: Results) -> list[Block]:
    """List the versions of the code, each with its commit and its diff against the baseline's."""
    versions = {arm.version.ref: arm.version for arm in results.arms if arm.version}
    rows: list[list[str | PageCell]] = [
        [
            "the working tree" if ref == "." else ref,
            version.commit[:10] + (" with uncommitted changes" if version.is_dirty else ""),
            version.subject,
            PageCell(changes_text(version), url=version.diff),
        ]
        for ref, version in versions.items()
    ]
    note = "Changes are against the version that was the baseline when the sweep ran."
    return (
        [PageTable(["Version", "Commit", "Subject", "Changes"], "nntt", rows, note)] if rows else []
    )


def changes_text(version: Version) -> str:
    if not version.changes:
        return "none"
    added, removed = map(sum, zip(*version.changes.values(), strict=True))
    return f"{listed(version.changes, most=3)} (+{added:,} -{removed:,} lines)"
