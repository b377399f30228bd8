"""What the sweep ran on, what it cost, and how to run it again."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from orchestrator.reports.document import Block, Bullets, Code, PageTable
from orchestrator.reports.tables import STATES, cost_rows
from orchestrator.spec.durations import format_duration as duration
from orchestrator.verdicts.cells import MetricColumn
from orchestrator.verdicts.results import Results
from orchestrator.wording import counted, listed, number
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
    note = "Where arms or seeds differ, the least and the most." * differ
    headers = ["Task", *(DATA_HEADERS[name] for name in shown)]
    return [PageTable(headers, "n" + "d" * len(shown), rows, note)] if rows else []


def data_counts(column: MetricColumn) -> dict[str, set[Any]]:
    """Each count's values over the replicates of all arms."""
    stored = [each for c in column.cells.values() for each in c.tasks.get(column.metric, [])]
    facts = [{**each.facts, "rows": len(each.values)} for each in stored]
    return {name: {each.get(name) for each in facts} - {None} for name in DATA_HEADERS}


def span(values: set[float]) -> str:
    ends = dict.fromkeys([min(values), max(values)]) if values else [math.nan]
    return " to ".join(number(end, ",.0f") for end in ends)


def cost_blocks(results: Results) -> list[Block]:
    phases: dict[str, Counter[str]] = {}
    for row in cost_rows(results):
        figures = {name: row[name] for name in ("trials", *STATES, "seconds")}
        phases.setdefault(row["phase"], Counter()).update(figures)
    if not phases or results.sources:
        return []
    rows = [
        [phase, *(f"{sums[name]:,}" for name in ("trials", *STATES)), duration(sums["seconds"])]
        for phase, sums in phases.items()
    ]
    total = sum(phases.values(), Counter[str]())
    note = f"{counted(total['trials'], 'trial')} ran for {duration(total['seconds'])}."
    if results.shared_seconds:
        note += f" Work that they shared took another {duration(results.shared_seconds)}."
    if results.wall_seconds:
        note += f" The sweep took {duration(results.wall_seconds)} by the clock."
    if "superseded" in phases:
        note += " Superseded trials are of an earlier winner or budget, and in no other table."
    headers = ["Phase", "Trials", *(state.capitalize() for state in STATES), "Time"]
    return [PageTable(headers, "n" + "d" * 6, rows, note)]


def gpu_blocks(results: Results) -> list[Block]:
    use = results.gpu_use
    if not use.seconds:
        return []
    sentence = (
        f"GPUs were held for {duration(use.seconds)} and busy {use.busy:.0%} of the time, with at "
        f"most {use.peak_bytes / 1e9:.1f} of {use.total_bytes / 1e9:.1f} GB in use on one."
    )
    return [Bullets([("", text) for text in (sentence, results.gpu_advice) if text])]


def reproduction(results: Results) -> list[Block]:
    """The command, and every value that the trials in the table ran with."""
    values: dict[str, dict[str, None]] = {}
    for trial in (t for arm in results.arms for study in arm.studies for t in study.trials):
        for key, value in {**trial.notes, **trial.environment}.items():
            values.setdefault(key, {})[str(value)] = None
    facts = [(key, listed(each)) for key, each in values.items()]
    facts += [("runs from", source) for source in results.sources]
    return [*[Code(results.command)] * bool(results.command), *[Bullets(facts)] * bool(facts)]
