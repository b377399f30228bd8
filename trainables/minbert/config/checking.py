"""Checking a written config, and the JSON Schema with which editors check one."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from trainables.contract import CheckedConfig, WrittenConfig
from trainables.data.declaration import check_task, task_schema
from trainables.errors import InputError, suggest
from trainables.keys import without_nulls
from trainables.minbert.config.settings import POSITIVES, STAGES, Lora, WrittenSettings
from trainables.validation import Declared, json_schema, validated


def check(config: WrittenConfig, folder: Path) -> CheckedConfig:
    """Return the config with every default filled in, and every path made absolute."""
    settings = validated(WrittenSettings, without_nulls(config), "setting", _advice)
    checked = settings.model_dump(exclude={name for name in STAGES if not getattr(settings, name)})
    if not checked.keys() & STAGES.keys():
        raise InputError(
            "Nothing would be trained. Add a stage: `frozen: {}` trains the heads alone, "
            "`finetune: {}` trains everything, and `contrastive: {}` trains the encoder."
        )
    model = _beside(folder, settings.model)
    if settings.model.startswith((".", "~")) or model.is_dir():
        checked["model"] = str(model)
    if settings.contrastive and settings.contrastive.positives not in POSITIVES:
        checked["contrastive"]["positives"] = str(_beside(folder, settings.contrastive.positives))
    checked["tasks"] = [check_task(task, folder) for task in settings.tasks]
    names = [task["name"] for task in checked["tasks"]]
    for name in (name for name in names if names.count(name) > 1):
        raise InputError(f'Two tasks are named "{name}". Rename one.', "tasks")
    _check_known(settings.task_weights, names, "task_weights")
    checked["task_weights"] = dict.fromkeys(names, 1.0) | settings.task_weights
    for stage in (stage for stage in STAGES if stage in checked):
        _check_known(checked[stage]["tasks"] or [], names, f"{stage}.tasks")
    return CheckedConfig(checked)


def _beside(folder: Path, path: str) -> Path:
    return (folder / Path(path).expanduser()).absolute()


def _advice(unknown: str) -> str:
    """Suggest the setting that an unknown dotted key may have meant."""
    stage, dot, key = unknown.rpartition(".")
    tables: dict[str, type[Declared]] = {f"{name}.": table for name, table in STAGES.items()}
    tables |= {"": WrittenSettings, "finetune.lora.": Lora}
    if homes := [f'"{home}{key}"' for home, table in tables.items() if key in table.model_fields]:
        return f"Did you mean {' or '.join(homes)}?"
    # Matched without the stage's name, which would make every key of the stage look near.
    known = tables.get(stage + dot, WrittenSettings).model_fields
    return suggest(key, known).replace('mean "', f'mean "{stage}{dot}')


def _check_known(names: Iterable[str], tasks: list[str], key: str) -> None:
    for name in (name for name in names if name not in tasks):
        message = f'"{key}" names "{name}", which is not in "tasks". {suggest(name, tasks)}'
        raise InputError(message, key)


def settings_schema() -> dict[str, Any]:
    schema = json_schema(WrittenSettings)
    schema["properties"]["tasks"]["anyOf"][0]["items"] = task_schema()
    for name, stage in STAGES.items():
        schema["properties"][name] = json_schema(stage) | {"type": ["object", "null"]}
    lora = json_schema(Lora) | {"type": ["object", "null"]}
    schema["properties"]["finetune"]["properties"]["lora"] = lora
    return schema
