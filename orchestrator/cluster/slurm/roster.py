"""Decides how many workers a sweep asks Slurm for, and which it gives back. Pure bookkeeping."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field

IDLE_SECONDS = 60.0  # for a worker that later trials could use, as a new one may queue for hours
SPARE_SECONDS = 3.0  # for one that they could not
MAX_FALSE_STARTS = 3


@dataclass(frozen=True)
class Demand:
    now: int  # trials that are running or could start
    left: int  # trials that are known to be unfinished, also those that wait for others
    per_worker: int = 1  # how many trials a worker runs at once


@dataclass
class Roster:
    """The workers that a driver holds, by the ids of their jobs."""

    most: int
    waiting: list[str] = field(default_factory=list)  # not in the cluster yet; the oldest first
    last_used: dict[str, float] = field(default_factory=dict)  # for those in the cluster
    untried: set[str] = field(default_factory=set)  # submitted by this driver, and not used yet
    gone: set[str] = field(default_factory=set)
    # How often in a row workers were found to have ended before their first trial, and the last.
    false_starts: int = 0
    last_failed: str = ""

    @property
    def held(self) -> list[str]:
        return [*self.last_used, *self.waiting]

    @property
    def is_hopeless(self) -> bool:
        return self.false_starts >= MAX_FALSE_STARTS and not self.held

    def add(self, job: str) -> None:
        self.waiting.append(job)
        self.untried.add(job)

    def see_cluster(self, alive: Collection[str], busy: Collection[str], now: float) -> None:
        """Note which workers are nodes of the cluster, and which of them are running a trial."""
        self._lose([job for job in self.last_used if job not in alive])
        for job in (job for job in alive if job not in self.gone):
            if job in self.waiting:
                self.waiting.remove(job)
            if job in busy or job not in self.last_used:
                self.last_used[job] = now
            if job in busy and job in self.untried:
                self.untried.remove(job)
                self.false_starts = 0

    def see_queue(self, queued: Collection[str]) -> None:
        """Note which jobs Slurm still has. One that is new to us is an earlier driver's."""
        self._lose([job for job in self.waiting if job not in queued])
        known = {*self.held, *self.gone}
        self.waiting += [job for job in queued if job not in known]

    def to_submit(self, demand: Demand) -> int:
        if self.false_starts >= MAX_FALSE_STARTS:
            return 0
        return max(0, self._needed(demand.now, demand) - len(self.held))

    def give_back(self, demand: Demand, now: float) -> list[str]:
        """Drop the workers that are not needed, and return them.

        A place in the queue costs nothing, so it is kept while any trial that is left could use it.
        """
        needed, useful = self._needed(demand.now, demand), self._needed(demand.left, demand)
        dropped = []
        while self.waiting and len(self.held) > max(needed, useful):
            dropped.append(self.waiting.pop())
        for job in sorted(self.last_used, key=self.last_used.__getitem__):
            patience = SPARE_SECONDS if len(self.last_used) > useful else IDLE_SECONDS
            if len(self.last_used) > needed and now - self.last_used[job] >= patience:
                del self.last_used[job]
                dropped.append(job)
        self.gone.update(dropped)
        return dropped

    def _needed(self, trials: int, demand: Demand) -> int:
        """Keep one while any trial is left, so that a pause between two steps costs no wait."""
        trials = max(trials, min(demand.left, 1))
        return min(self.most, math.ceil(trials / demand.per_worker))

    def _lose(self, jobs: list[str]) -> None:
        if failed := [job for job in jobs if job in self.untried]:
            self.false_starts, self.last_failed = self.false_starts + 1, failed[-1]
        if len(failed) < len(jobs):  # one that has worked is always worth replacing
            self.false_starts = min(self.false_starts, MAX_FALSE_STARTS - 1)
        self.waiting = [job for job in self.waiting if job not in jobs]
        self.last_used = {job: at for job, at in self.last_used.items() if job not in jobs}
        self.gone.update(jobs)
