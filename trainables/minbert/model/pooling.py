"""The poolings, each of which turns the states of a text's tokens into one vector."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from trainables.minbert.model.batch import Batch


@dataclass(frozen=True)
class Encoded:
    """What a pooling may draw on."""

    batch: Batch
    last: Tensor  # [size, hidden]; [texts, hidden] if only [CLS] went through the last layer
    first_mean: Tensor | None = None  # [texts, hidden], the first layer's mean over tokens
    pooler: Callable[[Tensor], Tensor] | None = None  # the encoder's
    query: Tensor | None = None  # [hidden], learned


def _sum(values: Tensor, batch: Batch) -> Tensor:
    """[tokens or more, ...] -> [texts, ...]."""
    if batch.is_padded:
        rows, padding = batch.padded(values)
        return rows.masked_fill(padding, 0).sum(1)
    totals = values.new_zeros(batch.texts, *values.shape[1:])
    return totals.index_add(0, batch.owners, values[: batch.tokens])


def _max(values: Tensor, batch: Batch) -> Tensor:
    if batch.is_padded:
        rows, padding = batch.padded(values)
        return rows.masked_fill(padding, -math.inf).amax(1)
    values = values[: batch.tokens]
    lowest = values.new_full((batch.texts, values.shape[1]), -math.inf)
    return lowest.scatter_reduce(0, batch.owners[:, None].expand_as(values), values, "amax")


def token_mean(states: Tensor, batch: Batch) -> Tensor:
    """[size, hidden] -> [texts, hidden]."""
    return _sum(states.float(), batch) / batch.bounds.diff()[:, None]


def mean_pool(encoded: Encoded) -> Tensor:
    return token_mean(encoded.last, encoded.batch)


def cls_pool(encoded: Encoded) -> Tensor:
    if len(encoded.last) == encoded.batch.texts:  # a text has at least two tokens
        return encoded.last
    return encoded.batch.first_tokens(encoded.last)


def pooler_pool(encoded: Encoded) -> Tensor:
    assert encoded.pooler is not None
    return encoded.pooler(cls_pool(encoded))


def max_pool(encoded: Encoded) -> Tensor:
    return _max(encoded.last, encoded.batch)


def first_last_pool(encoded: Encoded) -> Tensor:
    assert encoded.first_mean is not None
    return (encoded.first_mean + mean_pool(encoded)) / 2


def attention_pool(encoded: Encoded) -> Tensor:
    """Weight the tokens by a softmax with a learned query. At zero, that is their mean."""
    assert encoded.query is not None
    batch = encoded.batch
    if batch.is_padded:
        rows, padding = batch.padded(encoded.last)
        scores = (rows @ encoded.query[:, None]).masked_fill(padding, -math.inf)
        return (rows * scores.softmax(1)).sum(1)
    states = encoded.last[: batch.tokens]
    scores = states @ encoded.query[:, None]
    weights = (scores - _max(scores.detach(), batch)[batch.owners]).exp()
    return _sum(states * weights, batch) / _sum(weights, batch)


@dataclass(frozen=True)
class Pooling:
    pool: Callable[[Encoded], Tensor]  # -> [texts, hidden]
    cls_only: bool = False  # the last layer can skip every other token
    uses_first: bool = False  # it needs `first_mean`
    learned: bool = False  # its vectors cannot be cached, but the states that it reads can


POOLINGS = {
    "mean": Pooling(mean_pool),
    "pooler": Pooling(pooler_pool, cls_only=True),
    "cls": Pooling(cls_pool, cls_only=True),
    "max": Pooling(max_pool),
    "first_last": Pooling(first_last_pool, uses_first=True),
    "attention": Pooling(attention_pool, learned=True),
}
