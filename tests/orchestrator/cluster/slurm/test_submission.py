"""What `submit` checks and passes on, without Slurm. test_queue.py has the real one."""

import json
import os
import stat

import pytest
import typer
from typer.testing import CliRunner

from orchestrator.cli import app
from orchestrator.cluster import connection
from orchestrator.cluster.slurm import jobs, submission
from orchestrator.errors import SweepError
from trainables.errors import InputError

COMMANDS = typer.main.get_command(app).commands

# Notes each call, and like some sites refuses --mem.
SBATCH = """#!/bin/sh
case "$*" in *--mem=*) echo "sbatch: error: no --mem here" >&2; exit 1;; esac
printf '%s\\n' "$@" > {0}/options; env -0 > {0}/variables; cat > {0}/script; echo '7;cluster'
"""


@pytest.fixture
def submit(project, tmp_path, monkeypatch):
    """Submits toy.yaml, and returns the options, variables and script of the driver's job."""
    (tmp_path / "sbatch").write_text(SBATCH.format(tmp_path))
    (tmp_path / "sbatch").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    project.write()

    def run(*words):
        CliRunner().invoke(app, ["submit", "toy.yaml", *words], catch_exceptions=False)
        options, variables, script = (
            (tmp_path / name).read_text() for name in ("options", "variables", "script")
        )
        pairs = (each.split("=", 1) for each in variables.split("\0") if each)
        return options.splitlines(), dict(pairs), script

    return run


def test_submit_takes_the_flags_of_sweep():
    sweep, submit = ({p.name for p in COMMANDS[name].params} for name in ("sweep", "submit"))
    assert sweep - submit <= {"address", "as_json"}


def test_the_driver_gets_the_flags_and_the_stored_spec_but_no_secret_in_its_script(
    submit, project, monkeypatch
):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "100")  # of a job in which the user works
    uri = "http://me:hunter2@127.0.0.1:9"
    options, variables, script = submit(
        *("--workers=3", "--name=a b", "--set=seeds=7", "--retry-failed", "--time-limit=2h"),
        *(f"--tracking-uri={uri}", "--driver=-p cpu", "--", "-A", "lab", "--gpus=1"),
    )
    assert options[1:6] == ["--nodes=1", "--cpus-per-task=2", "--account=lab", "-p", "cpu"]
    assert "SLURM_MEM_PER_NODE" not in variables
    folder, instructions = json.loads(variables[submission.VARIABLE])
    assert instructions["worker_options"] == ["-A", "lab", "--gpus=1"]
    assert (instructions["workers"], instructions["time_limit"]) == (3, 7200)
    flags = COMMANDS["sweep"].make_context("sweep", instructions["words"][1:]).params
    assert (flags["name"], flags["tracking_uri"], flags["retry_failed"]) == ("a b", uri, False)
    assert "seeds: 7" in (project.folder / flags["spec"]).read_text()
    token = project.folder / folder / "token"
    assert stat.S_IMODE(token.stat().st_mode) == 0o600
    assert token.read_text() not in str([options, variables, script])
    assert "hunter2" not in str([options, script])


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--", "--job-name=mine"], "--job-name=mine cannot go to sbatch"),
        (["--driver=-o log"], "-o cannot go to sbatch"),
        (["--", "-N", "2"], "raise --workers"),
        (["--", "--nodes=4"], "raise --workers"),
        (["other.yaml"], "is not an option of sbatch"),
        (["--driver='open"], "--driver: No closing quotation"),
        (["--", "--mem=1G"], "refuses a worker's job:\nsbatch: error: no --mem here"),
    ],
)
def test_bad_options_are_refused_before_anything_is_stored(submit, project, words, cause):
    with pytest.raises(InputError, match=cause):
        submit(*words)
    assert not (project.folder / "runs").exists()


def test_a_worker_ends_if_no_driver_comes(tmp_path, monkeypatch):
    monkeypatch.setattr(jobs, "PATIENCE_SECONDS", 0)
    waiting = submission.Submission(tmp_path)
    assert jobs.worker(waiting) == 0  # without a token, the submission is over
    waiting.token.touch()
    with pytest.raises(SweepError, match="no driver has come"):
        jobs.worker(waiting)


@pytest.mark.parametrize(
    ("counted", "visible", "gpus"),
    [("2", "", 2), ("", "0,3", 2), ("", "", 0), ("", "NoDevFiles", 0)],
)
def test_a_worker_offers_only_the_gpus_of_its_job(monkeypatch, counted, visible, gpus):
    monkeypatch.setenv("SLURM_GPUS_ON_NODE", counted)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert connection.slurm_gpus() == gpus
