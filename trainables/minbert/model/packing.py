"""A BERT made ready for passes that train nothing, on a CPU with bf16.

Under autocast, each pass casts the weights, and each product lays its weight out again for the
CPU's bf16 instructions. Here both happen once, and the activation runs inside the product before
it. These are the calls that `torch.compile` makes for a frozen model, without its compile time.
"""

import copy
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from trainables.minbert.hardware import DTYPES, Hardware
from trainables.minbert.model.batch import PASS_TOKENS
from trainables.minbert.model.bert import Bert
from trainables.minbert.model.encoders import Encoder
from trainables.minbert.model.lora import LoraLinear

# oneDNN's name and algorithm for each of our activations.
FUSED = {
    None: ("none", ""),
    "gelu": ("gelu", "none"),
    "gelu_new": ("gelu", "tanh"),
    "gelu_pytorch_tanh": ("gelu", "tanh"),
    "relu": ("relu", ""),
}


class PackedLinear(nn.Module):
    """A linear layer, and perhaps its activation, with the weight in oneDNN's own layout."""

    def __init__(self, layer: Any, dtype: torch.dtype, activation: str | None = None) -> None:
        super().__init__()
        self.layer, self.dtype = layer, dtype
        self.fused, self.algorithm = FUSED[activation]

    @cached_property
    def weight_and_bias(self) -> tuple[Tensor, Tensor]:
        """Pack on first use, since a pass may leave out the lowest layers or the highest."""
        layer = self.layer
        weight = layer.merged_weight() if isinstance(layer, LoraLinear) else layer.weight
        pack = torch.ops.mkldnn._reorder_linear_weight
        return pack(weight.to(self.dtype), PASS_TOKENS["cpu"]), layer.bias.to(self.dtype)

    @torch.no_grad()
    def forward(self, inputs: Tensor) -> Tensor:
        product = torch.ops.mkldnn._linear_pointwise
        return product(inputs.to(self.dtype), *self.weight_and_bias, self.fused, [], self.algorithm)


def gains_from_packing(hardware: Hardware) -> bool:
    """In fp32, torch's usual product is faster than oneDNN's, packed or not."""
    is_asked = hardware == Hardware("cpu", "bf16") and torch.backends.mkldnn.is_available()
    return is_asked and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def packed(encoder: Encoder, hardware: Hardware) -> Encoder:
    """Return a packed copy of the encoder, or the encoder itself if that is no slower.

    The copy cannot be trained or saved, and is of no use once the encoder's weights have changed.
    """
    if not isinstance(encoder, Bert) or not gains_from_packing(hardware):
        return encoder
    if any(isinstance(module, PackedLinear) for module in encoder.modules()):
        return encoder
    bert = copy.deepcopy(encoder, {id(weight): weight for weight in encoder.parameters()})
    dtype = DTYPES[hardware.precision]
    layer: Any
    for layer in bert.layers:
        if layer is not bert.layers[-1]:  # whose weight `forward_cls` splits
            layer.qkv = PackedLinear(layer.qkv, dtype)
        layer.attention_out = PackedLinear(layer.attention_out, dtype)
        layer.up = PackedLinear(layer.up, dtype, bert.shape.hidden_act)
        layer.activation = nn.Identity()
        layer.down = PackedLinear(layer.down, dtype)
    return bert
