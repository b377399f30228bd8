"""Sweeps stored by a release must open, and resume, in every later one."""

import sqlite3
from pathlib import Path

import pytest

import orchestrator
from orchestrator.planning.resolution import Request, resolve

FORMATS = Path(__file__).with_name("formats")


def test_a_ledger_of_format_1_opens_whole_and_resumes(project):
    project.sweep_folder.mkdir(parents=True)
    ledger = sqlite3.connect(project.sweep_folder / "ledger.db")
    ledger.executescript((FORMATS / "ledger-1.sql").read_text())
    ledger.close()
    table = orchestrator.load(project.sweep_folder).ablation
    assert list(table["mean"]) == pytest.approx([0.5, 0.75], abs=0.1)
    assert list(table.n_seeds) == [2, 2]

    (project.folder / "stored.py").write_text(STORED_TRAINABLE)
    project.spec_file.write_text(STORED_SPEC)
    before = project.trials()
    after = project.drive("seeds=3")
    assert (after[:8], len(after)) == (before, 10)


def test_the_identity_of_a_minbert_study_is_stable(tiny_bert):
    stages = {"contrastive": {}, "frozen": {}, "finetune": {}}
    spec = {"base": {"model": tiny_bert, "tasks": ["sst", "sts"]} | stages}
    assert list(resolve(Request(spec, sample=True)).studies) == ["43c1443e0c38"]


STORED_TRAINABLE = """\
def train(config, seed, trial):
    scores = [config["x"] + config["y"] / 100, config["x"]]
    trial.save_predictions("accuracy", scores)
    yield {"val/accuracy": scores[0], "heldout/accuracy": sum(scores) / 2}
"""
STORED_SPEC = """\
trainable: stored.py:train
objective: {metric: accuracy}
ablate: {x: [0.5, 0.75]}
search: {y: {uniform: [0, 1]}}
trials: 2
seeds: 2
"""
