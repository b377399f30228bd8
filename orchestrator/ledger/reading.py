"""Read a sweep's results from its ledger, in the form that reports are made from."""

import functools
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

import numpy as np

from orchestrator.ledger.database import Ledger
from orchestrator.ledger.records import ArmLayout, TrialRecord
from orchestrator.reports.results import (
    ArmResult,
    EvaluationSet,
    Predictions,
    Results,
    StudyResult,
    TrialResult,
)
from orchestrator.search.study_state import StudyState, study_states
from trainables.errors import InputError, suggest


def read_results(folder: Path, baseline: str | None = None) -> Results:
    with Ledger(folder) as ledger, ledger.snapshot():
        layout = ledger.layout()
        names = [arm.name for arm in layout.arms]
        if baseline is not None and baseline not in names:
            raise InputError(f'the baseline "{baseline}" is no arm. {suggest(baseline, names)}')
        by_study = study_states(layout, ledger.trials())
        convert = functools.partial(_trial, ledger, _predictions(ledger))
        link = ledger.fact("mlflow_link")
        return Results(
            name=layout.name,
            arms=[
                ArmResult(
                    arm.name,
                    arm.ablated,
                    arm.settings,
                    [_study(by_study[study.id], convert) for study in arm.studies],
                    _runs_url(link, arm, by_study),
                )
                for arm in layout.arms
            ],
            baseline=baseline or layout.baseline,
            metric=layout.objective.metric,
            mode=layout.objective.mode,
            earlier_seeds=[n for n in ledger.fact("finished_seeds", []) if n < layout.seeds],
            wall_seconds=ledger.fact("wall_seconds", 0.0),
            shared_seconds=ledger.fact("shared_seconds", 0.0),
            **layout.model_dump(
                include={"seeds", "design", "sampler", "pruner", "notices", "references", "command"}
            ),
        )


def _runs_url(link: str | None, arm: ArmLayout, by_study: dict[str, StudyState]) -> str:
    tagged = by_study[arm.studies[0].id].arm.name
    # MLflow's filters cannot quote every name, but they can always quote a study's id.
    by_name = len(arm.studies) > 1 and "'" not in tagged
    wanted = f"tags.arm = '{tagged}'" if by_name else f"tags.study = '{arm.studies[0].id}'"
    return f"{link}&searchFilter={quote(wanted, safe='')}" if link else ""


def _study(state: StudyState, convert: Callable[[TrialRecord], TrialResult]) -> StudyResult:
    current = {trial.id for trial in state.finished()}
    superseded = [trial for trial in state.trials if trial.finished and trial.id not in current]
    study, leader = state.study, state.leader
    return StudyResult(
        id=study.id,
        part=study.part,
        space=study.space,
        budget=study.budget,
        winner=None if state.winner_id is None else leader.params if leader else {},
        search=[convert(trial) for trial in state.search if trial.finished],
        replicates=[convert(trial) for trial in state.replicates if trial.finished],
        superseded=[convert(trial) for trial in superseded],
    )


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
