"""When a trial is ended early, by successive halving."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from trainables.contract import RUNGS, Mode
from trainables.updates import Update

if TYPE_CHECKING:
    from orchestrator.ledger.records import TrialRecord

MIN_RIVALS = 2


class Rungs:
    """The points of one trial at which it is ranked against the others of its study."""

    def __init__(self, metric: str) -> None:
        self.key = f"val/{metric}"
        self.counts: Counter[str] = Counter()  # by stage
        self.progress: dict[str, float] = defaultdict(float)

    def add(self, update: Update) -> str | None:
        """Return the rung that this update reaches, as `finetune@0.25`, if any.

        Updates that give no progress are ranked at the 2nd, 4th, 8th and so on of their stage.
        """
        if self.key not in update:
            return None
        stage, now = update.get("stage", ""), update.get("progress")
        self.counts[stage] += 1
        count, before = self.counts[stage], self.progress[stage]
        self.progress[stage] = max(before, now or 0.0)
        if update.get("final") or not update.get("prunable", True):
            return None
        if now is None:
            return f"{stage}#{count}" if count > 1 and count.bit_count() == 1 else None
        passed = [rung for rung in RUNGS if before + 1e-9 < rung <= now + 1e-9]
        return f"{stage}@{passed[-1]}" if passed and now < 1 else None


def is_outranked(
    trial: "TrialRecord", rung: str, study: Sequence["TrialRecord"], mode: Mode
) -> bool:
    """Return whether half of the study's trials at this rung did strictly better.

    Ranks are taken within a study: across arms, pruning would decide the ablation.
    """
    rivals = [other for other in study if other is not trial and rung in other.rungs]
    # Without progress, this may be the last update, and then pruning would save nothing.
    if len(rivals) < MIN_RIVALS or ("#" in rung and all(r.steps <= trial.steps for r in rivals)):
        return False
    sign = 1 if mode == "max" else -1
    better = sum(sign * rival.rungs[rung] > sign * trial.rungs[rung] for rival in rivals)
    return better >= (len(rivals) + 1) / 2
