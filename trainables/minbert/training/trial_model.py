"""A trial's model: heads, and an encoder that is loaded only if something has to run it."""

import copy
import logging
from collections.abc import Sequence
from dataclasses import fields, replace
from itertools import chain
from pathlib import Path

import numpy as np

from trainables.cache import Cache
from trainables.data.tasks import Columns, Task
from trainables.minbert.config import pretrained
from trainables.minbert.config.relevance import supervising
from trainables.minbert.config.settings import Finetune, Settings, Stage
from trainables.minbert.features.encoder_pass import GPU_NOTE, shard_folders
from trainables.minbert.features.readers import (
    IndexedRows,
    Network,
    Reader,
    StateReader,
    TokenReader,
    VectorReader,
)
from trainables.minbert.features.shards import (
    POOLED,
    Encoding,
    cached_depth,
    cached_splits,
    cut_shards,
)
from trainables.minbert.features.texts import Text, distinct
from trainables.minbert.features.tokens import tokenize
from trainables.minbert.hardware import DTYPES, Hardware, claim
from trainables.minbert.model.bert import Bert
from trainables.minbert.model.encoders import Encoder, pretrained_encoder
from trainables.minbert.model.graphs import Graphs, worker_graphs
from trainables.minbert.model.heads import Heads
from trainables.minbert.model.lora import adapter_weights, add_adapter, load_adapter
from trainables.minbert.model.outputs import Target
from trainables.minbert.model.pooling import POOLINGS
from trainables.minbert.saved import Weights, save_model
from trainables.trial import Trial

logger = logging.getLogger(__name__)

GRAPH_DEVICES = ("cuda",)


class TrialModel:
    def __init__(
        self, settings: Settings, tasks: list[Task], hardware: Hardware, cache: Cache, seed: int
    ) -> None:
        self.settings, self.tasks, self.cache, self.seed = settings, tasks, cache, seed
        self.encoder_hardware = hardware
        if hardware.device != "cpu" and not settings.trains_encoder:
            hardware = Hardware("cpu", "fp32")  # a head's step is no faster on a GPU
        self.hardware = hardware
        # Also with graphs: false, so that the setting changes no result.
        self.fixed_shapes = hardware.device in GRAPH_DEVICES and settings.encoder == "minbert"
        self.graphs: Graphs | None = None
        self.hidden = pretrained.hidden_size(settings.model)
        targets = [Target(*(getattr(task, f.name) for f in fields(Target))) for task in tasks]
        features = () if settings.pair_input == "joint" else settings.features
        self.heads = Heads(targets, self.hidden, features, seed).to(hardware.device)
        self.changed_encoder: Encoder | None = None
        self.adapted_encoder: Encoder | None = None  # `encoder()`, frozen, with LoRA's adapter
        self.trained: str | None = None  # names the changed encoder in cache keys

    def encoder(self) -> Encoder:
        """Return the encoder as it is now, without any adapter. Callers must not change it."""
        if self.changed_encoder is not None:
            return self.changed_encoder
        settings = self.settings
        return pretrained_encoder(settings.model, settings.encoder, self.encoder_hardware.device)

    def trainable_encoder(self, stage: Stage) -> Encoder:
        """Return the encoder that this stage trains, and set `graphs` to those that can run it."""
        has_adapter = isinstance(stage, Finetune) and stage.lora is not None
        encoder = self._adapted() if has_adapter else self._changed()
        has_graphs = self.fixed_shapes and self.hardware.device in GRAPH_DEVICES
        if has_graphs and self.settings.graphs and isinstance(encoder, Bert):
            # A graph fixes an adapter's shapes, scale and dropout, and its frozen weights' type.
            keys = ("lora", "frozen_layers") if has_adapter else ()
            adapter = repr([getattr(stage, key) for key in keys])
            self.graphs = worker_graphs(encoder.shape, not encoder.pooler, self.hardware, adapter)
        return encoder

    def _changed(self) -> Encoder:
        if self.changed_encoder is None:
            self.changed_encoder = copy.deepcopy(self.encoder())
        return self.changed_encoder

    def _adapted(self) -> Encoder:
        if self.adapted_encoder is None:
            stage, dtype = self.settings.finetune, DTYPES[self.hardware.precision]
            assert stage and stage.lora
            self.adapted_encoder = add_adapter(
                self.encoder(), stage.lora, stage.frozen_layers, dtype, self.seed
            )
        return self.adapted_encoder

    def count_trained_parameters(self) -> int:
        """Count what any stage trains of the final model. Call it once the last has started."""
        settings, stages = self.settings, self.settings.stages
        trained = [self.heads.query.data] if POOLINGS[settings.pooling].learned else []
        for name, head in self.heads.by_task.items():
            if any(not head.is_bypassed(s.similarity_loss) for s in supervising(stages, name)):
                trained += head.parameters()
        if self.adapted_encoder is not None:
            trained += adapter_weights(self.adapted_encoder).values()
        if self.changed_encoder is not None:
            idle = [] if settings.pooling == "pooler" else ["pooler.", "model.pooler."]
            if settings.finetune and settings.finetune.frozen_layers and not settings.contrastive:
                idle += [f"layers.{number}." for number in range(settings.finetune.frozen_layers)]
                idle += ["embeddings."]
            named = self.changed_encoder.named_parameters()
            trained += [weight for name, weight in named if not name.startswith(tuple(idle))]
        return sum(tensor.numel() for tensor in trained)

    def rows(
        self, columns: Columns, stage: Stage, separate: bool = False, pool: Sequence[Columns] = ()
    ) -> IndexedRows:
        """Return these examples with the cheapest reader that the stage allows. See `Task.pool`."""
        inputs = distinct(columns, self.settings.pair_input == "joint" and not separate)
        return IndexedRows(self._reader(inputs.texts, stage, pool), inputs.rows)

    def _reader(self, texts: list[Text], stage: Stage, pool: Sequence[Columns]) -> Reader:
        settings, hardware = self.settings, self.hardware
        encoder = None if stage.name == "frozen" else self.trainable_encoder(stage)
        shapes = self.fixed_shapes and encoder is not None
        network = Network(
            hardware, settings.pooling, self.heads.query, encoder, shapes, self.graphs
        )
        depth = cached_depth(settings, stage)
        if depth is None:
            return TokenReader(tokenize(settings.model, texts, settings.max_length), network)
        encoding = replace(
            Encoding.of(settings), **vars(self.encoder_hardware), trained=self.trained
        )
        stored = [distinct(each, settings.pair_input == "joint").texts for each in pool] or [texts]
        places = {text: at for at, text in enumerate(chain(*stored))} if pool else {}
        picked = np.array([places[text] for text in texts]) if pool else slice(None)
        shards = [
            shard_folders(encoding, shard, [depth], self.encoder, self.cache)[0]
            for each in stored
            for shard in cut_shards(each, encoding.device == "cuda")
        ]
        if depth == POOLED:
            return VectorReader(shards, settings.pooling, hardware, picked)
        return StateReader(shards, depth, network, picked)

    def weights(self) -> Weights:
        """Return views of the live tensors that training can have changed."""
        weights = {"heads": self.heads.state_dict()}
        if self.changed_encoder is not None:
            weights["encoder"] = self.changed_encoder.state_dict()
        if self.adapted_encoder is not None:
            weights["adapter"] = adapter_weights(self.adapted_encoder)
        return weights

    def save(self, folder: Path, losses: dict[str, str]) -> None:
        targets = [head.target for head in self.heads.by_task.values()]
        save_model(folder, self.settings, self.encoder_hardware, self.weights(), targets, losses)

    def load(self, weights: Weights) -> None:
        # The contrastive stage passes on the pooling's query alone.
        self.heads.load_state_dict(weights["heads"], strict=False)
        if "encoder" in weights:
            self._changed().load_state_dict(weights["encoder"])
        if "adapter" in weights:
            load_adapter(self._adapted(), weights["adapter"])


