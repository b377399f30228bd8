"""Every private name of Ray that we use. A test checks them against the installed release."""

import contextlib
import json
import logging
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from orchestrator.errors import SweepError

START_SECONDS = 300  # how long a busy machine may take to start Ray
LEAVE_SECONDS = 10  # for a node to sign off
OBJECT_STORE_BYTES = 500_000_000  # only reports and predictions pass through it

QUIET: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.CRITICAL}

_SETTINGS = {
    # The first workers start with the node, and import Tune while the driver does.
    "enable_worker_prestart": True,
    "prestart_worker_first_driver": False,  # or ray.init would wait for them
    "idle_worker_killing_time_threshold_ms": 15_000,  # or Ray ends them before Tune is ready
    "preload_python_modules": ["ray.tune"],
    "process_group_cleanup_enabled": False,  # keeps the workers in their node's process group
    "worker_register_timeout_seconds": START_SECONDS,
    "enable_metrics_collection": False,
    "worker_niceness": 2,  # at Ray's 15, other people's processes would starve the trials
}
# Ray's two agents serve its dashboard and install runtime environments. We need neither, each
# takes over a second of a core to start, and the raylet aborts if one takes over 15 seconds.
# The raylet insists on a command for each, and waits for any port that it is not given.
_IDLE = """sh -c "trap '' TERM; exec sleep 2000000000" """.strip()
_WITHOUT_AGENTS = [
    *(f"--{agent}_agent_command={_IDLE}" for agent in ("dashboard", "runtime_env")),
    *(f"--{name}_port=-1" for name in ("metrics_agent", "metrics_export", "runtime_env_agent")),
    "--dashboard_agent_listen_port=-1",
]
_PRESTART = "--num_prestart_python_workers"


@contextlib.contextmanager
def head_node(
    folder: Path,
    check: Callable[[], None],
    *,
    memory: int | None = None,
    ip: str | None = None,
    **options: Any,
) -> Iterator[None]:
    """Start a cluster and connect this process to it. `options` go to `ray.init`, and `check`
    may raise SweepError to give up the wait. `ip` is for a cluster that Slurm's jobs join."""
    import ray

    # Slurm limits each job's memory. Ray would kill our trials when other jobs fill the host.
    settings = _SETTINGS | ({"memory_monitor_refresh_ms": 0} if ip else {})
    with _Servers(check, signal.SIGINT, signal.SIGTERM) as servers:
        try:
            with servers.starting():
                ray.init(
                    address="local",
                    include_dashboard=False,
                    object_store_memory=OBJECT_STORE_BYTES,
                    _memory=memory,
                    _temp_dir=str(folder),
                    _skip_env_hook=True,
                    _node_ip_address=ip,
                    _system_config=settings,
                    **options | QUIET,
                )
            from ray.tune.execution import class_cache

            # Tune passes variables to its actors in a runtime environment. Ours inherit them.
            with mock.patch.multiple(class_cache, DEFAULT_ENV_VARS={}, ENV_VARS_TO_PROPAGATE=()):
                yield
        finally:
            ray.shutdown()


@contextlib.contextmanager
def worker_node(
    folder: Path, check: Callable[[], None], *, address: str, ip: str, **resources: Any
) -> Iterator[Callable[[], bool]]:
    """Add this machine to a cluster, and yield a function that tells whether it is still up.

    This is `ray start` with a free port for each server, so that several nodes can share a host.
    SIGTERM is not blocked: it makes the raylet tell the cluster that it was told to leave.
    """
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    parameters = RayParams(
        gcs_address=address,
        node_ip_address=ip,
        node_manager_port=0,
        temp_dir=str(folder),
        object_store_memory=OBJECT_STORE_BYTES,
        **resources,
    )
    with _Servers(check) as servers:
        with servers.starting():
            Node(parameters, head=False, shutdown_at_exit=False, spawn_reaper=False)
        raylet = servers.started["raylet"]
        yield lambda: raylet.poll() is None
        raylet.send_signal(signal.SIGTERM)
        with contextlib.suppress(subprocess.TimeoutExpired):
            raylet.wait(LEAVE_SECONDS)


class _Server(subprocess.Popen[bytes]):
    def terminate(self) -> None:
        self.kill()  # it has SIGTERM blocked, and Ray would wait a second before trying this


