"""The tables of a sweep, as data frames. docs/reports.md describes their columns."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from orchestrator.verdicts.ablation import ablation_rows, compare_arms
from orchestrator.verdicts.cells import (
    OVERALL,
    Cell,
    MetricColumn,
    labels_of,
    on_fixed_rows,
    read_columns,
    share_of,
    stacked,
)
from orchestrator.verdicts.effects import effect_rows
from orchestrator.verdicts.flags import Case, raised_flags
from orchestrator.verdicts.results import (
    ArmResult,
    EvaluationSet,
    Predictions,
    Results,
    StudyResult,
)
from orchestrator.verdicts.searches import edges, importances
from orchestrator.verdicts.statistics import estimate, measure
from trainables.contract import State
from trainables.data.metrics import SCORERS, score
from trainables.facts import COUNT_TITLES

TableRow = dict[str, Any]
STATES: tuple[State, ...] = ("complete", "pruned", "diverged", "failed")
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
    "cost": f"arm phase trials {' '.join(STATES)} seconds group",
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

    def of_group(self, group: str) -> "Tables":
        frames = (getattr(self, field.name) for field in fields(self))
        return Tables(*(frame[frame["group"] == group] for frame in frames)) if group else self


def build_tables(results: Results) -> Tables:
    return join_groups(results, [tabulate(each, read_columns(each)) for each in results.groups()])


def join_groups(results: Results, by_group: Sequence[Tables]) -> Tables:
    """Trials and their cost are read from the whole sweep, since groups may share a study."""
    names, joined = [each.group for each in results.groups()], {}
    for name in COLUMNS.keys() - {"trials", "cost"}:
        frames = [getattr(t, name).assign(group=g) for t, g in zip(by_group, names, strict=True)]
        joined[name] = pd.concat([f for f in frames if len(f)] or frames, ignore_index=True)
    if len(by_group) == 1:
        return replace(by_group[0], **joined)
    return Tables(trials=trials_frame(results), cost=frame("cost", cost_rows(results)), **joined)


def tabulate(results: Results, columns: Sequence[MetricColumn]) -> Tables:
    """Of one group."""
    ablation, warnings = [], []
    for column, compared in zip(columns, compare_arms(results, columns), strict=True):
        cases = {
            arm: Case(results, column, c, compared.get(arm)) for arm, c in column.cells.items()
        }
        flags = {arm: raised_flags(case) for arm, case in cases.items()}
        ablation += ablation_rows(results, column, compared, flags)
        warnings += [
            {"arm": arm, "metric": column.metric, "flag": flag, "detail": detail}
            for arm, raised in flags.items()
            for flag, details in raised.items()
            for detail in details
        ]
    places = {arm.name: place for place, arm in enumerate(results.arms)}
    return Tables(
        trials=trials_frame(results),
        ablation=frame("ablation", sorted(ablation, key=lambda row: places[row["arm"]])).astype(
            {"rounds": "Int64", "rows_needed": "Int64"}
        ),
        metrics=frame("metrics", (metric_row(column, results.baseline) for column in columns)),
        warnings=frame("warnings", sorted(warnings, key=lambda row: places[row["arm"]])),
        winners=frame("winners", winner_rows(results)),
        effects=frame("effects", (row for c in columns for row in effect_rows(results, c))),
        recall=frame("recall", (row for column in columns for row in recall_rows(column))),
        cost=frame("cost", cost_rows(results)),
    )


def frame(name: str, rows: Iterable[TableRow]) -> pd.DataFrame:
    return pd.DataFrame(list(rows), columns=COLUMNS[name].split())


def own_studies(results: Results) -> list[tuple[ArmResult, list[StudyResult]]]:
    """A study that several arms share ran once, and belongs to the first."""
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
    reserved = ["superseded", "round", "part", *["group"] * any(arm.group for arm in results.arms)]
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
    """Whole numbers stay whole beside gaps. Lists, mappings and null become JSON."""
    values = [entry.get(key) for entry in entries]
    for index, value in enumerate(values):
        if key in entries[index] and not isinstance(value, str | int | float):
            values[index] = json.dumps(value, ensure_ascii=False, default=str)
    whole = all(type(value) is int and abs(value) < 2**63 for value in values if value is not None)
    return pd.Series(values, dtype="Int64" if whole else None)


def metric_row(column: MetricColumn, baseline: str) -> TableRow:
    """Where arms differ in their rows, this describes the baseline's."""
    row: TableRow = {
        "metric": column.metric,
        "split": column.split,
        "mode": column.mode,
        "scorer": "",
    }
    cells = [column.cells[baseline], *column.cells.values()]
    cell = next((cell for cell in cells if cell.tasks and not cell.mismatch), None)
    if cell is None:
        return row
    row["trivial"] = trivial_score(cell, column.metric)
    if column.metric not in cell.tasks:
        return row | {"scorer": OVERALL}
    stored = cell.tasks[column.metric][0]
    facts = {k: v for k, v in stored.facts.items() if k in COUNT_TITLES and v is not None}
    return row | facts | {"scorer": stored.examples.scorer, "rows": len(stored.values)}


