"""One Ray Tune run serves every arm and phase. Its searcher, scheduler and callback only relay:
the driver takes each decision, from the ledger."""

import contextlib
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler, TrialScheduler
from ray.tune.search import Searcher

from orchestrator.cluster.allotment import Allotment, Key, key_of
from orchestrator.cluster.nodes import Capacity, was_taken_back
from orchestrator.cluster.ray_internals import actor_of, lean_tune, node_of
from orchestrator.cluster.worker import Worker
from orchestrator.errors import SweepError
from orchestrator.execution.backend import Tick
from orchestrator.execution.driver import Driver
from orchestrator.execution.messages import Order, Reply, Work
from orchestrator.ledger.gpu_use import GpuUse
from orchestrator.planning.placement import Share

Pack = Callable[[Work, Share], Order]  # gives what a worker needs, on any node
LAST_OUTPUT_BYTES = 2_000  # where a program that fails says why
MAX_EVICTIONS = 5  # of one piece of work, without its getting any further


class Relay:
    """Passes Tune's events to the driver, and the driver's work to Tune."""

    def __init__(
        self, driver: Driver, pack: Pack, allotment: Allotment, capacity: Capacity, tick: Tick
    ) -> None:
        self.driver, self.pack, self.tick = driver, pack, tick
        self.allotment, self.capacity = allotment, capacity
        self.work: dict[str, Work] = {}  # by Tune's id, while pending or running
        self.running: dict[str, Trial] = {}
        self.places: dict[str, str] = {}  # the node of each running trial, where nodes come and go
        self.steps: Counter[str] = Counter()  # its updates, with those that a checkpoint restores
        self.evicted_at: defaultdict[Key, list[int]] = defaultdict(list)  # after so many steps
        self.excused: set[Key] = set()  # lost once on the way to a worker
        self.error: BaseException | None = None

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """Hold an error back until the end of Tune's step, since Tune would wrap or swallow it."""
        try:
            yield
        except Exception as error:
            self.error = self.error or error

    def suggest(self, tune_id: str) -> dict[str, Any] | str | None:
        with self.guarded():
            has_room = not self.error and self.allotment.has_room(
                for_job=not self.driver.jobs.is_done,
                slots=self.capacity.slots,
                extra=self.capacity.extra,
            )
            if has_room and (work := self.driver.next_work()):
                self.work[tune_id] = work
                return {"order": self.pack(work, self.allotment.give(work))}
        return None if self.work else Searcher.FINISHED

    def on_start(self, trial: Trial) -> None:
        if work := self.work.get(trial.trial_id):
            self.running[trial.trial_id] = trial
            self.allotment.note_start(work)
            self.excused.discard(key_of(work))
            if not self.capacity.fixed:
                self.places[trial.trial_id] = node_of(trial)

    def busy_nodes(self) -> set[str] | None:
        """Return the ids of the nodes that run a trial, or None while one is yet to be placed."""
        return set(self.places.values()) if len(self.places) == len(self.work) else None

    def on_reply(self, tune_id: str, reply: Reply, gpu_use: GpuUse) -> bool:
        """Return whether the work should go on."""
        goes_on = False
        with self.guarded():
            if reply.ended:
                # Slurm signals the trials too. A script may then fail, or end early as if done.
                self.tick()
            if (work := self.work.get(tune_id)) and not self.error:
                self.allotment.note_use(work, gpu_use)
                self.steps[tune_id] += len(reply.updates)
                said = reply.error + reply.log[-LAST_OUTPUT_BYTES:].decode(errors="replace")
                if reply.error and self.allotment.make_room(work, said):
                    reply.lost = "it had too little room on a shared GPU, and is given more"
                    reply.error, reply.done, reply.crowded = "", False, True
                goes_on = self.driver.on_reply(work, reply)
        vars(reply).update(vars(Reply()))  # Tune keeps each trial's last result for good
        if not goes_on:
            self._forget(tune_id)
        return goes_on

    def on_lost(self, tune_id: str, reason: str) -> None:
        with self.guarded():
            self.tick()  # if a signal is stopping the sweep, the loss is not the trial's fault
            node, steps = self.places.get(tune_id), self.steps[tune_id]
            if not (work := self._forget(tune_id)):
                return
            if node and was_taken_back(node):
                self._evict(work, steps)
            elif not (node or self.capacity.fixed or key_of(work) in self.excused):
                self.excused.add(key_of(work))  # Tune keeps an idle worker after its node has left
                self.driver.on_lost(work, "its worker was gone before it began", blameless=True)
            else:
                self.driver.on_lost(work, reason)

    def _evict(self, work: Work, steps: int) -> None:
        """Put the work back in line, unless it looks as if it will never outlast a node."""
        self.driver.on_lost(work, "its node was preempted or ran out of time", blameless=True)
        (reached := self.evicted_at[key_of(work)]).append(steps)
        if len(reached) - reached.index(max(reached)) >= MAX_EVICTIONS:
            name = "the work that trials share" if work.phase == "prepare" else f"trial {work.id}"
            raise SweepError(
                f"{name} lost its node {MAX_EVICTIONS} times in a row, and got no further. "
                "Give the workers more time, or have it save checkpoints more often."
            )

    def on_tick(self) -> None:
        with self.guarded():
            self.tick()
        if self.error:
            for trial in self.running.values():
                _kill(trial)  # or Tune would wait for the trial's next update
            raise self.error

    def _forget(self, tune_id: str) -> Work | None:
        self.running.pop(tune_id, None)
        self.places.pop(tune_id, None)
        self.steps.pop(tune_id, None)
        if work := self.work.pop(tune_id, None):
            self.allotment.release(work)
        return work


