"""What a head's numbers mean for each kind of task: their count, their loss, and the answer."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from trainables.data.thresholds import choose_thresholds
from trainables.minbert.model.losses import SIMILARITY_LOSSES, classification_loss


@dataclass(frozen=True)
class Target:
    """What a head predicts."""

    name: str
    kind: str
    pair: bool
    metric: str
    classes: tuple[str, ...]
    scale: tuple[float, float]  # the lowest and highest label, if labels are numbers
    text: tuple[str | int, ...] = ()  # the columns that held its texts
    moments: tuple[float, float] = (0.0, 1.0)  # the training labels' mean and standard deviation
    label_keys: dict[str, Any] = field(default_factory=dict, hash=False)  # how a file holds them


class Output(nn.Module, ABC):
    """Logits are [rows, width]. `loss` is the stage's `similarity_loss`."""

    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target, self.width = target, len(target.classes) or 1

    @abstractmethod
    def targets(self, labels: np.ndarray) -> np.ndarray:
        """The labels in the form that `criterion` takes."""

    @abstractmethod
    def criterion(self, logits: Tensor, targets: Tensor, loss: str, weights: Any) -> Tensor:
        """The mean over rows. `weights` are those of the classes, or None."""

    @abstractmethod
    def predict(self, logits: Tensor, loss: str) -> Tensor:
        """Probabilities of [rows, classes], or numbers of [rows] on the task's own scale."""

    def decide(self, predicted: np.ndarray) -> np.ndarray:
        """From what `predict` gave to the form of the labels."""
        return predicted.astype(np.float64)

    def calibrate(self, predicted: np.ndarray, labels: np.ndarray) -> None:
        """Fits `decide` to val."""


class Softmax(Output):
    def targets(self, labels: np.ndarray) -> np.ndarray:
        return labels

    def criterion(self, logits: Tensor, targets: Tensor, loss: str, weights: Any) -> Tensor:
        return classification_loss(logits, targets, weights)

    def predict(self, logits: Tensor, loss: str) -> Tensor:
        return logits.softmax(1)

    def decide(self, predicted: np.ndarray) -> np.ndarray:
        return predicted.argmax(1)


class Sigmoids(Output):
    thresholds: Tensor  # a buffer, so that each epoch's weights carry their own

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.register_buffer("thresholds", torch.full((self.width,), 0.5))

    def targets(self, labels: np.ndarray) -> np.ndarray:
        return labels.astype(np.float32)

    def criterion(self, logits: Tensor, targets: Tensor, loss: str, weights: Any) -> Tensor:
        return functional.binary_cross_entropy_with_logits(logits, targets)

    def predict(self, logits: Tensor, loss: str) -> Tensor:
        return logits.sigmoid()

    def decide(self, predicted: np.ndarray) -> np.ndarray:
        return (predicted >= self.thresholds.cpu().numpy()).astype(np.int8)

    def calibrate(self, predicted: np.ndarray, labels: np.ndarray) -> None:
        chosen = choose_thresholds(self.target.metric, labels, predicted)
        self.thresholds.copy_(torch.from_numpy(chosen))


class Number(Output):
    """It learns standardised labels, so that prices and shares suit the same learning rate."""

    def targets(self, labels: np.ndarray) -> np.ndarray:
        mean, spread = self.target.moments
        return ((labels - mean) / spread).astype(np.float32)

    def criterion(self, logits: Tensor, targets: Tensor, loss: str, weights: Any) -> Tensor:
        # The least absolute error is at the median, which squared errors would miss.
        distance = functional.l1_loss if self.target.metric == "mae" else functional.mse_loss
        return distance(logits[:, 0], targets)

    def predict(self, logits: Tensor, loss: str) -> Tensor:
        mean, spread = self.target.moments
        return mean + spread * logits[:, 0].cpu().double()  # float32 would round large labels


class Similarity(Output):
    def targets(self, labels: np.ndarray) -> np.ndarray:
        low, high = self.target.scale
        return ((labels - low) / (high - low)).astype(np.float32)

    def criterion(self, logits: Tensor, targets: Tensor, loss: str, weights: Any) -> Tensor:
        return SIMILARITY_LOSSES[loss].loss(logits[:, 0], targets)

    def predict(self, logits: Tensor, loss: str) -> Tensor:
        low, high = self.target.scale
        return low + (high - low) * SIMILARITY_LOSSES[loss].predict(logits[:, 0])


OUTPUTS: dict[str, type[Output]] = {
    "softmax": Softmax,
    "sigmoids": Sigmoids,
    "number": Number,
    "similarity": Similarity,
}
