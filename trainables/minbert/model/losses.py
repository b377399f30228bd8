"""Losses on similarities scaled to 0..1, and NT-Xent."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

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
    """Outputs come from the head or, for the cosine losses, are the cosines themselves."""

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
    """Anchor i must pick candidate i from among all, as in SimCSE (Gao et al. 2021).

    Candidates past the number of anchors are hard negatives.
    """
    cosines = functional.normalize(anchors) @ functional.normalize(candidates).T
    own = torch.arange(len(anchors), device=anchors.device)
    return functional.cross_entropy(cosines / temperature, own)
