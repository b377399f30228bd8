"""The keys that say what a trial runs: trainable or command, read, workdir, reuse, watch, share."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.spec.document import Places
from orchestrator.spec.layers import SpecLayer
from orchestrator.spec.model import Spec, validate
from trainables.command.arguments import split
from trainables.command.program import Program
from trainables.errors import InputError
from trainables.hook_process import HookProcess
from trainables.importing import find_apart
from trainables.trainable import MINBERT, Trainable


def _latest(stack: Sequence[SpecLayer], key: str) -> tuple[Any, SpecLayer]:
    layer = next((each for each in reversed(stack) if key in each.document), stack[-1])
    value = layer.document.get(key)
    if value is not None and key != "trainable":
        validate({"name": "", key: value}, layer.places)
    return value, layer


def _path(name: str, layer: SpecLayer) -> Path:
    return Path(os.path.normpath(layer.folder.absolute() / Path(name).expanduser()))


def paths_under(stack: Sequence[SpecLayer], key: str) -> list[Path]:
    """Return the path or paths that a key gives, each from the folder of the file that has it."""
    value, layer = _latest(stack, key)
    return [_path(name, layer) for name in ([value] if isinstance(value, str) else value or [])]


def find(stack: Sequence[SpecLayer], folder: Path, process: HookProcess) -> Trainable:
    """Return what the spec's trials run. `folder` is the spec's. A user's code is looked for and
    imported where `process` works: in the project, or in a copy of a snapshot."""
    (reference, named_in), (command, layer) = _latest(stack, "trainable"), _latest(stack, "command")
    workdir, given_in = _latest(stack, "workdir")
    if reference and command is not None:
        raise layer.places.error("a spec has a trainable or a command, not both", "command")
    given, to_copy = [_path(workdir, given_in).resolve()] if workdir else [], process.redirect
    if given and not to_copy.value(given[0]).is_dir():
        raise given_in.places.error(f"workdir: there is no folder {given[0]}", "workdir")
    try:
        if command is None:
            workdirs = given or [folder.resolve(), Path.cwd()]
            reference = str(reference or MINBERT)
            return find_apart(reference, named_in.folder.resolve(), workdirs, process)
        read = {k: v for each in stack for k, v in each.section("read").items() if v is not None}
        folders = to_copy.value(given or [layer.folder.resolve(), Path.cwd()])
        program = Program.parse(to_copy.value(command), read, folders)
        return replace(program.redirected(to_copy.reversed()), words=split(command))
    except InputError as error:
        key = "trainable" if command is None else "command"
        places = (named_in if command is None else layer).places
        raise places.error(to_copy.reversed().text(str(error)), error.key or key) from error


def settled(spec: Spec, trainable: Trainable, stack: Sequence[SpecLayer], places: Places) -> Spec:
    """Refuse any of these keys that would have no effect, and make their paths absolute."""
    if spec.read and not spec.command:
        raise places.error("read has no effect without a command", "read")
    if spec.reuse and spec.command:
        raise places.error("a command starts anew for each trial, so reuse has no effect", "reuse")
    for key in (
        key
        for key in ("workdir", "share", "protect")
        if getattr(spec, key) and trainable.is_built_in
    ):
        raise places.error(f"{key} has no effect on minBERT", key)
    paths = {key: paths_under(stack, key) for key in ("watch", "share", "protect")}
    for path in (path for path in paths["watch"] if not path.exists()):
        raise places.error(f"watch: there is no {path}", "watch")
    for path in paths["share"]:
        if any(
            own.is_relative_to(path.resolve()) for own in (trainable.folder, *trainable.code[:1])
        ):
            message = f"share: {path} holds the code that is swept, which each trial has a copy of."
            raise places.error(f"{message} List only the data or caches in it.", "share")
    if spec.max_concurrent != 1:
        _refuse_common_result_file(spec, trainable, paths["share"], places)
    changes: dict[str, Any] = {key: list(map(str, each)) for key, each in paths.items()}
    if not trainable.is_built_in:
        changes["workdir"] = str(trainable.folder)
    if ".py:" in spec.trainable:
        changes["trainable"] = f"{trainable.entry_file}:{trainable.function}"
    return spec.model_copy(update=changes)


def _refuse_common_result_file(
    spec: Spec, trainable: Trainable, share: list[Path], places: Places
) -> None:
    for name, source in spec.read.items():
        file = source.get("file", "{out}") if isinstance(source, dict) else "{out}"
        path = Path(os.path.normpath(trainable.folder / file))
        is_outside = Path(file).is_absolute() and not path.is_relative_to(trainable.folder)
        if "{out}" not in file and (is_outside or any(map(path.is_relative_to, share))):
            message = f"trials would overwrite each other's {file}"
            advice = "Put it in {out}, or set max_concurrent: 1."
            raise places.error(f"{message}. {advice}", f"read.{name}")
