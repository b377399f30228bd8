"""The keys that say what a trial runs: trainable or command, read, workdir, reuse and watch."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from orchestrator.spec.document import Places
from orchestrator.spec.layers import SpecLayer
from orchestrator.spec.model import Spec, validate
from trainables.command.program import Program
from trainables.errors import InputError
from trainables.importing import find_trainable
from trainables.trainable import MINBERT, Trainable


def _latest(stack: Sequence[SpecLayer], key: str) -> tuple[Any, SpecLayer]:
    layer = next((each for each in reversed(stack) if key in each.document), stack[-1])
    value = layer.document.get(key)
    if value is not None and key != "trainable":
        validate({"name": "", key: value}, layer.places)
    return value, layer


def _path(name: str, layer: SpecLayer, key: str) -> Path:
    path = Path(os.path.normpath(layer.folder / Path(name).expanduser()))
    if not path.exists() or (key == "workdir" and not path.is_dir()):
        raise layer.places.error(f"{key}: there is no {'folder ' * (key == 'workdir')}{path}", key)
    return path


def find(stack: Sequence[SpecLayer], folder: Path) -> Trainable:
    """`folder` is the spec's."""
    (reference, named_in), (command, layer) = _latest(stack, "trainable"), _latest(stack, "command")
    workdir, given_in = _latest(stack, "workdir")
    if reference and command is not None:
        raise layer.places.error("a spec has a trainable or a command, not both", "command")
    given = [_path(workdir, given_in, "workdir")] if workdir else []
    try:
        if command is None:
            workdirs = given or [folder.resolve(), Path.cwd()]
            return find_trainable(str(reference or MINBERT), named_in.folder, workdirs)
        read = {k: v for each in stack for k, v in each.section("read").items() if v is not None}
        return Program.parse(command, read, given or [layer.folder.resolve(), Path.cwd()])
    except InputError as error:
        key = "trainable" if command is None else "command"
        places = (named_in if command is None else layer).places
        raise places.error(str(error), error.key or key) from error


def settled(spec: Spec, trainable: Trainable, stack: Sequence[SpecLayer], places: Places) -> Spec:
    """The spec with absolute paths, once no key is found to be without effect."""
    if spec.read and not spec.command:
        raise places.error("read has no effect without a command", "read")
    if spec.reuse and spec.command:
        raise places.error("a command starts anew for each trial, so reuse has no effect", "reuse")
    if spec.workdir and trainable.is_built_in:
        raise places.error("workdir has no effect on minBERT", "workdir")
    for name, source in spec.read.items():
        is_shared = isinstance(source, dict) and "{out}" not in source.get("file", "{out}")
        if is_shared and spec.max_concurrent != 1:
            message = f"trials would overwrite each other's {source['file']}"
            raise places.error(
                f"{message}. Put it in {{out}}, or set max_concurrent: 1.", f"read.{name}"
            )
    layer = _latest(stack, "watch")[1]
    changes: dict[str, Any] = {"watch": [str(_path(name, layer, "watch")) for name in spec.watch]}
    if not trainable.is_built_in:
        changes["workdir"] = str(trainable.folder)
    if ".py:" in spec.trainable:
        changes["trainable"] = f"{trainable.entry_file}:{trainable.function}"
    return spec.model_copy(update=changes)
