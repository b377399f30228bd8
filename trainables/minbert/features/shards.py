"""How a frozen encoder's work is cut into shards, one cache entry each. Needs no torch."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainables.contract import FetchedConfig, Job
from trainables.digests import digest
from trainables.minbert.config import pretrained
from trainables.minbert.config.settings import Finetune, Frozen, Settings, Stage, may_be_cuda, parse
from trainables.minbert.features.texts import Text, distinct, load_tasks

CACHE_REVISION = 2  # in every cache key; raise it when what an entry holds would change
SHARD_CHARACTERS = 24_000  # about 5,000 tokens: seconds of bert-base on one core
GPU_SHARD_CHARACTERS = 8 * SHARD_CHARACTERS  # a batch that fills a GPU
JOB_GPU_SHARE = 0.25  # tokenizing and writing leave a GPU mostly idle
POOLED = 0  # in place of a depth: the entry of pooled vectors, not of a layer's token states


@dataclass(frozen=True)
class Encoding:
    """Everything but the texts that decides a frozen encoder's output."""

    model: list[Path]
    encoder: str
    max_length: int
    device: str
    precision: str
    trained: str | None = None  # a hash of the weights, once a stage has changed them

    @classmethod
    def of(cls, settings: Settings) -> "Encoding":
        """Take the encoding from the settings. A worker later resolves any "auto" in it."""
        return cls(
            settings.model,
            settings.encoder,
            settings.max_length,
            settings.device,
            settings.precision,
        )

    def entry(self, texts: list[Text], depth: int) -> tuple[str, dict[str, Any]]:
        """Return the kind and the key of a shard in the cache."""
        key = {"revision": CACHE_REVISION, **vars(self), "texts": texts, "depth": depth}
        return "vectors" if depth == POOLED else "states", key


class ShardJob(Job):
    """One pass of a frozen encoder over a shard, which writes an entry for each depth."""

    encoding: dict[str, Any]  # the fields of an Encoding
    texts: list[Text]
    depths: list[int]


def characters(text: Text) -> int:
    """Count a text's characters as a stand-in for its tokens, plus 10 for the special ones."""
    return sum(map(len, text)) + 10


def cut_shards(texts: list[Text], on_gpu: bool) -> Iterator[list[Text]]:
    """Cut texts into consecutive shards, so that a longer list begins with the same shards."""
    start = size = 0
    for end, text in enumerate(texts, 1):
        size += characters(text)
        if size >= (GPU_SHARD_CHARACTERS if on_gpu else SHARD_CHARACTERS) or end == len(texts):
            yield texts[start:end]
            start, size = end, 0


def cached_depth(settings: Settings, stage: Stage) -> int | None:
    """Return the layer whose states a stage reads from the cache, `POOLED`, or None."""
    if not isinstance(stage, Frozen):
        return stage.frozen_layers or None if isinstance(stage, Finetune) else None
    return pretrained.layer_count(settings.model) if settings.pooling == "attention" else POOLED


def cached_splits(settings: Settings, stage: Stage) -> Iterator[list[Text]]:
    """Yield the distinct texts of each split that a stage reads."""
    for task in load_tasks(settings):
        splits = [task.train] if task.name in stage.tasks else []
        splits += [task.val, task.heldout] if stage is settings.stages[-1] else [task.val]
        for columns in task.pool or [split.texts for split in splits]:
            yield distinct(columns, settings.pair_input == "joint").texts


def jobs(configs: list[FetchedConfig], has_gpus: bool = False) -> list[ShardJob]:
    """Return one job per shard, which writes in one pass all that any config reads of it."""
    found: dict[str, ShardJob] = {}
    for settings in map(parse, configs):
        if settings.contrastive:
            continue  # its encoder does not exist yet
        encoding = vars(Encoding.of(settings))
        name, on_gpu = digest(encoding), has_gpus and may_be_cuda(settings.device)
        for stage in settings.stages:
            if (depth := cached_depth(settings, stage)) is None:
                continue
            for split in cached_splits(settings, stage):
                for texts in cut_shards(split, on_gpu):
                    fresh = ShardJob(encoding=encoding, texts=texts, depths=[], size=len(texts))
                    job = found.setdefault(digest([name, texts]), fresh)
                    job["gpu"] = JOB_GPU_SHARE if on_gpu else 0.0
                    job["depths"] = sorted({*job["depths"], depth})
    # The small shards go last, to fill the time in which other workers finish their large ones.
    return sorted(found.values(), key=lambda job: -sum(map(characters, job["texts"])))
