"""LoRA (Hu et al. 2021): a frozen encoder whose linear layers learn an update of low rank.

It serves both of our encoders. An adapter's tensors have the names that `peft` gives them.
"""

import copy
import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor, nn
from torch.nn import functional

from trainables.minbert.config.settings import Lora
from trainables.minbert.model.bert import Bert
from trainables.minbert.model.dropout import dropout
from trainables.minbert.model.encoders import Encoder, checkpoint_names
from trainables.minbert.schedules import stream_seed

# How the name of each target's layer ends in BERT, DistilBERT, DeBERTa, ALBERT and MPNet.
TARGETS = {
    "query": r"query|q_lin|query_proj|attn\.q",
    "key": r"key|k_lin|key_proj|attn\.k",
    "value": r"value|v_lin|value_proj|attn\.v",
    "attention_output": r"attention\.output\.dense|out_lin|attention\.dense|attn\.o",
    "intermediate": r"intermediate\.dense|lin1|ffn",
    "output": r"\d+\.output\.dense|lin2|ffn_output",
}
ALL_ROWS = slice(None)


class LoraLinear(nn.Module):
    """A frozen linear layer with the update `alpha / rank * B @ A`.

    Our `qkv` stacks three of a checkpoint's layers, so the weight is taken as equal blocks of
    rows, one for each of `names`. A block whose name is None gets no update.
    """

    def __init__(
        self, base: nn.Linear, names: list[str | None], lora: Lora, dtype: torch.dtype, seed: int
    ) -> None:
        super().__init__()
        self.weight, self.bias = base.weight, base.bias
        self.cast_weight = _frozen(base.weight.to(dtype))  # in fp32, the same memory
        self.scale, self.rate = lora.alpha / lora.rank, lora.dropout
        self.block_size = base.out_features // len(names)
        self.first_rows = {name: at * self.block_size for at, name in enumerate(names) if name}
        self.a, self.b = nn.ParameterList(), nn.ParameterList()
        bound, device = 1 / math.sqrt(base.in_features), base.weight.device
        for name in self.first_rows:
            # Seeded by its name, so that other targets and the choice of encoder shift no draw.
            generator = torch.Generator().manual_seed(stream_seed(seed, "lora", name))
            a = torch.empty(lora.rank, base.in_features).uniform_(
                -bound, bound, generator=generator
            )
            self.a.append(a.to(device))
            self.b.append(torch.zeros(self.block_size, lora.rank, device=device))

    def _joined_a(self) -> Tensor:
        """[blocks with an update * rank, inputs]."""
        return torch.cat(list(self.a))

    def _joined_b(self) -> Tensor:
        """[outputs, blocks with an update * rank], with zeros outside each block's own rows."""
        spare = len(self.weight) - self.block_size
        placed = zip(self.b, self.first_rows.values(), strict=True)
        return torch.cat([functional.pad(b, (0, 0, row, spare - row)) for b, row in placed], 1)

    def merged_weight(self) -> Tensor:
        with torch.autocast(self.weight.device.type, enabled=False):
            return self.weight.addmm(self._joined_b(), self._joined_a(), alpha=self.scale)

    def forward(self, inputs: Tensor, rows: slice = ALL_ROWS) -> Tensor:
        """[..., inputs] -> [..., outputs], or only the outputs in `rows`."""
        bias = None if self.bias is None else self.bias[rows]
        if not torch.is_grad_enabled():  # scoring, which then rounds as the exported model does
            return functional.linear(inputs, self.merged_weight()[rows], bias)
        flat = inputs.flatten(0, -2).to(self.cast_weight.dtype)
        outputs = functional.linear(flat, self.cast_weight[rows], bias)
        if self.rate:  # each block draws its own mask, as separate layers would
            low = torch.cat([functional.linear(dropout(flat, self.rate), a) for a in self.a], 1)
        else:
            low = functional.linear(flat, self._joined_a())
        outputs.addmm_(low, self._joined_b()[rows].T.to(low.dtype), alpha=self.scale)
        return outputs.unflatten(0, inputs.shape[:-1])


