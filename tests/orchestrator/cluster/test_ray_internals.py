"""If one of these fails, a release of Ray has moved a name that cluster/ray_internals.py uses."""

import inspect
import pkgutil
import re
from pathlib import Path

import pytest

import orchestrator


@pytest.mark.parametrize(
    ("place", "words"),
    [
        ("ray._private.node:Node.start_head_processes", "self.start_api_server("),
        ("ray._private.node:Node.start_head_processes", "self.start_monitor("),
        ("ray._private.node:Node.start_ray_processes", "self.start_log_monitor("),
        ("ray._private.node:Node.__init__", "self.start_reaper_process("),
        ("ray._private.node:Node.__init__", "ray._private.services.get_node("),
        ("ray._private.node:Node.start_gcs_server", "= wait_for_persisted_port("),
        ("ray._private.services:start_ray_process", "= ConsolePopen("),
        ("ray._private.services:start_raylet", "--runtime_env_agent_command="),
        ("ray._private.worker:init", "ray._private.utils.set_sigterm_handler("),
        ("ray.tune.execution.class_cache", "DEFAULT_ENV_VARS.copy()"),
        ("ray.tune.execution.class_cache", "in ENV_VARS_TO_PROPAGATE:"),
        ("ray._private.services", "ray_constants.ENABLE_RAY_CLUSTER"),
        ("ray._private.utils:get_num_cpus", "def get_num_cpus("),
        ("ray._private.worker", "if ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV:"),
        ("ray.autoscaler._private.monitor:Monitor", 'status["autoscaler_report"] ='),
        ("ray.autoscaler._private.monitor:Monitor", "ray_constants.DEBUG_AUTOSCALING_STATUS"),
        ("ray.autoscaler._private.util:format_readonly_node_type", '"node_{}"'),
        ("ray.autoscaler.v2.utils:is_autoscaler_v2", "fetch_from_server"),
        ("ray._private.worker:init", '"_memory"'),
        ("ray.tune.tune:run", "air_usage.tag_callbacks("),
        ("ray.tune.execution.tune_controller:TuneController", "_actor_cache = _ObjectCache("),
        ("ray.tune.utils.object_cache:_ObjectCache.cache_object", "_cached_objects[key].append("),
        ("ray.tune.utils.object_cache:_ObjectCache.increase_max", "_max_num_objects[key] +="),
        ("ray.tune.experiment:Trial", "self.temporary_state.ray_actor ="),
    ],
)
def test_ray_still_has_the_private_names_that_we_use(place, words):
    source = inspect.getsource(pkgutil.resolve_name(place))
    assert words in source, f"{place} has changed: mend orchestrator/cluster/ray_internals.py"


def test_no_other_module_uses_a_private_name_of_ray():
    files = Path(orchestrator.__file__).parent.rglob("*.py")
    private = r"\bray\.(_|experimental|autoscaler|core)|temporary_state|\b_(memory|temp_dir)="
    users = [file.name for file in files if re.search(private, file.read_text())]
    assert users == ["ray_internals.py"]
