"""manifest.json: what a sweep ran on."""

import importlib.metadata
import platform
import subprocess
from pathlib import Path
from typing import Any

from orchestrator.ledger.database import FORMAT_VERSION
from orchestrator.planning.inputs import paths_in, source_files
from orchestrator.planning.resolution import Sweep
from trainables.digests import path_digest

PACKAGES = ("beaker-sweeps", "torch", "transformers", "ray", "optuna", "mlflow", "numpy", "pandas")


def build_manifest(sweep: Sweep) -> dict[str, Any]:
    trainable = sweep.loaded.trainable
    return {
        "format_version": FORMAT_VERSION,
        "name": sweep.layout.name,
        "command": sweep.layout.command,
        "sample": sweep.sample,
        "packages": {"python": platform.python_version()} | {n: _version(n) for n in PACKAGES},
        "git_commit": _git_commit(sweep.loaded.folder),
        "hardware": _hardware(),
        "hashes": {
            "inputs": {str(path): path_digest(path) for path in paths_in(sweep.all_probes())},
            "trainable": {name: path_digest(f) for name, f in source_files(trainable).items()},
        },
    }


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "unknown"


def _git_commit(folder: Path) -> str | None:
    """Of the repository that holds the spec."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    try:
        return subprocess.check_output(
            command, cwd=folder, stderr=subprocess.DEVNULL, text=True
        ).strip()
    except (OSError, subprocess.CalledProcessError):
        return None


def _hardware() -> str:
    import psutil

    memory = psutil.virtual_memory().total / 2**30
    return f"{platform.system()} {platform.machine()}, {psutil.cpu_count()} cores, {memory:.0f} GiB"
