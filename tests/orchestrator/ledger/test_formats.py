"""Sweeps stored by a release must open, and resume, in every later one."""

import sqlite3
from pathlib import Path

import pytest

import orchestrator
from orchestrator.ledger import migrations
from orchestrator.planning.resolution import Request, resolve

FORMATS = Path(__file__).with_name("formats")


def format_1(project):
    project.sweep_folder.mkdir(parents=True)
    ledger = sqlite3.connect(project.sweep_folder / "ledger.db")
    ledger.executescript((FORMATS / "ledger-1.sql").read_text())
    ledger.close()
    (project.folder / "stored.py").write_text(STORED_TRAINABLE)
    project.spec_file.write_text(STORED_SPEC)
    return project.sweep_folder / "ledger.db"


def test_a_ledger_of_format_1_opens_whole_and_resumes(project):
    format_1(project)
    table = orchestrator.load(project.sweep_folder).ablation
    assert list(table["mean"]) == pytest.approx([0.5, 0.75], abs=0.1)
    assert list(table.n_seeds) == [2, 2]

    before = project.trials()
    after = project.drive("seeds=3", "appeal=false")
    assert (after[:8], len(after)) == (before, 10)


def test_a_migration_that_is_cut_short_leaves_the_ledger_as_it_was(project, monkeypatch):
    file = format_1(project)
    before = file.read_bytes()

    def crash(db):
        raise KeyboardInterrupt

    monkeypatch.setattr(migrations, "MIGRATIONS", (*migrations.MIGRATIONS, crash))
    with pytest.raises(KeyboardInterrupt):
        project.drive()
    assert file.read_bytes() == before


def test_an_identity_leaves_out_the_settings_that_have_their_defaults(tiny_bert):
    stages = {"contrastive": {}, "frozen": {}, "finetune": {}}
    spec = {"base": {"model": tiny_bert, "tasks": ["sst", "sts"]} | stages}
    [identity] = resolve(Request(spec, sample=True)).identities.values()
    assert not {"pooling", "frozen.lr", "finetune.epochs"} & identity.settings.keys()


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
