"""Which settings conflict, which have no effect, and which split an arm into several models."""

from collections.abc import Sequence
from typing import Any

from trainables.contract import CheckedConfig
from trainables.data.kinds import KINDS
from trainables.errors import InputError
from trainables.keys import Config, is_within
from trainables.minbert.config.identity import SPEED_SETTINGS
from trainables.minbert.config.settings import (
    COSINE_LOSSES,
    POSITIVES,
    STAGES,
    Contrastive,
    Finetune,
    Frozen,
    Settings,
    Stage,
    Supervised,
    WrittenSettings,
    parse,
)

QUICK_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
QUICK_CAPS = {"max_train_rows": 128, "max_eval_rows": 128, "max_length": 64}
QUICK_EPOCHS = {"contrastive": 1, "frozen": 5, "finetune": 1}


def supervising(stages: Sequence[Stage], task: str) -> list[Supervised]:
    """Return the stages that train on this task's labels."""
    return [stage for stage in stages if isinstance(stage, Supervised) and task in stage.tasks]


def losses(stages: Sequence[Stage], task: str, default: str) -> list[str]:
    """Return the similarity losses that train a task. The last decides how it is predicted."""
    return [stage.similarity_loss for stage in supervising(stages, task)] or [default]


def _is_similarity(task: Config) -> bool:
    return KINDS[task["kind"]].compares_vectors


def uses_head(task: Config, loss: str) -> bool:
    return not _is_similarity(task) or loss not in COSINE_LOSSES


def check_combination(config: CheckedConfig) -> None:
    """Refuse settings of one model that cannot work together."""
    settings = parse(config)
    contrastive, finetune = settings.contrastive, settings.finetune
    if settings.folds and settings.val == "dev":
        raise InputError("Each fold cuts its own val, so remove `val: dev` or `folds`.", "folds")
    for task in settings.tasks if settings.pair_input == "joint" else []:
        for loss in losses(settings.stages, task["name"], settings.similarity_loss):
            if not uses_head(task, loss):
                raise InputError(
                    f"{loss} compares two vectors, and pair_input: joint gives one. "
                    "Use pair_input: separate, or the loss mse or cross_entropy.",
                    "pair_input",
                )
    if finetune and finetune.frozen_layers and settings.encoder != "minbert":
        raise InputError("frozen_layers needs encoder: minbert.", "finetune.frozen_layers")
    if contrastive and contrastive.positives == "labelled" and not _drawn(settings, contrastive):
        raise InputError(
            "positives: labelled needs a task of text pairs, such as quora or sts.",
            "contrastive.positives",
        )
    for stage in (contrastive, finetune if finetune and finetune.contrastive_weight else None):
        if stage and stage.batch_size < 2:
            raise InputError(
                "NT-Xent takes its negatives from the batch, so batch_size must be at least 2.",
                f"{stage.name}.batch_size",
            )


def _drawn(settings: Settings, stage: Stage) -> list[Config]:
    """Return the tasks from whose texts a stage draws its batches."""
    tasks = [task for task in settings.tasks if task["name"] in stage.tasks]
    if not isinstance(stage, Contrastive) or stage.positives == "dropout":
        return tasks
    return [task for task in tasks if task["pair"] and stage.positives == "labelled"]


def parts(config: CheckedConfig) -> dict[str, CheckedConfig]:
    """Split a config into one per task, per fold, or both. Return {} for a single model.

    Each fold has its own search, because one fold's val rows are another fold's scored rows.
    """
    tasks = {} if config["multitask"] else {t["name"]: _part(config, t) for t in config["tasks"]}
    if not config["folds"]:
        return tasks
    return {
        f"{name}/fold-{fold}".removeprefix("/"): CheckedConfig(part | {"fold": fold})
        for name, part in (tasks or {"": config}).items()
        for fold in range(1, config["folds"] + 1)
    }


def _part(config: CheckedConfig, task: Config) -> CheckedConfig:
    name = task["name"]
    stages = [stage.name for stage in parse(config).stages if name in stage.tasks]
    if not stages:
        raise InputError(
            f'With multitask: false, no stage would train the model of "{name}". '
            "Add it to a stage's tasks, or remove it.",
            "multitask",
        )
    part = {key: value for key, value in config.items() if key not in STAGES}
    part |= {stage: config[stage] | {"tasks": None} for stage in stages}
    return CheckedConfig(part | {"tasks": [task], "task_weights": {name: 1.0}, "multitask": True})


def unused(config: CheckedConfig) -> dict[str, str]:
    """Map each setting that has no effect to the reason."""
    models = [_unused_in_model(part) for part in parts(config).values() or [config]]
    return {
        key: why
        for model in models
        for key, why in model.items()
        if all(is_within(key, other) for other in models)
    }


