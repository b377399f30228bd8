"""Every private name of Ray that we use. A test checks them against the installed release."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any
from unittest import mock


@contextlib.contextmanager
def without_api_server() -> Iterator[None]:
    """Ray's API server asks cloud metadata addresses where it runs, even with usage statistics
    and the dashboard off. Tune does not need that server, so it is never started."""
    from ray._private.node import Node

    with mock.patch.object(Node, "start_api_server"):
        yield


@contextlib.contextmanager
def without_monitors() -> Iterator[None]:
    """One node needs no autoscaler, and trials keep logs of their own. Each monitor would cost
    about a second of a core."""
    from ray._private.node import Node

    with mock.patch.multiple(Node, start_monitor=mock.DEFAULT, start_log_monitor=mock.DEFAULT):
        yield


def reread_variables() -> None:
    """Ray reads these on import, which in a notebook may have been long before we set them."""
    from ray._private import ray_constants as constants

    for name, variable in [
        ("ENABLE_RAY_CLUSTER", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"),
        ("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "RAY_ENABLE_UV_RUN_RUNTIME_ENV"),
    ]:
        setattr(constants, name, constants.env_bool(variable, getattr(constants, name)))


def container_cores() -> int:
    from ray._private.utils import get_num_cpus

    return get_num_cpus()


def node_types_of_autoscaler_1() -> list[str]:
    """The types of the live nodes, as version 1 of the autoscaler last reported them."""
    from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
    from ray.experimental.internal_kv import _internal_kv_get

    status = json.loads(_internal_kv_get(DEBUG_AUTOSCALING_STATUS) or "{}")
    return list(status.get("autoscaler_report", {}).get("active_nodes", ()))


def status_of_autoscaler_2() -> Any:
    """Its GetClusterStatusReply, or None if the cluster runs version 1."""
    from ray.autoscaler.v2.utils import is_autoscaler_v2
    from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply
    from ray.experimental.internal_kv import internal_kv_get_gcs_client

    if not is_autoscaler_v2(fetch_from_server=True):
        return None
    return GetClusterStatusReply.FromString(internal_kv_get_gcs_client().get_cluster_status())


def actor_of(tune_trial: Any) -> Any:
    return tune_trial.temporary_state.ray_actor
