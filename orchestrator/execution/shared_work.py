"""The work that trials share: jobs that run before them, and stages that one trains for all."""

from collections import Counter, deque
from collections.abc import Iterable
from typing import TYPE_CHECKING

from orchestrator.errors import SweepError
from orchestrator.ledger.records import TrialRecord
from orchestrator.planning.resolution import Sweep
from trainables.contract import Job
from trainables.digests import digest
from trainables.updates import Update

if TYPE_CHECKING:
    from orchestrator.execution.messages import Reply

MAX_ATTEMPTS = 3  # at one piece of work whose worker keeps dying, without a new checkpoint


class SharedJobs:
    """Hands out the jobs, such as the encoder pass, that run before any trial."""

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


class SharedStages:
    """Holds a trial back while another trains a stage that both need, so that no worker waits."""

    def __init__(self, sweep: Sweep) -> None:
        self.sweep = sweep
        self.training: dict[int, dict[str, str]] = {}  # by trial: each stage's name and key
        self.trained: set[str] = set()
        self.held: set[str] = set()  # the studies whose next trial has to wait

    def must_wait(self, trial: TrialRecord) -> bool:
        busy = {key for keys in self.training.values() for key in keys.values()} - self.trained
        if busy and not busy.isdisjoint(self._keys(trial).values()):
            self.held.add(trial.study)
        return trial.study in self.held

    def start(self, trial: TrialRecord) -> None:
        self.training[trial.id] = self._keys(trial)

    def note(self, trial: TrialRecord, update: Update) -> None:
        key = self.training.get(trial.id, {}).get(update.get("stage", ""))
        if key and update.get("progress") == 1:
            self.trained.add(key)
            self.held.clear()

    def end(self, trial_id: int) -> None:
        self.training.pop(trial_id, None)
        self.held.clear()

    def _keys(self, trial: TrialRecord) -> dict[str, str]:
        trainable = self.sweep.loaded.trainable
        if not trainable.hook("shared_stages"):
            return {}
        try:
            stages = trainable.ask("shared_stages", self.sweep.config(trial.study, trial.params))
        except ValueError:  # the driver fails this trial as it starts
            return {}
        return {name: digest([trial.seed, name, key]) for name, key in stages.items()}
