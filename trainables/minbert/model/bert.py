"""BERT (Devlin et al. 2019) from its parts, on flat batches of tokens."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from trainables.minbert.model.attention import attend, attend_from_cls
from trainables.minbert.model.batch import Batch
from trainables.minbert.model.dropout import dropout

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": functional.gelu,
    "gelu_new": partial(functional.gelu, approximate="tanh"),
    "gelu_pytorch_tanh": partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
}


@dataclass(frozen=True)
class Shape:
    """A checkpoint's config, with the names and defaults that transformers gives it."""

    vocab_size: int = 30522
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    hidden_act: str = "gelu"
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    layer_norm_eps: float = 1e-12


def _table(rows: int, width: int) -> nn.Embedding:
    # Left uninitialised: the values come from a checkpoint.
    return nn.Embedding.from_pretrained(torch.empty(rows, width), freeze=False)


class Embeddings(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.words = _table(shape.vocab_size, shape.hidden_size)
        self.positions = _table(shape.max_position_embeddings, shape.hidden_size)
        self.segments = _table(shape.type_vocab_size, shape.hidden_size)
        self.norm = nn.LayerNorm(shape.hidden_size, shape.layer_norm_eps)

    def forward(self, tokens: Tensor, batch: Batch, rate: float) -> Tensor:
        """[size, 2] ids of words and segments -> [size, hidden]."""
        states = self.words(tokens[:, 0]) + self.segments(tokens[:, 1])
        return dropout(self.norm(states + self.positions(batch.positions)), rate)


class Layer(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        hidden = shape.hidden_size
        self.heads = shape.num_attention_heads
        self.qkv: nn.Module = nn.Linear(hidden, 3 * hidden)
        self.attention_out = nn.Linear(hidden, hidden)
        self.attention_norm = nn.LayerNorm(hidden, shape.layer_norm_eps)
        self.up = nn.Linear(hidden, shape.intermediate_size)
        self.activation = ACTIVATIONS[shape.hidden_act]
        self.down = nn.Linear(shape.intermediate_size, hidden)
        self.output_norm = nn.LayerNorm(hidden, shape.layer_norm_eps)

    def forward(self, states: Tensor, batch: Batch, rate: float) -> Tensor:
        """[size, hidden] -> [size, hidden]."""
        qkv = self.qkv(states).unflatten(1, (3, self.heads, -1))
        return self._mix(states, attend(qkv, batch, rate), rate)

    def forward_cls(self, states: Tensor, batch: Batch, rate: float) -> Tensor:
        """[size, hidden] -> [texts, hidden]. Other tokens give only their keys and values."""
        hidden, cls = states.shape[1], batch.first_tokens(states)
        if isinstance(self.qkv, nn.Linear):
            sizes = [hidden, 2 * hidden]
            weights, biases = self.qkv.weight.split(sizes), self.qkv.bias.split(sizes)
            queries, kv = map(functional.linear, (cls, states), weights, biases)
        else:  # a `LoraLinear`, whose weight lacks its update
            queries, kv = self.qkv(cls, slice(hidden)), self.qkv(states, slice(hidden, None))
        queries, kv = queries.unflatten(1, (self.heads, -1)), kv.unflatten(1, (2, self.heads, -1))
        return self._mix(cls, attend_from_cls(queries, kv, batch, rate), rate)

    def _mix(self, states: Tensor, attended: Tensor, rate: float) -> Tensor:
        states = self.attention_norm(states + dropout(self.attention_out(attended), rate))
        return self.output_norm(states + dropout(self.down(self.activation(self.up(states))), rate))


class Bert(nn.Module):
    def __init__(self, shape: Shape, has_pooler: bool) -> None:
        super().__init__()
        self.shape = shape
        self.embeddings = Embeddings(shape)
        self.layers = nn.ModuleList(Layer(shape) for _ in range(shape.num_hidden_layers))
        self.pooler = nn.Linear(shape.hidden_size, shape.hidden_size) if has_pooler else None

    def forward(
        self, inputs: Tensor, batch: Batch, rate: float = 0.0, skip: int = 0, cls_only: bool = False
    ) -> Iterator[Tensor]:
        """Yield each layer's output, [size, hidden], with dropout at `rate`.

        `inputs` are tokens, or the output of the `skip` lowest layers. With `cls_only`, the last
        output is [texts, hidden].
        """
        states = inputs if skip else self.embeddings(inputs, batch, rate)
        for layer in list(self.layers)[skip:]:
            assert isinstance(layer, Layer)
            run = layer.forward_cls if cls_only and layer is self.layers[-1] else layer
            states = run(states, batch, rate)
            yield states

    def pool(self, cls: Tensor) -> Tensor:
        assert self.pooler is not None
        return torch.tanh(self.pooler(cls))
