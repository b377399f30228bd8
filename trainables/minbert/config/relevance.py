"""How the settings of a checked config bear on each other."""

from collections.abc import Sequence
from typing import Any

from trainables.errors import InputError
from trainables.minbert.config.settings import (
    COSINE_LOSSES,
    POSITIVES,
    SETTINGS,
    STAGES,
    Config,
    Stage,
    parse_stages,
    task_names,
)

QUICK_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
QUICK_CAPS = {"max_train_rows": 128, "max_eval_rows": 128, "max_length": 64}
QUICK_EPOCHS = {"contrastive": 1, "frozen": 5, "finetune": 1}


def supervising(stages: Sequence[Stage], task: str) -> list[Stage]:
    """The stages that train on this task's labels."""
    return [stage for stage in stages if stage.name != "contrastive" and task in stage.tasks]


def last_loss(stages: Sequence[Stage], task: str, default: str) -> str:
    """The similarity loss that last trained a task, which decides how it is predicted."""
    trained = supervising(stages, task)
    return trained[-1].similarity_loss if trained else default


def uses_head(task: Config, loss: str) -> bool:
    return task["kind"] == "classification" or loss not in COSINE_LOSSES


def check_combination(config: Config) -> None:
    """Refuse settings of one model that cannot work together."""
    stages = parse_stages(config)
    for task in config["tasks"]:
        cosines = [loss for loss in _losses(config, stages, task) if not uses_head(task, loss)]
        if cosines and config["pair_input"] == "joint":
            raise InputError(
                f"{cosines[0]} compares two vectors, and pair_input: joint gives one. "
                "Use pair_input: separate, or the loss mse or cross_entropy.",
                "pair_input",
            )
    for stage in stages:
        if stage.frozen_layers and config["encoder"] != "minbert":
            raise InputError("frozen_layers needs encoder: minbert.", "finetune.frozen_layers")
        if stage.positives == "labelled" and not _contrasted(config, stage):
            raise InputError(
                "positives: labelled needs a task of text pairs, such as quora or sts.",
                "contrastive.positives",
            )
        if stage.batch_size < 2 and (stage.name == "contrastive" or stage.contrastive_weight):
            raise InputError(
                "NT-Xent takes its negatives from the batch, so batch_size must be at least 2.",
                f"{stage.name}.batch_size",
            )


def _losses(config: Config, stages: Sequence[Stage], task: Config) -> list[str]:
    trained = supervising(stages, task["name"])
    return [stage.similarity_loss for stage in trained] or [config["similarity_loss"]]


def _tasks_of(config: Config, stage: Stage) -> list[Config]:
    return [task for task in config["tasks"] if task["name"] in stage.tasks]


def _contrasted(config: Config, stage: Stage) -> list[Config]:
    """The tasks whose texts a stage draws its batches from."""
    if stage.positives not in POSITIVES:
        return []
    return [t for t in _tasks_of(config, stage) if t["pair"] or stage.positives != "labelled"]


def parts(checked: Config) -> dict[str, Config]:
    if checked["multitask"]:
        return {}
    return {task["name"]: _part(checked, task) for task in checked["tasks"]}


def _part(checked: Config, task: Config) -> Config:
    name = task["name"]
    stages = [stage.name for stage in parse_stages(checked) if name in stage.tasks]
    if not stages:
        raise InputError(
            f'With multitask: false, no stage would train the model of "{name}". '
            "Add it to a stage's tasks, or remove it.",
            "multitask",
        )
    return {
        **{key: value for key, value in checked.items() if key not in STAGES},
        **{stage: checked[stage] | {"tasks": None} for stage in stages},
        "tasks": [task],
        "task_weights": {name: 1.0},
        "multitask": True,
    }


def unused(checked: Config) -> dict[str, str]:
    """Each setting that has no effect, and why."""
    if checked["multitask"]:
        return _unused_in_model(checked)
    models = [_unused_in_model(part) for part in parts(checked).values()]
    idle = {
        key: why
        for model in models
        for key, why in model.items()
        if all(key in other or key.partition(".")[0] in other for other in models)
    }
    return idle | _unused_weights(checked, set())


