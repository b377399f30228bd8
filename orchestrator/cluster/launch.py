"""The back end that users get: a Ray cluster, divided among the trials."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from orchestrator.cluster import connection
from orchestrator.cluster.allotment import Allotment
from orchestrator.cluster.slurm.pool import Pool
from orchestrator.cluster.slurm.roster import Demand
from orchestrator.execution.backend import Tick, Workers
from orchestrator.execution.driver import Driver
from orchestrator.execution.messages import Order, Work, WorkerSetup
from orchestrator.execution.shipping import Shipper
from orchestrator.execution.stopping import StopSignal
from orchestrator.execution.storage import LocalStorage, SharedStorage, Storage
from orchestrator.ledger.database import Ledger
from orchestrator.ledger.folder import WORK
from orchestrator.ledger.gpu_use import GpuUse, sharing_advice
from orchestrator.planning.placement import Node, Share, slots
from orchestrator.planning.resolution import Sweep
from trainables.errors import InputError

logger = logging.getLogger(__name__)

GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")
NEEDS_STORAGE = (
    "needs --storage: a path or an S3 URI that all its nodes reach, for inputs and checkpoints."
)


@dataclasses.dataclass(frozen=True)
class RayBackend:
    """Runs trials on the cluster at `address`, or on Slurm's workers if this process is the driver
    of a submitted sweep, or else on a cluster of this one machine.

    Ray reads its variables on import, so what imports it is imported once they are set.
    """

    address: str | None = None
    storage: str | None = None

    @contextlib.contextmanager
    def start(
        self, sweep: Sweep, sweep_id: str, trials: int, stop: StopSignal
    ) -> Iterator[Workers]:
        pool = Pool.of_this_job()
        if pool:
            cluster = pool.cluster(sweep.folder, stop.check)
        elif self.address:
            cluster = connection.existing_cluster(self.address, sweep.folder)
        else:
            cluster = connection.embedded_cluster(sweep.folder, stop.check)
        # Listen again, since Ray sets a handler of its own as it starts.
        with cluster as temporary, stop.listening():
            from orchestrator.cluster import nodes

            storage, spec = self._storage(sweep, sweep_id), sweep.loaded.spec
            with nodes.checking_storage(storage):
                if self.address and self.storage:
                    least = Share(spec.resources.cpu or 1, spec.resources.gpu or 0)
                    nodes.wait_for_node(least, stop.check)
                most = min(trials, spec.max_concurrent or trials)
                first = pool.first_nodes(most, stop.check) if pool else nodes.live_nodes()
            yield self._workers(sweep, storage, first, trials, temporary, pool)

    def _storage(self, sweep: Sweep, sweep_id: str) -> Storage:
        from orchestrator.cluster import nodes

        if not self.storage:  # Slurm's nodes all see the sweep's folder
            if self.address and not nodes.is_only_this_node():
                raise InputError(f"a cluster of several nodes {NEEDS_STORAGE}")
            return LocalStorage(sweep.folder.absolute() / WORK)
        root = self.storage if "://" in self.storage else os.fspath(Path(self.storage).absolute())
        return SharedStorage(root).within(f"beaker-{sweep_id}")

    def _workers(
        self,
        sweep: Sweep,
        storage: Storage,
        cluster: list[Node],
        trials: int,
        temporary: Path,
        pool: Pool | None,
    ) -> Workers:
        from orchestrator.cluster import nodes
        from orchestrator.cluster.tune_run import Relay, run_trials

        spec = sweep.loaded.spec
        pinned = bool(self.address) and not self.storage  # to this node, which alone has the files
        may_autoscale = bool(self.address and self.storage)
        capacity = nodes.Capacity(
            cluster, fixed=not (pool or may_autoscale), may_autoscale=may_autoscale
        )
        has_gpus = spec.resources.gpu != 0 and any(node.gpus for node in cluster)
        needs = sweep.needs(has_gpus)
        if needs.gpu_memory:
            cluster = nodes.with_gpu_memory(cluster)
        allotment = Allotment(spec, cluster, needs, trials)
        share = allotment.for_trials
        if not slots(share, cluster):
            sizes = sorted({f"{node.cpus:g} cores and {node.gpus:g} GPUs" for node in cluster})
            hint = f" A cluster that grows {NEEDS_STORAGE}" if pinned else ""
            raise InputError(
                f"resources: no node can give a trial {share}. There is: {'; '.join(sizes)}.{hint}"
            )

        def at_once() -> int:
            fit = capacity.slots(allotment.for_trials)
            return min(fit, spec.max_concurrent or fit)

        if pool:
            logger.info("Each trial gets %s: %d on a worker.", share, slots(share, cluster[:1]))
        elif (count := at_once()) == 1:
            logger.info("One trial at a time, with %s.", share)
        else:
            logger.info("Up to %d trials at once, each with %s.", count, share)
        trainable = sweep.loaded.trainable
        if share.gpu and spec.resources.gpu is None and not trainable.hook("gpu_share"):
            logger.info(
                "If your code needs no GPU, `resources: {gpu: 0}` runs a trial on each core."
            )
        here = nodes.this_node_resource() if pinned else {}
        # If Ray has found no GPU, hide none: the trial may know of one that Ray does not.
        hides_gpus = has_gpus or spec.resources.gpu == 0
        pack = _packing(sweep, storage, here, hides_gpus)

        def run(driver: Driver, tick: Tick) -> None:
            allotment.place_jobs(driver.jobs.all)

            def tend_and_tick() -> None:
                tick()
                if pool and pool.is_due:
                    pool.tend(_demand(driver, allotment), relay.busy_nodes())

            relay = Relay(driver, pack, allotment, capacity, tend_and_tick)
            try:
                # In a cluster that others use or that shrinks, an idle worker holds their room.
                run_trials(relay, temporary, keeps_idle_workers=not (pool or self.address))
            finally:
                _store_gpu_use(driver.ledger, allotment, advise=not trainable.is_built_in)

        return Workers(storage, at_once, run, has_gpus)


def _demand(driver: Driver, allotment: Allotment) -> Demand:
    """Return the driver's work, and how much of it the smallest of the first workers can run."""
    now, left = (min(count, allotment.spec.max_concurrent or count) for count in driver.outlook())
    share = allotment.for_trials if driver.jobs.is_done else allotment.for_jobs
    per_worker = min(slots(share, [node]) for node in allotment.nodes)
    return Demand(now, left, max(per_worker, 1))


def _packing(
    sweep: Sweep, storage: Storage, here: dict[str, float], hides_gpus: bool
) -> Callable[[Work, Share], Order]:
    """Return the function that makes a piece of work ready to be sent to any node."""
    setup = WorkerSetup.of(sweep.loaded, storage, cpus=1)
    shipper = Shipper(storage) if isinstance(storage, SharedStorage) else None

    def pack(work: Work, share: Share) -> Order:
        config = shipper.ship(work.config) if shipper else work.config
        variables = dict.fromkeys(GPU_VARIABLES if hides_gpus and not share.gpu else (), "")
        return Order(
            dataclasses.replace(setup, cpus=share.threads, gpus=share.gpu),
            dataclasses.replace(work, config=config),
            share.resources() | here,
            variables,
        )

    return pack


def _store_gpu_use(ledger: Ledger, allotment: Allotment, *, advise: bool) -> None:
    if allotment.use.seconds:
        use = GpuUse(**ledger.fact("gpu_use", {})) + allotment.use
        advice = sharing_advice(allotment.use_alone) if advise else ""
        ledger.set_facts(gpu_use=dataclasses.asdict(use), gpu_advice=advice)
        if advice:
            logger.info(advice)
