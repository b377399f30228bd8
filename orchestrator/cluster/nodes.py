"""The nodes of the Ray cluster that this process has joined."""

import contextlib
import logging
import math
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from orchestrator.cluster.connection import JOB_LABEL
from orchestrator.cluster.ray_internals import (
    autoscaler_declines,
    cluster_can_grow,
    was_told_to_leave,
)
from orchestrator.errors import StorageError, SweepError
from orchestrator.execution.storage import SharedStorage, Storage
from orchestrator.planning.gpu_meter import smallest_gpu_bytes
from orchestrator.planning.placement import Node, Share, slots
from trainables.errors import InputError

logger = logging.getLogger(__name__)

REFRESH_SECONDS = 1.0
PROBE_SECONDS = 120
SIGN_OFF_SECONDS = 10  # between the end of a worker and the news that its node has left
GROWTH_STEP = 4  # trials kept waiting, so that an autoscaler sees the demand


def live_nodes() -> list[Node]:
    return [
        Node(have.get("CPU", 0.0), have.get("GPU", 0.0), have.get("memory", 0.0))
        for node in ray.nodes()
        if node["Alive"] and (have := node["Resources"])
    ]


def is_only_this_node() -> bool:
    return [node["NodeID"] for node in ray.nodes() if node["Alive"]] == [this_node_id()]


def is_alive(node_id: str) -> bool:
    return any(node["NodeID"] == node_id and node["Alive"] for node in ray.nodes())


def was_taken_back(node_id: str) -> bool:
    """Return whether a node whose worker has just died was told to leave, as by a preemption."""
    deadline = time.monotonic() + SIGN_OFF_SECONDS
    while is_alive(node_id) and time.monotonic() < deadline:
        time.sleep(0.1)
    return any(node["NodeID"] == node_id and was_told_to_leave(node) for node in ray.nodes())


def slurm_jobs() -> dict[str, str]:
    """Map the id of each live node that is a Slurm job to the id of that job."""
    alive = (node for node in ray.nodes() if node["Alive"])
    return {node["NodeID"]: job for node in alive if (job := node["Labels"].get(JOB_LABEL))}


def this_node_id() -> str:
    return ray.get_runtime_context().get_node_id()


def this_node_resource() -> dict[str, float]:
    """Return the resource that keeps a trial on the driver's machine."""
    return {f"node:{ray.util.get_node_ip_address()}": 0.001}


def with_gpu_memory(nodes: Sequence[Node]) -> list[Node]:
    """Return the nodes with the size of the cluster's smallest GPU, which Ray does not know."""
    sizes = [smallest_gpu_bytes()] if is_only_this_node() else []
    if not sizes:
        with contextlib.suppress(ray.exceptions.RayError):
            asked = [_ask(node, smallest_gpu_bytes) for node in _nodes_with("GPU")]
            sizes = ray.get(asked, timeout=PROBE_SECONDS)
    return [replace(node, gpu_memory=min(sizes, default=math.inf)) for node in nodes]


def wait_for_node(share: Share, check: Callable[[], None]) -> None:
    """Ask the autoscaler for one node that has this share, and wait until there is one or none
    will come. A trial cannot do the asking, since its share depends on the node that comes."""
    wanted = share.resources()
    if slots(share, live_nodes()) or not cluster_can_grow():
        return
    logger.warning("Waiting for a node that can give a trial %s. See: ray status", share)
    demand = ray.util.placement_group([wanted])
    try:
        while not slots(share, live_nodes()) and cluster_can_grow():
            if autoscaler_declines(wanted):
                raise InputError(f"resources: the autoscaler can add no node with {share}.")
            check()
            time.sleep(REFRESH_SECONDS)
    finally:
        ray.util.remove_placement_group(demand)


class Capacity:
    """Counts how many trials can run, as nodes come and go. If `fixed`, it ignores new nodes."""

    def __init__(self, nodes: list[Node], *, fixed: bool, may_autoscale: bool) -> None:
        self.nodes, self.fixed, self.may_autoscale = nodes, fixed, may_autoscale
        self.extra = 0  # how many more trials than fit should wait for a node
        self._slots: dict[Share, int] = {}
        self._due = 0.0

    def slots(self, share: Share) -> int:
        if time.monotonic() > self._due:
            self._due = time.monotonic() + REFRESH_SECONDS
            if not is_alive(this_node_id()):  # Tune would wait for ever
                raise SweepError("Ray has stopped on this machine. Run the same command to resume.")
            if not self.fixed:
                had = self._slots.get(share)
                self.nodes, self._slots = live_nodes(), {}
                self.extra = GROWTH_STEP if self.may_autoscale and cluster_can_grow() else 0
                if had and not slots(share, self.nodes):
                    logger.warning("Waiting for a node that can give a trial %s.", share)
        if share not in self._slots:
            self._slots[share] = slots(share, self.nodes)
        return self._slots[share]


@contextlib.contextmanager
def checking_storage(storage: Storage) -> Iterator[None]:
    """Check that the driver can write to shared storage. After the block, in which nodes may join,
    check that each node can read and write the same files."""
    if not isinstance(storage, SharedStorage):
        yield
        return
    storage, probe = replace(storage, waits=()), f"probe/{os.urandom(8).hex()}"
    try:
        storage.put(probe, {})
    except StorageError as error:
        raise InputError(str(error)) from None
    try:
        yield
        workers = _nodes_with("CPU")
        answers = [_ask(node, _answer, storage, probe, node["NodeID"]) for node in workers]
        for node, reference in zip(workers, answers, strict=True):
            problem = _problem(reference) or (
                "" if storage.has(f"{probe}/{node['NodeID']}") else "it sees another folder there"
            )
            if problem:
                where = f"the node {node['NodeManagerHostname']} ({node['NodeID'][:8]})"
                raise InputError(f"--storage {storage} does not work from {where}: {problem}")
    finally:
        storage.delete(probe)


def _nodes_with(resource: str) -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"] and node["Resources"].get(resource)]


def _ask(node: dict[str, Any], function: Callable[..., Any], *arguments: Any) -> Any:
    there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
    return ray.remote(num_cpus=0, scheduling_strategy=there)(function).remote(*arguments)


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
