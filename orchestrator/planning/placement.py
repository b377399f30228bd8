"""How much of a cluster each trial gets, and so how many run at once. Pure arithmetic."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.ledger.gpu_use import fitting, gpu_share
from orchestrator.spec.model import Spec


@dataclass(frozen=True)
class Node:
    cpus: float
    gpus: float = 0.0
    memory: float = math.inf
    gpu_memory: float = math.inf  # of its smallest GPU, if that is known


@dataclass(frozen=True)
class Needs:
    """What a trainable says of its most demanding trial."""

    gpu: float  # the share of a GPU's time that it keeps busy
    memory: int
    gpu_memory: int = 0  # 0 without an estimate


@dataclass(frozen=True)
class Share:
    """The cores and the part of a GPU that are set aside for one trial."""

    cpu: float
    gpu: float

    @property
    def threads(self) -> int:
        return max(1, int(self.cpu))

    @property
    def per_gpu(self) -> int:
        return _per_gpu(self.gpu)

    def resources(self) -> dict[str, float]:
        """Return the share under Ray's names for resources."""
        return {"CPU": self.cpu, "GPU": self.gpu}

    def __str__(self) -> str:
        cores = f"{self.cpu:g} {'core' if self.cpu == 1 else 'cores'}"
        return f"{cores} and {self.gpu:g} GPU" if self.gpu else cores


def choose_share(spec: Spec, nodes: Sequence[Node], needs: Needs, trials: int) -> Share:
    """Return a trial's share. Whatever the spec leaves open is divided evenly among the trials
    that can run at once."""
    at_once = max(1, min(trials, spec.max_concurrent or trials))
    gpu = spec.resources.gpu
    if gpu is None:
        gpu = _default_gpu(spec, [node for node in nodes if node.gpus], needs, at_once)
    if gpu:
        return with_gpu(spec, nodes, gpu)
    usable = [node for node in nodes if node.cpus]
    if spec.resources.cpu is not None or not usable:
        return Share(spec.resources.cpu or 1, 0)
    by_memory = sum(_held_by(node, needs.memory, cpu=1) for node in usable)
    at_once = min(at_once, max(by_memory, 2))
    cpu = min(sum(node.cpus for node in usable) // at_once, *(node.cpus for node in usable))
    return Share(max(1, int(cpu)), 0)


def with_gpu(spec: Spec, nodes: Sequence[Node], gpu: float) -> Share:
    """Return a share with this much of a GPU, and the same part of its node's cores."""
    usable = [node for node in nodes if node.cpus and node.gpus >= gpu]
    if spec.resources.cpu is not None or not usable:
        return Share(spec.resources.cpu or 1, gpu)
    cpu = min(node.cpus / _gpu_slots(node, gpu) for node in usable)
    return Share(int(cpu) or math.floor(cpu * 100) / 100, gpu)


def slots(share: Share, nodes: Sequence[Node]) -> int:
    """Return how many trials with this share the nodes can run at once."""
    return sum(
        int(min(node.cpus / share.cpu + 1e-9, _gpu_slots(node, share.gpu))) for node in nodes
    )


def _default_gpu(spec: Spec, nodes: Sequence[Node], needs: Needs, at_once: int) -> float:
    """Return the smallest part of a GPU that its time, its memory and its node allow."""
    if not nodes or not 0 < needs.gpu < 1:
        return needs.gpu if nodes else 0.0
    most = min(
        _per_gpu(needs.gpu),
        # Ray fills one GPU before it uses the next, so a few trials would crowd on the first.
        math.ceil(at_once / sum(node.gpus for node in nodes)),
        *(fitting(needs.gpu_memory / node.gpu_memory) for node in nodes),
        *(_held_by(node, needs.memory, spec.resources.cpu or 1) // node.gpus for node in nodes),
    )
    return gpu_share(max(1, int(most)))


def _held_by(node: Node, memory: int, cpu: float) -> int:
    """Return how many trials the node's memory and cores have room for."""
    return max(1, round(min(node.memory / memory, node.cpus / cpu)))


def _per_gpu(gpu: float) -> int:
    return int(1 / gpu + 1e-9) if 0 < gpu < 1 else 1


def _gpu_slots(node: Node, gpu: float) -> float:
    """Return how many shares the node's GPUs hold. A fraction cannot span two GPUs."""
    if not gpu:
        return math.inf
    return node.gpus // gpu if gpu >= 1 else node.gpus * _per_gpu(gpu)