def _unused_in_model(config: CheckedConfig) -> dict[str, str]:
    settings = parse(config)
    idle = {name: f"there is no {name} stage" for name in STAGES if name not in config}
    idle |= _unused_by_heads(config, settings)
    if not settings.trains_encoder:
        idle["encoder_dropout"] = "a frozen encoder runs without dropout"
    if (
        settings.device in ("cpu", "mps")
        or settings.encoder != "minbert"
        or not settings.trains_encoder
    ):
        idle |= dict.fromkeys(SPEED_SETTINGS, "no stage trains minBERT's own encoder on CUDA")
    if all(len(_drawn(settings, stage)) < 2 for stage in settings.stages):
        idle["task_sampling"] = "no stage trains on more than one task"
    # Adam ignores the scale of a gradient, so a weight counts only where tasks share parameters.
    sharing = [settings.finetune, settings.frozen if settings.pooling == "attention" else None]
    mixed = {task for stage in sharing if stage and len(stage.tasks) > 1 for task in stage.tasks}
    if not mixed:
        idle["task_weights"] = "no stage trains parameters that several tasks share"
    for name in (name for name in settings.task_weights if mixed and name not in mixed):
        idle[f"task_weights.{name}"] = f"no stage trains {name} beside another task"
    for stage in settings.stages:
        idle |= {f"{stage.name}.{k}": why for k, why in _unused_in_stage(settings, stage).items()}
    return idle


def _unused_by_heads(config: CheckedConfig, settings: Settings) -> dict[str, str]:
    tasks, stages, idle = settings.tasks, settings.stages, {}

    def has_head(task: Config) -> bool:
        own = losses(stages, task["name"], settings.similarity_loss)
        return any(uses_head(task, loss) for loss in own)

    def inherits_loss(task: Config) -> bool:
        trained = supervising(stages, task["name"])
        return not trained or any(not config[stage.name]["similarity_loss"] for stage in trained)

    similarities = list(filter(_is_similarity, tasks))
    if not any(task["pair"] for task in tasks):
        idle["pair_input"] = idle["features"] = "no task has pairs of texts"
    elif settings.pair_input == "joint":
        idle["features"] = "with pair_input: joint, a pair has only one vector"
    elif not any(task["pair"] and has_head(task) for task in tasks):
        idle["features"] = "the cosine losses use no head"
    if not any(supervising(stages, task["name"]) and has_head(task) for task in tasks):
        idle["dropout"] = "no stage trains a head"
    if not similarities:
        idle["similarity_loss"] = "there is no similarity task"
    elif not any(map(inherits_loss, similarities)):
        idle["similarity_loss"] = "every stage has its own similarity_loss"
    return idle


def _unused_in_stage(settings: Settings, stage: Stage) -> dict[str, str]:
    if isinstance(stage, Contrastive):
        return {} if stage.positives in POSITIVES else {"tasks": "it trains on a triplet file"}
    tasks, idle = _drawn(settings, stage), {}
    if not any(map(_is_similarity, tasks)):
        idle["similarity_loss"] = "this stage trains no similarity task"
    if isinstance(stage, Finetune) and not stage.contrastive_weight:
        idle["temperature"] = "finetune.contrastive_weight is 0"
    if isinstance(stage, Finetune) and not stage.lora:
        idle["lora"] = "there is no finetune.lora (`lora: {}` adds it)"
    if isinstance(stage, Frozen) and not any(uses_head(t, stage.similarity_loss) for t in tasks):
        if settings.pooling == "attention":
            return idle
        keys = Frozen.model_fields.keys() - {"tasks", "similarity_loss"}
        idle |= dict.fromkeys(sorted(keys), "a cosine of frozen vectors has nothing to train")
    return idle


def quick(config: CheckedConfig) -> dict[str, Any]:
    """Return the overrides for --quick, which leave minutes of work for a CPU."""
    trains_encoder = "contrastive" in config or "finetune" in config
    # Heads on cached features are cheap, so they can have more rows.
    caps = QUICK_CAPS if trains_encoder else QUICK_CAPS | {"max_train_rows": 512}
    overrides: dict[str, Any] = {key: min(config[key] or cap, cap) for key, cap in caps.items()}
    for stage in parse(config).stages:
        overrides[f"{stage.name}.epochs"] = min(stage.epochs, QUICK_EPOCHS[stage.name])
    # Only the default model is replaced: one that was asked for may be the point of the sweep.
    is_default = config["model"] == WrittenSettings.model_fields["model"].default
    if trains_encoder and is_default and config.get("finetune", {}).get("frozen_layers", 0) < 6:
        overrides["model"] = QUICK_MODEL
    return overrides
