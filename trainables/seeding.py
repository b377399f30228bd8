"""Seed the global generators of random, numpy and torch, whenever the trial imports them."""

import random
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

SEEDERS: dict[str, Callable[[Any, int], object]] = {
    "numpy.random": lambda module, seed: module.seed(seed),
    "torch": lambda module, seed: module.manual_seed(seed),
}


class _SeedOnImport:
    seed = 0

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in SEEDERS else None
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_seed(module: ModuleType) -> None:
                load(module)
                SEEDERS[name](module, self.seed)

            spec.loader.exec_module = load_and_seed  # type: ignore[method-assign]
        return spec


_on_import = _SeedOnImport()


def seed_globals(seed: int) -> None:
    random.seed(seed)
    _on_import.seed = seed
    if _on_import not in sys.meta_path:
        sys.meta_path.insert(0, _on_import)
    for name in SEEDERS.keys() & sys.modules.keys():
        SEEDERS[name](sys.modules[name], seed)
