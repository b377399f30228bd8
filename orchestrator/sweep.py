"""A whole sweep: claim its folder, run what is missing, and write the reports."""

import contextlib
import logging
import math
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestrator.cluster.launch import RayBackend
from orchestrator.environment import set_defaults
from orchestrator.errors import StorageError, SweepError, disk_full, disk_trouble, is_disk_full
from orchestrator.execution.backend import Backend, Workers
from orchestrator.execution.display import Display
from orchestrator.execution.driver import Driver
from orchestrator.execution.rereading import reread
from orchestrator.execution.stopping import StopSignal
from orchestrator.execution.storage import LocalStorage
from orchestrator.execution.worker_copies import collect_all
from orchestrator.ledger.database import Ledger
from orchestrator.ledger.folder import WORK, claim
from orchestrator.ledger.records import Layout, TrialRecord
from orchestrator.planning import cache_size
from orchestrator.planning.changes import continue_stored
from orchestrator.planning.recording import record_spec, write_manifest
from orchestrator.planning.resolution import Sweep
from orchestrator.reports.stored import read_results
from orchestrator.reports.tables import Tables
from orchestrator.reports.write import write_reports
from orchestrator.search.study_state import study_states, trials_done
from orchestrator.search.time_budget import TimeLeft
from orchestrator.tracking.mirror import Tracker
from orchestrator.verdicts.results import Results
from orchestrator.wording import counted
from trainables.errors import InputError

logger = logging.getLogger(__name__)

CLOCK_SECONDS = 30.0  # how often the time spent is stored, and so how much a kill can lose
# Every judgement divides the cores as for so many trials, since scores can depend on threads.
JUDGED_AT_ONCE = 4
OVERRUN = 1.07  # at this multiple of the budget, trials that are still running are stopped


@dataclass(frozen=True)
class RunOptions:
    """How a sweep is run. None of it affects what its trials mean."""

    tracking_uri: str | None = None
    retry_failed: bool = False
    accept_changes: bool = False
    stop: StopSignal = field(default_factory=StopSignal)
    display: type[Display] = Display


def run(
    sweep: Sweep, options: RunOptions | None = None, backend: Backend | None = None
) -> tuple[Results, Tables]:
    """Run a sweep and write its reports. If it stops early, report, and raise SweepError."""
    options = options or RunOptions()
    with open_sweep(sweep, options) as (sweep, ledger):
        try:
            with contextlib.closing(Tracker(sweep.folder, options.tracking_uri)) as tracker:
                backend = backend or RayBackend()
                run_missing(sweep, ledger, backend, options.stop, tracker.changed, options.display)
        except SweepError:
            _report(sweep, ledger, tracker)
            raise
        return _report(sweep, ledger, tracker)


@contextlib.contextmanager
def open_sweep(sweep: Sweep, options: RunOptions) -> Iterator[tuple[Sweep, Ledger]]:
    """Become the driver of its folder, and bring the ledger in line with the spec."""
    with open_folder(sweep.folder) as ledger:
        continuation = continue_stored(sweep, ledger, options.accept_changes)
        reread(continuation.sweep, ledger)
        record_spec(continuation, ledger)
        if options.retry_failed:
            reopen_failed(ledger)
        yield continuation.sweep, ledger


@contextlib.contextmanager
def open_folder(folder: Path, while_waiting: Callable[[], None] | None = None) -> Iterator[Ledger]:
    """Become the driver of a sweep's folder. With `while_waiting`, wait for another to end."""
    set_defaults()
    cache_size.size_limit()  # a bad value should stop the sweep now, not after its last trial
    _refuse_vanishing_folder(folder)
    try:
        with claim(folder, while_waiting), Ledger(folder, write=True) as ledger:
            try:
                yield ledger
            except SweepError as error:
                with contextlib.suppress(sqlite3.OperationalError):  # the disk may be full
                    ledger.set_facts(stopped=str(error))
                raise
            finally:
                collect_all(LocalStorage(folder.absolute() / WORK))
    except (OSError, sqlite3.OperationalError) as error:
        if is_disk_full(error):
            raise disk_full(error) from error
        if isinstance(error, StorageError):
            raise SweepError(f"{error}\nWhen it works again, run the same command.") from error
        if trouble := disk_trouble(folder):
            raise SweepError(trouble) from error
        raise


def _refuse_vanishing_folder(folder: Path) -> None:
    """Refuse a folder below runtime_resources, which Ray deletes with the job that it is for."""
    is_job = "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
    if is_job and "runtime_resources" in folder.resolve().parts:
        raise InputError(
            f"{folder} lies in this Ray job's working folder, which is deleted with the job. "
            "Give --out an absolute path on a disk that lasts."
        )


