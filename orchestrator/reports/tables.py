"""The tables of a sweep, as data frames. docs/reports.md describes their columns."""

import json
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from orchestrator.reports.groups import Group, split_groups
from orchestrator.reports.summary import describe, settings_text
from orchestrator.reports.warnings import flag_details
from orchestrator.verdicts.results import ArmResult, Results, StudyResult, TrialResult
from orchestrator.verdicts.searches import edges, importances
from trainables.contract import State
from trainables.facts import COUNT_TITLES

TableRow = dict[str, Any]
STATES: tuple[State, ...] = ("complete", "pruned", "diverged", "failed")
COST_NOTES = ("trained_parameters", "peak_memory_bytes")  # notes that a trial may send
PHASES = {"search": "search", "replicate": "replicates", "superseded": "superseded"}
COLUMNS = {
    "trials": "trial arm phase seed state objective seconds error",
    "ablation": "arm metric n_seeds mean low high delta delta_low delta_high p_holm verdict flags "
    "noise best detectable detectable_twice_seeds detectable_any_seeds luck rounds stopped "
    "rows_needed sd",
    "metrics": f"metric split mode scorer rows trivial {' '.join(COUNT_TITLES)}",
    "warnings": "arm metric flag detail",
    "winners": "arm part setting value edge importance",
    "effects": "metric kind change against n_seeds effect low high p_holm clear",
    "recall": "arm metric label rows recall low high",
    "cost": f"arm phase trials {' '.join(STATES)} seconds group {' '.join(COST_NOTES)}",
}


@dataclass(frozen=True, eq=False)
class Tables:
    trials: pd.DataFrame  # one row per finished trial
    ablation: pd.DataFrame  # one row per arm and metric
    metrics: pd.DataFrame  # how and on what each metric is scored
    warnings: pd.DataFrame  # the facts behind each flag
    winners: pd.DataFrame  # one row per arm and searched setting
    effects: pd.DataFrame  # main effects and interactions of a grid
    recall: pd.DataFrame  # one row per arm, task and class
    cost: pd.DataFrame  # one row per arm and phase


def build_tables(results: Results, groups: Sequence[Group] = ()) -> Tables:
    """Return the data frames. `groups` saves working out the sweep's verdicts again."""
    groups = groups or split_groups(results)

    def joined(name: str, rows: Callable[[Group], Iterable[TableRow]]) -> pd.DataFrame:
        found = [row | {"group": group.name} for group in groups for row in rows(group)]
        return pd.DataFrame(found, columns=[*COLUMNS[name].split(), "group"])

    # Trials and their cost are read from the whole sweep, since groups may share a study.
    return Tables(
        trials=trials_frame(results),
        ablation=joined("ablation", ablation_rows).astype(
            {"rounds": "Int64", "rows_needed": "Int64"}
        ),
        metrics=joined("metrics", metric_rows),
        warnings=joined("warnings", warning_rows),
        winners=joined("winners", winner_rows),
        effects=joined("effects", effect_rows),
        recall=joined("recall", lambda group: map(vars, group.recalls)),
        cost=pd.DataFrame(list(cost_rows(results)), columns=COLUMNS["cost"].split()),
    )


def ablation_rows(group: Group) -> Iterator[TableRow]:
    for score in group.scores:
        yield vars(score) | {"flags": " ".join(score.flags)}


def metric_rows(group: Group) -> Iterator[TableRow]:
    for column in group.conclusions.columns:
        yield describe(column, group.results.baseline)


def warning_rows(group: Group) -> Iterator[TableRow]:
    for score in group.scores:
        for flag, detail in flag_details(score):
            yield {"arm": score.arm, "metric": score.metric, "flag": flag, "detail": detail}


def effect_rows(group: Group) -> Iterator[TableRow]:
    for effect in group.conclusions.effects:
        texts = {"change": settings_text(effect.change), "against": settings_text(effect.against)}
        yield vars(effect) | texts | {"kind": effect.kind}


