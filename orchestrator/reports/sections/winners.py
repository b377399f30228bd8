"""The table of winning settings."""

import math
from collections.abc import Sequence

from orchestrator.reports.document import Block, PageTable
from orchestrator.verdicts.cells import val_objective
from orchestrator.verdicts.results import ArmResult, Results, StudyResult
from orchestrator.verdicts.searches import edges
from orchestrator.wording import MISSING, number, number_format, rounded_setting


def winner_table(results: Results) -> list[Block]:
    studies = [(arm, study) for arm in results.arms for study in arm.studies]
    keys = list(dict.fromkeys(key for _, study in studies for key in study.space))
    if not keys:
        return []
    form = number_format([val_objective(arm) for arm in results.arms], [])
    rows = [winner_row(arm, study, keys, form, results.mode) for arm, study in studies]
    note = (
        f"Chosen on val/{results.metric} (sampler {results.sampler}, pruner {results.pruner}). "
        "The winner's val score includes its luck, and that of its replicates does not."
    )
    if results.settle:
        note += " Each round had a winner: these are from the round whose replicate is best on val."
    headers = ["Arm", *keys, "Trials", "Pruned", "Val, winner", "Val, replicates"]
    return [PageTable(headers, "n" * (len(keys) + 1) + "dddd", rows, note)]


def winner_row(
    arm: ArmResult, study: StudyResult, keys: Sequence[str], form: str, mode: str
) -> list[str]:
    winner, ends = study.winner or {}, edges(study)
    values = [
        rounded_setting(winner[key]) + " (edge)" * (key in ends)
        if key in winner
        else MISSING * (key in study.space)
        for key in keys
    ]
    searched, replicated = (
        [t.objective for t in trials if t.state == "complete" and t.objective is not None]
        for trials in ([t for t in study.search if t.params == winner], study.replicates)
    )
    return [
        f"{arm.label} ({study.part})" if study.part else arm.label,
        *values,
        str(len(study.search)) + f" of {study.budget}" * (len(study.search) < study.budget),
        str(sum(trial.state == "pruned" for trial in study.search)),
        number((max if mode == "max" else min)(searched, default=math.nan), form),
        number(sum(replicated) / len(replicated) if replicated else math.nan, form),
    ]
