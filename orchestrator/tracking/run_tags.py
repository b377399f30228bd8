"""The name and the tags of a trial's run, and what MLflow accepts as a key or a value."""

import re

from orchestrator.ledger.records import ArmLayout, Study, TrialRecord
from trainables.digests import digest

MAX_KEY, MAX_VALUE = 250, 5_000  # characters
VERSION_TAG = "beaker.version"  # which state of its trial a run shows
DRAW_TAG = "beaker.draw"  # how many invalid points the trial had drawn before


def run_tags(
    trial: TrialRecord,
    arm: ArmLayout,
    study: Study,
    *,
    state: str,
    superseded: bool,
    notice: str,
) -> dict[str, str]:
    number = trial.number + 1 if trial.number >= 0 else f"seed {trial.seed}"
    label = f"{arm.label} [{study.part}]" if study.part else arm.label
    label += f" / round {trial.round}" if trial.round else ""
    tags = trial.notes | {
        "mlflow.runName": f"{label} / {trial.phase} {number}"[-MAX_KEY:],
        "trial": str(trial.id),
        "arm": arm.name,
        "study": study.id,
        "phase": trial.phase,
        "state": state,
        "seed": str(trial.seed),
        "superseded": str(superseded).lower(),
        DRAW_TAG: str(len(trial.rejected)),
        "error": trial.error,  # also when empty, so that a retry clears it
    }
    optional = {"group": arm.group, "part": study.part, "round": trial.round, "notice": notice}
    tags |= {key: str(value) for key, value in optional.items() if value}
    return {mlflow_key(key): value[:MAX_VALUE] for key, value in tags.items()}


def mlflow_key(key: str) -> str:
    """Return a key that MLflow accepts: in its alphabet, and unlike a path out of its folder."""
    allowed = re.sub(r"[^\w\-. /]|^[./]|(?<=/)[./]|/$", "_", key)
    if allowed == key and 0 < len(key) <= MAX_KEY:
        return key
    return f"{allowed[:200]}_{digest(key)[:4]}"
