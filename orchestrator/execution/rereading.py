"""Give finished trials the scores that a spec's `read` has gained, from what they left behind."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.ledger.database import Ledger
from orchestrator.ledger.folder import log_file
from orchestrator.ledger.records import TrialRecord
from orchestrator.planning.resolution import Sweep
from trainables.chosen import UnclearScoreError, chosen_metrics
from trainables.command.arguments import fill
from trainables.command.program import Program
from trainables.command.reading import decides_trials, read_stored, split_name
from trainables.command.running import outputs_in
from trainables.errors import InputError, ProgramError
from trainables.logs.run import is_same_number

logger = logging.getLogger(__name__)

FACT = "read"  # by study, the `read` that its trials' scores come from


def reread(sweep: Sweep, ledger: Ledger) -> None:
    """Bring the stored scores in line with `read`, or raise InputError and change nothing.

    Call it before the spec is recorded: older sweeps keep their `read` only in their identities.
    """
    program = sweep.loaded.trainable
    if not isinstance(program, Program):
        return
    identities = ledger.fact("identities", {})
    stored = {id_: split_name(each["trainable"])[1] for id_, each in identities.items()}
    stored |= ledger.fact(FACT, {})
    metric, read = sweep.loaded.spec.objective.metric, dict(program.read)
    changed = {
        id_: {
            name
            for name in stored[id_].keys() | read.keys()
            if stored[id_].get(name) != read.get(name) and not decides_trials(name, metric)
        }
        for id_ in sweep.identities.keys() & stored.keys()
    }
    trials = [
        _with_scores(trial, changed[trial.study], read, sweep, ledger)
        for trial in ledger.trials()
        if changed.get(trial.study) and trial.finished
    ]
    if trials:
        # If this is interrupted, these scores are read again, whatever the spec then says.
        unsure = {id_: stored[id_] | dict.fromkeys(names, "") for id_, names in changed.items()}
        ledger.set_facts(**{FACT: stored | unsure})
        for trial in trials:
            ledger.save(trial)
        names = sorted(set().union(*changed.values()) & read.keys())
        if names and (count := sum(trial.state == "complete" for trial in trials)):
            logger.info("Read %s from what %d finished trials left.", ", ".join(names), count)
    ledger.set_facts(**{FACT: stored | dict.fromkeys(sweep.identities, read)})


def _with_scores(
    trial: TrialRecord, names: set[str], read: Mapping[str, Any], sweep: Sweep, ledger: Ledger
) -> TrialRecord:
    if trial.state == "failed" and any(name in trial.error for name in names):
        # It failed for lack of a score that is now read in another way.
        return replace(trial, state="running", error="", ended=None, steps=0, rungs={})
    metrics = {name: value for name, value in trial.metrics.items() if name not in names}
    if trial.state == "complete" and (wanted := names & read.keys()):
        try:
            found = _scores(trial, wanted, read, sweep, ledger)
        except (InputError, ProgramError, UnclearScoreError) as error:
            raise sweep.loaded.places.error(
                f"{', '.join(sorted(wanted))} cannot be added to trial {trial.id} of "
                f"{sweep.folder}: {error}\nMend or remove it, or start a new sweep with --name.",
                f"read.{min(wanted)}",
            ) from None
        metrics |= {name: found[name] for name in wanted & found.keys()}
    # MLflow is told of a trial again if its end has moved, and shows the later of two values.
    return replace(trial, metrics=metrics, ended=trial.ended and trial.ended + 0.002)


def _scores(
    trial: TrialRecord, names: set[str], read: Mapping[str, Any], sweep: Sweep, ledger: Ledger
) -> dict[str, float]:
    """Return the scores of the model that the trial chose, from its output and its files."""
    objective, out = sweep.loaded.spec.objective, sweep.folder / "out" / str(trial.id)
    key, log = f"val/{objective.metric}", log_file(sweep.folder, trial.id)
    supplied = {"seed": trial.seed, "out": str(out.absolute()), "config": ""}
    config = sweep.config(trial.study, trial.params)

    def locate(name: str) -> Path:
        file = out.absolute() / fill(name, config, supplied).replace("../", "_up/")
        if not file.is_relative_to(out.absolute()):
            raise InputError(f"{name} is not among its own files, and may have been written since")
        return file

    outputs = outputs_in(log.read_bytes().decode(errors="replace") if log.exists() else "")
    # A command that was interrupted has either begun anew, or gone on from a checkpoint.
    for output in dict.fromkeys([outputs[-1], "".join(outputs)]):
        updates = read_stored(read, objective.metric, output, out, locate, names)
        if not any(key in update for update in updates):  # it came by trainables.reporting
            earlier = (update for _, update in ledger.updates(trial.id))
            updates = [{k: v for k, v in u.items() if k not in names} for u in earlier] + updates
        found = chosen_metrics(updates, objective.metric, objective.mode) or {}
        if key in found and is_same_number(found[key], trial.metrics[key]):
            return found
    raise InputError(f"what it left does not give the {key} that it had, {trial.metrics[key]:g}")
