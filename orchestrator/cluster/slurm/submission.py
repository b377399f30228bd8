"""One `orchestrate submit`: its jobs' names, and the files through which they find each other.

The sweep's folder, which all nodes share, holds

    slurm/driver-JOB.log, slurm/worker-JOB.log
    slurm/NAME/folder    where the sweep lay, so that a copy of it does not claim these jobs
    slurm/NAME/token     admits a node to the cluster; without it the submission is over
    slurm/NAME/address   of the cluster, while a driver runs
    slurm/NAME/workers   the workers' jobs, for the next driver
    slurm/NAME/began     is written when the first driver starts
"""

import json
import os
import re
import secrets
import shlex
import shutil
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from orchestrator.cluster.slurm.commands import QueuedJob, SlurmError, sbatch, scancel, squeue
from trainables.errors import InputError

FOLDER = "slurm"
# Holds the driver's Instructions. They may have passwords, so they are in no file or command line.
VARIABLE = "ORCHESTRATE_SUBMISSION"
WARNING_SECONDS = 60  # before the driver's time limit, Slurm signals it to requeue
DRIVER_OPTIONS = ("--cpus-per-task=2",)
DRIVER_MEMORY = "--mem=8G"
# Options of sbatch that we set ourselves, or that would hide a job from us.
_RESERVED = re.compile(
    r"-[JoeDaMW].*|--(job-name|output|error|chdir|array|clusters?|wait|wrap|export|signal"
    r"|(no-)?requeue|open-mode|test-only)(=.*)?"
)


@dataclass(frozen=True)
class Instructions:
    """What the driver's job is to do."""

    words: list[str]  # the arguments of `orchestrate`
    workers: int  # at most
    worker_options: list[str]  # for sbatch
    time_limit: float | None = None  # in seconds, over all runs of the driver


@dataclass(frozen=True)
class Submission:
    folder: Path  # slurm/NAME

    @classmethod
    def all_of(cls, sweep_folder: Path) -> list["Submission"]:
        """Return the sweep's submissions that may still have jobs."""
        found = []
        for file in sweep_folder.absolute().glob(f"{FOLDER}/*/folder"):
            original = Path(file.read_text())
            if not original.exists() or original.samefile(sweep_folder):
                found.append(cls(file.parent))
        return found

    @classmethod
    def of_this_job(cls) -> tuple["Submission", Instructions] | None:
        """Return the submission whose driver this process is, if it is one."""
        if not os.environ.get(VARIABLE):
            return None
        folder, instructions = json.loads(os.environ[VARIABLE])
        return cls(Path(folder)), Instructions(**instructions)

    @property
    def token(self) -> Path:
        return self.folder / "token"

    @property
    def address(self) -> Path:
        return self.folder / "address"

    @property
    def workers(self) -> Path:
        return self.folder / "workers"

    @property
    def is_over(self) -> bool:
        return not self.token.exists()

    def job_name(self, role: str) -> str:
        return f"{self.folder.name}-{role}"

    def log(self, role: str, job_id: str) -> Path:
        return self.folder.parent / f"{role}-{job_id}.log"

    def submit_worker(self, options: Sequence[str]) -> str:
        """Return the job's id. Slurm does not requeue a worker, since the driver replaces it."""
        return self._sbatch("worker", [*options, "--no-requeue"], {VARIABLE: ""})

    def submit_driver(self, options: Sequence[str], instructions: Instructions) -> str:
        """Return the job's id."""
        own = ["--requeue", f"--signal=B:USR1@{WARNING_SECONDS}"]
        text = json.dumps([str(self.folder), asdict(instructions)])
        return self._sbatch("driver", [*options, *own], {VARIABLE: text})

    def end_workers(self) -> None:
        scancel(self.job_name("worker"))
        self.workers.unlink(missing_ok=True)

    def end(self, *, spare_driver: bool = False) -> None:
        """Cancel its jobs and delete its files. The token goes first, so that a worker that is
        submitted in the meantime ends as soon as it starts."""
        self.token.unlink(missing_ok=True)
        if not spare_driver:
            scancel(self.job_name("driver"))
        self.end_workers()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _sbatch(self, role: str, options: Sequence[str], variables: dict[str, str]) -> str:
        logs = str(self.folder.parent).replace("%", "%%")
        own = [f"--job-name={self.job_name(role)}", f"--output={logs}/{role}-%j.log"]
        own += ["--open-mode=append", "--export=ALL"]
        # With -P, a module in the user's folder cannot stand in for one of ours.
        program = [sys.executable, "-P", "-m", "orchestrator.cluster.slurm.jobs", role]
        script = f"#!/bin/sh\nexec {shlex.join([*program, str(self.folder)])}\n"
        return sbatch(["--nodes=1", *options, *own], script, variables)


