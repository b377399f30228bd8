"""A trial's model: heads, and an encoder that is loaded only if something has to run it."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from trainables.cache import Cache
from trainables.data.tasks import Task
from trainables.minbert.config import pretrained
from trainables.minbert.config.settings import Settings, Stage
from trainables.minbert.features.encoder_pass import shard_folders
from trainables.minbert.features.readers import (
    Network,
    Reader,
    StateReader,
    TokenReader,
    VectorReader,
)
from trainables.minbert.features.shards import POOLED, Encoding, cached_depth, cut_shards
from trainables.minbert.features.texts import Columns, Text, distinct
from trainables.minbert.features.tokens import tokenize
from trainables.minbert.model.bert import Bert
from trainables.minbert.model.encoders import Encoder, pretrained_encoder
from trainables.minbert.model.graphs import Graphs, worker_graphs
from trainables.minbert.model.heads import Head, Heads, Target
from trainables.minbert.training.hardware import Hardware

Weights = dict[str, dict[str, Tensor]]  # "heads" and, once a stage has changed it, "encoder"
GRAPH_DEVICES = ("cuda",)
PREDICTED_ROWS = 4096  # at a time, since a pair's features are several vectors wide


@dataclass(frozen=True)
class IndexedRows:
    """Examples, as indices into the texts of a reader."""

    reader: Reader
    indices: np.ndarray  # [rows, texts per row]

    def read(self, rows: list[int], rate: float) -> Tensor:
        return self.reader.read_rows(self.indices[rows], rate)

    @torch.no_grad()
    def predict(self, head: Head, loss: str) -> np.ndarray:
        vectors = self.reader.read_all()
        chunks = self.reader.hardware.tensor(self.indices).split(PREDICTED_ROWS)
        return torch.cat([head.predict(vectors[chunk], loss) for chunk in chunks]).cpu().numpy()


class TrialModel:
    def __init__(
        self, settings: Settings, tasks: list[Task], hardware: Hardware, cache: Cache, seed: int
    ) -> None:
        self.settings, self.tasks, self.cache = settings, tasks, cache
        self.encoder_hardware = hardware
        if hardware.device == "cuda" and not settings.trains_encoder:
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
        self.trained: str | None = None  # names the changed encoder in cache keys

    def encoder(self) -> Encoder:
        """For reading only."""
        if self.changed_encoder is not None:
            return self.changed_encoder
        settings = self.settings
        return pretrained_encoder(settings.model, settings.encoder, self.encoder_hardware.device)

    def trainable_encoder(self) -> Encoder:
        if self.changed_encoder is None:
            self.changed_encoder = encoder = copy.deepcopy(self.encoder())
            has_graphs = self.fixed_shapes and self.hardware.device in GRAPH_DEVICES
            if has_graphs and self.settings.graphs and isinstance(encoder, Bert):
                self.graphs = worker_graphs(encoder.shape, not encoder.pooler, self.hardware.device)
        return self.changed_encoder

    def rows(
        self, columns: Columns, stage: Stage, separate: bool = False, pool: Sequence[Columns] = ()
    ) -> IndexedRows:
        """These examples, read in the cheapest way that the stage allows. See `Task.pool`."""
        inputs = distinct(columns, self.settings.pair_input == "joint" and not separate)
        return IndexedRows(self._reader(inputs.texts, stage, pool), inputs.rows)

    def _reader(self, texts: list[Text], stage: Stage, pool: Sequence[Columns]) -> Reader:
        settings, hardware = self.settings, self.hardware
        encoder = None if stage.name == "frozen" else self.trainable_encoder()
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
        """Views of the live tensors."""
        weights = {"heads": self.heads.state_dict()}
        if self.changed_encoder is not None:
            weights["encoder"] = self.changed_encoder.state_dict()
        return weights

    def load(self, weights: Weights) -> None:
        # The contrastive stage passes on the pooling's query alone.
        self.heads.load_state_dict(weights["heads"], strict=False)
        if "encoder" in weights:
            self.trainable_encoder().load_state_dict(weights["encoder"])
