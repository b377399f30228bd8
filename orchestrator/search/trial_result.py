"""A trial's result from its updates, or the reason why it has none."""

from collections.abc import Sequence

from orchestrator.spec.model import Objective
from trainables import chosen
from trainables.updates import Update, metrics_of


def chosen_metrics(
    updates: Sequence[Update], objective: Objective, *, pruned: bool = False
) -> dict[str, float] | None:
    """Return the scores of the model that was chosen on val, or None if there are none. A pruned
    trial's are from the stage that it was pruned in: an earlier one may be alike in every trial."""
    if pruned:
        updates = [update for update in updates if update.get("stage") == updates[-1].get("stage")]
    try:
        return chosen.chosen_metrics(updates, objective.metric, objective.mode, strict=not pruned)
    except chosen.UnclearScoreError:
        return None


def no_objective(updates: Sequence[Update], objective: Objective) -> str:
    """Return why `chosen_metrics` finds no result in these updates."""
    try:
        chosen.chosen_metrics(updates, objective.metric, objective.mode)
    except chosen.UnclearScoreError as error:
        return str(error)
    names = sorted({name for update in updates for name in metrics_of(update)})
    if not names:
        return "it reported nothing"
    key = f"val/{objective.metric}"
    return f"it never reported {key}, only {', '.join(names)}. Set objective.metric in the spec."
