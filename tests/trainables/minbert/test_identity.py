"""A setting at its default is no part of anything that is stored under a hash."""

import json
import tarfile
from pathlib import Path

import pytest

from orchestrator.planning.resolution import Request, resolve
from orchestrator.search.study_state import study_states, trials_done
from orchestrator.sweep import RunOptions, open_sweep
from trainables import minbert
from trainables.data import declaration
from trainables.data.declaration import TaskDeclaration
from trainables.keys import flatten
from trainables.minbert.config import checking, identity, settings
from trainables.minbert.saved import load_model

STEPS = {"epochs": 1, "batch_size": 4}
STAGE = {"accumulation": 1, "weight_decay": 0.01, "schedule": "linear"}
# A new setting needs no entry. A changed default needs a new revision.
DEFAULTS_BY_REVISION = {
    1: {
        "model": "google-bert/bert-base-uncased",
        "encoder": "minbert",
        "val": "split",
        "max_train_rows": None,
        "max_eval_rows": None,
        "max_length": None,
        "pooling": "mean",
        "features": ["u", "v", "absdiff", "product"],
        "pair_input": "separate",
        "dropout": 0.1,
        "encoder_dropout": 0.1,
        "similarity_loss": "mse",
        "task_sampling": "proportional",
        "task_weights.sst": 1.0,
        "multitask": True,
        "device": "auto",
        "precision": "auto",
        "contrastive": STAGE
        | {"epochs": 1, "lr": 3e-5, "batch_size": 64, "max_grad_norm": 1.0, "warmup": 0.1}
        | {"temperature": 0.05, "positives": "dropout", "projection_dropout": 0.3},
        "frozen": STAGE
        | {"epochs": 10, "lr": 1e-3, "batch_size": 64, "max_grad_norm": 0.0, "warmup": 0.0},
        "finetune": STAGE
        | {"epochs": 3, "lr": 2e-5, "batch_size": 32, "max_grad_norm": 1.0, "warmup": 0.1}
        | {"contrastive_weight": 0.0, "temperature": 0.05, "frozen_layers": 0},
    }
}
LORA_DEFAULTS = {1: {"rank": 8, "alpha": 16, "dropout": 0, "targets": ["query", "value"]}}


def test_the_defaults_are_those_of_this_revision(tmp_path):
    checked = flatten(minbert.train_check({name: {} for name in settings.STAGES}, tmp_path))
    pinned = flatten(DEFAULTS_BY_REVISION[minbert.train_revision()])
    assert {key: checked[key] for key in pinned} == pinned
    assert dict(settings.Lora()) == LORA_DEFAULTS[minbert.train_revision()]
    assert checked["tasks"][0] == {
        "name": "sst",
        "kind": "classification",
        "pair": False,
        "metric": "accuracy",
        "class_weight": None,
    }


def test_an_identity_holds_what_differs_from_the_defaults_and_is_its_own_identity(tmp_path):
    written = {"tasks": ["sst"], "pooling": "cls", "frozen": {}, "finetune": {"epochs": 10}}
    kept = minbert.train_identity(flatten(minbert.train_check(written, tmp_path)))
    assert kept == {
        "tasks": [{"name": "sst", "metric": "accuracy"}],
        "pooling": "cls",
        "frozen": True,
        "finetune": True,
        "finetune.epochs": 10,
    }
    assert minbert.train_identity(json.loads(json.dumps(kept))) == kept


@pytest.fixture
def add_settings(monkeypatch):
    """As a later release would: a general setting, a stage's setting and a task's key."""

    class Frozen(settings.Frozen):
        patience: int = 3

    class Written(settings.WrittenSettings):
        smoothing: float = 0.0
        frozen: Frozen | None = None

    class Task(TaskDeclaration):
        lower_case: bool = False

    def check_task(value, folder):
        return {"lower_case": False} | declaration.check_task(value, folder)

    def add():
        monkeypatch.setattr(declaration, "TaskDeclaration", Task)
        monkeypatch.setattr(
            declaration, "BUILT_IN_KEYS", (*declaration.BUILT_IN_KEYS, "lower_case")
        )
        monkeypatch.setattr(checking, "check_task", check_task)
        monkeypatch.setitem(settings.STAGES, "frozen", Frozen)
        monkeypatch.setattr(checking, "WrittenSettings", Written)
        monkeypatch.setattr(identity, "WrittenSettings", Written)
        monkeypatch.setattr(identity, "TaskDeclaration", Task)

    return add


@pytest.mark.usefixtures("quick_model")
def test_new_settings_change_neither_an_identity_nor_the_key_of_a_shared_stage(lab, add_settings):
    config = {"tasks": ["sst"], "frozen": STEPS, "finetune": STEPS}
    before = minbert.train_identity(flatten(lab.fetch(config)))
    lab.run(config, phase="search")
    add_settings()
    fetched = lab.fetch(config)
    assert (fetched["smoothing"], fetched["frozen"]["patience"]) == (0, 3)
    assert fetched["tasks"][0]["lower_case"] is False
    assert minbert.train_identity(flatten(fetched)) == before
    list(minbert.train(fetched, 0, lab.trial(phase="search")))
    assert len(list(lab.cache.root.glob("stage-*/"))) == 1
    assert minbert.train_identity(flatten(lab.fetch(config, {"frozen.patience": 4}))) != before


def finished_trials(spec, **options):
    """Resumes the sweep, and counts the finished trials that it finds and those that it lacks."""
    with open_sweep(resolve(Request(Path(spec), **options)), RunOptions()) as (sweep, ledger):
        done, planned = trials_done(study_states(sweep.layout, ledger.trials()).values())
        return done, planned - done


@pytest.mark.parametrize("stored_format", [1, 2])
def test_stored_sweeps_resume_after_settings_are_added(
    tmp_path, monkeypatch, add_settings, stored_format
):
    with tarfile.open(Path(__file__).parents[2] / "stored/format-1/project.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    specs = ["finished.yaml", "killed.yaml"]
    if stored_format == 2:  # resuming migrates them, and stores today's identities
        for spec in specs:
            finished_trials(spec, sample=True)
    add_settings()
    assert [finished_trials(spec, sample=True) for spec in specs] == [(8, 0), (1, 1)]


def test_a_saved_model_that_lacks_a_setting_takes_its_default(lab, tiny_files):
    outcome = lab.run({"tasks": ["sst"], "frozen": STEPS})
    description = json.loads((outcome.weights / "model.json").read_text())
    del description["settings"]["pooling"]
    (outcome.weights / "model.json").write_text(json.dumps(description))
    texts = outcome.trial.predictions["sst"]["examples"]["texts"]
    probabilities = load_model(outcome.weights, tiny_files[0].parent).predict("sst", texts)
    assert probabilities.argmax(1).tolist() == outcome.predictions["sst"]
