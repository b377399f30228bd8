"""The built-in trainable: BERT with a head per task, trained in up to three stages.

Everything heavy is imported late, so that a spec is checked without torch or pandas.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from trainables.minbert.config import identity, relevance, settings
from trainables.minbert.config.settings import Config, settings_schema
from trainables.trial import Trial

__all__ = ["settings_schema", "train"]


def train(config: Config, seed: int, trial: Trial) -> Iterator[dict[str, Any]]:
    from trainables.minbert.training import stages

    yield from stages.run_trial(config, seed, trial)


def train_check(config: Config, folder: Path) -> Config:
    checked = settings.check(config, folder)
    for model in relevance.parts(checked).values() or [checked]:
        relevance.check_combination(model)
    return checked


def train_unused(checked: Config) -> dict[str, str]:
    return relevance.unused(checked)


def train_parts(checked: Config) -> dict[str, Config]:
    return relevance.parts(checked)


def train_metrics(checked: Config) -> list[str]:
    return ["overall", *(task["name"] for task in checked["tasks"])]


def train_quick(checked: Config) -> dict[str, Any]:
    return relevance.quick(checked)


def train_gpu_share(checked: Config) -> float:
    if checked["device"] in ("cpu", "mps"):
        return 0
    return 1 if "contrastive" in checked or "finetune" in checked else 0.25


def train_fetch(checked: Config, data_dir: Path | None, sample: bool) -> Config:
    from trainables.minbert.config import fetching

    return fetching.fetch(checked, data_dir, sample)


def train_identity(fixed: Mapping[str, Any]) -> dict[str, Any]:
    return identity.distinguishing(fixed)


def train_revision() -> int:
    return identity.REVISION


def train_memory(checked: Config) -> int:
    return 3 * 2**30  # enough to fine-tune bert-base


def train_jobs(fetched_configs: list[Config]) -> list[dict[str, Any]]:
    from trainables.minbert.features import shards

    return shards.jobs(fetched_configs)


def train_prepare(job: dict[str, Any], trial: Trial) -> None:
    from trainables.minbert.features import encoder_pass

    encoder_pass.run_job(job, trial)


def train_plan(fetched_configs: list[Config], trial: Trial) -> dict[str, Any]:
    from trainables.minbert.training import cost

    return cost.plan(fetched_configs, trial)


def train_paths() -> tuple[str, ...]:
    return ("model", "positives", "train", "dev", "test")