def _frozen(tensor: Tensor) -> nn.Parameter:
    return nn.Parameter(tensor.detach(), requires_grad=False)


def _target_of(name: str) -> str | None:
    return next((key for key, ends in TARGETS.items() if re.search(rf"\.({ends})$", name)), None)


def _linear_layers(encoder: Encoder, skip: int = 0) -> Iterator[tuple[str, nn.Linear, list[str]]]:
    """Yield each linear layer above the `skip` lowest, with its path and its checkpoint's names."""
    for path, module in list(encoder.named_modules()):
        if not isinstance(module, nn.Linear):
            continue
        if not isinstance(encoder, Bert):
            yield path, module, [path.removeprefix("model.")]
        elif path.startswith("layers.") and int(path.split(".")[1]) >= skip:
            yield path, module, checkpoint_names(path)


def available_targets(encoder: Encoder) -> list[str]:
    """List the targets for which this architecture has a linear layer of a known name."""
    found = {_target_of(name) for *_, names in _linear_layers(encoder) for name in names}
    return [target for target in TARGETS if target in found]


def add_adapter(
    encoder: Encoder, lora: Lora, skip: int, dtype: torch.dtype = torch.float32, seed: int = 0
) -> Encoder:
    """Return an encoder that shares this one's weights, frozen, and trains only a new adapter.

    The `skip` lowest layers get no adapter. `dtype` is that of the matrix products.
    """
    shared: dict[int, Any] = {id(weight): _frozen(weight) for weight in encoder.parameters()}
    adapted = copy.deepcopy(encoder, shared)
    for path, linear, names in _linear_layers(adapted, skip):
        chosen = [name if _target_of(name) in lora.targets else None for name in names]
        if any(chosen):
            adapted.set_submodule(path, LoraLinear(linear, chosen, lora, dtype, seed))
        elif isinstance(adapted, Bert):  # or autocast would cast it again in every pass
            linear.weight = _frozen(linear.weight.to(dtype))
    return adapted


def adapter_weights(adapted: Encoder) -> dict[str, Tensor]:
    """Return views of the adapter's live tensors."""
    weights = {}
    for layer in adapted.modules():
        if isinstance(layer, LoraLinear):
            for name, a, b in zip(layer.first_rows, layer.a, layer.b, strict=True):
                weights[f"{name}.lora_A.weight"] = a.detach()
                weights[f"{name}.lora_B.weight"] = b.detach()
    return weights


def load_adapter(adapted: Encoder, weights: dict[str, Tensor]) -> None:
    for name, live in adapter_weights(adapted).items():
        live.copy_(weights[name])


@torch.no_grad()
def merge_adapter(encoder: Encoder, weights: dict[str, Tensor], lora: Lora, skip: int) -> None:
    """Add a trained adapter's updates to the encoder's own weights."""
    adapted = add_adapter(encoder, lora, skip)
    load_adapter(adapted, weights)
    for layer in adapted.modules():
        if isinstance(layer, LoraLinear):
            layer.weight.copy_(layer.merged_weight())


def save_for_peft(weights: dict[str, Tensor], lora: Lora, base_model: str, folder: Path) -> None:
    """Write an adapter that `peft` loads onto the `AutoModel` of `base_model`."""
    is_folder = Path(base_model).is_absolute()
    name, _, revision = (base_model, "", "") if is_folder else base_model.partition("@")
    config = {
        "peft_type": "LORA",
        "task_type": "FEATURE_EXTRACTION",
        "base_model_name_or_path": name,
        "revision": revision or None,
        "r": lora.rank,
        "lora_alpha": lora.alpha,
        "lora_dropout": lora.dropout,
        "target_modules": sorted({key.rpartition(".lora_")[0] for key in weights}),
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "adapter_config.json").write_text(json.dumps(config, indent=2))
    tensors = {f"base_model.model.{key}": tensor for key, tensor in weights.items()}
    (folder / "adapter_model.safetensors").write_bytes(save(tensors, {"format": "pt"}))
