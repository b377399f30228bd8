import json
import subprocess
import sys
from importlib.metadata import version

import pytest
from typer.testing import CliRunner

from orchestrator.cli import app

NOISY = """
import os
print("on import")
os.system("echo from a child")

def train(config, seed):
    yield {"val/score": seed % 7, "heldout/score": seed % 5}
"""
ON_THE_SERIAL_BACK_END = """
from orchestrator.cli import main
from orchestrator.cluster.launch import RayBackend
from orchestrator.execution.backend import SerialBackend
RayBackend.start = lambda _, *sweep: SerialBackend().start(*sweep)
main()
"""


def test_version():
    printed = CliRunner().invoke(app, ["--version"]).stdout
    assert printed == f"orchestrate {version('beaker-sweeps')}\n"


def test_the_shell_completes_commands_and_flags():
    def completed(line):
        env = {"COMP_WORDS": line, "COMP_CWORD": str(len(line.split()) - 1)}
        env["_ORCHESTRATE_COMPLETE"] = "complete_bash"
        return CliRunner().invoke(app, env=env, prog_name="orchestrate").stdout.split()

    assert completed("orchestrate sw") == ["sweep"]
    assert completed("orchestrate sweep x.yaml --js") == ["--json"]


@pytest.mark.slow
def test_json_is_alone_on_stdout_whether_the_sweep_stops_or_ends(project):
    (project.folder / "noisy.py").write_text(NOISY)
    spec = {"trainable": "noisy.py:train", "objective": {"metric": "score", "mode": "max"}}
    project.spec_file.write_text(json.dumps(spec | {"seeds": 2}))
    command = [sys.executable, "-c", ON_THE_SERIAL_BACK_END, "sweep", "toy.yaml", "--json"]
    for flags, status in ((["--time-limit", "0.001s"], 75), ([], 0)):
        done = subprocess.run([*command, *flags], capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        found = json.loads(done.stdout)
        assert (found["finished"], found["scores"][0]["n_seeds"]) == (
            not status,
            0 if status else 2,
        )
        assert found["folder"].endswith("runs/toy")
