"""One Ray Tune run serves every arm and phase. Its searcher, scheduler and callback only relay:
the driver takes each decision, from the ledger."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler, TrialScheduler
from ray.tune.search import Searcher

from orchestrator.cluster.ray_internals import actor_of
from orchestrator.cluster.worker import Worker
from orchestrator.execution.backend import Tick
from orchestrator.execution.messages import Reply, Work, WorkerSetup
from orchestrator.search.driver import Driver

Pack = Callable[[Work], tuple[WorkerSetup, Work]]  # gives what a worker needs, on any node


class _Relay:
    def __init__(self, driver: Driver, pack: Pack, limit: Callable[[], int], tick: Tick) -> None:
        self.driver, self.pack, self.limit, self.tick = driver, pack, limit, tick
        self.work: dict[str, Work] = {}  # by Tune's id, while pending or running
        self.running: dict[str, Trial] = {}
        self.error: BaseException | None = None

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """Tune would wrap or swallow an error, so it is held until the end of Tune's step."""
        try:
            yield
        except Exception as error:
            self.error = self.error or error

    def suggest(self, tune_id: str) -> dict[str, Any] | str | None:
        with self.guarded():
            has_room = not self.error and len(self.work) < self.limit()
            if has_room and (work := self.driver.next_work()):
                self.work[tune_id] = work
                return {"packed": self.pack(work)}
        return None if self.work else Searcher.FINISHED

    def on_reply(self, tune_id: str, reply: Reply) -> bool:
        goes_on = False
        with self.guarded():
            if reply.lost:
                self.tick()  # see on_lost
            if tune_id in self.work and not self.error:
                goes_on = self.driver.on_reply(self.work[tune_id], reply)
        vars(reply).update(vars(Reply()))  # Tune keeps each trial's last result for good
        if not goes_on:
            self._forget(tune_id)
        return goes_on

    def on_lost(self, tune_id: str, reason: str) -> None:
        with self.guarded():
            self.tick()  # a signal to the whole process group is no fault of the trial
            if work := self._forget(tune_id):
                self.driver.on_lost(work, reason)

    def on_tick(self) -> None:
        with self.guarded():
            self.tick()
        if self.error:
            for trial in self.running.values():
                _kill(trial)  # or Tune would wait for the trial's next update
            raise self.error

    def _forget(self, tune_id: str) -> Work | None:
        self.running.pop(tune_id, None)
        return self.work.pop(tune_id, None)


class _Relaying:
    def __init__(self, relay: _Relay) -> None:
        super().__init__()
        self.relay = relay

    def __getstate__(self) -> dict[str, Any]:
        """Tune's own snapshots are never restored, and the ledger cannot be pickled."""
        return {}


class _Searcher(_Relaying, Searcher):
    def suggest(self, trial_id: str) -> Any:
        return self.relay.suggest(trial_id)

    def on_trial_complete(self, *_: Any, **__: Any) -> None:
        """The scheduler has told the driver already."""

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


class _Scheduler(_Relaying, FIFOScheduler):
    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        goes_on = self.relay.on_reply(trial.trial_id, result["reply"])
        return TrialScheduler.CONTINUE if goes_on else TrialScheduler.STOP

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        """Tune starts pending trials by itself. The inherited choice scans all past trials."""


class _Callback(_Relaying, tune.Callback):
    def on_trial_start(self, trial: Trial, **_: Any) -> None:
        if trial.trial_id in self.relay.work:
            self.relay.running[trial.trial_id] = trial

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


def run_trials(
    driver: Driver,
    pack: Pack,
    resources: dict[str, float],
    limit: Callable[[], int],
    tick: Tick,
    temporary: Path,
) -> None:
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    relay = _Relay(driver, pack, limit, tick)
    tuner = tune.Tuner(
        tune.with_resources(Worker, tune.PlacementGroupFactory([resources])),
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
        tuner.fit()
    except Exception:
        if not relay.error:
            raise
    if relay.error:
        raise relay.error
