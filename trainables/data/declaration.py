"""A task as a spec declares it. Nothing heavy is imported here, so mistakes show at once."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from trainables.data.cells import clean
from trainables.data.course import BUILT_IN
from trainables.data.kinds import KINDS, METRICS
from trainables.data.options import MAX_CLASSES, MAX_LABELS, Options, Position, check_options
from trainables.errors import InputError, suggest
from trainables.validation import Flag, Name, json_schema, must_be, one_of, validated

FILES = ("train", "dev", "test")
NAME = re.compile(r"\w[\w-]{0,63}")  # it becomes part of column names and of MLflow's keys
RESERVED_NAMES = ("overall", "loss")
BUILT_IN_KEYS = ("name", "kind", "pair", "metric", "class_weight")  # a built-in task takes these
KIND_KEYS = tuple(dict.fromkeys(key for kind in KINDS.values() for key in kind.keys))

A_COLUMN = "a column's name, or its position counted from 1"
A_TASK_NAME = "a word of up to 64 letters, digits, _ and -, other than overall and loss"
TaskName = Annotated[
    str, must_be(A_TASK_NAME, lambda x: NAME.fullmatch(x) and x not in RESERVED_NAMES)
]
OneColumn = Annotated[Position | Name, must_be(A_COLUMN)]
TextColumns = Annotated[
    OneColumn | Annotated[list[OneColumn], Field(min_length=1, max_length=2)],
    must_be(f"{A_COLUMN}, or [left, right] for pairs"),
]
LabelColumns = Annotated[
    OneColumn | Annotated[list[OneColumn], Field(min_length=2, max_length=MAX_LABELS)],
    must_be(f"{A_COLUMN}, or a list of 2 to {MAX_LABELS:,} such for a multilabel task"),
]
Separator = Annotated[str, must_be("one character, in quotes", lambda mark: len(mark) == 1)]
File = Annotated[Name | Annotated[Path, Field(strict=True)], must_be("the path of one file")]


class TaskDeclaration(Options):
    """Every key of a task. A checked task holds a key only if it was written or derived."""

    name: TaskName | None = Field(None, description="Names the task's column in the table.")
    kind: Annotated[str, one_of(KINDS)] = "classification"
    train: File | None = Field(None, description="The file to train on, relative to the spec.")
    dev: File | None = Field(None, description="Val if the test file has labels, else heldout.")
    test: File | None = Field(None, description="Heldout, if it has labels.")
    text: TextColumns | None = Field(None, description="One column or two: names, or positions.")
    label: LabelColumns | None = Field(None, description="A column, or a 0/1 column per label.")
    separator: Separator | None = Field(None, description="What joins the labels in one cell.")
    group: OneColumn | None = Field(None, description="Rows with one value here are not split up.")
    classes: list[Any] | None = Field(None, description="Every class; by default, train's.")
    metric: Annotated[str, one_of(METRICS)] | None = None
    class_weight: Literal["balanced"] | None = None
    pair: Flag = Field(False, description="Follows from `text`.")


def task_schema() -> dict[str, Any]:
    """Return the JSON Schema of one entry of `tasks`."""
    names, own = {"enum": list(BUILT_IN)}, json_schema(TaskDeclaration)
    built_in = {key: own["properties"][key] for key in BUILT_IN_KEYS} | {"name": names}
    return {
        "anyOf": [
            names,
            own | {"properties": built_in, "required": ["name"]},
            own | {"required": ["name", "train", "text", "label"]},
        ]
    }


def check_task(value: object, folder: Path) -> dict[str, Any]:
    """Check a built-in name or a mapping, and fill in its defaults. Paths start at `folder`."""
    given = {"name": value} if isinstance(value, str) else value
    if not isinstance(given, dict):
        raise InputError(f"a task is a built-in name or a mapping, not {value!r}.", key="tasks")
    task = {key: item for key, item in given.items() if item is not None}
    try:
        return _complete(task, folder)
    except InputError as error:
        name = f'task "{task["name"]}"' if "name" in task else "a task"
        raise InputError(f"{name}: {error}", key="tasks") from None


def _complete(task: dict[str, Any], folder: Path) -> dict[str, Any]:
    declared = validated(TaskDeclaration, task, "key")
    own = any(key not in BUILT_IN_KEYS for key in task)
    fixed = _own_task(task, declared.kind, folder) if own else _built_in_task(task)
    for key in ("kind", "pair"):
        if task.get(key, fixed[key]) != fixed[key]:
            raise InputError(f"its {key} is {str(fixed[key]).lower()}. Remove `{key}`.")
    kind = KINDS[fixed["kind"]]
    for key in KIND_KEYS:
        if key in task and key not in kind.keys:
            raise InputError(f"{key} has no effect on a {fixed['kind']} task. Remove it.")
    metrics = list(kind.metrics)
    if (metric := declared.metric or metrics[0]) not in metrics:
        raise InputError(f'metric cannot be "{metric}". {suggest(metric, metrics)}')
    return {**task, **fixed, "metric": metric, "class_weight": declared.class_weight}


def _built_in_task(task: dict[str, Any]) -> dict[str, Any]:
    name = str(task.get("name", ""))
    if name not in BUILT_IN:
        raise InputError(
            f"not a built-in task. {suggest(name, BUILT_IN)} "
            "A task of your own is a mapping with name, train, text and label."
        )
    return {"kind": BUILT_IN[name].kind, "pair": len(BUILT_IN[name].text) == 2}


def _own_task(task: dict[str, Any], kind: str, folder: Path) -> dict[str, Any]:
    if missing := [key for key in ("name", "train", "text", "label") if key not in task]:
        raise InputError(f"a task of your own also needs {', '.join(missing)}.")
    text = list(task["text"]) if isinstance(task["text"], list | tuple) else [task["text"]]
    if KINDS[kind].compares_vectors and len(text) != 2:
        raise InputError(
            f"a {kind} task compares two columns: write `text: [left, right]`. To predict a number "
            "from one text, set `kind: regression`."
        )
    if isinstance(task["label"], list | tuple):
        if KINDS[kind].labels != "sets":
            raise InputError("a label of several columns needs `kind: multilabel`.")
        if key := next((key for key in KINDS[kind].keys if key in task), ""):
            raise InputError(f"{key} has no effect where each label has its column. Remove it.")
    # Unlike Path's, this expanduser never raises.
    homes = {role: os.path.expanduser(task[role]) for role in FILES if role in task}  # noqa: PTH111
    files = {role: str((folder / path).absolute()) for role, path in homes.items()}
    if len(set(files.values())) < len(files):
        raise InputError("train, dev and test must be different files. One file alone is split.")
    check_options({key: task.get(key) for key in Options.model_fields}, map(Path, files.values()))
    classes = {"classes": _classes(task["classes"])} if "classes" in task else {}
    return {"kind": kind, "pair": len(text) == 2, "text": text, **files, **classes}


def _classes(listed: list[Any]) -> list[str]:
    names = [clean(str(name)) for name in listed if isinstance(name, str | int | float)]
    if not 2 <= len(set(names) - {""}) == len(listed) <= MAX_CLASSES:
        raise InputError(f"classes is a list of 2 to {MAX_CLASSES:,} different labels.")
    return names