class _Relaying:
    def __init__(self, relay: Relay) -> None:
        super().__init__()
        self.relay = relay

    def __getstate__(self) -> dict[str, Any]:
        """Save nothing: Tune's snapshots are never restored, and the ledger cannot be pickled."""
        return {}


class _Searcher(_Relaying, Searcher):
    def suggest(self, trial_id: str) -> Any:
        return self.relay.suggest(trial_id)

    def on_trial_complete(self, *_: Any, **__: Any) -> None:
        """Do nothing, since the scheduler has told the driver already."""

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


class _Scheduler(_Relaying, FIFOScheduler):
    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        goes_on = self.relay.on_reply(trial.trial_id, result["reply"], result["gpu_use"])
        if not goes_on and (actor := actor_of(trial)):
            actor.end_work.remote()  # Tune may keep the worker idle, with a pruned trial in it
        return TrialScheduler.CONTINUE if goes_on else TrialScheduler.STOP

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        """Choose none. Tune starts pending trials anyway, and the default scans all past trials."""


class _Callback(_Relaying, tune.Callback):
    def on_trial_start(self, trial: Trial, **_: Any) -> None:
        self.relay.on_start(trial)

    def on_trial_error(self, trial: Trial, **_: Any) -> None:
        self.relay.on_lost(trial.trial_id, _cause(trial))

    def on_step_end(self, **_: Any) -> None:
        self.relay.on_tick()


def _kill(trial: Trial) -> None:
    if actor := actor_of(trial):
        ray.kill(actor)


def _cause(trial: Trial) -> str:
    error = trial.get_pickled_error() or trial.get_error()
    if isinstance(error, ray.exceptions.RayTaskError):
        return f"{type(error.cause).__name__}: {error.cause}"
    return (
        "its worker died, or its node was lost. If memory ran out, "
        "lower the batch size or max_concurrent."
    )


def run_trials(relay: Relay, temporary: Path, *, keeps_idle_workers: bool) -> None:
    """Run the driver's work on the cluster until none is left, or the relay's `tick` raises."""
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    tuner = tune.Tuner(
        Worker,
        tune_config=tune.TuneConfig(
            search_alg=_Searcher(relay),
            scheduler=_Scheduler(relay),
            num_samples=-1,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name="sweep",
            storage_path=str(temporary / "tune"),
            callbacks=[_Callback(relay)],
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            verbose=0,
        ),
    )
    try:
        with lean_tune(keeps_idle_workers=keeps_idle_workers):
            tuner.fit()
    except Exception:
        if not relay.error:
            raise
    if relay.error:
        raise relay.error
