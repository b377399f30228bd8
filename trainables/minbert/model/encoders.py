"""Loading encoders from checkpoints in Hugging Face's layout, and saving them in it."""

import copy
import dataclasses
import functools
import json
import re
from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from trainables.digests import digest
from trainables.errors import InputError
from trainables.minbert.config import pretrained
from trainables.minbert.model.bert import Bert, Shape
from trainables.minbert.model.huggingface import HuggingFaceEncoder

Encoder = Bert | HuggingFaceEncoder

# Each module of ours, and the modules of a checkpoint that are stacked to make it.
MODULES = {
    "embeddings.words": ["embeddings.word_embeddings"],
    "embeddings.positions": ["embeddings.position_embeddings"],
    "embeddings.segments": ["embeddings.token_type_embeddings"],
    "embeddings.norm": ["embeddings.LayerNorm"],
    "pooler": ["pooler.dense"],
    "qkv": ["attention.self.query", "attention.self.key", "attention.self.value"],
    "attention_out": ["attention.output.dense"],
    "attention_norm": ["attention.output.LayerNorm"],
    "up": ["intermediate.dense"],
    "down": ["output.dense"],
    "output_norm": ["output.LayerNorm"],
}


def pretrained_encoder(files: list[Path], kind: str, device: str) -> Encoder:
    """Return the encoder that a worker keeps between trials. It must not be trained."""
    return _load(tuple(files), digest(files), kind, device)


def own_encoder(files: list[Path], kind: str, device: str) -> Encoder:
    """Return a copy of the pretrained encoder that the caller may change."""
    return copy.deepcopy(pretrained_encoder(files, kind, "cpu")).to(device)


@functools.lru_cache(maxsize=2)
def _load(files: tuple[Path, ...], version: str, kind: str, device: str) -> Encoder:
    encoder = _load_bert(list(files)) if kind == "minbert" else HuggingFaceEncoder(list(files))
    return encoder.to(device)


def empty_bert(files: list[Path]) -> Bert:
    """Build a BERT with the checkpoint's shapes and no values."""
    config = pretrained.read_config(files)
    names = {field.name for field in dataclasses.fields(Shape)} & config.keys()
    with torch.device("meta"):
        return Bert(Shape(**{name: config[name] for name in names}), pretrained.has_pooler(files))


def _load_bert(files: list[Path]) -> Bert:
    bert, stored = empty_bert(files), dict(_read_weights(files))
    weights = {}
    for name in bert.state_dict():
        sources = _tensor_names(name)
        if absent := [source for source in sources if source not in stored]:
            raise InputError(f"The checkpoint in {files[0].parent} lacks {absent[0]}.", "model")
        parts = [stored[source].float() for source in sources]
        weights[name] = torch.cat(parts) if len(parts) > 1 else parts[0]
    bert.load_state_dict(weights, assign=True)
    return bert


def _read_weights(files: list[Path]) -> Iterator[tuple[str, Tensor]]:
    for file in pretrained.weight_files(files):
        is_pickle = file.suffix == ".bin"
        stored = torch.load(file, "cpu", weights_only=True) if is_pickle else load_file(file)
        for name, tensor in stored.items():
            # The first checkpoints kept TensorFlow's names for a layer norm's parameters.
            name = name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")
            yield name.removeprefix("bert."), tensor


def checkpoint_names(module: str) -> list[str]:
    """Return the names of a checkpoint's modules that are stacked to make this one of ours."""
    match = re.fullmatch(r"(?:layers\.(\d+)\.)?(.+)", module)
    assert match
    prefix = "" if match[1] is None else f"encoder.layer.{match[1]}."
    return [prefix + source for source in MODULES[match[2]]]


def _tensor_names(name: str) -> list[str]:
    module, _, parameter = name.rpartition(".")
    return [f"{source}.{parameter}" for source in checkpoint_names(module)]


def checkpoint_layout(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Rename our BERT's tensors, and split the fused ones, as in transformers' `BertModel`."""
    renamed: dict[str, torch.Tensor] = {}
    for name, tensor in weights.items():
        names = _tensor_names(name)
        parts = (part.cpu().clone() for part in tensor.chunk(len(names)))
        renamed.update(zip(names, parts, strict=True))
    return renamed


def save_pretrained(encoder: Encoder, files: list[Path], folder: Path) -> None:
    """Write the encoder, with the config of `files`, so that `AutoModel` loads it."""
    folder.mkdir(parents=True, exist_ok=True)
    if isinstance(encoder, HuggingFaceEncoder):
        encoder.model.save_pretrained(folder)
        return
    config = pretrained.read_config(files)
    config.pop("torch_dtype", None)
    config |= {"model_type": "bert", "architectures": ["BertModel"], "dtype": "float32"}
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    weights = checkpoint_layout(encoder.state_dict())
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
