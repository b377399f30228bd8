"""Slurm's commands. Jobs are always addressed by name and user, never by their id alone."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from orchestrator.errors import SweepError

COMMAND_SECONDS = 120
# A job would take these from the job that submits it, and a user's defaults for the other
# commands would hide jobs from us.
_NOT_PASSED_ON = (
    *("SLURM_", "SLURMD_", "SRUN_", "CUDA_VISIBLE_DEVICES", "TMPDIR", "RAY_AUTH_", "RAY_ADDRESS"),
    *("SQUEUE_", "SCANCEL_"),
)
_PASSED_ON = ("SLURM_CONF", "SLURM_JWT")
_NO_ANSWER = ("unable to contact", "timed out", "temporarily", "zero bytes")


class SlurmError(SweepError):
    """A command failed. The message is in Slurm's own words."""

    @property
    def is_passing(self) -> bool:
        """Whether Slurm gave no answer, rather than a refusal."""
        return any(sign in str(self).lower() for sign in _NO_ANSWER)


@dataclass(frozen=True)
class QueuedJob:
    id: str
    name: str
    state: str
    elapsed: str
    place: str  # its node, or in brackets the reason why it waits


def sbatch(options: Sequence[str], script: str, variables: Mapping[str, str] | None = None) -> str:
    """Submit a script with these further variables, and return the job's id."""
    answer = _run(["sbatch", "--parsable", *options], script, variables)
    # A site's wrapper may print lines of its own, and `--test-only` prints no id.
    ids = (line.partition(";")[0].strip() for line in reversed(answer.splitlines()))
    return next((id_ for id_ in ids if id_.isdigit()), "")


def squeue(names: Sequence[str]) -> list[QueuedJob]:
    """Return the user's unfinished jobs that have one of these names, the oldest first."""
    command = ["squeue", "--all", "--noheader", "--sort=i", "--format=%i|%j|%T|%M|%R"]
    lines = _run([*command, f"--user={os.getuid()}", f"--name={','.join(names)}"]).splitlines()
    return [QueuedJob(*line.split("|", 4)) for line in lines if line.count("|") >= 4]


def scancel(name: str, ids: Sequence[str] = ()) -> None:
    """End the user's jobs of this name: all of them, or those with these ids."""
    _run(["scancel", "--quiet", f"--user={os.getuid()}", f"--name={name}", *ids])


def requeue(job_id: str) -> None:
    _run(["scontrol", "requeue", job_id])


def _run(command: list[str], script: str = "", variables: Mapping[str, str] | None = None) -> str:
    environment = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_PASSED_ON) or not name.startswith(_NOT_PASSED_ON)
    }
    try:
        done = subprocess.run(
            command,
            input=script,
            env=environment | dict(variables or {}),
            capture_output=True,
            text=True,
            errors="replace",
            timeout=COMMAND_SECONDS,
        )
    except FileNotFoundError:
        raise SlurmError(f"{command[0]} was not found. Run this on a Slurm login node.") from None
    except subprocess.TimeoutExpired:
        raise SlurmError(f"{command[0]} timed out after {COMMAND_SECONDS} s.") from None
    if done.returncode:
        said = (done.stderr or done.stdout).strip()
        raise SlurmError(said or f"{command[0]} ended with status {done.returncode}.")
    return done.stdout
