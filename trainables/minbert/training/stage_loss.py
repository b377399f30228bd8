"""What a stage minimises: a loss for each source of batches, and the parameters that it moves."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from trainables.data.tasks import Columns, Task
from trainables.minbert.config.settings import Contrastive, Finetune, Stage, Supervised
from trainables.minbert.features.texts import contrastive_examples
from trainables.minbert.model.dropout import dropout
from trainables.minbert.model.heads import seeded_linear
from trainables.minbert.model.outputs import nt_xent
from trainables.minbert.schedules import stream_seed
from trainables.minbert.training.trial_model import TrialModel


@dataclass(frozen=True)
class Source:
    size: int
    loss: Callable[[list[int]], Tensor]  # of a batch of rows
    weight: float = 1.0  # the factor that its loss carries


@dataclass(frozen=True)
class StageLoss:
    sources: dict[str, Source]
    parameters: list[nn.Parameter]
    scaffold: nn.Module  # trained with the model, and dropped after the stage


def build_stage_loss(model: TrialModel, stage: Stage, seed: int) -> StageLoss:
    scaffold: nn.Module = nn.Identity()
    if isinstance(stage, Contrastive):
        scaffold = seeded_linear(model.hidden, model.hidden, stream_seed(seed, "projection"))
        scaffold.to(model.hardware.device)
        examples = contrastive_examples(model.settings, stage, model.tasks)
        sources = {
            name: _contrastive(model, stage, columns, scaffold)
            for name, columns in examples.items()
        }
    else:
        assert isinstance(stage, Supervised)
        tasks = [task for task in model.tasks if task.name in stage.tasks]
        sources = {task.name: _supervised(model, stage, task) for task in tasks}
    # `frozen_layers` are listed too, but they never run here and so get no gradient.
    encoder = [] if stage.name == "frozen" else model.trainable_encoder(stage).parameters()
    parameters = [*model.heads.parameters(), *scaffold.parameters(), *encoder]
    return StageLoss(sources, [p for p in parameters if p.requires_grad], scaffold)


def _contrastive(
    model: TrialModel, stage: Contrastive, columns: Columns, projection: nn.Module
) -> Source:
    examples = model.rows(columns, stage, separate=True)

    def loss(rows: list[int]) -> Tensor:
        vectors = examples.read(rows, model.settings.encoder_dropout)
        anchors, *others = dropout(projection(vectors).relu(), stage.projection_dropout).unbind(1)
        return nt_xent(anchors, torch.cat(others), stage.temperature)

    return Source(len(examples.indices), loss)


def _supervised(model: TrialModel, stage: Supervised, task: Task) -> Source:
    settings, head = model.settings, model.heads.by_task[task.name]
    examples = model.rows(task.train.texts, stage, pool=task.pool)
    criterion = _criterion(model, stage, task)
    weight = settings.task_weights[task.name] if len(stage.tasks) > 1 else 1.0

    def loss(rows: list[int]) -> Tensor:
        vectors = examples.read(rows, settings.encoder_dropout)
        total = criterion(head(vectors, stage.similarity_loss, settings.dropout), rows)
        if weight != 1:
            total = weight * total
        if isinstance(stage, Finetune) and stage.contrastive_weight:
            # First texts only: a pair's second text may be a paraphrase, and so no negative.
            again = examples.reader.read(examples.indices[rows, 0], settings.encoder_dropout)
            total = total + stage.contrastive_weight * nt_xent(
                vectors[:, 0], again, stage.temperature
            )
        return total

    return Source(len(task.train), loss, weight)


def _criterion(
    model: TrialModel, stage: Supervised, task: Task
) -> Callable[[Tensor, list[int]], Tensor]:
    tensor, output = model.hardware.tensor, model.heads.by_task[task.name].output
    targets = output.targets(task.train.labels)
    weights = tensor(balanced_weights(task)) if task.class_weight else None
    return lambda logits, rows: output.criterion(
        logits, tensor(targets[rows]), stage.similarity_loss, weights
    )


def balanced_weights(task: Task) -> np.ndarray:
    """Return weights that make each class count equally, and that average 1 over the rows."""
    counts = np.bincount(task.train.labels, minlength=len(task.classes))
    return (counts.sum() / np.count_nonzero(counts) / counts.clip(1)).astype(np.float32)
