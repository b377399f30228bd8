"""Real Ray clusters of several nodes, on loopback, with faked GPUs."""

import os
import secrets
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from orchestrator.cluster.ray_internals import without_api_server

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="module")
def head():
    """A cluster whose only node runs no trials."""
    from ray._private import ray_constants
    from ray.cluster_utils import Cluster

    os.environ["RAY_AUTH_MODE"] = "token"
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))  # Ray reads it once a process
    with (
        pytest.MonkeyPatch.context() as patch,
        tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as short,
    ):
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        patch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", False)
        patch.setenv("RAY_TMPDIR", short)
        node = {"num_cpus": 0, "include_dashboard": False, "include_log_monitor": False}
        # Workers that start in advance lack the sweep's runtime environment, so none is used.
        node["_system_config"] = {"enable_worker_prestart": False, "worker_niceness": 0}
        node["_system_config"]["prestart_worker_first_driver"] = False
        with without_api_server():
            cluster = Cluster(initialize_head=True, head_node_args=node)
        yield cluster
        cluster.shutdown()


@pytest.fixture
def cluster(head, project, monkeypatch, tmp_path):
    """Each node that a test adds has a cache of its own, and leaves when the test ends."""

    def add(name, **resources):
        with monkeypatch.context() as patch:
            patch.setenv("TEST_NODE", name)
            patch.setenv("ORCHESTRATE_CACHE_DIR", f"{tmp_path}/cache-{name}")
            return head.add_node(include_log_monitor=False, **resources)

    head.add, head.folder = add, tmp_path
    head.sweep = ["sweep", "toy.yaml", "--address", head.address]
    head.storage = ["--storage", str(project.folder / "storage")]
    yield head
    for node in list(head.worker_nodes):
        head.remove_node(node)
    project.wait_for(lambda: sum(node["Alive"] for node in head.global_state.node_table()) == 1)


def most_at_once(runs):
    return max(sum(o["start"] <= run["start"] < o["time"] for o in runs) for run in runs)


@pytest.mark.full
def test_trials_keep_to_their_share_of_each_gpu_and_use_a_node_that_joins(project, cluster):
    cluster.add("first", num_cpus=4, num_gpus=2)
    project.write("sleeper", base={"sleep": 1.5}, seeds=1000, resources={"gpu": 0.5})
    assert "needs --storage" in project.run(*cluster.sweep, status=2)[1]
    too_big = ["--set", "resources.gpu=4"]
    assert "no node can" in project.run(*cluster.sweep, *cluster.storage, *too_big, status=2)[1]

    def by_gpu():
        runs = defaultdict(list)
        for run in project.journal("ran"):
            runs[run["node"], run["gpu"]].append(run)
        return {gpu: most_at_once(own) for gpu, own in runs.items()}

    process = project.start(*cluster.sweep, *cluster.storage)
    project.wait_for(lambda: project.journal("ran"))
    cluster.add("late", num_cpus=2, num_gpus=1)
    full = {("first", "0"): 2, ("first", "1"): 2, ("late", "0"): 2}
    project.wait_for(lambda: len(by_gpu()) == 3 and min(by_gpu().values()) >= 2)
    process.terminate()
    project.finish(process, 143)
    assert by_gpu() == full


def test_a_trial_whose_node_dies_continues_from_its_checkpoint_on_another(project, cluster):
    doomed = cluster.add("doomed", num_cpus=1, num_gpus=1)
    project.write(base={"sleep": 0.4, "epochs": 12}, seeds=1)
    expected = project.drive(name="straight")[0]
    project.journal_file.unlink()
    process = project.start(*cluster.sweep, *cluster.storage)
    project.wait_for(
        lambda: list(project.folder.glob("storage/*/checkpoints/1/[3-9]/.contents.json"))
    )
    cluster.remove_node(doomed, allow_graceful=False)
    cluster.add("spare", num_cpus=1, num_gpus=1)
    assert "1 GPU" in project.finish(process)[1]
    first, second = project.journal("start")
    assert (first["epoch"], second["epoch"] >= 3) == (0, True)
    [trial] = project.trials()
    assert (trial.metrics, trial.steps) == (expected.metrics, 12)
    assert (project.sweep_folder / "weights" / "1" / "seed").exists()
    assert not list(project.folder.glob("storage/*/checkpoints/*/*"))


@pytest.mark.full
def test_a_node_that_is_taken_back_is_not_held_against_its_trial(project, cluster):
    project.write(base={"sleep": 600}, seeds=1)
    for count in range(1, 6):
        node = cluster.add("lent", num_cpus=1)
        if count == 1:
            process = project.start(*cluster.sweep, *cluster.storage)
        project.wait_for(lambda count=count: len(project.journal("start")) == count)
        cluster.remove_node(node, allow_graceful=True)
    assert "trial 1 lost its node 5 times in a row" in project.finish(process, 1)[1]
    assert [trial.state for trial in project.trials()] == ["running"]


