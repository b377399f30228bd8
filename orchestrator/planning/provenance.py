"""What trials run on: the packages and the machine."""

import contextlib
import functools
import importlib.metadata
import platform
import sys
from collections.abc import Sequence

import psutil

OUR_PACKAGES = (
    "beaker-sweeps",
    "torch",
    "transformers",
    "ray",
    "optuna",
    "mlflow",
    "numpy",
    "pandas",
)
# Those that a report names, if a user's Python has them.
USERS_PACKAGES = (
    *("torch", "torchvision", "lightning", "pytorch-lightning", "transformers", "accelerate"),
    *("datasets", "peft", "jax", "flax", "tensorflow", "keras", "scikit-learn", "xgboost"),
    *("lightgbm", "numpy", "scipy", "pandas", "beaker-sweeps"),
)


@functools.cache
def versions() -> dict[str, str]:
    """Return the versions of this Python and of the packages that minBERT's sweeps use."""
    return _versions(platform.python_version(), tuple(sys.path), OUR_PACKAGES)


def versions_of(version: str, path: Sequence[str]) -> dict[str, str]:
    """Return the main versions of the Python that has this version and this import path."""
    return _versions(version, tuple(path), USERS_PACKAGES)


def _versions(version: str, path: tuple[str, ...], packages: tuple[str, ...]) -> dict[str, str]:
    found: dict[str, str] = {}
    for folder in reversed(path):
        found |= _installed_in(folder, packages)
    return {"python": version} | {name: found[name] for name in packages if name in found}


@functools.lru_cache(maxsize=64)
def _installed_in(folder: str, packages: tuple[str, ...]) -> dict[str, str]:
    found = {}
    for name in packages:
        with contextlib.suppress(StopIteration):
            installed = importlib.metadata.distributions(name=name, path=[folder])
            found[name] = next(iter(installed)).version
    return found


@functools.cache
def hardware() -> str:
    memory = psutil.virtual_memory().total / 2**30
    return f"{platform.system()} {platform.machine()}, {psutil.cpu_count()} cores, {memory:.0f} GiB"


def environment() -> dict[str, str]:
    return versions() | {"hardware": hardware()}
