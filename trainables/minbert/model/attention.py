"""Scaled dot-product attention within each text of a flat batch."""

import math
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from trainables.minbert.hardware import is_ampere
from trainables.minbert.model.batch import Batch, FixedBatch
from trainables.minbert.model.dropout import dropout, dropout_factors


def attend(qkv: Tensor, batch: Batch, rate: float) -> Tensor:
    """[size, 3, heads, head size] -> [size, hidden]."""
    # The variable-length kernel has no dropout, and needs half precision, a head size that is a
    # multiple of 8, a recent card, and no filler.
    suits_kernel = not rate and qkv.dtype != torch.float32 and qkv.shape[-1] % 8 == 0
    if qkv.is_cuda and suits_kernel and is_ampere() and not isinstance(batch, FixedBatch):
        return _attend_flat(qkv, batch)
    if rate and not batch.is_padded:
        return _AttendWithDropout.apply(qkv, batch, rate)
    if not (qkv.requires_grad or batch.is_padded):
        return _attend_unpadded(qkv, batch)
    outputs = []
    for block, mask in _rectangles(qkv, batch):
        query, key, value = block.permute(2, 0, 3, 1, 4)
        outputs.append(_attend(query, key, value, mask, rate).transpose(1, 2).flatten(0, 1))
    joined = torch.cat(outputs) if len(outputs) > 1 else outputs[0]
    return batch.take(joined.flatten(1), batch.blocks.token_slots, batch.blocks.slots)


def attend_from_cls(queries: Tensor, kv: Tensor, batch: Batch, rate: float) -> Tensor:
    """[texts, heads, head size] and [size, 2, heads, head size] -> [texts, hidden]."""
    blocks = batch.blocks
    queries = batch.take(queries, blocks.texts, blocks.text_rows)
    grouped = queries.split([len(mask) for mask in blocks.masks])
    outputs = []
    for query, (block, mask) in zip(grouped, _rectangles(kv, batch), strict=True):
        key, value = block.permute(2, 0, 3, 1, 4)
        outputs.append(_attend(query[:, :, None], key, value, mask, rate).flatten(1))
    return batch.take(torch.cat(outputs), blocks.text_rows, blocks.texts)


def _rectangles(flat: Tensor, batch: Batch) -> list[tuple[Tensor, Tensor]]:
    """[size, ...] -> several [texts, width, ...], each with its mask."""
    slots = batch.take(flat, batch.blocks.slots, batch.blocks.token_slots)
    return list(zip(_cut(slots, batch), batch.blocks.masks, strict=True))


def _cut(slots: Tensor, batch: Batch) -> list[Tensor]:
    """[slots, ...] -> a view [texts, width, ...] of each rectangle."""
    masks = batch.blocks.masks
    pieces = slots.split([mask.numel() for mask in masks]) if len(masks) > 1 else [slots]
    return [piece.unflatten(0, mask.shape) for piece, mask in zip(pieces, masks, strict=True)]


def _attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, rate: float) -> Tensor:
    """Attend within padded texts. All but the mask are [texts, heads, width, head size]."""
    mask = mask[:, None, None]
    # torch's attention on mps has no dropout, so that case is written out below, as the CPU's is.
    if query.is_cuda or (query.is_mps and not rate):
        return functional.scaled_dot_product_attention(query, key, value, mask, rate)
    # These products are too small and too varied in shape to gain from bf16.
    with torch.autocast(query.device.type, enabled=False):
        dtype, query, key, value = query.dtype, query.float(), key.float(), value.float()
        if not rate:
            return functional.scaled_dot_product_attention(query, key, value, mask).to(dtype)
        scores = (query / math.sqrt(query.shape[-1])) @ key.mT
        scores += torch.where(mask, 0.0, -math.inf)
        return (dropout(scores.softmax(-1), rate) @ value).to(dtype)


class _AttendWithDropout(torch.autograd.Function):
    """`_attend` over all rectangles on a CPU, where autograd's copies cost more than the products.

    Each rectangle is copied once on its way in and once on its way out, as it is cast.
    """

    @staticmethod
    @torch.autocast("cpu", enabled=False)
    def forward(context: Any, qkv: Tensor, batch: Batch, rate: float) -> Tensor:
        context.batch, context.scale, saved = batch, qkv.shape[-1] ** -0.5, []
        slots = qkv.new_empty(len(batch.blocks.slots), *qkv.shape[2:])
        for (block, mask), output in zip(_rectangles(qkv, batch), _cut(slots, batch), strict=True):
            query, key, value = parts = _dense(block.permute(2, 0, 3, 1, 4))
            padding = torch.where(mask, 0.0, -math.inf)[:, None, None]
            weights = padding.add(query @ key.mT, alpha=context.scale).softmax(-1)
            factors = dropout_factors(weights.shape, rate)
            output.transpose(1, 2).copy_((weights * factors) @ value)
            saved += [parts, weights, factors]
        context.save_for_backward(*saved)
        return slots.flatten(1).index_select(0, batch.blocks.token_slots)

    @staticmethod
    @torch.autocast("cpu", enabled=False)
    def backward(context: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        batch, saved = context.batch, context.saved_tensors
        heads, head_size = saved[0].shape[2], saved[0].shape[4]
        incoming = _rectangles(grad.unflatten(1, (heads, head_size)), batch)
        slots = grad.new_empty(len(batch.blocks.slots), 3, heads, head_size)
        for at, ((block, mask), output) in enumerate(
            zip(incoming, _cut(slots, batch), strict=True)
        ):
            (query, key, value), weights, factors = saved[3 * at : 3 * at + 3]
            of_output = _dense(block.transpose(1, 2)).mul_(mask[:, None, :, None])
            dropped = weights * factors
            of_scores = (of_output @ value.mT).mul_(dropped)
            of_scores.addcmul_(weights, of_scores.sum(-1, True), value=-1).mul_(context.scale)
            of_query, of_key, of_value = output.permute(2, 0, 3, 1, 4)
            of_query.copy_(of_scores @ key)
            of_key.copy_(of_scores.mT @ query)
            of_value.copy_(dropped.mT @ of_output)
        flat = slots.index_select(0, batch.blocks.token_slots)
        flat[batch.tokens :] = 0
        return flat, None, None


def _dense(values: Tensor) -> Tensor:
    return torch.empty(values.shape, dtype=torch.float32).copy_(values)


def _attend_unpadded(qkv: Tensor, batch: Batch) -> Tensor:
    """Attend within each run of equally long texts, which is a rectangle as it lies.

    Batches that train nothing are sorted by length, so they have few runs.
    """
    output, start = torch.empty_like(qkv[:, 0]), 0
    output[batch.tokens :] = 0
    with torch.autocast("cpu", enabled=False):
        for length, texts in groupby(batch.lengths.tolist()):
            end = start + length * len(list(texts))
            run = qkv[start:end].float().unflatten(0, (-1, length))
            attended = functional.scaled_dot_product_attention(*run.permute(2, 0, 3, 1, 4))
            output[start:end] = attended.transpose(1, 2).flatten(0, 1)
            start = end
    return output.flatten(1)


def _attend_flat(qkv: Tensor, batch: Batch) -> Tensor:
    from torch.nn.attention.varlen import varlen_attn

    query, key, value = qkv.unbind(1)
    longest = int(batch.lengths.max())
    output = varlen_attn(query, key, value, batch.bounds, batch.bounds, longest, longest)
    assert isinstance(output, Tensor)
    return output.flatten(1)
