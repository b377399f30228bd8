"""Refuse a changed spec whose trials could not be compared with the stored ones."""

import json
from collections.abc import Iterator

from orchestrator.ledger.database import Ledger
from orchestrator.ledger.records import Layout
from orchestrator.planning.resolution import Sweep
from trainables.errors import InputError
from trainables.keys import Config

_MOST_DIFFERENCES = 8


def refuse_incomparable(sweep: Sweep, ledger: Ledger) -> None:
    """Arms may come, go, move and be renamed. But a stored arm may not quietly become another."""
    # A study whose trials only failed holds nothing to compare, so its bug may be mended.
    scored = {trial.study for trial in ledger.trials() if trial.objective is not None}
    if not scored:
        return
    stored = ledger.fact("identities")
    for label, old_id, new_id in _replacements(ledger.layout(), sweep.layout, scored):
        differences = list(_differences(stored[old_id], sweep.identities[new_id]))
        listed = "".join(f"\n  {line}" for line in differences[:_MOST_DIFFERENCES])
        raise InputError(
            f'{sweep.folder} holds trials of the arm "{label}" that cannot be compared with '
            f"this spec's:{listed}\nUndo the change to resume (the stored spec is "
            f"{sweep.folder / 'spec.yaml'}), or start a new sweep with --name or --out."
        )


def _replacements(old: Layout, new: Layout, scored: set[str]) -> Iterator[tuple[str, str, str]]:
    old_studies, new_studies = old.studies(), new.studies()
    by_name = {(arm.name, study.part): study.id for arm in new.arms for study in arm.studies}
    gone = [study_id for study_id in old_studies if study_id in scored - new_studies.keys()]
    for study_id in gone:
        arm, study = old_studies[study_id]
        if (successor := by_name.get((arm.name, study.part))) and successor not in old_studies:
            yield arm.name, study_id, successor
    if gone and scored.isdisjoint(new_studies):
        yield old_studies[gone[0]][0].name, gone[0], next(iter(new_studies))


def _differences(old: Config, new: Config) -> Iterator[str]:
    changed = [key for key in old | new if json.dumps(old.get(key)) != json.dumps(new.get(key))]
    for key in changed:
        if key == "(trainable)":
            yield "the trainable's code has changed"
        elif key == "(files)":
            yield "the data or the model's files have changed"
        else:
            before, after = (
                json.dumps(each[key]) if key in each else "unset" for each in (old, new)
            )
            name = key.replace("(search) ", "search.").strip("()")
            holds_files = '"#' in before + after
            yield f"{name} differs" if holds_files else f"{name} was {before}, and is now {after}"