class _Servers:
    """The processes of one Ray node, in a process group of their own.

    They ignore the `blocked` signals. Slurm sends SIGTERM to every process of a job, and the driver
    cannot stop cleanly without its servers. The group's leader kills them all when its input
    closes, which happens however this process ends.
    """

    def __init__(self, check: Callable[[], None], *blocked: int) -> None:
        self.check, self.blocked = check, blocked
        self.started: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> "_Servers":
        with _blocked(signal.SIGINT, signal.SIGTERM):
            command = ["sh", "-c", "trap '' TERM; read -r _; kill -9 0"]
            self.leader = subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0)
        return self

    def __exit__(self, *_: object) -> None:
        self.leader.communicate(b"\n")
        for server in self.started.values():
            server.wait()

    @contextlib.contextmanager
    def starting(self) -> Iterator[None]:
        """Wait for the node that the block starts, and turn a failure into one line."""
        from ray._private import node, services, utils
        from ray.experimental.internal_kv import internal_kv_get_gcs_client

        self.deadline = time.monotonic() + START_SECONDS
        read_port, read_node = node.wait_for_persisted_port, services.get_node

        def port(*file: Any, timeout_ms: int) -> int:
            while True:
                with contextlib.suppress(RuntimeError):
                    return read_port(*file, timeout_ms=100)
                self._pause()

        def registered_node(address: str, node_id: str) -> Any:
            known = internal_kv_get_gcs_client().get_all_node_info
            while not any(id_.hex() == node_id for id_ in known()):
                self._pause()
            return read_node(address, node_id)

        # One node needs no autoscaler, trials keep logs of their own, and our group's leader does
        # the work of the reaper, which on macOS would move this process out of reach of Ctrl-C.
        unused = ("start_monitor", "start_log_monitor", "start_reaper_process")
        try:
            with (
                without_api_server(),
                mock.patch.multiple(node.Node, **dict.fromkeys(unused, mock.DEFAULT)),
                # Ray's own two waits end after 30 seconds, and cannot be interrupted.
                mock.patch.object(node, "wait_for_persisted_port", port),
                mock.patch.multiple(services, get_node=registered_node, ConsolePopen=self._spawn),
                mock.patch.object(utils, "set_sigterm_handler"),
                contextlib.redirect_stdout(sys.stderr),
            ):
                yield
        except Exception as error:
            self.check()
            cause = (str(error).strip() or repr(error)).splitlines()[0].rstrip(".")
            raise SweepError(
                f"Ray did not start: {cause}. Run the same command to try again."
            ) from error

    def _spawn(self, command: list[str], **options: Any) -> subprocess.Popen[bytes]:
        name = Path(command[0]).name
        if name == "raylet":
            command = [*command, *_WITHOUT_AGENTS]
            if f"{_PRESTART}=0" not in command:  # Ray would start one for each core
                command.append(f"{_PRESTART}=1")
        options |= {"preexec_fn": None, "stdin": subprocess.DEVNULL}
        with _blocked(*self.blocked):
            self.started[name] = _Server(command, process_group=self.leader.pid, **options)
        return self.started[name]

    def _pause(self) -> None:
        """Sleep for a moment, or raise if waiting is of no more use. Ray would swallow a
        RuntimeError, such as SweepError."""
        try:
            self.check()
        except SweepError:
            raise InterruptedError from None
        for name, server in self.started.items():
            if server.poll() is not None:
                raise ChildProcessError(f"its {name} ended with status {server.returncode}")
        if time.monotonic() > self.deadline:
            raise TimeoutError(f"it is still not up after {START_SECONDS} s")
        time.sleep(0.05)


@contextlib.contextmanager
def _blocked(*numbers: int) -> Iterator[None]:
    """Block these signals in this thread, and for good in the processes that it starts."""
    earlier = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier)


@contextlib.contextmanager
def without_api_server() -> Iterator[None]:
    """Keep Ray from starting its API server, which Tune does not need. That server asks cloud
    metadata addresses where it runs, even with usage statistics and the dashboard off."""
    from ray._private.node import Node

    with mock.patch.object(Node, "start_api_server"):
        yield


