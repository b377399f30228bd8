"""The back end that users get: a Ray cluster, divided among the trials."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Iterator
from pathlib import Path

from orchestrator.cluster import connection
from orchestrator.cluster.placement import choose_share
from orchestrator.execution.backend import Tick, Workers
from orchestrator.execution.messages import Work, WorkerSetup
from orchestrator.execution.project_copy import ProjectCopy
from orchestrator.execution.shipping import Shipper
from orchestrator.execution.storage import LocalStorage, SharedStorage, Storage
from orchestrator.ledger.folder import WORK
from orchestrator.planning.resolution import Sweep
from orchestrator.search.driver import Driver
from trainables.errors import InputError

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class RayBackend:
    address: str | None = None  # of an existing cluster; otherwise one is started
    storage: str | None = None

    @contextlib.contextmanager
    def start(self, sweep: Sweep, sweep_id: str, trials: int) -> Iterator[Workers]:
        with (
            connection.existing_cluster(self.address, sweep.folder)
            if self.address
            else connection.embedded_cluster(sweep.folder)
        ) as temporary:
            yield self._workers(sweep, self._storage(sweep, sweep_id), trials, temporary)

    def _workers(self, sweep: Sweep, storage: Storage, trials: int, temporary: Path) -> Workers:
        # Ray reads its variables on import, so these wait until the cluster has set them.
        from orchestrator.cluster import nodes
        from orchestrator.cluster.tune_run import run_trials

        spec, pinned = sweep.loaded.spec, isinstance(storage, LocalStorage)
        share = choose_share(spec, nodes.live_nodes(), *sweep.needs(), trials)
        elastic = bool(self.address) and not pinned and nodes.can_grow()
        capacity = nodes.Capacity(share, spec.max_concurrent, elastic=elastic, pinned=pinned)
        logger.info("Up to %d trials at once, each with %s.", capacity.refresh(), share)
        if (
            share.gpu
            and spec.resources.gpu is None
            and not sweep.loaded.trainable.hook("gpu_share")
        ):
            logger.info(
                "If your code needs no GPU, `resources: {gpu: 0}` runs a trial on each core."
            )
        resources = {"CPU": share.cpu, "GPU": share.gpu}
        resources |= nodes.this_node_resource() if pinned and self.address else {}

        setup = WorkerSetup.of(sweep.loaded, storage, share.threads)
        shipper = Shipper(storage) if isinstance(storage, SharedStorage) else None
        if shipper and not setup.trainable.is_built_in:
            named = [
                p for probe in sweep.all_probes() for p in setup.trainable.possible_inputs(probe)
            ]
            project = ProjectCopy.send(setup.trainable, [*named, *sweep.loaded.watch], shipper)
            setup = dataclasses.replace(setup, project=project)

        def pack(work: Work) -> tuple[WorkerSetup, Work]:
            config = shipper.ship(work.config) if shipper else work.config
            return setup, dataclasses.replace(work, config=config)

        def run(driver: Driver, tick: Tick) -> None:
            run_trials(driver, pack, resources, capacity.limit, tick, temporary)

        return Workers(storage, lambda: capacity.slots, run)

    def _storage(self, sweep: Sweep, sweep_id: str) -> Storage:
        from orchestrator.cluster import nodes

        if not self.storage:
            if self.address and not nodes.is_only_this_node():
                raise InputError(
                    "a cluster of several nodes needs --storage: a path or an S3 URI that all its "
                    "nodes reach, for inputs and checkpoints."
                )
            return LocalStorage(sweep.folder.absolute() / WORK)
        root = self.storage if "://" in self.storage else os.fspath(Path(self.storage).absolute())
        storage = SharedStorage(root).within(f"beaker-{sweep_id}")
        nodes.check_storage(storage)
        return storage
