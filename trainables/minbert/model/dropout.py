"""Dropout with cheap masks."""

import torch
from torch import Tensor
from torch.nn import functional


def dropout(values: Tensor, rate: float) -> Tensor:
    if rate == 0:
        return values
    if values.device.type != "cpu":
        return functional.dropout(values, rate)
    return values * dropout_factors(values.shape, rate)


def dropout_factors(shape: torch.Size, rate: float) -> Tensor:
    """Draw a mask on the CPU, scaled to a mean of 1."""
    # torch spends one draw on each element. One 64-bit draw is enough for four.
    count = shape.numel()
    draws = torch.empty(-(-count // 4), dtype=torch.int64).random_(-(2**63), None)
    dropped = min(round(rate * 2**16), 2**16 - 1)
    keep = torch.empty(shape, dtype=torch.float32)
    torch.ge(draws.view(torch.int16)[:count].view(shape), dropped - 2**15, out=keep)
    return keep.mul_(2**16 / (2**16 - dropped))
