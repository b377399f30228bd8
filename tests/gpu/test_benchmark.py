import subprocess
import sys
from pathlib import Path

import pytest

WITHOUT_RAY = """
import runpy, sys
sys.modules.update(dict.fromkeys(["ray", "mlflow", "optuna"]))  # importing these now fails
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""


def run_without_ray(*words):
    command = [sys.executable, "-c", WITHOUT_RAY, *words]
    return subprocess.check_output(command, text=True, cwd=Path(__file__).parents[2])


@pytest.mark.full
def test_the_gpu_benchmark_prints_every_side_without_ray():
    output = run_without_ray("benchmarks", "gpu", "--dry-run", "--no-compile", "--trials", "1")
    for words in ["trials an hour", "Hugging Face, bare loop", "over the limit"]:
        assert words in output


@pytest.mark.slow
def test_the_gpu_tests_are_collected_without_ray():
    output = run_without_ray("pytest", "-m", "gpu", "--collect-only", "-q")
    assert "[cuda-mean]" in output