def reopen_failed(ledger: Ledger) -> None:
    for study in study_states(ledger.layout(), ledger.trials()).values():
        for trial in (trial for trial in study.finished() if trial.state == "failed"):
            trial.rejected = trial.rejected if trial.params else []  # it never found a valid point
            ledger.save(replace(trial, state="running", error="", ended=None, steps=0, rungs={}))
            ledger.set_facts(layout=ledger.fact("layout") | {"is_concluded": False})


def run_missing(
    sweep: Sweep,
    ledger: Ledger,
    backend: Backend,
    stop: StopSignal,
    changed: Callable[[TrialRecord], None] = lambda trial: None,
    display: type[Display] = Display,
) -> None:
    layout = ledger.layout()
    done, planned = trials_done(study_states(layout, ledger.trials()).values())
    if not sweep.is_judged:
        _announce(sweep, layout, done, planned)
    if done < planned:
        used_since, clock = time.time(), _Clock(ledger, layout.time_budget or math.inf)
        at_once = JUDGED_AT_ONCE if sweep.is_judged else planned - done
        try:
            clock.check()
            write_manifest(sweep)
            with (
                stop.listening(),
                backend.start(sweep, ledger.fact("id"), at_once, stop) as workers,
            ):
                clock.started = time.monotonic()  # the first worker may have queued for hours
                driver = Driver(sweep, ledger, workers.storage, changed, workers.has_gpus)
                shown = display(driver.studies.values(), layout.objective.metric)
                with contextlib.closing(shown):
                    _drive(driver, workers, stop, clock, shown)
        except _OutOfTime:
            logger.warning("The budget ran out before the last trials ended. A larger one goes on.")
            return
        finally:
            cache_size.trim(spare_since=used_since)
    # Going back to a budget that the sweep has had before adds nothing.
    for name, budget in layout.budgets().items():
        if budget > max(earlier := ledger.fact(f"finished_{name}", []), default=0):
            ledger.set_facts(**{f"finished_{name}": [*earlier, budget]})


def _announce(sweep: Sweep, layout: Layout, done: int, planned: int) -> None:
    for notice in layout.notices:
        logger.warning(notice)
    resumed = f", of which {done} are done" if done else ""
    may_grow = layout.most_seeds > layout.seeds or any(
        study.appeal > study.budget for _, study in layout.studies().values()
    )
    more = " The results may call for more." if may_grow and not layout.is_concluded else ""
    arms = counted(len({arm.name for arm in layout.arms}), "arm")
    arms += f" in {counted(len(layout.across), 'group')}" if layout.across else ""
    logger.info("%s: %s, %d trials%s.%s", sweep.folder, arms, planned, resumed, more)


def _drive(
    driver: Driver, workers: Workers, stop: StopSignal, clock: "_Clock", display: Display
) -> None:
    def tick() -> None:
        stop.check()
        clock.check()
        display.update(driver.jobs, workers.slots(), driver.notes)
        clock.store(driver.jobs.seconds, after=CLOCK_SECONDS)

    driver.time_left = lambda: TimeLeft(clock.budget - clock.spent, workers.slots())
    driver.ledger.set_facts(slots=workers.slots())
    try:
        tick()
        workers.run(driver, tick)
        driver.copies.check()
    finally:
        clock.store(driver.jobs.seconds)


def _report(sweep: Sweep, ledger: Ledger, tracker: Tracker) -> tuple[Results, Tables]:
    ledger.set_facts(mlflow_link=tracker.link(ledger))
    results = read_results(sweep.folder)
    tables = write_reports(results, sweep.folder)
    tracker.publish(ledger)
    return results, tables


class _OutOfTime(Exception):
    """Trials took much longer than those before them, and have used up the spec's budget."""


class _Clock:
    """Adds this run's time to that of the runs before it."""

    def __init__(self, ledger: Ledger, budget: float) -> None:
        self.ledger, self.budget = ledger, budget
        self.started = self.stored = time.monotonic()
        self.wall, self.shared = ledger.fact("wall_seconds", 0), ledger.fact("shared_seconds", 0)

    @property
    def spent(self) -> float:
        return self.wall + time.monotonic() - self.started

    def check(self) -> None:
        if self.spent > OVERRUN * self.budget:
            raise _OutOfTime

    def store(self, shared_seconds: float, after: float = 0.0) -> None:
        if (now := time.monotonic()) >= self.stored + after:
            self.stored, shared = now, self.shared + shared_seconds
            self.ledger.set_facts(wall_seconds=self.spent, shared_seconds=shared)
