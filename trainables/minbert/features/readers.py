"""Pooled vectors for a list of texts: from the cache, from the encoder, or partly from each."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from trainables.minbert.features.tokens import Tokens
from trainables.minbert.model.batch import Batch, by_tokens
from trainables.minbert.model.encoders import Encoder
from trainables.minbert.model.pooling import POOLINGS, Encoded, token_mean
from trainables.minbert.training.hardware import Hardware


@dataclass(frozen=True)
class Network:
    """The part of a model that a reader has to run."""

    hardware: Hardware
    pooling: str
    query: Tensor
    encoder: Encoder | None = None  # None: the last layer's states are at hand

    def vectors(
        self, inputs: Tensor, batch: Batch, rate: float, skip: int = 0, first: Tensor | None = None
    ) -> Tensor:
        """`inputs` are tokens, or layer `skip`'s states with the `first` layer's mean."""
        pooling, states = POOLINGS[self.pooling], inputs
        if self.encoder is not None:
            with self.hardware.autocast():
                for states in self.encoder(inputs, batch, rate, skip, pooling.cls_only):
                    if first is None and not pooling.cls_only:
                        first = token_mean(states, batch)
        pooler = None if self.encoder is None else self.encoder.pool
        with torch.autocast(self.hardware.device, enabled=False):
            return pooling.pool(Encoded(batch, states.float(), first, pooler, self.query))


class Reader(ABC):
    hardware: Hardware
    lengths: np.ndarray
    cut: np.ndarray

    @abstractmethod
    def read(self, indices: np.ndarray, rate: float = 0.0) -> Tensor:
        """[texts] -> [texts, hidden], with dropout at `rate` in the layers that it runs."""

    def read_rows(self, rows: np.ndarray, rate: float = 0.0) -> Tensor:
        """[rows, texts per row] -> [rows, texts per row, hidden]."""
        return self.read(rows.ravel(), rate).unflatten(0, rows.shape)

    @torch.no_grad()
    def read_all(self) -> Tensor:
        batches = by_tokens(self.lengths, self.hardware.device)
        with self.hardware.autocast():
            vectors = torch.cat([self.read(indices) for indices in batches])
        return vectors[self.hardware.tensor(np.argsort(np.concatenate(batches)))]


class TokenReader(Reader):
    def __init__(self, tokens: Tokens, network: Network) -> None:
        self.tokens, self.network, self.hardware = tokens, network, network.hardware
        self.lengths, self.cut = tokens.lengths, tokens.cut

    def read(self, indices: np.ndarray, rate: float = 0.0) -> Tensor:
        batch = Batch(self.lengths[indices], self.hardware)
        return self.network.vectors(batch.flat(self.tokens.gather(indices)), batch, rate)


def _load(shards: list[Path], name: str) -> np.ndarray:
    return np.concatenate([np.load(shard / f"{name}.npy", mmap_mode="r") for shard in shards])


class StateReader(Reader):
    """Token states stay on disk, mapped into memory, and are gathered batch by batch."""

    def __init__(self, shards: list[Path], depth: int, network: Network) -> None:
        self.depth, self.network, self.hardware = depth, network, network.hardware
        self.lengths, self.cut = _load(shards, "lengths"), _load(shards, "cut")
        self.first_means = _load(shards, "first_mean")
        self.states: list[np.ndarray] = []
        for shard in shards:
            ends = np.load(shard / "lengths.npy").cumsum()
            self.states += np.split(_map(shard / "states.npy"), ends[:-1])

    def read(self, indices: np.ndarray, rate: float = 0.0) -> Tensor:
        batch = Batch(self.lengths[indices], self.hardware)
        states = batch.flat(np.concatenate([self.states[index] for index in indices]))
        first = self.hardware.tensor(self.first_means[indices])
        return self.network.vectors(states, batch, rate, self.depth, first)


def _map(path: Path) -> np.ndarray:
    """Map an array without keeping its file open, as numpy would: shards come in thousands."""
    layout = np.load(path, mmap_mode="r")
    mapped = torch.from_file(str(path), size=path.stat().st_size, dtype=torch.uint8).numpy()
    return mapped[layout.offset :].view(layout.dtype).reshape(layout.shape)


class VectorReader(Reader):
    def __init__(self, shards: list[Path], pooling: str, hardware: Hardware) -> None:
        self.hardware = hardware
        self.lengths, self.cut = _load(shards, "lengths"), _load(shards, "cut")
        self.vectors = hardware.tensor(_load(shards, pooling))

    def read(self, indices: np.ndarray, rate: float = 0.0) -> Tensor:
        return self.vectors.index_select(0, self.hardware.tensor(indices))

    def read_all(self) -> Tensor:
        return self.vectors