def _unused_in_model(config: Config) -> dict[str, str]:
    stages = parse_stages(config)
    supervised = [stage for stage in stages if stage.name != "contrastive"]
    idle = {name: f"there is no {name} stage" for name in STAGES if name not in config}
    idle |= _unused_by_heads(config, stages)
    if [stage.name for stage in stages] == ["frozen"]:
        idle["encoder_dropout"] = "a frozen encoder runs without dropout"
    if all(len(_contrasted(config, stage)) < 2 for stage in stages):
        idle["task_sampling"] = "no stage trains on more than one task"
    # Adam ignores the scale of a gradient, so a weight counts only where tasks share parameters.
    sharing = [s for s in supervised if s.name != "frozen" or config["pooling"] == "attention"]
    mixed = {task for stage in sharing if len(stage.tasks) > 1 for task in stage.tasks}
    idle |= _unused_weights(config, mixed)
    for stage in stages:
        idle |= {f"{stage.name}.{key}": why for key, why in _unused_in_stage(config, stage).items()}
    return idle


def _unused_weights(config: Config, mixed: set[str]) -> dict[str, str]:
    if not mixed:
        return {"task_weights": "no stage trains parameters that several tasks share"}
    alone = [name for name in task_names(config) if name not in mixed]
    return {f"task_weights.{name}": f"no stage trains {name} beside another task" for name in alone}


def _unused_by_heads(config: Config, stages: Sequence[Stage]) -> dict[str, str]:
    def has_head(task: Config) -> bool:
        return any(uses_head(task, loss) for loss in _losses(config, stages, task))

    def inherits_loss(task: Config) -> bool:
        trained = supervising(stages, task["name"])
        return not trained or any(not config[stage.name]["similarity_loss"] for stage in trained)

    tasks, idle = config["tasks"], {}
    similarities = [task for task in tasks if task["kind"] == "similarity"]
    if not any(task["pair"] for task in tasks):
        idle["pair_input"] = idle["features"] = "no task has pairs of texts"
    elif config["pair_input"] == "joint":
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


def _unused_in_stage(config: Config, stage: Stage) -> dict[str, str]:
    tasks, idle = _tasks_of(config, stage), {}
    if stage.name == "contrastive":
        return {} if stage.positives in POSITIVES else {"tasks": "it trains on a triplet file"}
    if all(task["kind"] != "similarity" for task in tasks):
        idle["similarity_loss"] = "this stage trains no similarity task"
    if stage.name == "finetune" and not stage.contrastive_weight:
        idle["temperature"] = "finetune.contrastive_weight is 0"
    has_heads = any(uses_head(task, stage.similarity_loss) for task in tasks)
    if stage.name == "frozen" and not has_heads and config["pooling"] != "attention":
        keys = STAGES["frozen"].keys() - {"tasks", "similarity_loss"}
        idle |= dict.fromkeys(sorted(keys), "a cosine of frozen vectors has nothing to train")
    return idle


def quick(checked: Config) -> dict[str, Any]:
    """Overrides that leave minutes of work for a CPU."""
    trains_encoder = "contrastive" in checked or "finetune" in checked
    # Heads on cached features are cheap, so they can have more rows.
    caps = QUICK_CAPS if trains_encoder else QUICK_CAPS | {"max_train_rows": 512}
    overrides: dict[str, Any] = {key: min(checked[key] or cap, cap) for key, cap in caps.items()}
    for stage in parse_stages(checked):
        overrides[f"{stage.name}.epochs"] = min(stage.epochs, QUICK_EPOCHS[stage.name])
    # Only the default gives way: a model that was asked for may be the point of the sweep.
    is_default = checked["model"] == SETTINGS["model"].default
    if trains_encoder and is_default and checked.get("finetune", {}).get("frozen_layers", 0) < 6:
        overrides["model"] = QUICK_MODEL
    return overrides
