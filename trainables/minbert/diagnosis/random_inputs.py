"""A BERT with random weights and a task of random words, and trials on them."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file

from trainables import minbert
from trainables.cache import Cache
from trainables.contract import FetchedConfig, WrittenConfig
from trainables.keys import merge
from trainables.minbert.config.settings import parse
from trainables.minbert.features.texts import load_tasks
from trainables.minbert.model.bert import Bert, Shape
from trainables.minbert.model.encoders import checkpoint_layout
from trainables.minbert.training.trial_model import TrialModel, place
from trainables.trial import Trial

SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
SMALL = Shape(500, 128, 3, 2, 256)


def write_model(folder: Path, shape: Shape) -> None:
    folder.mkdir(parents=True)
    words = [f"w{number}" for number in range(shape.vocab_size - len(SPECIAL_TOKENS))]
    (folder / "vocab.txt").write_text("\n".join(SPECIAL_TOKENS + words))
    (folder / "config.json").write_text(json.dumps({"model_type": "bert", **asdict(shape)}))
    with torch.device("meta"):
        empty = Bert(shape, has_pooler=True).state_dict()
    generator = torch.Generator().manual_seed(0)
    weights = {
        name: torch.randn(tensor.shape, generator=generator) / 50 + name.endswith("norm.weight")
        for name, tensor in empty.items()
    }
    save_file(checkpoint_layout(weights), folder / "model.safetensors", {"format": "pt"})


def write_rows(file: Path, rows: int, words: int) -> None:
    """Write rows of two texts and a label from 0 to 4, with SST's lengths in tokens."""
    random = np.random.default_rng(0)
    lengths = random.gamma(4.8, 4.8, (rows, 2)).clip(1, 62).round().astype(int)
    lines = ["left,right,label"]
    for row, pair in enumerate(lengths):
        texts = (" ".join(f"w{word}" for word in random.integers(words, size=n)) for n in pair)
        lines.append(",".join([*texts, str(row % 5)]))
    file.write_text("\n".join(lines))


class RandomInputs:
    SINGLE: Any = {"name": "single", "train": "rows.csv", "text": "left", "label": "label"}  # noqa: RUF012
    PAIR = SINGLE | {"name": "pair", "text": ["left", "right"], "kind": "similarity"}

    def __init__(self, folder: Path, shape: Shape, rows: int, cpus: int = 1, **base: Any) -> None:
        """Write the model and the rows into `folder`. `base` holds settings for every trial."""
        self.folder, self.cpus, self._trials = folder, cpus, 0
        self.base = {"model": "./model", "tasks": [self.SINGLE]} | base
        write_model(folder / "model", shape)
        write_rows(folder / "rows.csv", rows, shape.vocab_size - len(SPECIAL_TOKENS))

    def fetch(self, settings: dict[str, Any]) -> FetchedConfig:
        checked = minbert.train_check(WrittenConfig(merge(self.base, settings)), self.folder)
        return minbert.train_fetch(checked, None, False)

    def trial(self, **options: Any) -> Trial:
        """Return a new trial with a cache of its own, so that it trains every stage itself."""
        self._trials += 1
        folder = self.folder / f"trial{self._trials}"
        return Trial(folder, cpus=self.cpus, shared=Cache(folder / "cache"), **options)

    def model(self, settings: dict[str, Any]) -> TrialModel:
        parsed, trial = parse(self.fetch(settings)), self.trial()
        return TrialModel(parsed, load_tasks(parsed), place(parsed, trial), trial.shared, 0)

    def train(self, settings: dict[str, Any], trial: Trial) -> Iterator[dict[str, Any]]:
        return minbert.train(self.fetch(settings), 0, trial)
