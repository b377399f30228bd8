"""The model of both peers: Hugging Face's encoder on padded batches, and a linear head."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoModel, AutoTokenizer

from trainables.data import metrics
from trainables.data.tasks import Split, Task
from trainables.minbert.config.settings import Settings


def load_encoder(settings: Settings) -> Any:
    return AutoModel.from_pretrained(settings.model[0].parent)


def load_tokenizer(settings: Settings) -> Any:
    return AutoTokenizer.from_pretrained(settings.model[0].parent)


def pool(name: str, output: Any, mask: Tensor) -> Tensor:
    last, mask = output.last_hidden_state, mask[..., None]
    if name in ("pooler", "cls"):
        return (output.pooler_output if name == "pooler" else last[:, 0]).float()
    if name == "max":
        return last.masked_fill(mask == 0, -1e4).amax(1).float()
    states = (output.hidden_states[1] + last) / 2 if name == "first_last" else last
    return (states.float() * mask).sum(1) / mask.sum(1)


def features(vectors: list[Tensor]) -> Tensor:
    if len(vectors) == 1:
        return vectors[0]
    u, v = vectors
    return torch.cat([u, v, (u - v).abs(), u * v], dim=1)


def linear_head(task: Task, hidden: int, dropout: float) -> nn.Module:
    width = hidden * (4 if task.pair else 1)
    return nn.Sequential(nn.Dropout(dropout), nn.Linear(width, len(task.classes) or 1))


def label_tensor(split: Split) -> Tensor:
    labels = torch.tensor(split.labels)
    return labels.float() if labels.is_floating_point() else labels


def head_loss(outputs: Tensor, labels: Tensor) -> Tensor:
    if labels.is_floating_point():
        return functional.mse_loss(outputs[:, 0].float(), labels)
    return functional.cross_entropy(outputs.float(), labels)


def score(task: Task, split: Split, outputs: np.ndarray) -> float:
    predictions = outputs.argmax(1) if task.classes else outputs[:, 0]
    return metrics.score(task.metric, split.labels, predictions)


class Classifier(nn.Module):
    def __init__(self, settings: Settings, task: Task) -> None:
        super().__init__()
        self.encoder, self.pooling = load_encoder(settings), settings.pooling
        self.head = linear_head(task, self.encoder.config.hidden_size, settings.dropout)

    def forward(self, texts: list[dict[str, Tensor]], labels: Tensor) -> dict[str, Tensor]:
        vectors = [
            pool(self.pooling, self.encoder(**side), side["attention_mask"]) for side in texts
        ]
        outputs = self.head(features(vectors))
        return {"loss": head_loss(outputs, labels), "logits": outputs.float()}


def tokenized(tokenizer: Any, split: Split) -> list[dict[str, Any]]:
    columns = [
        tokenizer(column, truncation=True, max_length=512).input_ids for column in split.texts
    ]
    rows = zip(label_tensor(split), *columns, strict=True)
    return [{"labels": label, "ids": ids} for label, *ids in rows]


def collate(tokenizer: Any, rows: list[dict[str, Any]]) -> dict[str, Any]:
    """Pads to the batch's longest text."""
    sides = zip(*(row["ids"] for row in rows), strict=True)
    return {
        "texts": [
            dict(tokenizer.pad({"input_ids": list(ids)}, return_tensors="pt")) for ids in sides
        ],
        "labels": torch.stack([row["labels"] for row in rows]),
    }
