"""The calling side of the contract: finding a trainable, asking its hooks, and running it."""

import contextlib
import copy
import functools
import importlib
import inspect
import logging
import random
import sys
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainables.contract import CheckedConfig, FetchedConfig, Job, TrainableModule, WrittenConfig
from trainables.errors import InputError, suggest
from trainables.keys import without_nulls
from trainables.trial import Trial
from trainables.updates import Update, read_update

logger = logging.getLogger(__name__)

MINBERT = "trainables.minbert:train"
DEFAULT_MEMORY = 2 * 2**30  # of a trial, where the trainable does not say
_from_files: set[str] = set()


@dataclass(frozen=True)
class Trainable:
    """A generator function, found by importing `module` with `root` on the path."""

    module: str
    function: str
    root: Path

    @classmethod
    def find(cls, reference: str, folder: Path) -> "Trainable":
        """Import `file.py:function` (relative to `folder`) or `package.module:function`."""
        place, _, function = reference.rpartition(":")
        if not place or not function:
            raise InputError(f'"{reference}" should look like file.py:train', "trainable")
        trainable = cls(place, function, folder)
        if place.endswith(".py"):
            file = (folder / Path(place).expanduser()).resolve()
            if not file.is_file():
                raise InputError(f"the trainable's file {file} does not exist", "trainable")
            trainable = cls(file.stem, function, file.parent)
            trainable._forget_namesake()
        try:
            module = trainable.imported()
        except Exception as error:
            message = f"importing {place} failed: {type(error).__name__}: {error}"
            raise InputError(message, "trainable") from error
        if place.endswith(".py") and Path(getattr(module, "__file__", "")).resolve() != file:
            message = f'another module is called "{file.stem}" already. Rename {place}.'
            raise InputError(message, "trainable")
        functions = [name for name, _ in inspect.getmembers(module, callable)]
        if function not in functions:
            message = f'{place} has no function "{function}". {suggest(function, functions)}'
            raise InputError(message, "trainable")
        trainable._warn_of_third_parameter()
        return trainable

    @property
    def is_built_in(self) -> bool:
        return f"{self.module}:{self.function}" == MINBERT

    def _forget_namesake(self) -> None:
        """In a notebook, an earlier sweep may have imported an older or another `train.py`."""
        if self.module in _from_files or self.module not in sys.modules:
            _from_files.add(self.module)
            sys.modules.pop(self.module, None)
            importlib.invalidate_caches()

    @contextlib.contextmanager
    def on_path(self) -> Iterator[None]:
        """Only while the user's code runs, so that their files never stand in for our libraries."""
        roots = [] if self.is_built_in else [str(self.root)]
        sys.path[:0] = roots
        try:
            yield
        finally:
            for root in roots:
                sys.path.remove(root)

    def imported(self) -> Any:
        with self.on_path():
            return importlib.import_module(self.module)

    def hook(self, name: str) -> Callable[..., Any] | None:
        # The function's name is the prefix, since training scripts often have a `prepare` already.
        found = getattr(self.imported(), f"{self.function}_{name}", None)
        return found if callable(found) and _fits(found, name) else None

    def ask(self, name: str, *arguments: Any, default: Any = None) -> Any:
        if not (hook := self.hook(name)):
            return default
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

    def jobs(self, configs: list[FetchedConfig]) -> list[Job]:
        return self.ask("jobs", configs, default=configs) if self.hook("prepare") else []

    def _trial_parameter(self) -> inspect.Parameter | None:
        """The one called `trial`, or else a third that has no default of its own but None."""
        parameters = inspect.signature(getattr(self.imported(), self.function)).parameters
        third = [p for p in list(parameters.values())[2:3] if p.kind <= p.VAR_POSITIONAL]
        unset = (p for p in third if p.default is None or p.default is p.empty)
        return parameters.get("trial") or next(unset, None)

    def _warn_of_third_parameter(self) -> None:
        if (given := self._trial_parameter()) and given.default is None and given.name != "trial":
            logger.warning(
                f'{self.function} gets the Trial as its third parameter, "{given.name}". If that '
                "is not what it is for, put * before it."
            )

    def run(self, config: FetchedConfig, seed: int, trial: Trial) -> Generator[Update, None, None]:
        """The trial's updates. Closing this generator closes the trainable's."""
        function, given = getattr(self.imported(), self.function), self._trial_parameter()
        named = given and given.name == "trial" and given.kind != given.POSITIONAL_ONLY
        extra = [trial] if given and not named else []
        _seed_globals(seed)
        with self.on_path():
            yielded = function(config, seed, *extra, **({"trial": trial} if named else {}))
            if not isinstance(yielded, Iterator):
                raise TypeError(f"{self.function} must yield its scores, not return them")
            try:
                for update in yielded:
                    yield read_update(update, trial)
            finally:
                if isinstance(yielded, Generator):
                    yielded.close()


@functools.cache
def _fits(function: Callable[..., Any], hook: str) -> bool:
    """Whether the function takes the arguments that the contract gives this hook."""
    _, *names = inspect.signature(getattr(TrainableModule, f"train_{hook}")).parameters
    try:
        inspect.signature(function).bind(*names)
    except TypeError:
        name = getattr(function, "__name__", function)
        logger.warning(f"{name} is not used as a hook, which would take ({', '.join(names)}).")
        return False
    return True


def _seed_globals(seed: int) -> None:
    """A reused worker would otherwise carry one trial's random state into the next."""
    import numpy as np

    random.seed(seed)
    np.random.seed(seed)
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(seed)
