"""The jobs that trials share, such as the encoder pass. They run before any trial."""

from collections import Counter, deque

from orchestrator.errors import MAX_ATTEMPTS, SweepError
from orchestrator.execution.messages import Step
from trainables.digests import digest
from trainables.keys import Config


class Preparation:
    def __init__(self, jobs: list[Config]) -> None:
        self.jobs = list({digest(job): job for job in jobs}.values())
        self.waiting = deque(range(len(self.jobs)))
        self.finished: set[int] = set()
        self.faults: Counter[int] = Counter()
        self.seconds = 0.0

    @property
    def is_done(self) -> bool:
        return len(self.finished) == len(self.jobs)

    @property
    def fraction_done(self) -> float:
        sizes = [size if isinstance(size := job.get("size"), int) else 1 for job in self.jobs]
        return sum(sizes[index] for index in self.finished) / max(sum(sizes), 1)

    def take(self) -> int | None:
        return self.waiting.popleft() if self.waiting else None

    def finish(self, index: int, step: Step) -> None:
        if step.error:
            log = step.log.decode(errors="replace")
            raise SweepError(f"preparing the work that trials share failed.\n{log}")
        self.finished.add(index)
        self.seconds += step.seconds

    def lose(self, index: int, reason: str) -> None:
        self.faults[index] += 1
        if self.faults[index] >= MAX_ATTEMPTS:
            raise SweepError(f"the work that trials share was lost {MAX_ATTEMPTS} times: {reason}")
        self.waiting.appendleft(index)