def add_blind_node(project, cluster, monkeypatch):
    """A node in a mount namespace in which the driver's files, the models and our code are gone."""
    from huggingface_hub.constants import HF_HUB_CACHE
    from ray._private import services

    Path(HF_HUB_CACHE).mkdir(parents=True, exist_ok=True)  # absent until a model is downloaded
    hidden = [project.folder, ROOT / "orchestrator", ROOT / "trainables", HF_HUB_CACHE]
    mounts = [shlex.join(["mount", "-t", "tmpfs", "none", str(folder)]) for folder in hidden]
    script = " && ".join(["cd /", *mounts, 'exec "$@"'])
    unshare = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    start = services.start_ray_process
    with monkeypatch.context() as patch:
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setattr(
            services,
            "start_ray_process",
            lambda command, *a, **k: start(unshare + command, *a, **k),
        )
        cluster.add("blind", num_cpus=1)


@pytest.mark.full
def test_a_worker_that_sees_none_of_the_drivers_files(
    project, cluster, s3_server, mlflow_server, tiny_bert, monkeypatch
):
    import boto3

    mlflow_server.start()
    # With a key and a region given, no AWS client goes looking for them.
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "s3-secret"}
    s3 = boto3.client("s3", endpoint_url=s3_server.url, region_name="us-east-1", **keys)
    s3.create_bucket(Bucket="sweeps")
    where = f"endpoint_override=127.0.0.1:{s3_server.port}&scheme=http&region=us-east-1"
    storage = ["--storage", f"s3://test:s3-secret@sweeps/runs?{where}"]
    tracking = ["--tracking-uri", mlflow_server.url.replace("//", "//user:mlflow-secret@")]
    add_blind_node(project, cluster, monkeypatch)
    mlflow_server.wait()

    (project.folder / "data.json").write_text("[0.25, 0.5]")
    project.write("hooked", ablate={"scale": [1, 2]}, base={"data": "data.json", "journal": None})
    assert (
        "does not work from the node" in project.run(*cluster.sweep, *cluster.storage, status=2)[1]
    )
    said = project.run(*cluster.sweep, *storage, *tracking)
    assert {trial.objective for trial in project.trials()} == {0.375, 0.75}
    assert len(project.mlflow_runs(mlflow_server.url)[1]) == 6

    (project.folder / "lib.sh").write_text('factor() { cat "$1"; }')
    (project.folder / "factor.txt").write_text("3")
    script = '''. ./lib.sh; echo "{\\"score\\": $(($(factor "$1") * $2))}" > "$3/result.json"'''
    (project.folder / "run.sh").write_text(script)
    project.spec_file.write_text(
        """
        name: script
        command: sh run.sh {data} {scale} {out} {seed}
        read: {val/score: {file: "{out}/result.json", key: score}}
        objective: {metric: score, mode: max}
        base: {data: factor.txt}
        ablate: {scale: [1, 2]}
        seeds: 1
        """
    )
    said += project.run(*cluster.sweep, *storage)
    assert [t.objective for t in project.trials(project.folder / "runs" / "script")] == [3, 6]
    kept = [each["Key"] for each in s3.list_objects_v2(Bucket="sweeps")["Contents"]]
    assert sum(key.endswith("/result.json") for key in kept) == 2

    base = {
        "model": tiny_bert,
        "tasks": ["sst"],
        "frozen": {"epochs": 1},
        "finetune": {"epochs": 1},
    }
    project.spec_file.write_text(f"{{name: bert, seeds: 2, base: {base}}}")
    said += project.run(*cluster.sweep, "--sample", *storage, *tracking)
    assert list(project.folder.glob("runs/bert-sample/weights/*/heads.safetensors"))
    assert len(list(cluster.folder.glob("cache-blind/shared/input-*/model.safetensors"))) == 1
    written = [file.read_bytes() for file in (project.folder / "runs").rglob("*") if file.is_file()]
    assert not any(b"-secret" in content for content in [*written, "".join(said).encode()])


