"""The built-in trainable: BERT with a head per task, trained in up to three stages.

trainables/contract.py describes each function here. Everything heavy is imported late, so that
a spec is checked without torch or pandas.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainables.contract import CheckedConfig, CostEstimate, FetchedConfig, Mode, WrittenConfig
from trainables.data.kinds import ERRORS
from trainables.minbert.config import checking, identity, relevance, settings
from trainables.minbert.config.checking import settings_schema as settings_schema
from trainables.trial import Trial

if TYPE_CHECKING:
    from trainables import minbert
    from trainables.hooks import TrainableModule
    from trainables.minbert.features.shards import ShardJob

    _checked_by_mypy: TrainableModule[ShardJob] = minbert

train_identity = identity.distinguishing
train_parts = relevance.parts
train_quick = relevance.quick
train_unused = relevance.unused


def train(config: FetchedConfig, seed: int, trial: Trial) -> Iterator[dict[str, Any]]:
    from trainables.minbert.training import stages

    yield from stages.run_trial(config, seed, trial)


def train_check(config: WrittenConfig, folder: Path) -> CheckedConfig:
    checked = checking.check(config, folder)
    for model in relevance.parts(checked).values() or [checked]:
        relevance.check_combination(model)
    return checked


def train_metrics(config: CheckedConfig) -> list[str]:
    return ["overall", *(task["name"] for task in config["tasks"])]


def train_modes(config: CheckedConfig) -> dict[str, Mode]:
    errors = [task["name"] for task in config["tasks"] if task["metric"] in ERRORS]
    return {name: "min" if name in errors else "max" for name in train_metrics(config)}


def train_gpu_share(config: FetchedConfig) -> float:
    from trainables.minbert import needs

    return needs.gpu_share(settings.parse(config))


def train_gpu_memory(config: FetchedConfig) -> int:
    from trainables.minbert import needs

    return needs.gpu_memory(settings.parse(config))


def train_most_gpus() -> int:
    return 1


def train_fetch(config: CheckedConfig, data_dir: Path | None, sample: bool) -> FetchedConfig:
    from trainables.minbert import fetching

    return fetching.fetch(config, data_dir, sample)


def train_revision() -> int:
    return identity.REVISION


def train_memory(config: CheckedConfig) -> int:
    """Return enough bytes to fine-tune bert-base, or else to run it."""
    return 3 * 2**30 if settings.parse(config).trains_encoder else 3 * 2**29


def train_jobs(configs: list[FetchedConfig]) -> list["ShardJob"]:
    from trainables.minbert.features import shards

    return shards.jobs(configs)


def train_gpu_jobs(configs: list[FetchedConfig]) -> list["ShardJob"]:
    from trainables.minbert.features import shards

    return shards.jobs(configs, has_gpus=True)


def train_prepare(job: "ShardJob", trial: Trial) -> None:
    from trainables.minbert.features import encoder_pass

    encoder_pass.run_job(job, trial)


def train_shared_stages(config: FetchedConfig) -> Mapping[str, object]:
    return identity.shared_stages(settings.parse(config))


def train_plan(configs: list[FetchedConfig], trial: Trial) -> CostEstimate:
    from trainables.minbert.training import cost

    return cost.plan(configs, trial)


def train_paths() -> tuple[str, ...]:
    return ("model", "positives", "train", "dev", "test")