def check_options(for_workers: Sequence[str], for_driver: Sequence[str]) -> list[str]:
    """Refuse options of sbatch that we or Slurm cannot take, and return all of the driver's."""
    for options in (for_workers, for_driver):
        if options and not options[0].startswith("-"):
            raise InputError(f'"{options[0]}" is not an option of sbatch, such as --partition=gpu.')
        if reserved := next(filter(_RESERVED.fullmatch, options), None):
            raise InputError(f"{reserved} cannot go to sbatch: submit needs its own setting of it.")
        if _value(options, "-N", "--nodes") not in (None, "1", "1-1"):
            raise InputError("each job is one node. To use several, raise --workers, not --nodes.")
    if not shutil.which("sbatch"):
        raise InputError("sbatch was not found. Run submit on a login node of a Slurm cluster.")
    if refusal := _refusal(for_workers):
        raise InputError(f"Slurm refuses a worker's job:\n{refusal}")
    account = _value(for_workers, "-A", "--account")
    options = [*DRIVER_OPTIONS, *([f"--account={account}"] if account else []), *for_driver]
    if not _refusal([DRIVER_MEMORY, *options]):  # some sites refuse --mem
        return [DRIVER_MEMORY, *options]
    if refusal := _refusal(options):
        hint = 'Give it options of its own, as in --driver="--partition=cpu --time=1-0".'
        raise InputError(f"Slurm refuses the driver's job:\n{refusal}\n{hint}")
    return options


def _refusal(options: Sequence[str]) -> str:
    """Return what Slurm has against a job with these options, without submitting one."""
    try:
        sbatch(["--nodes=1", *options, "--test-only"], "#!/bin/sh\ntrue\n")
    except SlurmError as error:
        return str(error)
    return ""


def is_live_driver(job: QueuedJob) -> bool:
    return job.name.endswith("-driver") and job.state != "COMPLETING"


def refuse_if_queued(sweep_folder: Path) -> None:
    for job in queued_jobs(sweep_folder):
        if is_live_driver(job):
            raise InputError(
                f"{sweep_folder} is in Slurm's queue already, as job {job.id}. "
                f"To end it: orchestrate cancel {shlex.quote(str(sweep_folder))}"
            )


def submit(
    sweep_folder: Path, instructions: Instructions, driver_options: Sequence[str]
) -> tuple[str, Path]:
    """Submit the driver's job, and return its id and its log. What an earlier submission has left
    in the queue is ended first."""
    for earlier in Submission.all_of(sweep_folder):
        earlier.end()
    submission = _create(sweep_folder)
    try:
        job_id = submission.submit_driver(driver_options, instructions)
    except SlurmError as error:
        shutil.rmtree(submission.folder)  # if the job exists after all, it ends as it starts
        raise InputError(f"Slurm refuses the driver's job:\n{error}") from None
    return job_id, submission.log("driver", job_id)


def cancel(sweep_folder: Path) -> list[QueuedJob]:
    """End all jobs of the sweep, and return them."""
    jobs = queued_jobs(sweep_folder)
    for submission in Submission.all_of(sweep_folder):
        submission.end()
    return jobs


def queued_jobs(sweep_folder: Path) -> list[QueuedJob]:
    """Return the sweep's jobs, by one query, or by none if it has no submission."""
    submissions = Submission.all_of(sweep_folder)
    names = [each.job_name(role) for each in submissions for role in ("driver", "worker")]
    return squeue(names) if names else []


def latest_driver_log(sweep_folder: Path) -> Path | None:
    logs = sweep_folder.glob(f"{FOLDER}/driver-*.log")
    return max(logs, key=lambda log: log.stat().st_mtime, default=None)


def _create(sweep_folder: Path) -> Submission:
    place = sweep_folder.absolute()
    if "\\" in str(place):
        raise InputError(f"Slurm cannot write logs in {place}, whose path has a backslash.")
    name = re.sub(r"[^\w.-]", "_", place.name, flags=re.ASCII)[:30]
    submission = Submission(place / FOLDER / f"{name}-{secrets.token_hex(4)}")
    submission.folder.mkdir(parents=True)
    submission.token.touch(0o600, exist_ok=False)
    if submission.token.stat().st_mode & 0o077:
        shutil.rmtree(submission.folder)
        raise InputError(
            f"the file system of {place} lets others read the cluster's token, with which they "
            "could run code as you. Keep the sweep on another disk, with --out."
        )
    submission.token.write_text(secrets.token_hex(32))
    (submission.folder / "folder").write_text(str(place))
    return submission


def _value(options: Sequence[str], short: str, long: str) -> str | None:
    """Return the last value of an option of sbatch, in any of its four spellings."""
    value = None
    for option, following in zip(options, [*options[1:], ""], strict=False):
        if option in (short, long):
            value = following
        elif option.startswith((short, f"{long}=")):
            value = option.removeprefix(f"{long}=").removeprefix(short)
    return value
