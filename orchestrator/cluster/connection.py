"""Start an embedded Ray cluster on loopback, or join an existing one."""

import contextlib
import os
import secrets
import shutil
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from orchestrator.cluster.ray_internals import QUIET, container_cores, head_node, reread_variables
from orchestrator.environment import set_defaults
from trainables.digests import digest
from trainables.errors import InputError

MAX_TEMP_PATH = 43  # Ray puts Unix sockets below its temporary folder


@contextlib.contextmanager
def embedded_cluster(owner: Path, check: Callable[[], None] = lambda: None) -> Iterator[Path]:
    """Start a cluster of this one machine, and yield its temporary folder. `check` may raise
    SweepError to give up the wait for it."""
    set_defaults()
    os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # loopback, on Linux too
    os.environ.setdefault("RAY_AUTH_MODE", "token")  # or any local user could run code in it
    if "RAY_AUTH_TOKEN_PATH" not in os.environ:
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    import ray

    if ray.is_initialized():
        raise InputError(
            'Ray is running in this process. Call ray.shutdown(), or pass address="auto".'
        )
    reread_variables()
    with (
        _temporary_folder(owner) as folder,
        head_node(folder, check, num_cpus=usable_cores(), memory=slurm_memory()),
    ):
        yield folder


@contextlib.contextmanager
def existing_cluster(address: str, owner: Path) -> Iterator[Path]:
    """Connect to a cluster from one of its nodes, and yield a temporary folder."""
    set_defaults()
    import ray

    if address.startswith(("ray://", "http")) or address == "local":
        raise InputError(
            f"--address {address}: give the head's host:port or auto, on one of the cluster's "
            "nodes. From elsewhere, use ray job submit."
        )
    reread_variables()
    joined = not ray.is_initialized()
    packages = [str(Path(__file__).parents[2] / name) for name in ("orchestrator", "trainables")]
    passed_on = {"RAY_CHDIR_TO_TRIAL_DIR": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}
    with _temporary_folder(owner) as folder:
        try:
            if joined:
                _connect(address, {"py_modules": packages, "env_vars": passed_on})
            yield folder
        finally:
            if joined:
                ray.shutdown()


def _connect(address: str, runtime_env: dict[str, Any]) -> None:
    import ray

    host, _, port = address.rpartition(":")
    try:
        if port.isdigit():  # Ray itself would keep trying for minutes
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        ray.init(address=address, runtime_env=runtime_env, **QUIET)
    except (OSError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise InputError(f"--address {address}: cannot join a Ray cluster: {error}") from error


def usable_cores() -> int:
    """Return how many cores this process may use. Ray heeds a container's limit, but not the
    affinity that Slurm and taskset set."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else sys.maxsize
    return min(allowed, container_cores())


def slurm_memory() -> int | None:
    """Return the bytes that Slurm gave this job. Ray would count those of the whole node."""
    per_node, per_core, cores = (
        int(os.environ.get(f"SLURM_{name}") or 0)
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    return (per_node or per_core * cores) * 2**20 or None


@contextlib.contextmanager
def _temporary_folder(owner: Path) -> Iterator[Path]:
    """Yield a private folder that is named after `owner`, so that the next run clears away what a
    killed one has left."""
    name = f"beaker-{digest(str(owner.resolve()))[:12]}"
    folder = Path(tempfile.gettempdir(), name)
    if len(bytes(folder)) > MAX_TEMP_PATH:
        folder = Path("/tmp", name)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(mode=0o700)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
