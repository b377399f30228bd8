"""From `file.py:function` or `package.module:function` to a trainable that has been imported."""

import contextlib
import dataclasses
import importlib
import inspect
import io
import logging
import sys
from pathlib import Path

from trainables.errors import InputError, suggest
from trainables.hook_process import HookProcess, HookProcessError
from trainables.project_files import is_installed
from trainables.trainable import COMMAND_ADVICE, HOOKS, MINBERT, Trainable

logger = logging.getLogger(__name__)
_imported: set[str] = set()  # the users' modules that this process has loaded


def find_apart(
    reference: str, folder: Path, workdirs: list[Path], process: HookProcess
) -> Trainable:
    """Do what `find_trainable` does, but import a user's module only in `process`."""
    if reference == MINBERT:
        return find_trainable(reference, folder, workdirs)
    try:
        found = process.call(find_trainable, reference, folder, workdirs)
    except HookProcessError as error:
        raise InputError(str(error)) from None
    if not found.hooks:
        process.close()
    return dataclasses.replace(found.redirected(process.redirect.reversed()), process=process)


def find_trainable(reference: str, folder: Path, workdirs: list[Path]) -> Trainable:
    """Import the trainable. A file is relative to `folder`. The module is imported in the first of
    the `workdirs`, or if that fails, as `python -m` would import it from the project's root."""
    place, _, function = reference.rpartition(":")
    if not place or not function:
        raise InputError(f'"{reference}" should look like file.py:train. {COMMAND_ADVICE}')
    if reference == MINBERT:
        return Trainable(place, function, (), workdirs[0])
    file = (folder / Path(place).expanduser()).resolve() if place.endswith(".py") else None
    if file and not file.is_file():
        raise InputError(f"the trainable's file {file} does not exist")
    errors: list[BaseException] = []
    for candidate in _candidates(place, function, file, folder, workdirs):
        try:
            return _checked(_import(candidate), place, file)
        except SystemExit:
            message = f"{place} reads the command line, or exits, as it is imported."
            raise InputError(f"{message} {COMMAND_ADVICE}") from None
        except InputError:
            raise
        except Exception as error:
            errors.append(error)
            if not isinstance(error, ImportError | OSError):
                break
    shown = errors[-1] if file else errors[0]
    raise InputError(f"importing {place} failed: {type(shown).__name__}: {shown}") from shown


def _candidates(
    place: str, function: str, file: Path | None, folder: Path, workdirs: list[Path]
) -> list[Trainable]:
    first, started_in = workdirs[0], workdirs[-1]
    ways: list[tuple[str, tuple[Path, ...], Path]]
    if file is None:
        ways = [(place, (folder,), first), (place, (started_in,), started_in)]
    else:
        ways = [(file.stem, (file.parent,), first)]
        root = next(each for each in file.parents if not (each / "__init__.py").exists())
        root = started_in if root == file.parent and file.is_relative_to(started_in) else root
        module = ".".join(file.relative_to(root).with_suffix("").parts)
        ways.append((module, (root, file.parent), root if len(workdirs) > 1 else first))
    return [
        Trainable(module, function, roots, cwd, by_file=bool(file))
        for module, roots, cwd in dict.fromkeys(ways)
    ]


def _import(trainable: Trainable) -> Trainable:
    """Import the module afresh, since an earlier candidate may have loaded a part of it."""
    while _imported:
        sys.modules.pop(_imported.pop(), None)
    importlib.invalidate_caches()
    before, path, files = set(sys.modules), list(sys.path), []
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            module = trainable.imported()
    finally:
        for name in set(sys.modules) - before:
            loaded = getattr(sys.modules[name], "__dict__", {})
            places = (
                [loaded["__file__"]]
                if loaded.get("__file__")
                else list(loaded.get("__path__") or [])
            )
            if places and all(
                Path(trainable.folder, p).exists() and not is_installed(p) for p in places
            ):
                _imported.add(name)
                files += [Path(trainable.folder, p).resolve() for p in places if p.endswith(".py")]
        # What the module has put on the path must not hide our libraries either.
        sys.path[:] = dict.fromkeys([*path, *sys.path])
    file = Path(module.__file__).resolve()
    top = sys.modules[trainable.module.partition(".")[0]]
    root = file.parent
    if hasattr(top, "__path__"):
        root = Path(next(iter(top.__path__))).resolve().parent
        files += (root / top.__name__).rglob("*.py") if is_installed(str(file)) else []
    roots = tuple(dict.fromkeys([root, *trainable.roots]))
    return dataclasses.replace(
        trainable, roots=roots, code=tuple(dict.fromkeys([file, *sorted(files)]))
    )


def _checked(trainable: Trainable, place: str, file: Path | None) -> Trainable:
    module, function = trainable.imported(), trainable.function
    if file and trainable.entry_file != file:
        raise InputError(f'another module is called "{file.stem}" already. Rename {place}.')
    functions = [name for name, _ in inspect.getmembers(module, callable)]
    if function not in functions:
        raise InputError(f'{place} has no function "{function}". {suggest(function, functions)}')
    signature, (extra, named) = (
        inspect.signature(getattr(module, function)),
        trainable.trial_arguments(None),
    )
    try:
        signature.bind("config", "seed", *extra, **named)
    except TypeError:
        message = f"{function}{signature} in {place} must take (config, seed)."
        raise InputError(f"{message} {COMMAND_ADVICE}") from None
    if extra and (third := list(signature.parameters.values())[2]).default is None:
        logger.warning(
            f'{function} gets the Trial as its third parameter, "{third.name}". If that is not '
            "what it is for, put * before it."
        )
    return dataclasses.replace(trainable, hooks=frozenset(filter(trainable.hook, HOOKS)))
