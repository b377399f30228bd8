"""Put a sweep's missing trials on a cluster."""

import contextlib
import logging
import os
import time
from dataclasses import dataclass
from pathlib import Path

from orchestrator.cli.progress import Display, trials_done
from orchestrator.cluster import connection
from orchestrator.cluster.placement import Share, choose_share
from orchestrator.errors import Alarm
from orchestrator.execution.messages import Workshop
from orchestrator.execution.shipping import Shipped, Shipper
from orchestrator.execution.storage import LocalStorage, SharedStorage, Storage
from orchestrator.ledger.database import Ledger
from orchestrator.ledger.folder import WORK
from orchestrator.planning.inputs import source_files
from orchestrator.planning.resolution import Sweep
from orchestrator.search.study_state import standings
from orchestrator.spec.durations import parse_duration
from orchestrator.tracking.mirror import Tracker
from trainables.errors import InputError

logger = logging.getLogger(__name__)

CLOCK_SECONDS = 30.0  # how often the time spent is stored, and so how much a kill can lose


@dataclass(frozen=True)
class Site:
    """Where and how a sweep runs. None of it affects what its trials mean."""

    address: str | None = None
    storage: str | None = None
    tracking_uri: str | None = None
    retry_failed: bool = False


def gpu_wish(sweep: Sweep) -> float:
    """One shape of worker serves all arms, so that workers can be reused."""
    probes = [probe for study in sweep.studies.values() for probe in study.probes]
    return max(map(sweep.loaded.trainable.gpu_share, probes))


def launch(sweep: Sweep, ledger: Ledger, site: Site, alarm: Alarm, tracker: Tracker) -> None:
    started = time.monotonic()
    with contextlib.ExitStack() as stack:
        stack.enter_context(alarm.listening())
        temporary = stack.enter_context(
            connection.existing_cluster(site.address, sweep.folder)
            if site.address
            else connection.embedded_cluster(sweep.folder)
        )
        stack.enter_context(alarm.listening())
        _run(sweep, ledger, site, alarm, tracker, temporary, started)


def _run(
    sweep: Sweep,
    ledger: Ledger,
    site: Site,
    alarm: Alarm,
    tracker: Tracker,
    temporary: Path,
    started: float,
) -> None:
    # Ray reads its variables on import, so these wait until the cluster has set them.
    from orchestrator.cluster import nodes
    from orchestrator.cluster.tune_run import run_trials
    from orchestrator.search.driver import Driver

    spec = sweep.loaded.spec
    storage = _storage(sweep, ledger, site)
    pinned = isinstance(storage, LocalStorage)
    done, planned = trials_done(standings(sweep.layout, ledger.trials()).values())
    share = choose_share(spec, nodes.live_nodes(), gpu_wish(sweep), planned - done)
    elastic = bool(site.address) and not pinned and nodes.can_grow()
    capacity = nodes.Capacity(share, spec.max_concurrent, elastic=elastic, pinned=pinned)
    logger.info("Up to %d trials at once, each with %s.", capacity.refresh(), share)
    tracker.start()
    shipper = Shipper(storage) if isinstance(storage, SharedStorage) else None
    workshop = _workshop(sweep, storage, shipper, share)
    driver = Driver(sweep, ledger, workshop, shipper.ship if shipper else dict, tracker.changed)
    clock = _Clock(ledger, started)
    resources = {"CPU": share.cpu, "GPU": share.gpu}
    resources |= nodes.this_node_resource() if pinned and site.address else {}
    trial_seconds = parse_duration(spec.trial_time_limit) if spec.trial_time_limit else None

    with Display(driver.standings.values(), spec.objective.metric) as display:

        def tick() -> None:
            alarm.check()
            preparation = driver.preparation
            display.announce(driver.notes)
            display.update(
                None if preparation.is_done else preparation.fraction_done, capacity.slots
            )
            clock.store(preparation.seconds, after=CLOCK_SECONDS)

        try:
            tick()
            run_trials(driver, resources, capacity.limit, tick, trial_seconds, temporary)
        finally:
            clock.store(driver.preparation.seconds)


def _storage(sweep: Sweep, ledger: Ledger, site: Site) -> Storage:
    from orchestrator.cluster import nodes

    if not site.storage:
        if site.address and not nodes.is_only_this_node():
            raise InputError(
                "a cluster of several nodes needs --storage: a path or an S3 URI that all its "
                "nodes reach, for inputs and checkpoints."
            )
        return LocalStorage(sweep.folder.absolute() / WORK)
    root = site.storage if "://" in site.storage else os.fspath(Path(site.storage).absolute())
    storage = SharedStorage(root).within(f"beaker-{ledger.fact('id')}")
    nodes.check_storage(storage)
    return storage


def _workshop(sweep: Sweep, storage: Storage, shipper: Shipper | None, share: Share) -> Workshop:
    loaded, code = sweep.loaded, None
    if shipper and (files := source_files(loaded.trainable)):
        code = Shipped(shipper.send(files), "")
    objective = loaded.spec.objective
    return Workshop(
        loaded.trainable,
        code,
        loaded.folder,
        storage,
        objective.metric,
        objective.mode,
        share.threads,
    )


class _Clock:
    """Adds this run's time to that of the runs before it."""

    def __init__(self, ledger: Ledger, started: float) -> None:
        self.ledger, self.started, self.stored = ledger, started, started
        self.wall, self.shared = ledger.fact("wall_seconds", 0), ledger.fact("shared_seconds", 0)

    def store(self, shared_seconds: float, after: float = 0.0) -> None:
        if (now := time.monotonic()) >= self.stored + after:
            self.stored = now
            self.ledger.set_facts(
                wall_seconds=self.wall + now - self.started,
                shared_seconds=self.shared + shared_seconds,
            )
