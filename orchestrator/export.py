"""Which model of a sweep to export. Every choice here is made on val."""

import logging
from pathlib import Path
from typing import Any

from orchestrator.ledger.database import Ledger
from orchestrator.ledger.folder import weights_folder
from orchestrator.ledger.reading import read_results
from orchestrator.ledger.records import Layout, TrialRecord
from orchestrator.reports.cells import ranked_on_val
from orchestrator.reports.results import Results
from orchestrator.search.study_state import study_states, trials_done
from trainables.errors import InputError, suggest
from trainables.exported.origin import trained_model
from trainables.exported.writing import export_models, refuse_to_overwrite
from trainables.folders import is_whole

logger = logging.getLogger(__name__)

UNFINISHED = "The sweep was not finished when this model was chosen."


def export_sweep(
    folder: Path, to: Path, arm: str | None = None, base_model: Path | None = None
) -> list[TrialRecord]:
    """Returns the exported replicates: one, or one per task with `multitask: false`."""
    refuse_to_overwrite(to)
    arm = _choose_arm(read_results(folder), arm)
    with Ledger(folder) as ledger, ledger.snapshot():
        layout, accepted = ledger.layout(), ledger.fact("accepted_changes", [])
        by_id, identities = study_states(layout, ledger.trials()), ledger.fact("identities")
    done, planned = trials_done(by_id.values())
    notices = layout.notices + [UNFINISHED] * bool(done < planned or layout.open_arms())
    trials, models = [], {}
    for study in next(each.studies for each in layout.arms if each.name == arm):
        trial = by_id[study.id].to_export()
        assert trial  # the arm was chosen for having one
        earlier = (each["identities"] for each in accepted if trial.id <= each["after_trial"])
        inputs = next(earlier, identities)[study.id]["files"]
        card = _card(layout, arm, trial)
        card |= {"settings": study.settings | trial.params, "notices": notices}
        models[study.part or "."] = trained_model(_weights(folder, trial), card, inputs, base_model)
        trials.append(trial)
    export_models(models, to)
    for notice in notices:
        logger.warning(notice)
    key = f"val/{layout.objective.metric}"
    for trial in trials:
        logger.info('Arm "%s", trial %d: %s %.4f.', arm, trial.id, key, trial.objective)
    return trials


def _choose_arm(results: Results, arm: str | None) -> str:
    if arm is not None and arm not in (names := [each.name for each in results.arms]):
        raise InputError(f'the sweep has no arm "{arm}". {suggest(arm, names)}')
    if not (ready := [each.name for each in ranked_on_val(results) if arm in (None, each.name)]):
        subject = "no arm has a" if arm is None else f'the arm "{arm}" has no'
        raise InputError(f"{subject} complete replicate to export. See `orchestrate status`.")
    return ready[0]


def _weights(folder: Path, trial: TrialRecord) -> Path:
    weights = weights_folder(folder, trial.id)
    if not is_whole(weights):
        raise InputError(
            f"the weights of trial {trial.id} are not in {weights}, or not whole. They are kept "
            "for each arm's best replicate, if the trainable saves any."
        )
    return weights


def _card(layout: Layout, arm: str, trial: TrialRecord) -> dict[str, Any]:
    scores = {k: v for k, v in trial.metrics.items() if k.startswith(("val/", "heldout/"))}
    origin = {"sweep": layout.name, "arm": arm, "trial": trial.id, "seed": trial.seed}
    return origin | {"scores": scores, "command": layout.command}
