"""From the ledger's trials to the results so far, and to the effort that each study needs next."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from orchestrator.ledger.database import Ledger
from orchestrator.ledger.records import Effort, Layout, Look, TrialRecord
from orchestrator.search import time_budget
from orchestrator.search.judging import Judging
from orchestrator.search.procedures import procedure_for
from orchestrator.search.study_state import StudyState, study_states
from orchestrator.search.time_budget import TimeLeft
from orchestrator.spec.model import Spec
from orchestrator.verdicts.looks import Looks
from orchestrator.verdicts.results import (
    ArmResult,
    EvaluationSet,
    Predictions,
    Results,
    StudyResult,
    TrialResult,
)

States = Mapping[str, StudyState]


def continued(layout: Layout, spec: Spec, ledger: Ledger) -> Layout:
    """Return a spec's layout with the effort that the stored sweep has reached. Writes nothing."""
    trials = ledger.trials()
    if ledger.fact("layout") is None or not trials:
        return layout
    old = ledger.layout()
    if old.rounds is not None and _asks_the_same(old, layout, spec):
        kept = ("rounds", "looks", "efforts", "is_concluded", "pruner", "most_seeds")
        return layout.model_copy(update={name: getattr(old, name) for name in kept})
    layout, earlier = layout.model_copy(deep=True), old.studies()
    for study in (s for arm in layout.arms for s in arm.studies if s.id in earlier):
        before = earlier[study.id][1]
        study.narrower, study.void = before.narrower, before.void
        if before.space != study.space:
            study.narrower = [*before.narrower, before.space]
            study.void = max(old.effort_of(before).trials - before.budget, 0)
        # Asked for less than before, it starts again, and finds the trials that it needs stored.
        is_less = study.appeal < before.appeal or study.budget < before.budget
        if old.rounds is None and not is_less and (layout.margin or not old.margin):
            effort = old.effort_of(before)
            seeds = min(max(effort.seeds, layout.seeds), layout.most_seeds)
            length = effort.trials if effort.trials > before.budget else 0
            cut = effort.cut if layout.time_budget else None
            layout.efforts[study.id] = Effort(max(length, study.budget), seeds, cut)
    left = (layout.time_budget or math.inf) - ledger.fact("wall_seconds", 0)
    slots = ledger.fact("slots", 1)
    return advance(layout, study_states(layout, trials), ledger, TimeLeft(left, slots))


def _asks_the_same(old: Layout, new: Layout, spec: Spec) -> bool:
    """Return whether a sweep that was settled in rounds has answered this spec already."""
    limit = spec.settle and "max_rounds" in spec.settle.model_fields_set and new.most_seeds
    budgets = [{id_: s.budget for id_, (_, s) in each.studies().items()} for each in (old, new)]
    return (
        old.is_concluded
        and (old.margin, old.baseline, budgets[0]) == (new.margin, new.baseline, budgets[1])
        and [arm.label for arm in old.arms] == [arm.label for arm in new.arms]
        and (limit or 0) <= old.most_seeds
    )


def advance(layout: Layout, states: States, ledger: Ledger, left: TimeLeft) -> Layout:
    """While every wanted trial has finished, ask the procedure for more, and raise the efforts of
    `states`. Return the layout with those efforts. It is concluded if nothing more is wanted."""
    studies, looks, is_concluded = states.values(), layout.looks, False
    planned, question = looks_of(layout), layout.question
    procedure = Judging(planned, question) if question else procedure_for(planned)
    while not is_concluded and all(study.is_done() for study in studies):
        before = [study.effort for study in studies]
        groups = results_of(layout, states, ledger, with_curves=False).groups()
        concluded = [procedure.conclude(group) for group in groups]
        seeds: dict[str, int] = defaultdict(int)
        for want in (want for each in concluded for want in procedure.wanted(each)):
            state = states[want.study]
            length = want.trials + state.study.void if want.trials else 0
            state.effort = replace(state.effort, trials=max(state.effort.trials, length))
            if want.numbers is not None:
                state.effort = replace(state.effort, seeds=len(want.numbers), numbers=want.numbers)
            seeds[want.study] = max(seeds[want.study], want.seeds)
        for id_, count in time_budget.affordable_seeds(studies, seeds, left).items():
            states[id_].effort = replace(e := states[id_].effort, seeds=max(e.seeds, count))
        if all(study.is_done() for study in studies):
            time_budget.resume_searches(studies, left)
        is_concluded = before == [study.effort for study in studies]
        looks = {
            arm.label: Look(c.seeds, float(c.delta.mean), c.low, c.high, c.verdict, c.stopped)
            for each in concluded
            for arm in each.results.arms
            if (c := each.comparisons.get(arm.name)) and c.seeds
        }
    efforts = {id_: state.effort for id_, state in states.items()}
    update = {"efforts": efforts, "looks": looks, "is_concluded": is_concluded}
    return layout.model_copy(update=update)


