"""Which of a trial's updates make its result. The choice is made on val alone."""

from collections import defaultdict
from collections.abc import Sequence

from orchestrator.search.pruning import divergence
from orchestrator.spec.model import Objective
from trainables.updates import Update, metrics_of


def chosen_metrics(
    updates: Sequence[Update], objective: Objective, *, pruned: bool = False
) -> dict[str, float] | None:
    """Those of the final update, or else of the first with the best val score. A pruned trial's
    are from the stage that it was pruned in: an earlier one may be the same in every trial."""
    if pruned:
        updates = [update for update in updates if update.get("stage") == updates[-1].get("stage")]
    key = f"val/{objective.metric}"
    scored = [
        at for at, u in enumerate(updates) if key in u and not divergence(u, objective.metric)
    ]
    if not scored:
        return None
    final = [at for at in scored if updates[at].get("final")]
    pick = max if objective.mode == "max" else min
    chosen = final[-1] if final else pick(scored, key=lambda at: updates[at][key])
    return metrics_of(updates[chosen]) | _reported_apart(updates, scored, chosen)


def _reported_apart(updates: Sequence[Update], scored: list[int], chosen: int) -> dict[str, float]:
    """The scores that belong to the chosen update, but came in others."""
    places = defaultdict(list)
    for at, update in enumerate(updates):
        for name in update:
            if name.startswith(("val/", "heldout/")) and name not in updates[chosen]:
                places[name].append(at)
    turn, with_val = scored.index(chosen), set(scored)
    end = scored[turn + 1] if chosen != scored[-1] else len(updates)
    found = {}
    for name, own in places.items():
        if own[0] > scored[-1] or (own == scored[-1:] and name.startswith("heldout/")):
            found[name] = own[-1]  # scored once, after training
        elif len(own) == len(scored) and with_val.isdisjoint(own):
            found[name] = own[turn]  # a line of its own in each epoch, before or after val's
        elif following := [at for at in own if chosen < at < end]:
            found[name] = following[0]
    return {name: updates[at][name] for name, at in found.items()}


def no_objective(updates: Sequence[Update], objective: Objective) -> str:
    names = sorted({name for update in updates for name in metrics_of(update)})
    if not names:
        return "it reported nothing"
    key = f"val/{objective.metric}"
    return f"it never reported {key}, only {', '.join(names)}. Set objective.metric in the spec."
