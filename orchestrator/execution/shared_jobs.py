"""The jobs that trials share, such as the encoder pass. They run before any trial."""

from collections import Counter, deque
from collections.abc import Iterable
from typing import TYPE_CHECKING

from orchestrator.errors import SweepError
from trainables.contract import Job
from trainables.digests import digest

if TYPE_CHECKING:
    from orchestrator.execution.messages import Reply

MAX_ATTEMPTS = 3  # at one piece of work whose worker keeps dying, without a new checkpoint


class SharedJobs:
    def __init__(self, jobs: Iterable[tuple[str, Job]]) -> None:
        """Each job comes with a study that has the code to run it."""
        distinct = {(study, digest(job)): job for study, job in jobs}
        self.all, self.studies = list(distinct.values()), [study for study, _ in distinct]
        self.waiting = deque(range(len(self.all)))
        self.finished: set[int] = set()
        self.faults: Counter[int] = Counter()
        self.seconds = 0.0
        self.notes: dict[str, str] = {}

    @property
    def is_done(self) -> bool:
        return len(self.finished) == len(self.all)

    @property
    def fraction_done(self) -> float:
        sizes = [size if isinstance(size := job.get("size"), int) else 1 for job in self.all]
        return sum(sizes[index] for index in self.finished) / max(sum(sizes), 1)

    def take(self) -> int | None:
        return self.waiting.popleft() if self.waiting else None

    def on_reply(self, index: int, reply: "Reply") -> bool:
        """Return whether the job goes on."""
        self.seconds += reply.seconds
        self.notes |= reply.notes
        if reply.crowded:
            self.waiting.appendleft(index)
        elif reply.lost:
            self.lose(index, reply.lost)
        elif reply.error:
            log = reply.log.decode(errors="replace") or reply.error
            raise SweepError(f"preparing the work that trials share failed.\n{log}")
        elif reply.done:
            self.finished.add(index)
        return not reply.ended

    def lose(self, index: int, reason: str, *, blameless: bool = False) -> None:
        self.faults[index] += 0 if blameless else 1
        if self.faults[index] >= MAX_ATTEMPTS:
            raise SweepError(f"the work that trials share was lost {MAX_ATTEMPTS} times: {reason}")
        self.waiting.appendleft(index)
