"""What commit dff0153 stored still opens whole, and goes on."""

import os
import sys
import tarfile
from pathlib import Path

import pytest

import orchestrator
from tests.stored.test_format_1 import assert_same, contents, expected, orchestrate

ARCHIVE = Path(__file__).with_name("format-2") / "project.tar.xz"
SCORES = ["arm", "metric", "n_seeds", "mean", "low", "high", "sd", "delta"]
LOOKS = ["verdict", "delta_low", "delta_high", "rounds", "stopped"]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, serial):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path / "project", filter="data")
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


def by_trial(trials):
    return trials.astype({"trial": int}).sort_values("trial", ignore_index=True)


def assert_kept(before, after):
    """A trial that ran again would have taken another time."""
    kept = by_trial(after).set_index("trial").loc[by_trial(before).trial]
    assert list(kept.seconds) == list(by_trial(before).seconds)


@pytest.mark.parametrize(
    ("name", "state"),
    [
        ("minbert-sample", "finished"),
        ("command", "stopped"),
        ("settled", "finished"),
        ("settling", "stopped"),
    ],
)
def test_a_sweep_is_read_whole_and_left_unchanged(name, state):
    before, tables = contents("runs"), orchestrator.load(f"runs/{name}")
    assert_same(by_trial(tables.trials), by_trial(expected(f"{name}-trials")))
    assert_same(tables.ablation, expected(f"{name}-ablation")[SCORES])
    assert f"trials, {state}" in orchestrate("status", f"runs/{name}")
    assert contents("runs") == before


@pytest.mark.slow
def test_a_minbert_sweep_goes_on_and_exports():
    before = orchestrator.load("runs/minbert-sample").trials
    tables = orchestrator.run_sweep("minbert.yaml", sample=True, overrides=["seeds=3"])
    assert_kept(before, tables.trials)
    assert set(tables.ablation.n_seeds) == {3}
    orchestrate("export", "runs/minbert-sample", "--to", "model", "--base-model", "bert")
    assert Path("model/README.md").exists()


@pytest.mark.slow
def test_a_half_run_command_ends_as_it_would_have_and_then_gets_its_appeal():
    before = orchestrator.load("runs/command").trials
    tables = orchestrator.run_sweep("command.yaml", overrides=["appeal=false"])
    assert_kept(before, tables.trials)
    assert_same(
        by_trial(tables.trials), by_trial(expected("command-whole-trials")), but=["seconds"]
    )
    assert_same(tables.ablation, expected("command-whole-ablation")[SCORES])
    assert list(tables.ablation.verdict) == ["baseline", "unclear"]
    assert "no-appeal" in tables.ablation["flags"][1]
    appealed = orchestrator.run_sweep("command.yaml", overrides=["appeal=1.1"])
    assert list(appealed.ablation.verdict) == ["baseline", "better"]


@pytest.mark.slow
def test_a_settled_sweep_keeps_its_verdicts_and_runs_nothing_more():
    stored = orchestrator.load("runs/settled")
    for tables in (stored, orchestrator.run_sweep("settled.yaml", settle=0.01)):
        assert_same(tables.ablation, expected("settled-ablation")[SCORES + LOOKS])
        assert_same(by_trial(tables.trials), by_trial(expected("settled-trials")))
    assert "equivalent" not in set(orchestrator.load("runs/settled", "0.05").ablation.verdict)


@pytest.mark.slow
def test_a_half_settled_sweep_goes_on_from_its_first_search():
    before = orchestrator.load("runs/settling").trials
    tables = orchestrator.run_sweep("settling.yaml", settle=0.01, overrides=["appeal=1.1"])
    assert_kept(before, tables.trials)
    assert list(tables.ablation.verdict) == ["baseline", "equivalent", "better"]
    counted = tables.trials.query("not superseded and phase == 'search'")
    first = before.query("round == 1 and phase == 'search'")
    assert set(counted.trial) & set(before.trial) == set(first.trial)
