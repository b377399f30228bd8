"""The rows that every side works on, and the least arithmetic that they need."""

import time
from pathlib import Path
from typing import Any

from trainables import minbert
from trainables.contract import FetchedConfig, WrittenConfig
from trainables.keys import Config
from trainables.minbert.config import pretrained
from trainables.minbert.config.settings import Settings, parse
from trainables.minbert.features import shards


def fetch(config: Config, data_dir: str | None) -> FetchedConfig:
    checked = minbert.train_check(WrittenConfig(config), Path.cwd())
    return minbert.train_fetch(checked, Path(data_dir) if data_dir else None, False)


def settings_of(config: Config, data_dir: str | None) -> Settings:
    return parse(fetch(config, data_dir))


def pass_flops(config: Config, data_dir: str | None) -> float:
    """The matrix products of one encoder pass over each distinct text, without padding."""
    from trainables.minbert.features.tokens import tokenize

    settings = settings_of(config, data_dir)
    shape = pretrained.read_config(settings.model)
    hidden, inner = shape["hidden_size"], shape["intermediate_size"]
    flops = 0.0
    for texts in shards.cached_splits(settings, settings.stages[0]):
        lengths = tokenize(settings.model, texts, settings.max_length).lengths.astype(float)
        flops += (lengths * (8 * hidden**2 + 4 * hidden * inner + 4 * hidden * lengths)).sum()
    return float(flops * shape["num_hidden_layers"])


def product_flops(precision: str, cpus: int) -> float:
    """Per second, of a bare product in the shape of bert-base's largest."""
    import torch

    from trainables.minbert.hardware import DTYPES

    torch.set_num_threads(cpus)
    states, weight = (torch.randn(rows, 768).to(DTYPES[precision]) for rows in (2048, 3072))
    times = []
    for _ in range(60):
        start = time.perf_counter()
        torch.nn.functional.linear(states, weight)
        times.append(time.perf_counter() - start)
    return 2 * 2048 * 768 * 3072 / sorted(times)[len(times) // 2]


def propose(trial: Any, search: dict[str, Any]) -> dict[str, float]:
    """Draw from a spec's `search` ranges with an Optuna trial."""
    return {
        key: trial.suggest_float(key, *bounds, log=kind == "loguniform")
        for key, space in search.items()
        for kind, bounds in space.items()
    }
