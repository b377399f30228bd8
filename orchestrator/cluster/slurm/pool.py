"""The driver's workers in Slurm: submits, watches and cancels their jobs as the roster decides."""

import contextlib
import json
import logging
import os
import time
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from orchestrator.cluster import connection
from orchestrator.cluster.slurm.commands import SlurmError, scancel, squeue
from orchestrator.cluster.slurm.roster import MAX_FALSE_STARTS, Demand, Roster
from orchestrator.cluster.slurm.submission import Instructions, Submission
from orchestrator.errors import SweepError
from orchestrator.planning.placement import Node
from orchestrator.spec.durations import parse_duration
from trainables.folders import replace_file

logger = logging.getLogger(__name__)

QUERY_VARIABLE = "ORCHESTRATE_SLURM_QUERY_INTERVAL"
QUERY_INTERVAL = "2m"  # what sites commonly ask for; the cluster tells us the rest sooner
TEND_SECONDS = 1.0
LOG_LINES = 5  # of a worker that failed


def query_seconds() -> float:
    return parse_duration(os.environ.get(QUERY_VARIABLE) or QUERY_INTERVAL)


class Pool:
    def __init__(self, submission: Submission, instructions: Instructions) -> None:
        self.submission, self.options = submission, instructions.worker_options
        self.roster, self.interval = Roster(instructions.workers), query_seconds()
        self.queried = time.time()
        self.paused = False  # after a refusal, until the next query
        self.cancelled: set[str] = set()
        self.due = 0.0
        with contextlib.suppress(FileNotFoundError):
            self.queried, self.roster.waiting = json.loads(submission.workers.read_text())
            logger.info("Workers of the last driver: %s.", ", ".join(self.roster.waiting) or "none")
        self.stored = self.queried, self.roster.held

    @classmethod
    def of_this_job(cls) -> "Pool | None":
        submitted = Submission.of_this_job()
        return cls(*submitted) if submitted else None

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self.due

    @contextlib.contextmanager
    def cluster(self, owner: Path, check: Callable[[], None]) -> Iterator[Path]:
        """Start a cluster for the workers to join, and yield its temporary folder. If the block is
        interrupted they stay, since the next driver may take them over."""
        with connection.open_cluster(owner, self.submission.token, check) as (folder, address):
            replace_file(self.submission.address, address)
            try:
                yield folder
            finally:
                self.submission.address.unlink(missing_ok=True)
            with _warning_only():
                self.submission.end_workers()

    def first_nodes(self, trials: int, check: Callable[[], None]) -> list[Node]:
        """Ask for workers, and wait for the first. Its size decides the trials' share."""
        from orchestrator.cluster.nodes import live_nodes

        while not (joined := [node for node in live_nodes() if node.cpus]):
            check()
            if self.is_due:
                self.tend(Demand(trials, trials), ())
            time.sleep(0.2)
        return joined

    def tend(self, demand: Demand, busy: Collection[str] | None) -> None:
        """Bring the jobs in line with the work. `busy` has the ids of the nodes that are running a
        trial, and is None while a trial has yet to be placed."""
        from orchestrator.cluster.nodes import slurm_jobs

        now, roster = time.monotonic(), self.roster
        self.due = now + TEND_SECONDS
        jobs, had = slurm_jobs(), set(roster.last_used)
        working = [job for node, job in jobs.items() if busy is None or node in busy]
        roster.see_cluster(jobs.values(), working, now)
        for job in roster.last_used.keys() - had:
            logger.info("Worker %s has joined.", job)
        for job in had - roster.last_used.keys():
            logger.info("Worker %s has left.", job)
        if time.time() >= self.queried + self.interval:
            self._query()
        if roster.is_hopeless:
            raise SweepError(self._why_hopeless())
        if dropped := roster.give_back(demand, now):
            logger.info("Giving back workers that are not needed: %s.", ", ".join(dropped))
        self._cancel(roster.gone - self.cancelled)
        for _ in range(roster.to_submit(demand)):
            self._submit()
        if self.stored != (state := (self.queried, roster.held)):
            replace_file(self.submission.workers, json.dumps(state))
            self.stored = state

    def _query(self) -> None:
        self.queried, self.paused = time.time(), False
        with _warning_only():
            jobs = squeue([self.submission.job_name("worker")])
            queued = [job.id for job in jobs if job.state != "COMPLETING"]
            self.roster.see_queue(queued)
            self.cancelled = self.roster.gone.difference(queued)  # the others are cancelled again

    def _cancel(self, jobs: set[str]) -> None:
        if jobs:
            self.cancelled |= jobs
            # It fails for a job that has ended already. The next query finds any that is left.
            with contextlib.suppress(SlurmError):
                scancel(self.submission.job_name("worker"), sorted(jobs))

    def _submit(self) -> None:
        if self.submission.is_over:
            raise SweepError("the sweep was cancelled.")
        if self.paused:
            return
        try:
            job = self.submission.submit_worker(self.options)
        except SlurmError as error:
            if not (self.roster.held or error.is_passing):
                raise SweepError(f"Slurm refuses a worker's job:\n{error}") from None
            self.paused = True  # a limit on the number of jobs, say
            logger.warning("Slurm takes no further worker for now:\n%s", error)
        else:
            self.roster.add(job)
            logger.info("Submitted worker %s.", job)

    def _why_hopeless(self) -> str:
        log = self.submission.log("worker", self.roster.last_failed)
        said = f"{MAX_FALSE_STARTS} times in a row, workers ended before they had run a trial."
        if not log.exists():
            return f"{said} There is no {log}: was the job cancelled, or is that folder not shared?"
        last = log.read_text(errors="replace").splitlines()[-LOG_LINES:]
        return "\n  ".join([f"{said} The end of {log}:", *last])


@contextlib.contextmanager
def _warning_only() -> Iterator[None]:
    """Trials go on while Slurm's controller is down."""
    try:
        yield
    except SlurmError as error:
        logger.warning("%s", error)
