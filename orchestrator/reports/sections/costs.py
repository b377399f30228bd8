"""What the sweep cost, and what one model of each arm costs."""

import math
from collections import Counter
from statistics import fmean

from orchestrator.reports.document import Block, Bullets, PageTable
from orchestrator.reports.naming import arm_header, under
from orchestrator.reports.tables import STATES, cost_rows, largest_note
from orchestrator.spec.durations import format_duration as duration
from orchestrator.verdicts.cells import completed
from orchestrator.verdicts.folds import fold_of
from orchestrator.verdicts.results import ArmResult, Results
from orchestrator.wording import MISSING, counted, number


def seconds_per_seed(arm: ArmResult) -> float:
    return sum(fmean([t.seconds for t in completed(s)] or [math.nan]) for s in arm.studies)


def trained_parameters(arm: ArmResult) -> float:
    """Add up an arm's models, one for each task. A fold's model stands for the other folds'."""
    studies = [study for study in arm.studies if fold_of(study) <= 1]
    return sum(largest_note(completed(study), "trained_parameters") for study in studies)


def peak_memory(arm: ArmResult) -> float:
    trials = [trial for study in arm.studies for trial in completed(study)]
    return largest_note(trials, "peak_memory_bytes")


def sizes_differ(results: Results) -> bool:
    """Whether arms train different numbers of parameters. Cost is then half of the answer."""
    return any(
        len({size for size in map(trained_parameters, group.arms) if math.isfinite(size)}) > 1
        for group in results.groups()
    )


def replicate_costs(results: Results) -> list[Block]:
    """Return a table of the arms, if their trials sent a count of parameters or their memory."""
    arms = results.arms
    header = "Arm" if arms[0].group else arm_header(results)
    columns = {
        "Trained parameters": [number(trained_parameters(arm), ",.0f") for arm in arms],
        "Peak memory": [size_text(peak_memory(arm)) for arm in arms],
    }
    columns = {title: cells for title, cells in columns.items() if set(cells) != {MISSING}}
    if not columns:
        return []
    times = map(seconds_per_seed, arms)
    columns["Time"] = [duration(time) if math.isfinite(time) else MISSING for time in times]
    rows = list(zip([under(header, arm.label) for arm in arms], *columns.values(), strict=True))
    note = (
        "The cost of one replicate: the most parameters and memory of any, and their mean time. "
        "The time leaves out work that trials share."
    )
    return [PageTable([header, *columns], "n" + "d" * len(columns), rows, note)]


def size_text(size: float) -> str:
    if math.isnan(size):
        return MISSING
    return f"{size / 1e9:.2f} GB" if size >= 1e9 else f"{size / 1e6:.{int(size < 1e7)}f} MB"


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
