"""What a head's logits mean for each kind of task: their number, their loss, and the answer."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from trainables.data.thresholds import choose_thresholds

# A regression head works on STS's five points, centred, whatever the file's scale. Its loss is
# then about as large as a classifier's, and both suit the same learning rate.
SPAN = 5.0


def mse(outputs: Tensor, labels: Tensor) -> Tensor:
    return functional.mse_loss(outputs, (labels - 0.5) * SPAN)


def cosine_embedding(cosines: Tensor, labels: Tensor) -> Tensor:
    """`CosineEmbeddingLoss`, with the upper half of the scale as +1 and the lower as -1."""
    return torch.where(labels >= 0.5, 1 - cosines, cosines.relu()).mean()


@dataclass(frozen=True)
class SimilarityLoss:
    """A loss on similarities from 0 to 1. Its inputs are the head's outputs, or cosines."""

    loss: Callable[[Tensor, Tensor], Tensor]
    predict: Callable[[Tensor], Tensor]  # outputs -> similarities, on the scale 0..1


SIMILARITY_LOSSES = {
    "mse": SimilarityLoss(mse, lambda outputs: outputs / SPAN + 0.5),
    "cross_entropy": SimilarityLoss(functional.binary_cross_entropy_with_logits, torch.sigmoid),
    "cosine_mse": SimilarityLoss(functional.mse_loss, lambda cosines: cosines),
    "cosine_embedding": SimilarityLoss(cosine_embedding, lambda cosines: cosines),
}


def classification_loss(logits: Tensor, labels: Tensor, class_weights: Tensor | None) -> Tensor:
    if class_weights is None:
        return functional.cross_entropy(logits, labels)
    # torch's weighted mean divides by the batch's weights, which undoes them in a small batch.
    return functional.cross_entropy(logits, labels, class_weights, reduction="none").mean()


def nt_xent(anchors: Tensor, candidates: Tensor, temperature: float) -> Tensor:
    """Return the loss of picking candidate i for anchor i, as in SimCSE (Gao et al. 2021).

    Candidates past the number of anchors are hard negatives.
    """
    cosines = functional.normalize(anchors) @ functional.normalize(candidates).T
    own = torch.arange(len(anchors), device=anchors.device)
    return functional.cross_entropy(cosines / temperature, own)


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
    """Reads a head's logits, [rows, width]. In its methods, `loss` names the similarity loss."""

    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target, self.width = target, len(target.classes) or 1

    @abstractmethod
    def targets(self, labels: np.ndarray) -> np.ndarray:
        """Return the labels in the form that `criterion` takes."""

    @abstractmethod
    def criterion(self, logits: Tensor, targets: Tensor, loss: str, weights: Any) -> Tensor:
        """Return the mean loss over rows. `weights` are those of the classes, or None."""

    @abstractmethod
    def predict(self, logits: Tensor, loss: str) -> Tensor:
        """Return probabilities [rows, classes], or numbers [rows] on the task's own scale."""

    def decide(self, predicted: np.ndarray) -> np.ndarray:
        """Turn what `predict` returned into answers in the form of the labels."""
        return predicted.astype(np.float64)

    def calibrate(self, predicted: np.ndarray, labels: np.ndarray) -> None:
        """Fit any thresholds of `decide` to the predictions and labels of val."""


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
        self.thresholds.copy_(torch.from_numpy(chosen).float())  # mps has no float64


class Number(Output):
    """Learns standardised labels, so that labels of any scale suit the same learning rate."""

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
