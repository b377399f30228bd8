"""The linear head of each task, on pooled vectors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from trainables.minbert.config.settings import COSINE_LOSSES
from trainables.minbert.model.dropout import dropout
from trainables.minbert.model.losses import SIMILARITY_LOSSES
from trainables.minbert.training.randomness import stream_seed

PAIR_FEATURES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "u": lambda u, v: u,
    "v": lambda u, v: v,
    "absdiff": lambda u, v: (u - v).abs(),
    "product": lambda u, v: u * v,
    "cosine": lambda u, v: functional.cosine_similarity(u, v)[:, None],
}


@dataclass(frozen=True)
class Target:
    """What a head predicts."""

    name: str
    kind: str
    pair: bool
    metric: str
    classes: tuple[str, ...]
    scale: tuple[float, float]
    text: tuple[str | int, ...] = ()  # the columns that held its texts


def seeded_linear(inputs: int, outputs: int, seed: int) -> nn.Linear:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return nn.Linear(inputs, outputs)


class Head(nn.Module):
    def __init__(self, target: Target, hidden: int, features: Sequence[str], seed: int) -> None:
        """`features` is empty where a row has a single vector."""
        super().__init__()
        self.target = target
        self.features = [function for name, function in PAIR_FEATURES.items() if name in features]
        width = self._inputs(torch.zeros(1, 2, hidden)).shape[1]
        outputs = len(target.classes) if target.kind == "classification" else 1
        self.linear = seeded_linear(width, outputs, stream_seed(seed, "head", target.name))

    def _inputs(self, vectors: Tensor) -> Tensor:
        if not self.features:
            return vectors[:, 0]
        u, v = vectors.unbind(1)
        return torch.cat([feature(u, v) for feature in self.features], dim=1)

    def is_bypassed(self, loss: str) -> bool:
        return self.target.kind == "similarity" and loss in COSINE_LOSSES

    def forward(self, vectors: Tensor, loss: str, rate: float = 0.0) -> Tensor:
        """[rows, 1 or 2, hidden] -> logits [rows, classes], or [rows] for a similarity."""
        if self.is_bypassed(loss):
            return functional.cosine_similarity(vectors[:, 0], vectors[:, 1])
        outputs = self.linear(dropout(self._inputs(vectors), rate))
        return outputs if self.target.kind == "classification" else outputs[:, 0]

    def predict(self, vectors: Tensor, loss: str) -> Tensor:
        """Class probabilities, or similarities on the task's own scale."""
        outputs = self(vectors, loss)
        if self.target.kind == "classification":
            return outputs.softmax(1)
        low, high = self.target.scale
        return low + (high - low) * SIMILARITY_LOSSES[loss].predict(outputs)


class Heads(nn.Module):
    """Everything that is learned on top of the encoder."""

    def __init__(
        self, targets: Sequence[Target], hidden: int, features: Sequence[str], seed: int
    ) -> None:
        super().__init__()
        self.query = nn.Parameter(torch.zeros(hidden))  # of attention pooling
        self.by_task = {t.name: Head(t, hidden, features if t.pair else (), seed) for t in targets}
        # A list, because a task's name need not be a valid name for a module.
        self.tasks = nn.ModuleList(self.by_task.values())
