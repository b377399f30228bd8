"""The calling side of a trainable: its generator, its optional hooks, and its reports."""

import copy
import importlib
import inspect
import random
import sys
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainables.errors import InputError, suggest
from trainables.keys import Config, without_nulls
from trainables.trial import Trial

MINBERT = "trainables.minbert:train"
# The keys of a report that are not metrics.
MARKERS: dict[str, Callable[[Any], Any]] = {
    "stage": str,
    "progress": float,
    "prunable": bool,
    "final": bool,
}

Report = dict[str, Any]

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
        return trainable

    @property
    def is_built_in(self) -> bool:
        return f"{self.module}:{self.function}" == MINBERT

    def _forget_namesake(self) -> None:
        """In a notebook, an earlier sweep may have imported an older or another `train.py`."""
        if self.module in _from_files or self.module not in sys.modules:
            _from_files.add(self.module)
            sys.modules.pop(self.module, None)
            sys.path[:] = [str(self.root), *(p for p in sys.path if p != str(self.root))]
            importlib.invalidate_caches()

    def imported(self) -> Any:
        if not self.is_built_in and str(self.root) not in sys.path:
            sys.path.insert(0, str(self.root))
        return importlib.import_module(self.module)

    def hook(self, name: str) -> Callable[..., Any] | None:
        # The function's name is the prefix, since training scripts often have a `prepare` already.
        return getattr(self.imported(), f"{self.function}_{name}", None)

    def _ask(self, name: str, *arguments: Any, default: Any) -> Any:
        hook = self.hook(name)
        return hook(*copy.deepcopy(arguments)) if hook else default

    def check(self, config: Config, folder: Path) -> Config:
        return self._ask("check", without_nulls(config), folder, default=None) or config

    def unused(self, config: Config) -> dict[str, str]:
        return self._ask("unused", config, default={})

    def parts(self, config: Config) -> dict[str, Config]:
        return self._ask("parts", config, default={}) or {"": config}

    def metrics(self, config: Config) -> Sequence[str]:
        return self._ask("metrics", config, default=())

    def quick(self, config: Config) -> Config:
        return self._ask("quick", config, default={})

    def path_keys(self) -> Sequence[str]:
        return self._ask("paths", default=())

    def gpu_share(self, config: Config) -> float:
        return self._ask("gpu_share", config, default=1.0)

    def fetch(self, config: Config, data_dir: Path | None, sample: bool) -> Config:
        return self._ask("fetch", config, data_dir, sample, default=config)

    def jobs(self, configs: list[Config]) -> list[Config]:
        return self._ask("jobs", configs, default=configs) if self.hook("prepare") else []

    def run(self, config: Config, seed: int, trial: Trial) -> Generator[Report, None, None]:
        """The trial's reports. Closing this generator closes the trainable's."""
        function = getattr(self.imported(), self.function)
        takes_trial = len(inspect.signature(function).parameters) > 2
        _seed_globals(seed)
        yielded = function(config, seed, trial) if takes_trial else function(config, seed)
        if not isinstance(yielded, Iterator):
            raise TypeError(f"{self.function} must yield its scores, not return them")
        try:
            for report in yielded:
                yield _read_report(report, trial)
        finally:
            if isinstance(yielded, Generator):
                yielded.close()


def _seed_globals(seed: int) -> None:
    """A reused worker would otherwise carry one trial's random state into the next."""
    import numpy as np

    random.seed(seed)
    np.random.seed(seed)
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(seed)


def _read_report(yielded: object, trial: Trial) -> Report:
    if not isinstance(yielded, Mapping):
        example = f'{{"val/{trial.metric}": 0.9}}'
        raise TypeError(f"a trainable yields mappings such as {example}, not {yielded!r:.60}")
    report: Report = {}
    for key, value in yielded.items():
        if value is None:
            continue
        if isinstance(value, str) and key not in MARKERS:
            trial.notes[str(key)] = value
            continue
        name = f"val/{key}" if key == trial.metric and f"val/{key}" not in yielded else str(key)
        try:
            report[name] = MARKERS.get(key, float)(value)
        except (TypeError, ValueError, RuntimeError) as error:
            raise TypeError(f'the reported "{key}" is not a number: {value!r:.60}') from error
    return report


def metrics_of(report: Report) -> dict[str, float]:
    return {key: value for key, value in report.items() if key not in MARKERS}
