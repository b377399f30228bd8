"""What a sweep will cost in time and disk, and what its data looks like."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from trainables.cache import Cache
from trainables.contract import CostEstimate, FetchedConfig
from trainables.data.labellings import labelling_of
from trainables.minbert.config import pretrained
from trainables.minbert.config.settings import Settings, parse
from trainables.minbert.features import shards
from trainables.minbert.features.texts import Text, load_tasks
from trainables.minbert.hardware import Hardware, advice_on_memory, claim
from trainables.minbert.model.pooling import POOLINGS
from trainables.minbert.training.timing import Stopwatch, count_tokens
from trainables.minbert.training.trial_model import TrialModel, place
from trainables.trial import Trial

FLOAT_BYTES = 4


def plan(configs: list[FetchedConfig], trial: Trial) -> CostEstimate:
    models = [parse(config) for config in configs]
    stopwatch = Stopwatch(Cache(trial.folder / "timing"))
    with advice_on_memory():
        hardware = [place(model, trial) for model in models]
        seconds = list(map(stopwatch.trial_seconds, models, hardware))
        jobs = shards.jobs(configs, any(each.device == "cuda" for each in hardware))
        costs = [_job_cost(job, stopwatch, trial) for job in jobs]
    sizes = [_saved_bytes(*pair, trial.shared) for pair in zip(models, hardware, strict=True)]
    return {
        "trial_seconds": [search for search, _ in seconds],
        "replicate_seconds": [replicate for _, replicate in seconds],
        "shared_seconds": sum(time for time, _ in costs),
        "shared_bytes": int(sum(size for _, size in costs)),
        "weights_bytes": [weights for weights, _ in sizes],
        "stage_bytes": [_stage_bytes(m, size[0]) for m, size in zip(models, sizes, strict=True)],
        "checkpoint_bytes": [checkpoint for _, checkpoint in sizes],
        "shared": list(_sharing(models, jobs, costs)),
        "data": _data(models),
    }


def _job_cost(job: shards.ShardJob, stopwatch: Stopwatch, trial: Trial) -> tuple[float, float]:
    """Estimate the seconds and bytes of a job's entries that the cache lacks."""
    encoding, texts = shards.Encoding(**job["encoding"]), job["texts"]
    hardware = claim(encoding.device, encoding.precision, trial)
    settled = replace(encoding, device=hardware.device, precision=hardware.precision)
    depths = [d for d in job["depths"] if not trial.shared.has(*settled.entry(texts, d))]
    if not depths:
        return 0.0, 0.0
    size = sum(_entry_bytes(encoding, texts, depth) for depth in depths)
    return stopwatch.pass_seconds(encoding, texts, depths, hardware), size


def _entry_bytes(encoding: shards.Encoding, texts: list[Text], depth: int) -> int:
    vectors = len(texts) * sum(not pooling.learned for pooling in POOLINGS.values())
    if depth != shards.POOLED:
        vectors = len(texts) + int(count_tokens(encoding, texts))
    return vectors * pretrained.hidden_size(encoding.model) * FLOAT_BYTES


def _stage_bytes(settings: Settings, weights: int) -> int:
    """Estimate what a contrastive stage adds to the cache: its encoder, and that one's output."""
    if not settings.contrastive:
        return 0
    return weights * (len(settings.stages) > 1) + sum(
        _entry_bytes(shards.Encoding.of(settings), texts, depth)
        for stage in settings.stages
        if (depth := shards.cached_depth(settings, stage)) is not None
        for texts in shards.cached_splits(settings, stage)
    )


def _saved_bytes(settings: Settings, hardware: Hardware, cache: Cache) -> tuple[int, int]:
    """Return the sizes of a trial's kept weights and of its checkpoint."""
    model = TrialModel(settings, load_tasks(settings), hardware, cache, 0)
    if settings.finetune and settings.finetune.lora:
        model.trainable_encoder(settings.finetune)  # which adds the adapter to its weights
    tensors = [tensor for module in model.weights().values() for tensor in module.values()]
    if settings.trains_pretrained_weights:
        tensors += model.encoder().parameters()
    weights = sum(tensor.nbytes for tensor in tensors)
    # Beside the weights lie the optimizer's two moments, and maybe an earlier, better epoch.
    return weights, weights * (3 + (settings.stages[-1].epochs > 1))


def _sharing(
    models: list[Settings], jobs: list[shards.ShardJob], costs: list[tuple[float, float]]
) -> Iterator[str]:
    if jobs:
        texts = sum(job["size"] for job in jobs)
        cached = sum(job["size"] for job, (_, size) in zip(jobs, costs, strict=True) if not size)
        yield f"One encoder pass over {texts:,} texts serves every trial; {cached:,} are cached."
    for name in dict.fromkeys(stage.name for model in models for stage in model.stages[:-1]):
        yield (
            f"The {name} stage is trained once for trials that agree on it and on the seed. "
            "The times count it in every trial."
        )


def _data(models: list[Settings]) -> list[dict[str, Any]]:
    rows = {
        (
            task.name,
            name,
            len(split),
            labelling_of(task.kind).describe(split.labels, task.classes),
        ): None
        for model in models
        for task in load_tasks(model)
        for name, split in (("train", task.train), ("val", task.val), ("heldout", task.heldout))
    }
    return [dict(zip(("task", "split", "rows", "labels"), row, strict=True)) for row in rows]