def looks_of(layout: Layout) -> Looks:
    return Looks(layout.seeds, layout.most_seeds, layout.margin)


def results_of(layout: Layout, states: States, ledger: Ledger, *, with_curves: bool) -> Results:
    """Return all that verdicts are drawn from. Only reports need the trials' curves."""
    convert = functools.partial(_trial, ledger if with_curves else None, _predictions(ledger))
    studies = {id_: _study(state, convert) for id_, state in states.items()}
    return Results(
        name=layout.name,
        arms=[
            ArmResult(
                *(arm.name, arm.ablated, arm.settings),
                studies=[studies[study.id] for study in arm.studies],
                group=arm.group,
                version=arm.version,
            )
            for arm in layout.active_arms
        ],
        baseline=layout.baseline,
        metric=layout.objective.metric,
        mode=layout.objective.mode,
        seeds=max(study.seeds for study in studies.values()),
        looks=looks_of(layout),
        stored_looks=None if layout.rounds is None else layout.looks,
        directions=layout.directions,
        across=layout.across,
        design=layout.design,
        sampler=layout.sampler,
    )


def _study(state: StudyState, convert: Callable[[TrialRecord], TrialResult]) -> StudyResult:
    study, search = state.study, state.search
    current = {trial.id for trial in state.finished()}
    superseded = [trial for trial in state.trials if trial.id not in current]
    drawn = [trial for trial in search if trial.finished and not trial.winner]
    # Where a space ran out of valid points, the rest of the budget was never a trial.
    unused = [trial.number for trial in drawn if trial.state == "invalid"]
    budget = min(study.budget, state.effort.cut or study.budget)
    space = {key: searched.written() for key, searched in state.schedule.ranges.items()}
    first = next(iter(study.narrower), study.space)
    in_rounds = state.rounds is not None
    winner = state.best_replicate if in_rounds or state.is_searching else state.leader

    def ran(trials: list[TrialRecord]) -> list[TrialResult]:
        done = [trial for trial in trials if trial.finished and trial.state != "invalid"]
        return [convert(replace(trial, round=round_of(trial))) for trial in done]

    def round_of(trial: TrialRecord) -> int:
        if not in_rounds or trial.id not in current:
            return max(trial.round, 0)
        return trial.number + 1 if trial.phase == "replicate" else trial.round or 1

    return StudyResult(
        id=study.id,
        part=study.part,
        space=space,
        budget=max(budget - sum(number < budget for number in unused), min(budget, 1)),
        winner=winner.params if winner else None if study.budget else {},
        search=ran(search),
        replicates=ran(state.replicates),
        superseded=ran(superseded),
        seeds=state.effort.seeds,
        length=max(len(drawn) - study.void, min(len(drawn), budget)),
        appeal=0 if in_rounds else study.appeal,
        exhaustive=bool(unused) or (budget if in_rounds else max(budget, len(drawn))) >= state.size,
        searching=state.is_searching,
        written=study.written,
        widened={key: first[key] for key in first if first[key] != space[key]},
    )


def _trial(
    ledger: Ledger | None, predictions: dict[int, dict[str, Predictions]], trial: TrialRecord
) -> TrialResult:
    updates = ledger.updates(trial.id) if ledger else []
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
        curve=[{"stage": ""} | update for _, update in updates],
        predictions=predictions.get(trial.id, {}),
        notes=trial.notes,
        environment=trial.environment,
        round=trial.round,
    )


def _predictions(ledger: Ledger) -> dict[int, dict[str, Predictions]]:
    @functools.cache
    def examples(digest: str) -> EvaluationSet:
        stored = ledger.examples(digest)
        labels, clusters = (
            None if stored[k] is None else np.array(stored[k]) for k in ("labels", "groups")
        )
        return EvaluationSet(
            digest, stored["scorer"], labels, stored["texts"], stored["classes"], clusters
        )

    by_trial: dict[int, dict[str, Predictions]] = defaultdict(dict)
    for trial_id, metric, digest, own in ledger.predictions():
        by_trial[trial_id][metric] = Predictions(
            examples(digest), np.array(own["values"]), own["facts"]
        )
    return by_trial
