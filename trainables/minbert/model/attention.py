"""Scaled dot-product attention within each text of a flat batch."""

import math
from itertools import groupby

import torch
from torch import Tensor
from torch.nn import functional

from trainables.minbert.hardware import is_ampere
from trainables.minbert.model.batch import Batch, FixedBatch
from trainables.minbert.model.dropout import dropout


def attend(qkv: Tensor, batch: Batch, rate: float) -> Tensor:
    """[size, 3, heads, head size] -> [size, hidden]."""
    # The variable-length kernel has no dropout, and needs half precision, a head size that is a
    # multiple of 8, a recent card, and no filler.
    suits_kernel = not rate and qkv.dtype != torch.float32 and qkv.shape[-1] % 8 == 0
    if qkv.is_cuda and suits_kernel and is_ampere() and not isinstance(batch, FixedBatch):
        return _attend_flat(qkv, batch)
    if not (rate or qkv.requires_grad or batch.is_padded):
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
    masks = batch.blocks.masks
    slots = batch.take(flat, batch.blocks.slots, batch.blocks.token_slots)
    pieces = slots.split([mask.numel() for mask in masks]) if len(masks) > 1 else [slots]
    return [
        (piece.unflatten(0, mask.shape), mask) for piece, mask in zip(pieces, masks, strict=True)
    ]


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