def own_studies(results: Results) -> list[tuple[ArmResult, list[StudyResult]]]:
    """Pair each arm with its studies. One that several arms share goes to the first of them."""
    owners = {study.id: arm for arm in reversed(results.arms) for study in arm.studies}
    return [(arm, [s for s in arm.studies if owners[s.id] is arm]) for arm in results.arms]


def trials_frame(results: Results) -> pd.DataFrame:
    found = [
        (arm, study.part, superseded, trial)
        for arm, studies in own_studies(results)
        for study in studies
        for superseded, trials in enumerate((study.trials, study.superseded))
        for trial in sorted(trials, key=lambda t: (t.round, t.phase != "search", t.number))
    ]
    fixed = [
        (t.id, arm.name, t.phase, t.seed, t.state, t.objective, t.seconds, t.error)
        for arm, _, _, t in found
    ]
    table = pd.DataFrame(fixed, columns=COLUMNS["trials"].split()).astype({"objective": float})
    searched = [key for arm in results.arms for study in arm.studies for key in study.space]
    added: dict[str, Any] = {}
    reserved = ["superseded", "round", "part"]
    if any(arm.group for arm in results.arms):
        reserved.append("group")
    for prefix, known, entries in (
        ("setting.", searched, [trial.params for *_, trial in found]),
        ("metric.", [], [trial.metrics for *_, trial in found]),
    ):
        for key in dict.fromkeys([*known, *(key for entry in entries for key in entry)]):
            name = key
            while name in table or name in added or name in reserved:
                name = prefix + name
            added[name] = column_of(key, entries)
    added["superseded"] = [bool(superseded) for _, _, superseded, _ in found]
    added["round"] = [trial.round for *_, trial in found]
    if any(study.part for arm in results.arms for study in arm.studies):
        added["part"] = [part for _, part, _, _ in found]
    added.setdefault("group", [arm.group for arm, *_ in found])
    return pd.concat([table, pd.DataFrame(added)], axis=1)


def column_of(key: str, entries: Sequence[Mapping[str, Any]]) -> pd.Series:
    """Return a column in which integers stay integers, and lists, mappings and null are JSON."""
    values = [entry.get(key) for entry in entries]
    for index, value in enumerate(values):
        if key in entries[index] and not isinstance(value, str | int | float):
            values[index] = json.dumps(value, ensure_ascii=False, default=str)
    whole = all(type(value) is int and abs(value) < 2**63 for value in values if value is not None)
    return pd.Series(values, dtype="Int64" if whole else None)


def winner_rows(group: Group) -> Iterator[TableRow]:
    results = group.results
    for arm in results.arms:
        for study in arm.studies:
            ends, shares = edges(study), importances(study, results.mode)
            for key, value in (study.winner or {}).items():
                yield {
                    "arm": arm.name,
                    "part": study.part,
                    "setting": key,
                    "value": value,
                    "edge": ends.get(key, ""),
                    "importance": shares.get(key, np.nan),
                }


def cost_rows(results: Results) -> Iterator[TableRow]:
    for arm, studies in own_studies(results):
        for phase, field in PHASES.items():
            trials = [trial for study in studies for trial in getattr(study, field)]
            if trials:
                states = Counter(trial.state for trial in trials)
                row = {"arm": arm.name, "group": arm.group, "phase": phase, "trials": len(trials)}
                row["seconds"] = sum(trial.seconds for trial in trials)
                row |= {name: largest_note(trials, name) for name in COST_NOTES}
                yield row | {state: states[state] for state in STATES}


def largest_note(trials: Iterable[TrialResult], name: str) -> float:
    """Return the largest number that the trials sent under this name, or NaN if there is none."""
    numbers = pd.to_numeric([trial.notes.get(name, "") for trial in trials], errors="coerce")
    return float(max(numbers[np.isfinite(numbers)], default=math.nan))
