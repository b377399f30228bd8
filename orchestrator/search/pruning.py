"""What a trial's updates mean: whether it is pruned, whether it diverged, and its result."""

import math
from collections.abc import Sequence

from orchestrator.ledger.records import TrialRecord
from orchestrator.spec.model import Objective
from trainables.contract import RUNGS
from trainables.updates import Update, metrics_of

MIN_RIVALS = 2


def divergence(update: Update) -> str:
    broken = (f"{k} is {v}" for k, v in metrics_of(update).items() if not math.isfinite(v))
    return next(broken, "")


def chosen_update(
    updates: Sequence[Update], objective: Objective, *, pruned: bool = False
) -> Update | None:
    """The final update, or else the first with the best val score. A pruned trial's is from the
    stage that it was pruned in: an earlier one may be the same in every trial."""
    if pruned:
        updates = [update for update in updates if update.get("stage") == updates[-1].get("stage")]
    key = f"val/{objective.metric}"
    scored = [update for update in updates if key in update and not divergence(update)]
    final = [update for update in scored if update.get("final")]
    pick = max if objective.mode == "max" else min
    return final[-1] if final else pick(scored, key=lambda update: update[key], default=None)


def rung_reached(updates: Sequence[Update], objective: Objective) -> str | None:
    """The rung at which the last update is ranked, as `finetune@0.25`, if any.

    Reports that give no progress are ranked at the 2nd, 4th, 8th and so on of their stage.
    """
    key, last = f"val/{objective.metric}", updates[-1]
    if key not in last or last.get("final") or not last.get("prunable", True):
        return None
    stage = last.get("stage", "")
    earlier = [r for r in updates[:-1] if key in r and r.get("stage", "") == stage]
    if "progress" not in last:
        count = len(earlier) + 1
        return f"{stage}#{count}" if count > 1 and count.bit_count() == 1 else None
    before = max((update.get("progress", 0.0) for update in earlier), default=0.0)
    passed = [rung for rung in RUNGS if before + 1e-9 < rung <= last["progress"] + 1e-9]
    return f"{stage}@{passed[-1]}" if passed and last["progress"] < 1 else None


def is_outranked(trial: TrialRecord, rung: str, study: Sequence[TrialRecord], mode: str) -> bool:
    """Successive halving: whether half of the study's trials at this rung did strictly better.

    Ranks are taken within a study: across arms, pruning would decide the ablation.
    """
    rivals = [other for other in study if other is not trial and rung in other.rungs]
    # Without progress, this may be the last update, and then pruning would save nothing.
    if len(rivals) < MIN_RIVALS or ("#" in rung and all(r.steps <= trial.steps for r in rivals)):
        return False
    sign = 1 if mode == "max" else -1
    better = sum(sign * rival.rungs[rung] > sign * trial.rungs[rung] for rival in rivals)
    return better >= (len(rivals) + 1) / 2
