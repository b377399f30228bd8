"""Ray's real autoscaler, in a namespace that has only loopback."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

pytestmark = pytest.mark.slow

RECIPES = Path(__file__).parents[3] / "docs" / "recipes"


def in_namespace(*words):
    private = ["unshare", "--pid", "--fork", "--mount-proc", "--net", "--kill-child"]
    private += ["--map-root-user"] if os.getuid() else []
    if not shutil.which("unshare") or subprocess.run([*private, "true"]).returncode:
        pytest.skip("this machine gives no private namespace")
    program = [sys.executable, Path(__file__).with_name("autoscaled.py"), *words]
    done = subprocess.run([*private, *program], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.mark.full
@pytest.mark.parametrize("version", ["2", "1"])
def test_a_cluster_without_workers_grows_and_the_sweep_finishes(project, version):
    project.write("gregarious", base={"nodes": 2}, seeds=4)
    sweep = ["toy.yaml", "--storage", "storage"]
    too_big = [*sweep, "--set", "resources.gpu=2"]
    sweeps = [too_big, sweep] if version == "2" else [sweep]  # version 1 would wait for ever
    done = in_namespace(version, *map(json.dumps, sweeps))
    statuses = [line for line in done.stdout.splitlines() if line.startswith("status")]
    assert statuses == ["status 2", "status 0"][-len(sweeps) :], done.stderr
    assert ("can add no node with 1 core and 2 GPU" in done.stderr) == (version == "2")
    assert "Waiting for a node" in done.stderr
    assert "with 2 cores and 1 GPU" in done.stderr  # though no GPU was there at the start
    assert [trial.state for trial in project.trials()] == ["complete"] * 4
    assert len({run["node"] for run in project.journal("ran")}) == 2


def test_the_kuberay_recipe_gives_the_autoscaler_gpu_workers_from_zero():
    import ray
    from ray.autoscaler._private.kuberay import autoscaling_config

    cluster = YAML(typ="safe").load(RECIPES / "kuberay.yaml")["spec"]["rayClusterSpec"]
    resource = {"metadata": {"name": "sweep", "namespace": "default"}, "spec": cluster}
    config = autoscaling_config._derive_autoscaling_config_from_ray_cr(resource)
    head, workers = config["available_node_types"].values()
    assert head["resources"]["CPU"] == workers["min_workers"] == 0
    assert (workers["resources"]["GPU"], workers["max_workers"]) == (1, 8)
    assert cluster["rayVersion"].split(".")[:2] == ray.__version__.split(".")[:2]
