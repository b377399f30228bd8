"""Decides which share of cores and GPUs each trial gets as a sweep goes on, without using Ray."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from orchestrator.execution.messages import Work
from orchestrator.ledger.gpu_use import GpuUse, fitting, gpu_share
from orchestrator.planning.placement import Needs, Node, Share, choose_share, with_gpu
from orchestrator.spec.model import Spec
from trainables.contract import Job

logger = logging.getLogger(__name__)

# How torch, its CUDA libraries, JAX and TensorFlow say that a GPU has no room. The last is from
# a GPU in exclusive mode, which admits one process.
CROWDED = (
    "out of memory",
    "_alloc_failed",
    "cublas_status_not_initialized",
    "resource_exhausted",
    "oom when allocating",
    "busy or unavailable",
)

Key = tuple[bool, int]  # whether it is a shared job, and its id


class Allotment:
    """Hands out shares, and keeps count of those in use.

    All trials get the same share, as do all shared jobs, since Tune reuses a worker only for an
    equal share. When a GPU runs short of memory, the share of it grows, and never shrinks again.
    """

    def __init__(self, spec: Spec, nodes: Sequence[Node], needs: Needs, trials: int) -> None:
        self.spec, self.nodes, self.needs = spec, nodes, needs
        self.for_trials = self.for_jobs = choose_share(spec, nodes, needs, trials)
        self.began_alone = self.for_trials.gpu == 1  # each trial had a whole GPU from the start
        self.given: dict[Key, Share] = {}
        self.counts: Counter[Share] = Counter()
        self.roomier: dict[Key, Share] = {}  # for work that ran out of memory
        self.unstarted_retries: set[Key] = set()
        self.use = self.use_alone = GpuUse()

    def place_jobs(self, jobs: Sequence[Job]) -> None:
        """Choose the shared jobs' share: that of the trials, unless only the jobs need a GPU."""
        needs = replace(self.needs, gpu=max((job.get("gpu", 0) for job in jobs), default=0))
        own = choose_share(self.spec, self.nodes, needs, len(jobs))
        if own.gpu and not self.for_trials.gpu:
            self.for_jobs = own

    def has_room(self, *, for_job: bool, slots: Callable[[Share], int], extra: int = 0) -> bool:
        """Return whether more work may be handed out. `extra` pieces may wait for a new node.

        Nothing starts while a retry waits for its larger share, or small shares would take each
        gap as it opens.
        """
        if not self.given:
            return True
        if self.unstarted_retries or len(self.given) == self.spec.max_concurrent:
            return False
        taken = sum(count / max(slots(share), 1) for share, count in self.counts.items())
        fit = slots(self.for_jobs if for_job else self.for_trials)
        free = fit * (1 - taken) if fit else -len(self.given)
        return free + extra > 1 - 1e-9

    def give(self, work: Work) -> Share:
        share, key = self._usual(work), key_of(work)
        if key in self.roomier and self.roomier[key].gpu > share.gpu:
            share = self.roomier[key]
            self.unstarted_retries.add(key)
        self.given[key] = share
        self.counts[share] += 1
        return share

    def note_start(self, work: Work) -> None:
        self.unstarted_retries.discard(key_of(work))

    def release(self, work: Work) -> None:
        self.note_start(work)
        self.counts[self.given.pop(key_of(work))] -= 1

    def note_use(self, work: Work, use: GpuUse) -> None:
        share = self.given[key_of(work)]
        self.use += use.for_share(share.gpu)
        if self.began_alone and work.phase != "prepare":
            self.use_alone += use
        most = fitting(use.fullness / share.per_gpu)
        self._share_less(work, most, f"A GPU was {use.fullness:.0%} full")

    def make_room(self, work: Work, error: str) -> bool:
        """Return whether the work ran out of memory on a GPU that it shared. If so, its next
        attempt shares that GPU with half as many others."""
        most = self.given[key_of(work)].per_gpu // 2
        if not most or not any(sign in error.lower() for sign in CROWDED):
            return False
        self.roomier[key_of(work)] = with_gpu(self.spec, self.nodes, gpu_share(most))
        self._share_less(work, most, "A shared GPU ran out of memory")
        return True

    def _usual(self, work: Work) -> Share:
        return self.for_jobs if work.phase == "prepare" else self.for_trials

    def _share_less(self, work: Work, most: float, reason: str) -> None:
        """Let at most this many share a GPU from now on, unless the spec has set the share."""
        if self.spec.resources.gpu is None and most < self._usual(work).per_gpu:
            share = with_gpu(self.spec, self.nodes, gpu_share(int(most)))
            logger.info("%s. From now on, each gets %s.", reason, share)
            if work.phase == "prepare":
                self.for_jobs = share
            else:
                self.for_trials = share


def key_of(work: Work) -> Key:
    return work.phase == "prepare", work.id
