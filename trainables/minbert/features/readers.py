"""Pooled vectors for a list of texts: from the cache, from the encoder, or partly from each."""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from trainables.minbert.features.tokens import Tokens
from trainables.minbert.hardware import Hardware
from trainables.minbert.model.batch import Batch, FixedBatch, by_tokens
from trainables.minbert.model.bert import Bert
from trainables.minbert.model.encoders import Encoder
from trainables.minbert.model.graphs import Graphs
from trainables.minbert.model.heads import Head
from trainables.minbert.model.packing import packed
from trainables.minbert.model.pooling import POOLINGS, Encoded, token_mean

PREDICTED_ROWS = 256  # at a time, so that a pair's wide features stay in the CPU's cache


@dataclass(frozen=True)
class EncoderRun:
    """One way to run the encoder. It holds every Python number that a CUDA graph would fix."""

    rate: float
    skip: int
    cls_only: bool
    with_first: bool

    def __call__(self, encoder: Encoder, inputs: Tensor, batch: Batch) -> tuple[Tensor, ...]:
        """Return the last layer's states and, if `with_first`, the first layer's mean."""
        first: list[Tensor] = []
        with batch.hardware.autocast():
            for states in encoder(inputs, batch, self.rate, self.skip, self.cls_only):
                if self.with_first and not first:
                    first.append(token_mean(states, batch))
        return states, *first


@dataclass(frozen=True)
class Network:
    """The part of a model that a reader has to run."""

    hardware: Hardware
    pooling: str
    query: Tensor
    encoder: Encoder | None = None  # None: the last layer's states are at hand
    fixed_shapes: bool = False  # for the batches that it trains on
    graphs: Graphs | None = None

    def for_scoring(self) -> "Network":
        """Return a network that gives the same vectors faster, until this one is trained."""
        return replace(self, encoder=self.encoder and packed(self.encoder, self.hardware))

    def batch(self, lengths: np.ndarray) -> Batch:
        is_fixed = self.fixed_shapes and torch.is_grad_enabled()
        return (FixedBatch if is_fixed else Batch)(lengths, self.hardware)

    def vectors(
        self, inputs: Tensor, batch: Batch, rate: float, skip: int = 0, first: Tensor | None = None
    ) -> Tensor:
        """Return pooled vectors [texts, hidden].

        `inputs` are tokens, or the states after `skip` layers. In that case, `first` is the first
        layer's mean.
        """
        pooling, states = POOLINGS[self.pooling], inputs
        if self.encoder is not None:
            run = EncoderRun(rate, skip, pooling.cls_only, pooling.uses_first and first is None)
            if self.graphs and isinstance(batch, FixedBatch) and isinstance(self.encoder, Bert):
                states, *means = self.graphs.run(run, self.encoder, inputs, batch)
            else:
                states, *means = run(self.encoder, inputs, batch)
            first = means[0] if means else first
        pooler = None if self.encoder is None else self.encoder.pool
        with torch.autocast(self.hardware.device, enabled=False):
            return pooling.pool(Encoded(batch, states.float(), first, pooler, self.query))


class Reader(ABC):
    """Gives the pooled vectors of a fixed list of texts, by their indices."""

    hardware: Hardware
    cut: np.ndarray

    @abstractmethod
    def read(self, indices: np.ndarray, rate: float = 0.0) -> Tensor:
        """[texts] -> [texts, hidden], with dropout at `rate` in the layers that it runs."""

    def read_rows(self, rows: np.ndarray, rate: float = 0.0) -> Tensor:
        """[rows, texts per row] -> [rows, texts per row, hidden]."""
        return self.read(rows.ravel(), rate).unflatten(0, rows.shape)

    @abstractmethod
    def read_all(self) -> Tensor:
        """Return every text's vector, without gradients."""


class NetworkReader(Reader):
    """Runs a network on the texts."""

    network: Network
    lengths: np.ndarray

    @torch.no_grad()
    def read_all(self) -> Tensor:
        batches = by_tokens(self.lengths, self.hardware.device)
        scorer = copy.copy(self)
        scorer.network = self.network.for_scoring()
        with self.hardware.autocast():
            vectors = torch.cat([scorer.read(indices) for indices in batches])
        return vectors[self.hardware.tensor(np.argsort(np.concatenate(batches)))]


class TokenReader(NetworkReader):
    """Runs the whole encoder on token ids."""

    def __init__(self, tokens: Tokens, network: Network) -> None:
        self.tokens, self.network, self.hardware = tokens, network, network.hardware
        self.lengths, self.cut = tokens.lengths, tokens.cut

    def read(self, indices: np.ndarray, rate: float = 0.0) -> Tensor:
        batch = self.network.batch(self.lengths[indices])
        return self.network.vectors(batch.flat(self.tokens.gather(indices)), batch, rate)


Picked = np.ndarray | slice  # the texts of the shards that a reader is for


def _load(shards: list[Path], name: str, picked: Picked) -> np.ndarray:
    return np.concatenate([np.load(shard / f"{name}.npy") for shard in shards])[picked]


class StateReader(NetworkReader):
    """Reads cached token states, which stay on disk and are gathered batch by batch."""

    def __init__(self, shards: list[Path], depth: int, network: Network, picked: Picked) -> None:
        self.depth, self.network, self.hardware = depth, network, network.hardware
        self.lengths, self.cut = _load(shards, "lengths", picked), _load(shards, "cut", picked)
        self.first_means = _load(shards, "first_mean", picked)
        self.states: list[np.ndarray] = []
        for shard in shards:
            ends = np.load(shard / "lengths.npy").cumsum()
            self.states += np.split(_map(shard / "states.npy"), ends[:-1])
        self.states = [self.states[at] for at in np.arange(len(self.states))[picked]]

    def read(self, indices: np.ndarray, rate: float = 0.0) -> Tensor:
        batch = self.network.batch(self.lengths[indices])
        states = batch.flat(np.concatenate([self.states[index] for index in indices]))
        first = self.hardware.tensor(self.first_means[indices])
        return self.network.vectors(states, batch, rate, self.depth, first)


def _map(path: Path) -> np.ndarray:
    """Map an array into memory without keeping its file open, since shards come in thousands."""
    layout = np.load(path, mmap_mode="r")
    mapped = torch.from_file(str(path), size=path.stat().st_size, dtype=torch.uint8).numpy()
    return mapped[layout.offset :].view(layout.dtype).reshape(layout.shape)


class VectorReader(Reader):
    """Reads cached pooled vectors, and runs no encoder."""

    def __init__(
        self, shards: list[Path], pooling: str, hardware: Hardware, picked: Picked
    ) -> None:
        self.shards, self.hardware, self.picked = shards, hardware, picked
        self.vectors = hardware.tensor(_load(shards, pooling, picked))

    @cached_property
    def cut(self) -> np.ndarray:  # type: ignore[override]
        """Load it only for a replicate's held-out rows, since each shard is a file to open."""
        return _load(self.shards, "cut", self.picked)

    def read(self, indices: np.ndarray, rate: float = 0.0) -> Tensor:
        return self.vectors.index_select(0, self.hardware.tensor(indices))

    def read_all(self) -> Tensor:
        return self.vectors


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
        rows = (functional.embedding(chunk, vectors) for chunk in chunks)  # a fast `vectors[chunk]`
        return torch.cat([head.predict(each, loss) for each in rows]).cpu().numpy()
