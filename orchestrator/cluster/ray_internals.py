"""Every private name of Ray that we use. A test checks them against the installed release."""

import contextlib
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


def set_multi_node(enabled: bool) -> None:
    """Ray reads its variable for this on import, which in a notebook may have been long ago."""
    from ray._private import ray_constants

    ray_constants.ENABLE_RAY_CLUSTER = enabled


def container_cores() -> int:
    from ray._private.utils import get_num_cpus

    return get_num_cpus()


def autoscaler_config() -> Any:
    from ray._private.state import state

    return state.get_cluster_config()


def actor_of(tune_trial: Any) -> Any:
    return tune_trial.temporary_state.ray_actor
