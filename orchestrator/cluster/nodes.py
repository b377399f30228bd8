"""The nodes of the Ray cluster that this process has joined."""

import logging
import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from orchestrator.cluster.placement import Node, Share, slots
from orchestrator.cluster.ray_internals import autoscaler_config
from orchestrator.errors import StorageError
from orchestrator.execution.storage import SharedStorage
from trainables.errors import InputError

logger = logging.getLogger(__name__)

REFRESH_SECONDS = 1.0
PROBE_SECONDS = 120
GROWTH_STEP = 4  # trials kept waiting, so that an autoscaler sees the demand


def live_nodes() -> list[Node]:
    return [
        Node(have.get("CPU", 0.0), have.get("GPU", 0.0), have.get("memory", 0.0))
        for node in ray.nodes()
        if node["Alive"] and (have := node["Resources"])
    ]


def is_only_this_node() -> bool:
    alive = [node["NodeID"] for node in ray.nodes() if node["Alive"]]
    return alive == [ray.get_runtime_context().get_node_id()]


def this_node_resource() -> dict[str, float]:
    """Asking for this keeps a trial on the driver's machine."""
    return {f"node:{ray.util.get_node_ip_address()}": 0.001}


def can_grow() -> bool:
    """Ray's autoscaler publishes the kinds of node that it may add. On a fixed cluster it
    publishes none, or only mirrors each live node as `node_<id>`."""
    config = autoscaler_config()
    groups = config.node_group_configs if config else []
    return any(group.max_count and not group.name.startswith("node_") for group in groups)


class Capacity:
    """How many trials may be under way, as nodes come and go."""

    def __init__(self, share: Share, most: int | None, *, elastic: bool, pinned: bool) -> None:
        self.share, self.most, self.elastic = share, most, elastic
        self.fixed = live_nodes() if pinned else None
        self.slots, self.checked = -1, 0.0
        if not self.refresh() and not elastic:
            sizes = sorted({f"{node.cpus:g} cores and {node.gpus:g} GPUs" for node in live_nodes()})
            raise InputError(
                f"resources: no node can give a trial {share}. There is: {'; '.join(sizes)}."
            )

    def refresh(self) -> int:
        if time.monotonic() > self.checked + REFRESH_SECONDS:
            now = slots(self.share, self.fixed or live_nodes())
            if not now and self.slots and (self.elastic or self.slots > 0):
                logger.warning("Waiting for a node that can give a trial %s.", self.share)
            self.slots, self.checked = min(now, self.most or now), time.monotonic()
        return self.slots

    def limit(self) -> int:
        wanted = max(1, self.refresh() + GROWTH_STEP * self.elastic)
        return min(wanted, self.most or wanted)


def check_storage(storage: SharedStorage) -> None:
    """Every node must read what the driver writes, and write what the driver reads."""
    storage, probe = replace(storage, waits=()), f"probe/{os.urandom(8).hex()}"
    try:
        storage.put(probe, {})
    except StorageError as error:
        raise InputError(str(error)) from None
    workers = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    answer = ray.remote(num_cpus=0)(_answer)
    answers = [
        answer.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        ).remote(storage, probe, node["NodeID"])
        for node in workers
    ]
    try:
        for node, reference in zip(workers, answers, strict=True):
            problem = _problem(reference) or (
                "" if storage.has(f"{probe}/{node['NodeID']}") else "it sees another folder there"
            )
            if problem:
                where = f"the node {node['NodeManagerHostname']} ({node['NodeID'][:8]})"
                raise InputError(f"--storage {storage} does not work from {where}: {problem}")
    finally:
        storage.delete(probe)


def _answer(storage: SharedStorage, probe: str, node_id: str) -> None:
    if storage.has(probe):
        with tempfile.TemporaryDirectory() as empty:
            storage.publish(f"{probe}/{node_id}", Path(empty))


def _problem(reference: "ray.ObjectRef[None]") -> str:
    try:
        ray.get(reference, timeout=PROBE_SECONDS)
    except ray.exceptions.RayError as error:
        return str(error).strip().splitlines()[-1]
    return ""
