"""The linear head of each task, on pooled vectors."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from trainables.data.kinds import KINDS
from trainables.minbert.config.settings import COSINE_LOSSES
from trainables.minbert.model.dropout import dropout
from trainables.minbert.model.outputs import OUTPUTS, Target
from trainables.minbert.schedules import stream_seed

PAIR_FEATURES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "u": lambda u, v: u,
    "v": lambda u, v: v,
    "absdiff": lambda u, v: (u - v).abs(),
    "product": lambda u, v: u * v,
    "cosine": lambda u, v: functional.cosine_similarity(u, v)[:, None],
}


def seeded_linear(inputs: int, outputs: int, seed: int) -> nn.Linear:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return nn.Linear(inputs, outputs)


class Head(nn.Module):
    def __init__(self, target: Target, hidden: int, features: Sequence[str], seed: int) -> None:
        """Build a task's head. `features` is empty if a row has a single vector."""
        super().__init__()
        self.target = target
        self.features = [function for name, function in PAIR_FEATURES.items() if name in features]
        width = self._inputs(torch.zeros(1, 2, hidden)).shape[1]
        self.output = OUTPUTS[KINDS[target.kind].output](target)
        self.linear = seeded_linear(
            width, self.output.width, stream_seed(seed, "head", target.name)
        )

    def _inputs(self, vectors: Tensor) -> Tensor:
        if not self.features:
            return vectors[:, 0]
        u, v = vectors.unbind(1)
        return torch.cat([feature(u, v) for feature in self.features], dim=1)

    def is_bypassed(self, loss: str) -> bool:
        """Return whether this loss takes the cosine of the two vectors in place of the head."""
        return KINDS[self.target.kind].compares_vectors and loss in COSINE_LOSSES

    def forward(self, vectors: Tensor, loss: str, rate: float = 0.0) -> Tensor:
        """[rows, 1 or 2, hidden] -> logits [rows, width]."""
        if self.is_bypassed(loss):
            return functional.cosine_similarity(vectors[:, 0], vectors[:, 1])[:, None]
        return self.linear(dropout(self._inputs(vectors), rate))

    def predict(self, vectors: Tensor, loss: str) -> Tensor:
        return self.output.predict(self(vectors, loss), loss)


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
