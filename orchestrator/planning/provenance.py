"""What trials run on: the packages, the machine and the commit."""

import functools
import importlib.metadata
import platform
import subprocess
from pathlib import Path

import psutil

PACKAGES = ("beaker-sweeps", "torch", "transformers", "ray", "optuna", "mlflow", "numpy", "pandas")


@functools.cache
def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: _version(name) for name in PACKAGES}


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "unknown"


@functools.cache
def hardware() -> str:
    memory = psutil.virtual_memory().total / 2**30
    return f"{platform.system()} {platform.machine()}, {psutil.cpu_count()} cores, {memory:.0f} GiB"


def environment() -> dict[str, str]:
    return versions() | {"hardware": hardware()}


def git_commit(folder: Path) -> str | None:
    command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    try:
        return subprocess.check_output(
            command, cwd=folder, stderr=subprocess.DEVNULL, text=True
        ).strip()
    except (OSError, subprocess.CalledProcessError):
        return None
