"""Start an embedded Ray cluster on loopback, or join an existing one."""

import contextlib
import logging
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from orchestrator.cluster.ray_internals import (
    container_cores,
    reread_variables,
    without_api_server,
    without_monitors,
)
from orchestrator.environment import set_defaults
from trainables.digests import digest
from trainables.errors import InputError

MAX_TEMP_PATH = 43  # Ray puts Unix sockets below its temporary folder
OBJECT_STORE_BYTES = 500_000_000  # only reports and predictions pass through it

_QUIET: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.CRITICAL}


@contextlib.contextmanager
def embedded_cluster(owner: Path) -> Iterator[Path]:
    """Yields a temporary folder. `owner` names it, so the next run clears a killed one."""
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
    with _temporary_folder(owner) as folder:
        try:
            with without_api_server(), without_monitors(), contextlib.redirect_stdout(sys.stderr):
                ray.init(
                    address="local",
                    num_cpus=usable_cores(),
                    include_dashboard=False,
                    _memory=slurm_memory(),
                    object_store_memory=OBJECT_STORE_BYTES,
                    _temp_dir=str(folder),
                    # Tune would not use the workers that Ray starts in advance.
                    _system_config={
                        "prestart_worker_first_driver": False,
                        "enable_worker_prestart": False,
                    },
                    **_QUIET,
                )
            with _agents_ending_with_this_process():
                yield folder
        finally:
            ray.shutdown()


@contextlib.contextmanager
def _agents_ending_with_this_process() -> Iterator[None]:
    """After `kill -9` the system ends Ray's servers, but their two agents spend a minute trying
    to report that. The watcher's input closes when this process ends, however it does."""
    agents = []
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            parent = child.parent()
            if parent and parent.name() == "raylet" and "agent" in str(child.cmdline()[:3]).lower():
                agents.append(str(child.pid))
    command = ["sh", "-c", 'read -r _ || kill -9 "$@" 2> /dev/null', "sh", *agents]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as watcher:
        try:
            yield
        finally:
            watcher.kill()


@contextlib.contextmanager
def existing_cluster(address: str, owner: Path) -> Iterator[Path]:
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
        ray.init(address=address, runtime_env=runtime_env, **_QUIET)
    except (OSError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise InputError(f"--address {address}: cannot join a Ray cluster: {error}") from error


def usable_cores() -> int:
    """Ray heeds a container's limit, but not the affinity that Slurm and taskset set."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else sys.maxsize
    return min(allowed, container_cores())


def slurm_memory() -> int | None:
    """The bytes that Slurm gave this job. Ray would count those of the whole node."""
    per_node, per_core, cores = (
        int(os.environ.get(f"SLURM_{name}") or 0)
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    return (per_node or per_core * cores) * 2**20 or None


@contextlib.contextmanager
def _temporary_folder(owner: Path) -> Iterator[Path]:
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