def reread_variables() -> None:
    """Make Ray see the variables that we have set. It reads them on import, which in a notebook
    may have been long ago."""
    from ray._private import ray_constants as constants

    for name, variable in [
        ("ENABLE_RAY_CLUSTER", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"),
        ("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "RAY_ENABLE_UV_RUN_RUNTIME_ENV"),
    ]:
        setattr(constants, name, constants.env_bool(variable, getattr(constants, name)))


def container_cores() -> int:
    from ray._private.utils import get_num_cpus

    return get_num_cpus()


@contextlib.contextmanager
def lean_tune(*, keeps_idle_workers: bool) -> Iterator[None]:
    """Spare the Tune run inside this block some work that we have no use for.

    For its usage statistics, Tune imports MLflow and every other tracker before the first trial.
    And whenever no work is waiting, as at the end of the shared jobs or before a round of
    replicates, it ends all idle workers but one. Their successors have to load everything again.
    """
    from ray.air._internal import usage
    from ray.tune.execution import tune_controller
    from ray.tune.utils.object_cache import _ObjectCache

    class IdleWorkers(_ObjectCache):
        """Keeps workers until a trial asks for another share than theirs."""

        def is_in_the_way(self, share: Any) -> bool:
            return any(count for asked, count in self._max_num_objects.items() if asked != share)

        def cache_object(self, key: Any, obj: Any) -> bool:
            if self.is_in_the_way(key):
                return super().cache_object(key, obj)
            self._cached_objects[key].append(obj)
            self._num_cached_objects += 1
            return True

        def flush_cached_objects(self, force_all: bool = False) -> Any:
            shares = [share for share, idle in self._cached_objects.items() if idle]
            if force_all or any(map(self.is_in_the_way, shares)):
                yield from super().flush_cached_objects(force_all)

    cache = IdleWorkers if keeps_idle_workers else _ObjectCache
    with (
        mock.patch.object(usage, "tag_callbacks"),
        mock.patch.object(tune_controller, "_ObjectCache", cache),
    ):
        yield


def actor_of(tune_trial: Any) -> Any:
    return tune_trial.temporary_state.ray_actor


def node_of(tune_trial: Any) -> str:
    """Return the id of the node on which a trial has started."""
    from ray._private.state import actors

    return actors(actor_of(tune_trial)._actor_id.hex())["Address"]["NodeID"]


def was_told_to_leave(node: dict[str, Any]) -> bool:
    """Return whether this entry of `ray.nodes()` ended by SIGTERM or was drained."""
    from ray.core.generated.common_pb2 import NodeDeathInfo

    crashed = (NodeDeathInfo.UNSPECIFIED, NodeDeathInfo.UNEXPECTED_TERMINATION)
    return not node["Alive"] and node["DeathReason"] not in crashed


def cluster_can_grow() -> bool:
    """Return True until the cluster is known to be fixed: its autoscaler may start after the sweep.

    A fixed cluster runs an autoscaler too, which only watches. Version 1 then makes up a type
    `node_<id>` for each node, and under version 2 no node has an instance behind it.
    """
    from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
    from ray.experimental.internal_kv import _internal_kv_get

    if status := _status_of_autoscaler_2():
        return any(node.instance_id for node in status.cluster_resource_state.node_states)
    report = json.loads(_internal_kv_get(DEBUG_AUTOSCALING_STATUS) or "{}")
    types = report.get("autoscaler_report", {}).get("active_nodes", ())
    return not types or not all(re.fullmatch(r"node_[0-9a-f]{56}", name) for name in types)


def autoscaler_declines(resources: dict[str, float]) -> bool:
    """Return whether the autoscaler has found that no node it may add has these resources.
    Only version 2 reports that."""
    status = _status_of_autoscaler_2()
    declined = status.autoscaling_state.infeasible_gang_resource_requests if status else ()
    bundles = (dict(each.resources_bundle) for gang in declined for each in gang.requests)
    return {name: amount for name, amount in resources.items() if amount} in bundles


def _status_of_autoscaler_2() -> Any:
    """Return its GetClusterStatusReply, or None if the cluster runs version 1."""
    from ray.autoscaler.v2.utils import is_autoscaler_v2
    from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply
    from ray.experimental.internal_kv import internal_kv_get_gcs_client

    if not is_autoscaler_v2(fetch_from_server=True):
        return None
    return GetClusterStatusReply.FromString(internal_kv_get_gcs_client().get_cluster_status())
