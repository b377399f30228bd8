import itertools
import json
import shutil
from dataclasses import dataclass

import pytest

from trainables import minbert
from trainables.cache import Cache
from trainables.keys import merge, without_nulls
from trainables.minbert.config import pretrained
from trainables.trial import Trial


@dataclass
class Outcome:
    updates: list
    trial: Trial

    @property
    def predictions(self):
        return {task: saved["values"] for task, saved in self.trial.predictions.items()}

    @property
    def weights(self):
        return self.trial.folder / "weights"

    def facts(self, task):
        return self.trial.predictions[task]["facts"]


class Lab:
    """Trials of BERT-tiny on a few rows of the sample."""

    def __init__(self, folder, model):
        self.folder = folder
        self.base = {"model": model, "max_train_rows": 8, "max_eval_rows": 6, "precision": "fp32"}
        self.base |= {"device": "cpu"}
        self.cache = Cache(folder / "cache")
        self._numbers = itertools.count()

    def check(self, *layers):
        config = self.base
        for layer in layers:
            config = merge(config, layer)
        return minbert.train_check(without_nulls(config), self.folder)

    def fetch(self, *layers):
        return minbert.train_fetch(self.check(*layers), None, True)

    def trial(self, **options):
        return Trial(
            self.folder / f"trial{next(self._numbers)}", **{"shared": self.cache} | options
        )

    def new_cache(self):
        return Cache(self.folder / f"cache{next(self._numbers)}")

    def run(self, *layers, seed=0, **options):
        trial = self.trial(**options)
        return Outcome(list(minbert.train(self.fetch(*layers), seed, trial)), trial)


@pytest.fixture
def lab(tmp_path, tiny_bert):
    yield Lab(tmp_path, tiny_bert)
    shutil.rmtree(tmp_path)  # pytest would keep gigabytes of weights


@pytest.fixture(scope="session")
def tiny_files(tiny_bert):
    return pretrained.model_files(tiny_bert)


@pytest.fixture(scope="session")
def few_words(tmp_path_factory, tiny_files):
    """BERT-tiny with only its commonest words, since the others are most of its weights."""
    from safetensors.torch import load_file, save_file

    source, folder, size = tiny_files[0].parent, tmp_path_factory.mktemp("few_words"), 4500
    words = (source / "vocab.txt").read_text(encoding="utf-8").split("\n")
    (folder / "vocab.txt").write_text("\n".join(words[:size]), encoding="utf-8")
    config = pretrained.read_config(tiny_files) | {"vocab_size": size}
    (folder / "config.json").write_text(json.dumps(config))
    weights = load_file(source / "model.safetensors")
    kept = {name: w[:size].clone() for name, w in weights.items() if not name.startswith("cls.")}
    save_file(kept, folder / "model.safetensors", {"format": "pt"})
    return folder


@pytest.fixture
def quick_model(lab, few_words):
    """For tests that compare trials with each other, and need no good scores."""
    lab.base["model"] = str(few_words)


@pytest.fixture(scope="session")
def distilbert(tmp_path_factory, tiny_files):
    """A checkpoint of another architecture, with random weights and no pooler."""
    from transformers import AutoTokenizer, DistilBertConfig, DistilBertModel

    folder = tmp_path_factory.mktemp("distilbert")
    config = DistilBertConfig(dim=16, n_layers=2, n_heads=2, hidden_dim=32)
    DistilBertModel(config).save_pretrained(folder)
    AutoTokenizer.from_pretrained(tiny_files[0].parent).save_pretrained(folder)
    return folder
