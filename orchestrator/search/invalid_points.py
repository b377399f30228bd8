"""Points of a search space that the trainable refuses. They cost no budget: the trial that drew
one draws again, under the same id."""

import re
from collections.abc import Callable

from orchestrator.ledger.records import TrialRecord
from trainables.contract import State
from trainables.keys import Config

NOTE = "invalid"  # a trial that reports {"invalid": "why"} declares its own point invalid
MAX_INVALID = 100  # points in a row
MAX_IN_A_STRETCH = 10  # of a widened range, which may lie wholly past what is valid
# Mistakes in code or spec, unlike an assertion or a lack of memory, fail at every point alike.
_MISTAKE = re.compile(
    r"\b(Import|ModuleNotFound|Syntax|Name|Attribute|Key|Type|FileNotFound)Error\b"
    r"|never reported|reported nothing|never matched|unrecognized arguments"
)


def reject(trial: TrialRecord, reason: str) -> None:
    """Forget all that the trial did at this point."""
    trial.rejected.append(trial.params)
    trial.rejection = reason[:200]
    trial.params, trial.steps, trial.rungs, trial.notes = {}, 0, {}, {}


def draw_valid(
    trial: TrialRecord, propose: Callable[[], Config | None], check: Callable[[Config], object]
) -> None:
    """Give the trial a point that passes the check, or else leave it with none."""
    while len(trial.rejected) < MAX_INVALID and (params := propose()):
        trial.params = params
        try:
            check(params)
        except ValueError as error:
            reject(trial, str(error))
        else:
            return


def ending(trial: TrialRecord) -> tuple[State, str]:
    """Return the state and the reason for a search trial that found no valid point."""
    if len(trial.rejected) < MAX_INVALID:
        return "invalid", "no valid point is left to try"
    return "failed", f"{MAX_INVALID} points in a row were invalid: {trial.rejection}"


def may_be_the_point(trial: TrialRecord) -> bool:
    """Return whether other settings might have spared the trial its error."""
    return trial.phase == "search" and not _MISTAKE.search(trial.error)