def trivial_score(cell: Cell, metric: str) -> float:
    scores = {task: score_of_one_answer(stored[0]) for task, stored in cell.tasks.items()}
    if metric in scores:
        return scores[metric]
    shares = (np.dot(share_of(cell.tasks[task][0]), (1, value)) for task, value in scores.items())
    return float(np.mean(list(shares)))


def score_of_one_answer(stored: Predictions) -> float:
    """Of always answering train's commonest class or, if that is unknown, the scored rows'."""
    if stored.examples.scorer == "mean":
        return np.nan
    labels = labels_of(stored.examples)
    answer = stored.facts.get("trivial")
    if not isinstance(answer, int | float | list):
        answer = 1 if labels.ndim > 1 else Counter(labels.tolist()).most_common(1)[0][0]
    return score(stored.examples.scorer, labels, np.full_like(labels, answer))


def winner_rows(results: Results) -> Iterator[TableRow]:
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


def recall_rows(column: MetricColumn) -> Iterator[TableRow]:
    for arm, cell in column.cells.items():
        stored = cell.tasks.get(column.metric, [])
        if not on_fixed_rows(stored):
            continue
        examples = stored[0].examples
        for label, rows, found in rows_by_class(examples, stacked(stored)):
            groups = None if examples.groups is None else np.asarray(examples.groups)[rows]
            hits = measure(
                "accuracy",
                np.ones(()),
                found,
                cell.seeds,
                evaluation_set=0,
                groups=groups,
                cross_validated="fold" in stored[0].facts,
            )
            recall = estimate(hits)
            low, high = recall.interval((0, 1)) if hits.influences else (np.nan, np.nan)
            yield {
                "arm": arm,
                "metric": column.metric,
                "label": class_name(examples, label),
                "rows": int(rows.sum()),
                "recall": float(recall.mean),
                "low": float(low),
                "high": float(high),
            }


def rows_by_class(
    examples: EvaluationSet, predictions: np.ndarray
) -> Iterator[tuple[float, np.ndarray, np.ndarray]]:
    """Each class that occurs, a mask of its rows, and [seeds, its rows] of whether it was said."""
    labels, scorer = labels_of(examples), SCORERS[examples.scorer]
    for label in np.unique(labels) if scorer.of_classes else ():
        yield label, labels == label, predictions[:, labels == label] == label
    for label in np.flatnonzero(labels.any(0)).tolist() if scorer.of_sets else ():
        yield label, labels[:, label] == 1, predictions[:, labels[:, label] == 1, label] == 1


def class_name(examples: EvaluationSet, index: float) -> str:
    known = float(index).is_integer() and 0 <= index < len(examples.classes)
    return examples.classes[int(index)] if known else f"{index:g}"


def cost_rows(results: Results) -> Iterator[TableRow]:
    for arm, studies in own_studies(results):
        for phase, part in PHASES.items():
            trials = [trial for study in studies for trial in getattr(study, part)]
            if trials:
                states = Counter(trial.state for trial in trials)
                row = {"arm": arm.name, "group": arm.group, "phase": phase, "trials": len(trials)}
                seconds = sum(trial.seconds for trial in trials)
                yield row | {state: states[state] for state in STATES} | {"seconds": seconds}
