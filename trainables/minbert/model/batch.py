"""Sequences laid end to end in one flat tensor, without padding."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trainables.minbert.hardware import Hardware

PASS_TOKENS = {"cpu": 2048, "cuda": 32_768, "mps": 8192}  # per batch, when nothing is trained


@dataclass(frozen=True)
class Blocks:
    """The texts as a few rectangles, each of texts with about the same length, for attention."""

    slots: Tensor  # [slots], the token that fills each cell of the rectangles
    masks: list[Tensor]  # per rectangle [texts, width], true at real tokens
    texts: Tensor  # [texts], the text in each row of the rectangles
    token_slots: Tensor  # [size], where each token went
    text_rows: Tensor  # [texts], where each text went


class Batch:
    """The layout of a flat `[size, hidden]` tensor: `tokens` real rows, then a little filler."""

    def __init__(self, lengths: np.ndarray, hardware: Hardware) -> None:
        self.hardware = hardware
        self.lengths = lengths
        self.offsets = np.concatenate([[0], np.cumsum(lengths)])
        self.texts = len(lengths)
        self.tokens = int(self.offsets[-1])
        # oneDNN compiles a kernel for each new shape, which costs more than a few idle rows.
        compiles = hardware.device == "cpu" and hardware.precision != "fp32"
        self.size = _round_up(self.tokens, 32) if compiles else self.tokens
        # On a GPU, padding is cheaper than more kernels, and scattered sums are not deterministic.
        self.is_padded = hardware.device != "cpu"

    def flat(self, values: np.ndarray) -> Tensor:
        """[tokens, ...] -> [size, ...] on the device."""
        filler = np.zeros((self.size - self.tokens, *values.shape[1:]), values.dtype)
        return self.hardware.tensor(np.concatenate([values, filler]))

    @cached_property
    def _owners(self) -> np.ndarray:
        return np.repeat(np.arange(self.texts), self.lengths)

    @cached_property
    def _positions(self) -> np.ndarray:
        return np.arange(self.tokens) - self.offsets[self._owners]

    @cached_property
    def owners(self) -> Tensor:
        """[tokens], the text of each token."""
        return self.hardware.tensor(self._owners)

    @cached_property
    def positions(self) -> Tensor:
        """[size], each token's place in its text."""
        return self.flat(self._positions)

    @cached_property
    def bounds(self) -> Tensor:
        """[texts + 1], where each text starts, and where the last one ends."""
        return self.hardware.tensor(self.offsets.astype(np.int32))

    @cached_property
    def blocks(self) -> Blocks:
        return self.one_block if self.is_padded else self._blocks(_rounded_widths(self.lengths))

    @cached_property
    def one_block(self) -> Blocks:
        return self._blocks(np.full(self.texts, self.lengths.max()))

    def take(self, values: Tensor, indices: Tensor, inverse: Tensor) -> Tensor:
        """Return `values[indices]`. `inverse` is the index in `blocks` that undoes `indices`."""
        return values.index_select(0, indices)

    def padded(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """[size, hidden] -> [texts, width, hidden], and [texts, width, 1], true at padding."""
        block = self.one_block
        (mask,) = block.masks
        rows = self.take(values, block.slots, block.token_slots)
        return rows.unflatten(0, mask.shape), ~mask[..., None]

    def first_tokens(self, values: Tensor) -> Tensor:
        """[size, hidden] -> [texts, hidden]."""
        return values.index_select(0, self.bounds[:-1])

    def _blocks(self, widths: np.ndarray) -> Blocks:
        order = np.argsort(widths, kind="stable")
        rows = np.argsort(order)
        first_slots = (np.cumsum(widths[order]) - widths[order])[rows]
        token_slots = first_slots[self._owners] + self._positions
        slots = np.zeros(widths.sum(), np.int64)
        slots[token_slots] = np.arange(self.tokens)
        masks = [np.arange(w) < self.lengths[widths == w, None] for w in np.unique(widths)]
        tensor = self.hardware.tensor
        return Blocks(
            tensor(slots),
            list(map(tensor, masks)),
            tensor(order),
            self.flat(token_slots),
            tensor(rows),
        )


class FixedBatch(Batch):
    """A batch whose tensors take one of a few shapes, as a CUDA graph needs.

    It has at least one row of filler and one slot of padding, and each is read from the other.
    Both have a gradient of zero. So the gradient of a gather is the inverse gather, and needs no
    scattered sum.
    """

    def __init__(self, lengths: np.ndarray, hardware: Hardware) -> None:
        super().__init__(lengths, hardware)
        self.is_padded = True
        step = max(64 if self.tokens < 512 else 128, 2 ** self.tokens.bit_length() // 16)
        self.size = _round_up(self.tokens + 1, step)
        longest = int(max(lengths.max(), lengths.min() + 1))
        self.width = _round_up(longest, 32 if longest <= 128 else 64)
        self.shape = self.texts, self.size, self.width

    @cached_property
    def one_block(self) -> Blocks:
        mask = np.arange(self.width) < self.lengths[:, None]
        slots = np.full(mask.size, self.size - 1)
        slots[mask.ravel()] = np.arange(self.tokens)
        token_slots = np.full(self.size, mask.argmin())
        token_slots[: self.tokens] = np.flatnonzero(mask)
        tensor = self.hardware.tensor
        order = tensor(np.arange(self.texts))
        return Blocks(tensor(slots), [tensor(mask)], order, tensor(token_slots), order)

    def tensors(self) -> list[Tensor]:
        """Return every tensor whose values differ between two batches of one shape."""
        block = self.one_block
        return [self.positions, self.bounds, block.slots, block.token_slots, *block.masks]

    def take(self, values: Tensor, indices: Tensor, inverse: Tensor) -> Tensor:
        return _Gather.apply(values, indices, inverse)

    def first_tokens(self, values: Tensor) -> Tensor:
        return self.padded(values)[0][:, 0]


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, indices: Tensor, inverse: Tensor) -> Tensor:
        context.inverse = inverse
        return values.index_select(0, indices)

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return grad.index_select(0, context.inverse), None, None


def _round_up(number: int, step: int) -> int:
    return -(-number // step) * step


def _rounded_widths(lengths: np.ndarray) -> np.ndarray:
    """Round each length up by itself, so that a text's output does not depend on its batch."""
    steps = np.select([lengths <= 32, lengths <= 96], [8, 16], 32)
    return -(-lengths // steps) * steps


def by_tokens(lengths: np.ndarray, device: str) -> list[np.ndarray]:
    """Split the texts' indices, longest first, into batches with about equally many tokens."""
    order = np.argsort(-lengths, kind="stable")
    if device != "cpu":  # where attention pads a batch to its first, longest text
        ends = [0]
        while ends[-1] < len(order):
            ends.append(ends[-1] + max(1, PASS_TOKENS[device] // lengths[order[ends[-1]]]))
        return np.split(order, ends[1:-1])
    batches = (np.cumsum(lengths[order]) - 1) // PASS_TOKENS[device]
    return np.split(order, np.flatnonzero(np.diff(batches)) + 1)
