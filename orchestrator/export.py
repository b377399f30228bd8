"""Which model of a sweep to export. Every choice here is made on val."""

import logging
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from orchestrator.ledger.database import Ledger
from orchestrator.ledger.folder import weights_folder
from orchestrator.ledger.records import Layout, TrialRecord
from orchestrator.search.study_state import Standing, standings
from trainables.digests import path_digest
from trainables.errors import InputError, suggest
from trainables.exported.writing import Trained, export_models, refuse_to_overwrite
from trainables.folders import is_whole
from trainables.minbert.config.pretrained import model_files

logger = logging.getLogger(__name__)

UNFINISHED = "The sweep was not finished when this model was chosen."


def export_sweep(
    folder: Path, to: Path, arm: str | None = None, base_model: Path | None = None
) -> list[TrialRecord]:
    """Returns the exported replicates: one, or one per task with `multitask: false`."""
    refuse_to_overwrite(to)
    with Ledger(folder) as ledger, ledger.snapshot():
        layout, identities = ledger.layout(), ledger.fact("identities")
        by_study = standings(layout, ledger.trials())
    arm, trials = choose(layout, by_study, arm)
    finished = all(len(each.finished()) == each.planned() for each in by_study.values())
    notices = layout.notices + [UNFINISHED] * (not finished)
    models = {}
    for trial in trials:
        study = by_study[trial.study].study
        settings = study.settings | trial.params
        weights = _weights(folder, trial)
        base = _base_model(base_model or settings["model"], identities[study.id]["(files)"])
        card = _card(layout, arm, trial) | {"settings": settings, "notices": notices}
        models[study.part or "."] = Trained(weights, base, card)
    export_models(models, to)
    for notice in notices:
        logger.warning(notice)
    key = f"val/{layout.objective.metric}"
    for trial in trials:
        logger.info('Arm "%s", trial %d: %s %.4f.', arm, trial.id, key, trial.objective)
    return trials


def choose(
    layout: Layout, by_study: dict[str, Standing], arm: str | None
) -> tuple[str, list[TrialRecord]]:
    """The arm with the best mean objective, or else `arm`, and its best replicate of each study."""
    studies = {each.name: [by_study[study.id] for study in each.studies] for each in layout.arms}
    if arm is not None and arm not in studies:
        raise InputError(f'the sweep has no arm "{arm}". {suggest(arm, studies)}')
    ready = [
        name
        for name in studies
        if arm in (None, name) and all(study.best_replicate for study in studies[name])
    ]
    if not ready:
        subject = "no arm has a" if arm is None else f'the arm "{arm}" has no'
        raise InputError(f"{subject} complete replicate to export. See `orchestrate status`.")
    best = max if layout.objective.mode == "max" else min
    chosen = best(ready, key=lambda name: _mean_objective(studies[name]))
    return chosen, [study.best_replicate for study in studies[chosen] if study.best_replicate]


def _mean_objective(studies: Sequence[Standing]) -> float:
    return fmean(
        fmean(t.objective or 0.0 for t in study.replicates if t.state == "complete")
        for study in studies
    )


def _weights(folder: Path, trial: TrialRecord) -> Path:
    weights = weights_folder(folder, trial.id)
    if not is_whole(weights):
        raise InputError(
            f"the weights of trial {trial.id} are not in {weights}, or not whole. They are kept "
            "for each arm's best replicate, if the trainable saves any."
        )
    if not (weights / "heads.safetensors").exists():
        raise InputError(
            f"only minBERT's models can be exported. What your trainable saved in trial "
            f"{trial.id}, the chosen replicate, is in {weights}."
        )
    return weights


def _base_model(model: str | Path, trained_on: list[str]) -> Path:
    """Heads fit only the very encoder and tokenizer that they were trained on."""
    advice = "Name a folder that holds the original by --base-model."
    try:
        files = model_files(str(model.absolute()) if isinstance(model, Path) else model)
    except InputError as error:
        raise InputError(f"{error} {advice}") from None
    for file in files:
        if f"#{path_digest(file)}" not in trained_on:
            raise InputError(f"{file} is not the file that this sweep was trained on. {advice}")
    return files[0].parent


def _card(layout: Layout, arm: str, trial: TrialRecord) -> dict[str, Any]:
    scores = {k: v for k, v in trial.metrics.items() if k.startswith(("val/", "heldout/"))}
    origin = {"sweep": layout.name, "arm": arm, "trial": trial.id, "seed": trial.seed}
    return origin | {"scores": scores, "command": layout.command}
