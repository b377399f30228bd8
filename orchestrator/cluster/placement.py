"""How much of a cluster each trial gets, and so how many run at once. Pure arithmetic."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.spec.model import Spec


@dataclass(frozen=True)
class Node:
    cpus: float
    gpus: float = 0.0
    memory: float = math.inf


@dataclass(frozen=True)
class Share:
    cpu: float
    gpu: float

    @property
    def threads(self) -> int:
        return max(1, int(self.cpu))

    def __str__(self) -> str:
        cores = f"{self.cpu:g} core{'s' * (self.cpu != 1)}"
        return f"{cores} and {self.gpu:g} GPU" if self.gpu else cores


def choose_share(
    spec: Spec, nodes: Sequence[Node], gpu_wish: float, memory: int, trials: int
) -> Share:
    """What the spec leaves open is divided evenly among the trials that can run at once."""
    gpu = spec.resources.gpu
    if gpu is None:
        gpu = gpu_wish if any(node.gpus for node in nodes) else 0.0
    if spec.resources.cpu is not None:
        return Share(spec.resources.cpu, gpu)
    usable = [node for node in nodes if node.cpus and node.gpus >= gpu]
    if not usable:
        return Share(1, gpu)
    if gpu:
        cpu = min(node.cpus / _gpu_slots(node, gpu) for node in usable)
        return Share(int(cpu) or math.floor(cpu * 100) / 100, gpu)
    by_memory = sum(max(1, round(min(n.memory / memory, n.cpus))) for n in usable)
    at_once = max(1, min(trials, spec.max_concurrent or trials, max(by_memory, 2)))
    cpu = min(sum(node.cpus for node in usable) // at_once, *(node.cpus for node in usable))
    return Share(max(1, int(cpu)), gpu)


def slots(share: Share, nodes: Sequence[Node]) -> int:
    return sum(
        int(min(node.cpus / share.cpu + 1e-9, _gpu_slots(node, share.gpu))) for node in nodes
    )


def _gpu_slots(node: Node, gpu: float) -> float:
    """A fraction cannot span two GPUs."""
    if not gpu:
        return math.inf
    return node.gpus // gpu if gpu >= 1 else node.gpus * int(1 / gpu + 1e-9)
