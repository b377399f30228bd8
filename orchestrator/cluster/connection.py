"""Start a Ray cluster, on loopback or for Slurm's jobs to join, or join an existing one."""

import contextlib
import ipaddress
import os
import secrets
import shutil
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import psutil

from orchestrator.cluster.ray_internals import (
    QUIET,
    container_cores,
    head_node,
    reread_variables,
    worker_node,
)
from orchestrator.environment import set_defaults
from orchestrator.errors import SweepError
from trainables.digests import digest
from trainables.errors import InputError

MAX_TEMP_PATH = 43  # Ray puts Unix sockets below its temporary folder
JOB_LABEL = "slurm-job"  # of a node
CONNECT_SECONDS = 10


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
def open_cluster(owner: Path, token: Path, check: Callable[[], None]) -> Iterator[tuple[Path, str]]:
    """Start a cluster that other machines can join with the token, and whose head runs no trials.
    Yield its temporary folder and its address."""
    ip = _address_of_this_host()
    _open_to_others(token)
    import ray

    with (
        _temporary_folder(owner) as folder,
        head_node(folder, check, ip=ip, num_cpus=0, num_gpus=0),
    ):
        yield folder, ray.get_runtime_context().gcs_address


@contextlib.contextmanager
def joined_node(
    address: str, token: Path, job: str, check: Callable[[], None]
) -> Iterator[Callable[[], bool]]:
    """Add what Slurm has given this job to an open cluster, as a node. Yield a function that tells
    whether the node is still up."""
    host, _, port = address.rpartition(":")
    try:
        with socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS) as probe:
            ip = probe.getsockname()[0]  # on the network that leads to the driver
    except OSError as error:
        raise SweepError(f"cannot reach the driver at {address}: {error}") from None
    _open_to_others(token)
    resources: dict[str, Any] = {
        "num_cpus": int(os.environ.get("SLURM_CPUS_ON_NODE") or usable_cores()),
        "num_gpus": slurm_gpus(),
        "memory": slurm_memory(),
        "labels": {JOB_LABEL: job},
    }
    with (
        _temporary_folder(token.with_name(job)) as folder,
        worker_node(folder, check, address=address, ip=ip, **resources) as is_up,
    ):
        yield is_up


def _open_to_others(token: Path) -> None:
    """Set Ray's variables for a node of an open cluster. Only the token's path is in them."""
    set_defaults()
    os.environ.pop("RAY_AUTH_TOKEN", None)
    os.environ.update(
        RAY_AUTH_MODE="token",
        RAY_AUTH_TOKEN_PATH=str(token),
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # we give the address, so Ray need not look for it
    )
    reread_variables()


def _address_of_this_host() -> str:
    """Return the address that this host's name stands for, as Slurm's own daemons use it. Where
    that is a loopback address, as on Debian, return that of the first other interface."""
    named = []
    with contextlib.suppress(OSError):
        named = [socket.gethostbyname(socket.gethostname())]
    interfaces = [each for own in psutil.net_if_addrs().values() for each in own]
    own = [each.address for each in interfaces if each.family == socket.AF_INET]
    candidates = (ip for ip in [*named, *own] if ip in own)
    return next((ip for ip in candidates if not ipaddress.ip_address(ip).is_loopback), "127.0.0.1")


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
            socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS).close()
        ray.init(address=address, runtime_env=runtime_env, **QUIET)
    except (OSError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise InputError(f"--address {address}: cannot join a Ray cluster: {error}") from error


def usable_cores() -> int:
    """Return how many cores this process may use. Ray heeds a container's limit, but not the
    affinity that Slurm and taskset set."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else sys.maxsize
    return min(allowed, container_cores())


def slurm_gpus() -> int:
    """Return how many GPUs Slurm gave this job. Ray would count all that it can see."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").replace("NoDevFiles", "")
    return int(os.environ.get("SLURM_GPUS_ON_NODE") or (visible.count(",") + 1 if visible else 0))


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