@pytest.fixture
def job_server(tmp_path):
    """A one-node cluster with Ray's API server, and the command that submits a job to it."""
    # This file is what keeps that server from asking the cloud's metadata addresses.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    ray, log = Path(sys.executable).with_name("ray"), tmp_path / "head.log"
    start = [ray, "start", "--head", "--block", "--disable-usage-stats", "--port=0"]
    start += ["--dashboard-agent-listen-port=0", "--min-worker-port=0", "--max-worker-port=0"]
    start += ["--dashboard-host=127.0.0.1", f"--dashboard-port={port}", "--num-cpus=1"]
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as short:
        env = os.environ | {"HOME": str(tmp_path), "RAY_TMPDIR": short, "RAY_AUTH_MODE": "token"}
        env |= {"RAY_AUTH_TOKEN": secrets.token_hex(32), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        with log.open("w") as output:
            head = psutil.Popen(start, cwd=tmp_path, env=env, stdout=output, stderr=output)
        submit = [ray, "job", "submit", f"--address=http://127.0.0.1:{port}", "--working-dir=."]
        yield SimpleNamespace(
            is_up=lambda: "Ray runtime started" in log.read_text() or head.poll() is not None,
            submit=lambda *words: subprocess.run(
                [*submit, "--", *words], env=env, capture_output=True, text=True
            ),
        )
        head.terminate()
        head.wait(60)


@pytest.mark.full
def test_a_submitted_job_runs_if_its_results_outlive_it(project, job_server, tmp_path):
    project.write()
    project.wait_for(job_server.is_up)
    sweep = [sys.executable, "-m", "orchestrator", "sweep", "toy.yaml"]
    assert "deleted with the job" in job_server.submit(*sweep).stdout
    done = job_server.submit(*sweep, "--out", tmp_path / "kept", "--storage", tmp_path / "storage")
    assert done.returncode == 0, done.stdout
    assert [trial.state for trial in project.trials(tmp_path / "kept" / "toy")] == ["complete"] * 3


FAKE_NVML = """
from types import SimpleNamespace

def nvmlInit(): pass
def nvmlDeviceGetCount(): return 1
def nvmlDeviceGetHandleByIndex(index): return index
def nvmlDeviceGetMemoryInfo(gpu): return SimpleNamespace(used=12 * 10**9, total=80 * 10**9)
def nvmlDeviceGetUtilizationRates(gpu): return SimpleNamespace(gpu=20)
"""


@pytest.fixture
def gpu_sweep(project, request, tmp_path, monkeypatch):
    """Runs one of gpu_toys.py on a node with three cores and a GPU of 80 GB: the driver's own
    machine, which is quicker to start, or with `remote` another."""
    (tmp_path / "fakes").mkdir()
    (tmp_path / "fakes" / "pynvml.py").write_text(FAKE_NVML)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    shutil.copy(Path(__file__).with_name("gpu_toys.py"), project.folder / "toys.py")

    def run(trainable, status=0, remote=False, **spec):
        project.write(trainable, **spec)
        cluster = request.getfixturevalue("cluster") if remote else None
        with monkeypatch.context() as patch:
            patch.setenv("PYTHONPATH", str(tmp_path / "fakes"), prepend=os.pathsep)
            patch.setenv("RAY_OVERRIDE_RESOURCES", '{"CPU": 3, "GPU": 1, "memory": 100000000000}')
            if remote:
                cluster.add("gpu")
            else:
                said = project.run("sweep", "toy.yaml", status=status)[1]
        if remote:
            said = project.run(*cluster.sweep, *cluster.storage, status=status)[1]
        return said, (project.sweep_folder / "report.md").read_text()

    return run


def test_a_trial_that_runs_out_of_memory_on_a_shared_gpu_gets_more_room(project, gpu_sweep):
    said, report = gpu_sweep("hungry", 1, remote=True, ablate={"size": [0.1, 0.7, 2]}, seeds=1)
    assert "Up to 2 trials at once, each with 1 core and 0.5 GPU" in said  # 30 of 80 GB each
    runs = project.journal("ran")
    shares = {size: [run["share"] for run in runs if run["size"] == size] for size in (0.1, 0.7, 2)}
    assert (shares[0.1], shares[0.7], shares[2][-1]) == ([0.5], [0.5, 1], 1)
    assert [trial.state for trial in project.trials()] == ["complete", "complete", "failed"]
    assert "busy 20% of the time" in report
    assert "12.0 of 80.0 GB" in report
    assert "would share" not in report


def test_shared_jobs_get_the_gpu_and_trials_that_need_none_every_core(project, gpu_sweep):
    gpu_sweep("frozen", base={"cores": 3}, seeds=3)
    assert [(job["share"], job["sees"]) for job in project.journal("prepared")] == [(1, "0")]
    seen = [(run["share"], run["sees"], run["prepared"]) for run in project.journal("ran")]
    assert seen == [(0, "", {"encoded on": "the GPU"})] * 3


def test_a_device_side_assert_fails_no_other_trial(project, gpu_sweep):
    _, report = gpu_sweep("asserting", 1, ablate={"bad": [True, False]}, seeds=3, reuse=True)
    runs = project.journal("ran")
    assert [trial.state == "failed" for trial in project.trials()] == [run["bad"] for run in runs]
    assert len({run["pid"] for run in runs}) < len(runs)  # a healthy process is still reused
    assert "gpu: 0.25" in report  # the advice, as each trial left the GPU idle


def test_under_uv_run_nothing_is_uploaded_and_no_process_outlives_a_kill(project):
    project.write(base={"sleep": 600})
    with (project.folder / "large.bin").open("wb") as file:
        file.truncate(600 * 2**20)
    sweep = shlex.join([sys.executable, "-m", "orchestrator", "sweep", "toy.yaml"])
    (project.folder / "run").write_text(f"{sweep}; exit")
    # Ray knows uv by the first two words of a parent's command line.
    uv = psutil.Popen(["uv", "run"], executable="/bin/bash")
    project.wait_for(lambda: project.journal("start") or uv.poll() is not None)
    [driver] = uv.children()
    family = driver.children(recursive=True)
    driver.kill()
    uv.wait()
    assert project.journal("start")
    # Left to themselves, Ray's servers would take 60 seconds.
    project.wait_for(lambda: not any(project.is_alive(p.pid) for p in family), seconds=30)
