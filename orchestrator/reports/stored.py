"""Read a sweep's results from its ledger, in the form that reports are made from."""

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from orchestrator.ledger.database import Ledger
from orchestrator.ledger.gpu_use import GpuUse
from orchestrator.ledger.records import Layout, TrialRecord
from orchestrator.reports.links import with_view
from orchestrator.search.study_state import StudyState, study_states
from orchestrator.spec.ranges import Range, space_size
from orchestrator.verdicts.results import (
    ArmResult,
    EvaluationSet,
    Predictions,
    Results,
    StudyResult,
    TrialResult,
)
from orchestrator.wording import counted
from trainables.contract import Phase
from trainables.errors import InputError, suggest


def read_results(folder: Path, baseline: str | None = None) -> Results:
    with Ledger(folder) as ledger, ledger.snapshot():
        layout = ledger.layout()
        names = list(dict.fromkeys(arm.name for arm in layout.arms))
        if baseline is not None and baseline not in names:
            raise InputError(f'the baseline "{baseline}" is no arm. {suggest(baseline, names)}')
        return results_of(
            ledger, layout.model_copy(update={"baseline": baseline or layout.baseline})
        )


def results_of(ledger: Ledger, layout: Layout) -> Results:
    by_study = study_states(layout, ledger.trials())
    convert = functools.partial(_trial, ledger, _predictions(ledger))
    link = ledger.fact("mlflow_link")
    earlier = {
        name: [budget for budget in ledger.fact(f"finished_{name}", []) if budget < now]
        for name, now in layout.budgets().items()
    }
    return Results(
        name=layout.name,
        arms=[
            ArmResult(
                arm.name,
                arm.ablated,
                arm.settings,
                [_study(by_study[study.id], convert) for study in arm.studies],
                with_view(link, arm.studies[0].id) if link else "",
                arm.group,
            )
            for arm in layout.arms
        ],
        baseline=layout.baseline,
        metric=layout.objective.metric,
        mode=layout.objective.mode,
        settle=layout.settle,
        notices=[*layout.notices, *_left_out(layout, by_study.values())],
        directions=layout.directions,
        across=layout.across,
        table=layout.table,
        earlier_seeds=earlier.get("seeds", ()),
        earlier_trials=earlier.get("trials", ()),
        earlier_rounds=earlier.get("rounds", ()),
        wall_seconds=ledger.fact("wall_seconds", 0.0),
        shared_seconds=ledger.fact("shared_seconds", 0.0),
        gpu_use=GpuUse(**ledger.fact("gpu_use", {})),
        gpu_advice=ledger.fact("gpu_advice", ""),
        **layout.model_dump(
            include={"seeds", "design", "sampler", "pruner", "references", "command"}
        ),
    )


def _left_out(layout: Layout, studies: Collection[StudyState]) -> Iterator[str]:
    """Notices of what ran or was drawn, and is in no table."""
    if rejecting := [trial for each in studies for trial in each.search if trial.rejected]:
        count = counted(sum(len(trial.rejected) for trial in rejecting), "invalid point")
        yield f"The searches skipped {count} at no cost in budget ({rejecting[0].rejection})."
    dropped = {
        trial.seed
        for each in studies
        for trial in each.trials
        if trial.phase == "replicate" and trial.finished and trial.number not in each.numbers
        if layout.named_seeds or trial.number < 0
    }
    if dropped:
        yield (
            f"The seeds were changed after {counted(len(dropped), 'other seed')} had run. Choosing "
            "seeds after seeing their scores can make a false verdict."
        )


def _study(state: StudyState, convert: Callable[[TrialRecord], TrialResult]) -> StudyResult:
    study, searches = state.study, state.searches()
    current = {trial.id for trial in state.finished()}
    superseded = [trial for trial in state.trials if trial.finished and trial.id not in current]
    # Where a space ran out of valid points, the rest of the budget was never a trial.
    unused = sum(t.state == "invalid" and not t.winner for t in searches[0].trials("search"))
    searching = any(each.searching for each in searches)
    winner = state.best_replicate if state.settling else None if searching else searches[0].leader
    space = {key: Range.parse(key, written) for key, written in study.space.items()}
    for key in study.limits:
        ends = [end for each in searches for end in each.ranges[key].values]
        space[key] = replace(space[key], values=[min(ends), max(ends)])

    def finished(phase: Phase) -> list[TrialResult]:
        found = ((each.round, trial) for each in searches for trial in each.trials(phase))
        return [convert(replace(trial, round=n)) for n, trial in found if _ran(trial)]

    return StudyResult(
        id=study.id,
        part=study.part,
        space={key: searched.written() for key, searched in space.items()},
        budget=max(study.budget - unused, min(study.budget, 1)),
        winner=winner.params if winner else None if study.budget else {},
        search=finished("search"),
        replicates=finished("replicate"),
        superseded=[convert(trial) for trial in superseded if _ran(trial)],
        rounds=state.rounds_done(),
        exhaustive=study.budget
        >= space_size({k: Range.parse(k, w) for k, w in study.space.items()}),
        searching=searching,
    )


def _ran(trial: TrialRecord) -> bool:
    return trial.finished and trial.state != "invalid"


def _trial(
    ledger: Ledger,
    predictions: dict[int, dict[str, Predictions]],
    trial: TrialRecord,
) -> TrialResult:
    return TrialResult(
        id=str(trial.id),
        phase=trial.phase,
        number=trial.number,
        seed=trial.seed,
        state=trial.state,
        objective=trial.objective,
        seconds=trial.seconds,
        error=trial.error,
        params=trial.params,
        metrics=trial.metrics,
        curve=[{"stage": ""} | update for _, update in ledger.updates(trial.id)],
        predictions=predictions.get(trial.id, {}),
        notes=trial.notes,
        environment=trial.environment,
        round=trial.round,
    )


def _predictions(ledger: Ledger) -> dict[int, dict[str, Predictions]]:
    @functools.cache
    def examples(digest: str) -> EvaluationSet:
        stored = ledger.examples(digest)
        labels, groups = (
            None if stored[k] is None else np.array(stored[k]) for k in ("labels", "groups")
        )
        return EvaluationSet(
            digest, stored["scorer"], labels, stored["texts"], stored["classes"], groups
        )

    by_trial: dict[int, dict[str, Predictions]] = defaultdict(dict)
    for trial_id, metric, digest, own in ledger.predictions():
        by_trial[trial_id][metric] = Predictions(
            examples(digest), np.array(own["values"]), own["facts"]
        )
    return by_trial
