"""The calling side of the contract: asking a trainable's hooks, and running it."""

import contextlib
import copy
import functools
import importlib
import inspect
import logging
import sys
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from inspect import Parameter
from numbers import Real
from pathlib import Path
from typing import Any, Self

from trainables.contract import CheckedConfig, FetchedConfig, Job, WrittenConfig
from trainables.errors import InputError, ProgramError
from trainables.hook_process import HookProcess
from trainables.hooks import TrainableModule
from trainables.keys import Config, without_nulls
from trainables.project_files import named_paths
from trainables.redirect import Redirect
from trainables.seeding import seed_globals
from trainables.trial import Trial
from trainables.updates import Update, read_update

logger = logging.getLogger(__name__)

MINBERT = "trainables.minbert:train"
DEFAULT_MEMORY = 2 * 2**30  # of a trial, where the trainable does not say
COMMAND_ADVICE = "To sweep a script as it is, write `command: python script.py {args}`."
NOT_A_SCRIPT = "--called-as-a-function"
HOOKS = [name.removeprefix("train_") for name in vars(TrainableModule) if name.startswith("train_")]


@dataclass(frozen=True)
class Trainable:
    """A function, found by importing `module` with `roots` on the path."""

    module: str
    function: str
    roots: tuple[Path, ...]
    folder: Path  # in which it is imported and run
    code: tuple[Path, ...] = ()  # the user's files that are known before any trial, its own first
    by_file: bool = False  # named as file.py, not as a module
    hooks: frozenset[str] | None = None  # their names, once a user's module has been imported
    # Where the driver has a user's hooks called. Without one, they are called in this process.
    process: HookProcess | None = field(default=None, compare=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"process": None}

    def redirected(self, redirect: Redirect) -> Self:
        """Return the same trainable in a copy of its project."""
        paths = {name: redirect.value(getattr(self, name)) for name in ("roots", "folder", "code")}
        return replace(self, **paths)

    @property
    def is_built_in(self) -> bool:
        return f"{self.module}:{self.function}" == MINBERT

    @property
    def name(self) -> str:
        """The name in a study's identity. It leaves out the file or top package, which may be
        renamed."""
        return f"{'' if self.by_file else self.module.partition('.')[2]}:{self.function}"

    @property
    def entry_file(self) -> Path | None:
        return next(iter(self.code), None)

    @contextlib.contextmanager
    def on_path(self) -> Iterator[None]:
        """Put the user's folders on the import path for a while, so that their files do not hide
        our libraries at other times. Code that parses the command line gets one that it refuses,
        since it would otherwise run with its defaults in place of the settings."""
        roots, argv = list(map(str, self.roots)), sys.argv
        sys.path[:0], sys.argv = roots, [self.module, NOT_A_SCRIPT]
        try:
            yield
        finally:
            sys.argv = argv
            for root in roots:
                with contextlib.suppress(ValueError):
                    sys.path.remove(root)

    def imported(self) -> Any:
        if self.module in sys.modules:
            return sys.modules[self.module]
        with self.on_path(), contextlib.chdir(self.folder):
            return importlib.import_module(self.module)

    def hook(self, name: str) -> bool:
        """Return whether the trainable has this hook."""
        if self.hooks is not None:
            return name in self.hooks
        # The function's name is the prefix, since training scripts often have a `prepare` already.
        found = getattr(self.imported(), f"{self.function}_{name}", None)
        return callable(found) and _fits(found, name)

    def ask(self, name: str, *arguments: Any, default: Any = None) -> Any:
        """Call a hook, or return `default` if the trainable does not have it."""
        if not self.hook(name):
            return default
        if self.process:
            return self.process.call(self.redirected(self.process.redirect).ask, name, *arguments)
        hook = getattr(self.imported(), f"{self.function}_{name}")
        try:
            with self.on_path():
                return hook(*(a if isinstance(a, Trial) else copy.deepcopy(a) for a in arguments))
        except (AttributeError, TypeError) as error:
            if self.is_built_in:
                raise
            raise InputError(
                f"{self.function}_{name} was called as a hook, and failed: {error}. "
                "If it is not meant as one, rename it."
            ) from error

    def check(self, config: WrittenConfig, folder: Path) -> CheckedConfig:
        return self.ask("check", without_nulls(config), folder) or CheckedConfig(config)

    def unused(self, config: CheckedConfig) -> dict[str, str]:
        return self.ask("unused", config, default={})

    def parts(self, config: CheckedConfig) -> dict[str, CheckedConfig]:
        return self.ask("parts", config) or {"": config}

    def path_keys(self) -> Sequence[str]:
        return self.ask("paths", default=())

    def fetch(self, config: CheckedConfig, data_dir: Path | None, sample: bool) -> FetchedConfig:
        return self.ask("fetch", config, data_dir, sample, default=config)

    def identity(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        return self.ask("identity", settings, default=settings)

    def revision(self) -> int:
        return self.ask("revision", default=1)

    def jobs(self, configs: list[FetchedConfig], has_gpus: bool = False) -> list[Job]:
        hook = "gpu_jobs" if has_gpus and self.hook("gpu_jobs") else "jobs"
        return self.ask(hook, configs, default=configs) if self.hook("prepare") else []

    def warnings(self, configs: Sequence[Config]) -> list[str]:
        """Return warnings of what may make the table mislead. The report repeats them."""
        return []

    def possible_inputs(self, config: Config) -> list[Path]:
        """Return the files and folders that a trial with this config is pointed to."""
        return [] if self.is_built_in else named_paths(config, self.folder)

    def trial_arguments(self, trial: Trial | None) -> tuple[list[Any], dict[str, Any]]:
        """Return the arguments that pass the Trial: to a parameter called `trial`, or else to a
        third one whose default is absent or None."""
        parameters = inspect.signature(getattr(self.imported(), self.function)).parameters
        if "trial" in parameters and parameters["trial"].kind != Parameter.POSITIONAL_ONLY:
            return [], {"trial": trial}
        third = [p for p in list(parameters.values())[2:3] if p.kind <= p.VAR_POSITIONAL]
        return [trial for p in third if p.default is None or p.default is p.empty], {}

    def run(self, config: FetchedConfig, seed: int, trial: Trial) -> Generator[Update, None, None]:
        """Yield the function's updates. Closing this generator closes the function's."""
        seed_globals(seed)  # for whatever its module draws as it loads
        function, (extra, named) = (
            getattr(self.imported(), self.function),
            self.trial_arguments(trial),
        )
        seed_globals(seed)
        with self.on_path():
            try:
                result = function(config, seed, *extra, **named)
                if isinstance(result, Iterator):
                    result = yield from _read_all(result, trial)
            except SystemExit as error:
                if error.code not in (0, None):
                    raise
                return
        if isinstance(result, Mapping):
            yield read_update(result, trial)
        elif isinstance(result, Real) and not inspect.isgeneratorfunction(function):
            yield read_update({trial.metric: result}, trial)

    def describe(self, error: BaseException) -> str:
        if isinstance(error, ProgramError):
            return str(error)
        advice = ""
        if isinstance(error, SystemExit) and error.code == 2:  # as from argparse
            advice = f". If {self.module} reads the command line: {COMMAND_ADVICE}"
        elif isinstance(error, FileNotFoundError) and not str(error.filename or "/").startswith(
            "/"
        ):
            advice = f". Trials run in a copy of {self.folder}, unless the spec has a workdir."
        return f"{type(error).__name__}: {error}{advice}"


def _read_all(yielded: Iterator[Any], trial: Trial) -> Generator[Update, None, Any]:
    """Yield each of a generator's updates, checked, and return what it returns."""
    try:
        while True:
            try:
                update = next(yielded)
            except StopIteration as end:
                return end.value
            yield read_update(update, trial)
    finally:
        if isinstance(yielded, Generator):
            yielded.close()


@functools.cache
def _fits(function: Callable[..., Any], hook: str) -> bool:
    """Return whether the function takes the arguments that the contract gives this hook."""
    _, *names = inspect.signature(getattr(TrainableModule, f"train_{hook}")).parameters
    try:
        inspect.signature(function).bind(*names)
    except TypeError:
        name = getattr(function, "__name__", function)
        logger.warning(f"{name} is not used as a hook, which would take ({', '.join(names)}).")
        return False
    return True
