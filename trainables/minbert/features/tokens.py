"""Texts to token ids. A worker keeps its tokenizer and its recent tokens between trials."""

import functools
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from trainables.digests import digest
from trainables.minbert.config import pretrained
from trainables.minbert.features.texts import Text

CHUNK = 4096  # texts per call; the tokenizer's own output is many times larger than ours


@dataclass(frozen=True)
class Tokens:
    sequences: list[np.ndarray]  # each [length, 2]: token ids and segment ids
    lengths: np.ndarray
    cut: np.ndarray  # whether each lost its end

    def gather(self, indices: np.ndarray) -> np.ndarray:
        """Return these sequences end to end, as [tokens, 2]."""
        return np.concatenate([self.sequences[index] for index in indices])


def load_tokenizer(files: list[Path]) -> Any:
    return _load_tokenizer(files[0].parent, _version(files))


def _version(files: list[Path]) -> str:
    return digest([file for file in files if file not in pretrained.weight_files(files)])


@functools.lru_cache(maxsize=4)
def _load_tokenizer(folder: Path, version: str) -> Any:
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # a trial keeps to its own cores
    if "model_type" not in pretrained.read_config([folder / "config.json"]):
        from transformers import BertTokenizer

        return BertTokenizer.from_pretrained(folder, local_files_only=True)
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder, local_files_only=True)


def tokenize(files: list[Path], texts: list[Text], max_length: int, keep: bool = True) -> Tokens:
    """Tokenize the texts. With `keep`, the result is cached for this worker's later trials."""
    run = _tokenize if keep else _tokenize.__wrapped__
    return run(load_tokenizer(files), tuple(texts), max_length)


@functools.lru_cache(maxsize=24)
def _tokenize(tokenizer: Any, texts: tuple[Text, ...], max_length: int) -> Tokens:
    sequences = []
    for start in range(0, len(texts), CHUNK):
        sequences += _encode(tokenizer, texts[start : start + CHUNK])
    cut = np.array([len(sequence) > max_length for sequence in sequences], dtype=bool)
    for index in np.flatnonzero(cut):
        text = texts[index : index + 1]
        (sequences[index],) = _encode(tokenizer, text, truncation=True, max_length=max_length)
    return Tokens(sequences, np.array([len(sequence) for sequence in sequences]), cut)


def _encode(tokenizer: Any, texts: tuple[Text, ...], **options: Any) -> list[np.ndarray]:
    columns = [list(column) for column in zip(*texts, strict=True)]
    encoded = tokenizer(*columns, return_token_type_ids=True, verbose=False, **options)
    pairs = zip(encoded["input_ids"], encoded["token_type_ids"], strict=True)
    return [np.array(pair, dtype=np.int32).T for pair in pairs]