def place(settings: Settings, trial: Trial) -> Hardware:
    """Choose the hardware of a trial's encoder, and set this process up for it.

    A trial that trains only heads needs no GPU of its own to read what a GPU has encoded.
    """
    gpu, _, fastest = trial.prepared.get(GPU_NOTE, "").rpartition(", ")
    if trial.gpus or settings.trains_encoder or settings.device in ("cpu", "mps") or not gpu:
        is_ours = settings.encoder == "minbert"  # other architectures may lack such kernels
        return claim(settings.device, settings.precision, trial, is_ours and settings.deterministic)
    hardware = Hardware("cuda", fastest if settings.precision == "auto" else settings.precision)
    if _is_cached(settings, hardware, trial):
        claim("cpu", "fp32", trial)
        trial.notes.update(device=gpu, precision=hardware.precision)
        return hardware
    logger.warning(
        "The GPU has not encoded this trial's texts, or the cache was cleared, so the CPU encodes "
        "them. To give each trial a part of the GPU, set resources: {gpu: 0.25}."
    )
    return claim("cpu", settings.precision.replace("tf32", "fp32"), trial)


def _is_cached(settings: Settings, hardware: Hardware, trial: Trial) -> bool:
    """Return whether the cache holds every shard of a frozen trial, as encoded on `hardware`."""
    (stage,) = settings.stages
    encoding = replace(Encoding.of(settings), **vars(hardware))
    depth = cached_depth(settings, stage) or POOLED
    return all(
        trial.shared.has(*encoding.entry(texts, depth))
        for split in cached_splits(settings, stage)
        for texts in cut_shards(split, on_gpu=True)
    )
