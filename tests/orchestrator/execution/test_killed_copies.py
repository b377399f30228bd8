"""A sweep is killed while it stores its snapshot, makes a copy, runs in it and collects it."""

import glob
import json
import subprocess
import sys
import time

import pytest

DRIVER = """
from pathlib import Path
from orchestrator.execution.backend import SerialBackend
from orchestrator.planning.resolution import Request, resolve
from orchestrator.sweep import RunOptions, open_sweep, run_missing
with open_sweep(resolve(Request(Path("toy.yaml"))), RunOptions()) as (sweep, ledger):
    run_missing(sweep, ledger, SerialBackend(), RunOptions().stop)
"""
# Its score counts the project's bytes, and then the outputs that it finds of its own or makes.
TRAIN = """
import os, pathlib, time
def train(config, seed):
    score = sum(len(file.read_bytes()) for file in pathlib.Path("lib").glob("*.py"))
    os.makedirs("made", exist_ok=True)
    for number in range(1000):
        if not os.path.lexists(f"made/{number}"):
            os.symlink(str(seed), f"made/{number}")
    if seed == 1 and not os.path.exists("waited"):
        open("waited", "w"), time.sleep(600)
    yield {"score": score + sum(os.readlink(f"made/{n}") == str(seed) for n in range(1000))}
"""
MOMENTS = {
    "storing the snapshot": "snapshots/.*draft",
    "making a copy": ".work/copies/1/tree/*/*/*/lib/10.py",
    "training": ".work/copies/1/tree/*/*/*/waited",
    "collecting a killed trial's files": "out/1/made",
    "collecting a finished trial's files": "out/2/made",
}


@pytest.mark.slow
def test_a_kill_at_any_step_leaves_the_results_right(project):
    (project.folder / "lib").mkdir()
    for number in range(1500):
        (project.folder / "lib" / f"{number}.py").write_text("#" * 4000)
    (project.folder / "train.py").write_text(TRAIN)
    spec = {"trainable": "train.py:train", "objective": {"metric": "score", "mode": "max"}}
    project.spec_file.write_text(json.dumps(spec | {"seeds": [1, 2, 3]}))
    for moment, sign in MOMENTS.items():
        project.processes.append(driver := subprocess.Popen([sys.executable, "-c", DRIVER]))
        while not glob.glob(sign, root_dir=project.sweep_folder):  # noqa: PTH207
            assert driver.poll() is None, f"it ended before {moment}"
            time.sleep(0.002)
        driver.kill()
        driver.wait()
    assert [trial.objective for trial in project.drive()] == [1500 * 4000 + 1000] * 3
    assert [len(list(out.glob("made/*"))) for out in project.sweep_folder.glob("out/*")] == [
        1000
    ] * 3
    assert len(list(project.sweep_folder.glob("snapshots/*"))) == 1
    assert not list(project.sweep_folder.rglob("*.py"))
