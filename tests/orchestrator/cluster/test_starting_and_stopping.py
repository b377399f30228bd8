"""The embedded cluster on a busy machine, under signals, and on other systems."""

import contextlib
import os
import signal
import subprocess
import sys
import threading

import psutil
import pytest

from orchestrator.cluster import ray_internals
from orchestrator.cluster.connection import embedded_cluster, usable_cores
from orchestrator.errors import SweepError
from orchestrator.execution.stopping import StopSignal

ENDS_AS_IF_DONE = """
import json, pathlib, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
print(json.dumps({"val/score": 0.1}), flush=True)
pathlib.Path(sys.argv[1]).touch()
time.sleep(600)
"""
MEETING = """
import os, pathlib, time
def train(config, seed, trial):
    folder = pathlib.Path(config["folder"])
    (folder / f"{trial.phase}.{os.getpid()}").touch()
    while len(list(folder.glob(f"{trial.phase}.*"))) < 2:
        time.sleep(0.05)
    return {"val/accuracy": config["x"]}
"""


def to_the_group(driver):
    """As `timeout` sends it."""
    os.killpg(driver.pid, signal.SIGTERM)


def to_every_process(driver):
    """As Slurm sends it."""
    for process in [driver, *driver.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.terminate()


@pytest.mark.slow
@pytest.mark.parametrize(
    "send", [to_every_process, pytest.param(to_the_group, marks=pytest.mark.full)]
)
def test_sigterm_to_all_processes_stops_the_sweep_cleanly(project, send, tmp_path):
    (project.folder / "train.py").write_text(ENDS_AS_IF_DONE)
    project.spec_file.write_text(
        f"command: python train.py {tmp_path}/began {{seed}}\n"
        "objective: {metric: score, mode: max}\nseeds: 1\n"
    )
    command = [sys.executable, "-m", "orchestrator", "sweep", "toy.yaml"]
    driver = psutil.Popen(command, process_group=0, stderr=subprocess.PIPE, text=True)
    project.wait_for(lambda: (tmp_path / "began").exists() or driver.poll() is not None)
    family = driver.children(recursive=True)
    send(driver)
    said = driver.communicate(timeout=55)[1]  # without its server, Ray would take 60 seconds
    assert driver.returncode == 143, said
    assert said.splitlines()[-1] == "stopped: interrupted. Run the same command to resume."
    assert [trial.state for trial in project.trials()] == ["running"]
    assert [run.info.status for run in project.mlflow_runs()[1]] == ["KILLED"]
    assert (project.sweep_folder / "report.md").exists()
    project.wait_for(lambda: not any(project.is_alive(p.pid) for p in family), seconds=30)


@pytest.fixture
def raylet(monkeypatch, tmp_path):
    """Has a line of shell run before Ray's node manager starts."""
    from ray._private import services

    def precede(line):
        script = tmp_path / "raylet"
        script.write_text(f'#!/bin/sh\n{line}\nexec "{services.RAYLET_EXECUTABLE}" "$@"\n')
        script.chmod(0o755)
        monkeypatch.setattr(services, "RAYLET_EXECUTABLE", str(script))

    before = set(psutil.Process().children())
    yield precede
    assert set(psutil.Process().children()) <= before


@pytest.mark.full
def test_a_ray_that_takes_longer_than_its_own_limit_is_waited_for(raylet, tmp_path):
    import ray

    raylet("sleep 35")
    with embedded_cluster(tmp_path):
        assert ray.get(ray.remote(lambda: 7).remote()) == 7


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "cause"),
    [("exit 3", "its raylet ended with status 3"), ("sleep 600", "it is still not up after 1 s")],
)
def test_a_ray_that_does_not_start_is_one_line(raylet, tmp_path, monkeypatch, line, cause):
    raylet(line)
    monkeypatch.setattr(ray_internals, "START_SECONDS", 1 if "sleep" in line else 300)
    with pytest.raises(SweepError) as raised, embedded_cluster(tmp_path):
        pass
    assert str(raised.value) == f"Ray did not start: {cause}. Run the same command to try again."


@pytest.mark.slow
def test_sigterm_ends_the_wait_for_ray(raylet, tmp_path):
    raylet("sleep 600")
    stop = StopSignal()
    with stop.listening(), pytest.raises(SweepError, match="interrupted") as raised:
        threading.Timer(1, os.kill, [os.getpid(), signal.SIGTERM]).start()
        with embedded_cluster(tmp_path, stop.check):
            pass
    assert raised.value.status == 143


def test_windows_is_told_in_one_line_to_use_wsl():
    program = "import sys; sys.modules['fcntl'] = None; from orchestrator.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    [line] = done.stderr.splitlines()
    assert (done.returncode, "WSL" in line) == (1, True)


APPLE_SILICON = """
import platform, sys

def faked(real, answer):  # other libraries would look for parts of macOS
    fooled = ("ray.", "orchestrator.", "trainables.")
    return lambda: answer if sys._getframe(1).f_globals["__name__"].startswith(fooled) else real()

platform.system = faked(platform.system, "Darwin")
platform.machine = faked(platform.machine, "arm64")
"""


@pytest.mark.full
def test_on_apple_silicon_own_code_has_the_gpu_to_itself_and_minbert_runs(
    project, tmp_path, tiny_bert
):
    (tmp_path / "sitecustomize.py").write_text(APPLE_SILICON)
    (tmp_path / "system_profiler").write_text("#!/bin/sh\necho Metal\n")
    (tmp_path / "system_profiler").chmod(0o755)
    mac = {"PYTHONPATH": str(tmp_path), "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    project.write(seeds=2)
    said = project.run("sweep", "toy.yaml", env=mac)[1]
    assert "One trial at a time" in said
    assert "and 1 GPU" in said
    base = {"model": tiny_bert, "tasks": ["sst"], "finetune": {"epochs": 1}}
    project.spec_file.write_text(f"{{name: bert, seeds: 1, base: {base}}}")
    project.run("sweep", "toy.yaml", "--sample", env=mac)
    assert [t.state for t in project.trials(project.folder / "runs/bert-sample")] == ["complete"]


@pytest.mark.slow
@pytest.mark.skipif(usable_cores() < 2, reason="needs two cores")
def test_a_worker_that_waits_for_the_search_to_end_is_kept_for_the_replicates(project):
    (project.folder / "meeting.py").write_text(MEETING)
    base = {"folder": str(project.folder.parent)}
    search = {"x": {"uniform": [0, 1]}}
    spec = {"trials": 2, "seeds": 2, "max_concurrent": 2, "resources": {"cpu": 1}}
    project.write(base=base, search=search, **spec)
    project.run("sweep", "toy.yaml", "--set", "trainable=meeting.py:train")
    searched, replicated = (
        {file.suffix for file in project.folder.parent.glob(f"{phase}.*")}
        for phase in ("search", "replicate")
    )
    assert len(searched) == 2
    assert replicated == searched
