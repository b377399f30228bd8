"""Which model of a sweep to export. Every choice here is made on val."""

import logging
import tempfile
from pathlib import Path
from typing import Any

from orchestrator.ledger.database import Ledger
from orchestrator.ledger.folder import weights_folder
from orchestrator.ledger.records import Layout, Study, TrialRecord
from orchestrator.planning.resolution import SAMPLE_NOTICE
from orchestrator.reports.stored import read_results
from orchestrator.search.study_state import StudyState, study_states, trials_done
from orchestrator.verdicts.cells import SIGNS, on_same_rows, ranked_on_val, read_columns
from orchestrator.verdicts.results import ArmResult, Results
from trainables.contract import Mode
from trainables.errors import InputError, suggest
from trainables.exported.origin import refitted_model, trained_model
from trainables.exported.writing import export_models, refuse_to_overwrite
from trainables.folders import is_whole

logger = logging.getLogger(__name__)

UNFINISHED = "The sweep was not finished when this model was chosen."


def export_sweep(
    folder: Path,
    to: Path,
    arm: str | None = None,
    base_model: Path | None = None,
    group: str | None = None,
    *,
    refit: bool = False,
    data_dir: Path | None = None,
) -> list[TrialRecord]:
    """Export a model and return its replicate, or one for each task with `multitask: false`."""
    refuse_to_overwrite(to)
    chosen = _choose_arm(_choose_group(read_results(folder), group), arm)
    arm = chosen.label
    with Ledger(folder) as ledger, ledger.unchanging():
        layout, accepted = ledger.layout(), ledger.fact("accepted_changes", [])
        by_id, identities = study_states(layout, ledger.trials()), ledger.fact("identities")
    done, planned = trials_done(by_id.values())
    notices = layout.notices + ([UNFINISHED] if done < planned or not layout.is_concluded else [])
    studies = next(each.studies for each in layout.arms if each.label == arm)
    exported = _best_of_folds([by_id[study.id] for study in studies], layout.objective.mode)
    trials, models = [trial for _, trial in exported.values()], {}
    with tempfile.TemporaryDirectory(prefix="beaker-refit-") as scratch:
        for name, (study, trial) in exported.items():
            earlier = (each["identities"] for each in accepted if trial.id <= each["after_trial"])
            inputs = next(earlier, identities)[study.id]["files"]
            card = _card(layout, arm, trial)
            card |= {"settings": study.settings | trial.params, "notices": notices}
            models[name] = trained_model(_weights(folder, trial), card, inputs, base_model)
            if refit:
                epochs, own = round(trial.metrics["epoch"]), Path(scratch, str(trial.id))
                logger.info("Training the settings of trial %d again, on more rows.", trial.id)
                source = data_dir or _data_dir(layout), SAMPLE_NOTICE in layout.notices
                models[name] = refitted_model(models[name], inputs, epochs, own, *source)
            elif "fold" in study.settings:
                logger.warning("This is the model of one fold. --refit trains one on all rows.")
        export_models(models, to)
    for notice in notices:
        logger.warning(notice)
    key = f"val/{layout.objective.metric}"
    for trial in trials:
        logger.info('Arm "%s", trial %d: %s %.4f.', arm, trial.id, key, trial.objective)
    return trials


def _best_of_folds(states: list[StudyState], mode: Mode) -> dict[str, tuple[Study, TrialRecord]]:
    """Map each folder of the export to its best replicate. One model of all tasks goes in "."."""
    found = [(state.study, trial) for state in states if (trial := state.to_export())]
    found.sort(key=lambda pair: -SIGNS[mode] * (pair[1].objective or 0))
    names = dict.fromkeys(_folder_name(state.study) for state in states)
    return {name: next(p for p in found if _folder_name(p[0]) == name) for name in names}


def _folder_name(study: Study) -> str:
    return (study.part.rpartition("/")[0] if "fold" in study.settings else study.part) or "."


def _data_dir(layout: Layout) -> Path | None:
    """Return the --data-dir that the sweep was given, if that folder is still there."""
    given = Path(layout.data_dir).expanduser() if layout.data_dir else None
    return given if given and given.is_dir() else None


def _choose_group(results: Results, group: str | None) -> Results:
    groups = {each.group: each for each in results.groups()}
    if group is None and len(groups) == 1:
        return results
    if group in groups:
        return groups[group]
    if not any(groups):
        raise InputError("--group: this sweep has no groups, as its spec has no across.")
    problem = "Its groups cannot be compared" if group is None else f'It has no group "{group}"'
    names = ", ".join(f'"{name}"' for name in groups)
    raise InputError(f"which group of the sweep? {problem}. Give --group: {names}.")


def _choose_arm(results: Results, arm: str | None) -> ArmResult:
    if arm is not None and arm not in (names := [each.name for each in results.arms]):
        raise InputError(f'the sweep has no arm "{arm}". {suggest(arm, names)}')
    if not (ready := [each for each in ranked_on_val(results) if arm in (None, each.name)]):
        subject = "no arm has a" if arm is None else f'the arm "{arm}" has no'
        raise InputError(f"{subject} complete replicate to export. See `orchestrate status`.")
    cells = next(c.cells for c in read_columns(results) if c.metric == results.metric)
    for other in ready:
        if not on_same_rows(cells[other.name], cells[ready[0].name]):
            raise InputError(
                f'the arms "{ready[0].name}" and "{other.name}" were scored on different rows or '
                "tasks, so neither is the best. Choose one with --arm."
            )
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
