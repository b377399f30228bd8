"""Every setting of the trainable: its values, its default and its meaning."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainables.data.declaration import check_task
from trainables.errors import InputError, suggest
from trainables.minbert.config.values import (
    ByTask,
    Choice,
    Flag,
    ListOf,
    NameOrMapping,
    Number,
    Text,
    Values,
    refuse,
)
from trainables.minbert.training.schedules import SCHEDULES
from trainables.minbert.training.task_sampling import TASK_SAMPLINGS

Config = dict[str, Any]

# The functions behind these names need torch. A test holds their tables to these lists.
POOLINGS = ("mean", "pooler", "cls", "max", "first_last", "attention")
PAIR_FEATURES = ("u", "v", "absdiff", "product", "cosine")
COSINE_LOSSES = ("cosine_mse", "cosine_embedding")  # these use no head
SIMILARITY_LOSSES = ("mse", "cross_entropy", *COSINE_LOSSES)
POSITIVES = ("dropout", "labelled")  # any other value names a triplet file

COUNT = Number(1, 10**9, whole=True)
RATE = Number(0, 1, below=True)
POSITIVE = Number(0, above=True)


@dataclass(frozen=True)
class Setting:
    values: Values
    default: Any  # None: the setting is optional
    meaning: str


SETTINGS = {
    "model": Setting(Text(), "google-bert/bert-base-uncased", "A hub name or a folder."),
    "encoder": Setting(
        Choice(("minbert", "huggingface")), "minbert", "Whose code runs the checkpoint."
    ),
    "tasks": Setting(
        ListOf(NameOrMapping()), ["sst", "quora", "sts"], "Built-in names, or your own tasks."
    ),
    "val": Setting(
        Choice(("split", "dev")), "split", "dev chooses and reports on the same dev file."
    ),
    "max_train_rows": Setting(COUNT, None, "A cap per task, and on a triplet file."),
    "max_eval_rows": Setting(Number(2, 10**9, whole=True), None, "A cap on val and heldout each."),
    "max_length": Setting(
        Number(8, 10**6, whole=True), None, "Tokens per sequence; by default the model's limit."
    ),
    "pooling": Setting(Choice(POOLINGS), "mean", "How token states become one vector."),
    "features": Setting(
        ListOf(Choice(PAIR_FEATURES)), list(PAIR_FEATURES[:4]), "What a pair's head sees."
    ),
    "pair_input": Setting(
        Choice(("separate", "joint")), "separate", "Encode each text, or both as one sequence."
    ),
    "dropout": Setting(RATE, 0.1, "Dropout before the heads."),
    "encoder_dropout": Setting(RATE, 0.1, "Dropout inside the encoder, while it is trained."),
    "similarity_loss": Setting(Choice(SIMILARITY_LOSSES), "mse", "The loss of similarity tasks."),
    "task_sampling": Setting(
        Choice(TASK_SAMPLINGS), "proportional", "How batches are shared among tasks."
    ),
    "task_weights": Setting(ByTask(POSITIVE), {}, "A factor on each task's loss; 1 by default."),
    "multitask": Setting(Flag(), True, "false trains and tunes one model per task."),
    "device": Setting(Choice(("auto", "cpu", "cuda", "mps")), "auto", "Where a trial runs."),
    "precision": Setting(
        Choice(("auto", "fp32", "bf16", "fp16")), "auto", "The encoder's matrix products."
    ),
}


def _stage(epochs: int, lr: float, batch: int, warmup: float, clip: float) -> dict[str, Setting]:
    return {
        "epochs": Setting(Number(1, 10_000, whole=True), epochs, "Passes over the training rows."),
        "lr": Setting(POSITIVE, lr, "The peak learning rate."),
        "batch_size": Setting(COUNT, batch, "Rows per batch, all from one task."),
        "accumulation": Setting(COUNT, 1, "Batches per optimizer step."),
        "weight_decay": Setting(Number(0), 0.01, "Decoupled decay of weight matrices."),
        "max_grad_norm": Setting(Number(0), clip, "Gradients are clipped to this; 0 is off."),
        "schedule": Setting(Choice(SCHEDULES), "linear", "The decay after the warmup."),
        "warmup": Setting(RATE, warmup, "The share of the steps over which the rate rises."),
        "tasks": Setting(ListOf(Text()), None, "The tasks that it trains on; by default all."),
    }


_OWN_LOSS = Setting(Choice(SIMILARITY_LOSSES), None, "Overrides similarity_loss in this stage.")
_TEMPERATURE = Setting(POSITIVE, 0.05, "The temperature of NT-Xent.")

# In the order in which they run.
STAGES = {
    "contrastive": {
        **_stage(epochs=1, lr=3e-5, batch=64, warmup=0.1, clip=1.0),
        "temperature": _TEMPERATURE,
        "positives": Setting(Text(), "dropout", "dropout, labelled, or a triplet file."),
        "projection_dropout": Setting(RATE, 0.3, "Dropout after the projection head."),
    },
    "frozen": {
        **_stage(epochs=10, lr=1e-3, batch=64, warmup=0.0, clip=0.0),
        "similarity_loss": _OWN_LOSS,
    },
    "finetune": {
        **_stage(epochs=3, lr=2e-5, batch=32, warmup=0.1, clip=1.0),
        "similarity_loss": _OWN_LOSS,
        "contrastive_weight": Setting(Number(0), 0.0, "The weight of NT-Xent as an added loss."),
        "temperature": _TEMPERATURE,
        "frozen_layers": Setting(
            Number(0, 1000, whole=True), 0, "Lowest layers that stay fixed, with the embeddings."
        ),
    },
}


@dataclass(frozen=True)
class Stage:
    name: str
    epochs: int
    lr: float
    batch_size: int
    accumulation: int
    weight_decay: float
    max_grad_norm: float
    schedule: str
    warmup: float
    tasks: tuple[str, ...]
    similarity_loss: str
    temperature: float = 0.0
    positives: str | Path = "dropout"
    projection_dropout: float = 0.0
    contrastive_weight: float = 0.0
    frozen_layers: int = 0


@dataclass(frozen=True)
class Settings:
    """A fetched config, as the training code reads it."""

    model: list[Path]
    encoder: str
    tasks: list[Config]
    val: str
    max_train_rows: int | None
    max_eval_rows: int | None
    max_length: int
    pooling: str
    features: list[str]
    pair_input: str
    dropout: float
    encoder_dropout: float
    similarity_loss: str
    task_sampling: str
    task_weights: dict[str, float]
    multitask: bool
    device: str
    precision: str
    stages: tuple[Stage, ...] = ()


def parse(fetched: Config) -> Settings:
    return Settings(**{key: fetched[key] for key in SETTINGS}, stages=parse_stages(fetched))


def parse_stages(checked: Config) -> tuple[Stage, ...]:
    def parse_stage(name: str, own: Config) -> Stage:
        inherited = {
            "tasks": tuple(
                task for task in task_names(checked) if task in (own["tasks"] or [task])
            ),
            "similarity_loss": own.get("similarity_loss") or checked["similarity_loss"],
        }
        return Stage(name, **own | inherited)

    return tuple(parse_stage(name, checked[name]) for name in STAGES if name in checked)


def task_names(checked: Config) -> list[str]:
    return [task["name"] for task in checked["tasks"]]


def check(config: Config, folder: Path) -> Config:
    """The config with every default filled in, and every path made absolute."""
    general = {key: value for key, value in config.items() if key not in STAGES}
    checked = _check_table(general, SETTINGS, "")
    checked["model"] = _locate_model(checked["model"], folder)
    checked["tasks"] = [check_task(task, folder) for task in checked["tasks"]]
    names = task_names(checked)
    _check_task_names(names)
    _check_known(checked["task_weights"], names, "task_weights")
    checked["task_weights"] = dict.fromkeys(names, 1.0) | checked["task_weights"]
    for name in STAGES:
        if config.get(name) is not None:
            checked[name] = _check_stage(name, config[name], names, folder)
    if not checked.keys() & STAGES.keys():
        raise InputError(
            "Nothing would be trained. Add a stage: `frozen: {}` trains the heads alone, "
            "`finetune: {}` trains everything, and `contrastive: {}` trains the encoder."
        )
    return checked


def _check_table(config: Config, table: dict[str, Setting], prefix: str) -> Config:
    for key in config:
        if key not in table:
            raise InputError(
                f'unknown setting "{prefix}{key}". {_advice(str(key), prefix)}', f"{prefix}{key}"
            )
    checked = {}
    for key, setting in table.items():
        value = setting.default if config.get(key) is None else config[key]
        checked[key] = None if value is None else setting.values.check(value, prefix + key)
    return checked


def _advice(key: str, prefix: str) -> str:
    homes = [f'"{name}.{key}"' for name, table in STAGES.items() if key in table]
    homes += [f'"{key}"'] if key in SETTINGS else []
    if homes:
        return f"Did you mean {' or '.join(homes)}?"
    known = STAGES[prefix[:-1]] if prefix else [*SETTINGS, *STAGES]
    # Matched without the prefix, which would make every key of the stage look near.
    return suggest(key, known).replace('mean "', f'mean "{prefix}')


def _check_stage(name: str, config: Any, tasks: list[str], folder: Path) -> Config:
    if not isinstance(config, dict):
        raise refuse(name, "a mapping of settings ({} for the defaults, null for none)", config)
    stage = _check_table(config, STAGES[name], f"{name}.")
    _check_known(stage["tasks"] or [], tasks, f"{name}.tasks")
    if stage.get("positives", "dropout") not in POSITIVES:
        stage["positives"] = str((folder / Path(stage["positives"]).expanduser()).absolute())
    return stage


def _check_known(names: Any, tasks: list[str], key: str) -> None:
    for name in names:
        if name not in tasks:
            message = f'"{key}" names "{name}", which is not in "tasks". {suggest(name, tasks)}'
            raise InputError(message, key)


def _check_task_names(names: list[str]) -> None:
    for name in names:
        if names.count(name) > 1:
            raise InputError(f'Two tasks are named "{name}". Rename one.', "tasks")


def _locate_model(model: str, folder: Path) -> str:
    path = folder / Path(model).expanduser()
    is_local = model.startswith((".", "~")) or path.is_dir()
    return str(path.absolute()) if is_local else model


def settings_schema() -> dict[str, Any]:
    """The JSON Schema of a config."""
    schema = _table_schema(SETTINGS)
    for name, table in STAGES.items():
        schema["properties"][name] = _table_schema(table) | {"type": ["object", "null"]}
    return schema


def _table_schema(table: dict[str, Setting]) -> dict[str, Any]:
    properties = {
        key: {
            "anyOf": [setting.values.schema(), {"type": "null"}],
            "default": setting.default,
            "description": setting.meaning,
        }
        for key, setting in table.items()
    }
    return {"type": "object", "properties": properties, "additionalProperties": False}
