"""Names that users' programs, stored sweeps and logged models refer to."""

import dataclasses
import importlib.metadata
import pkgutil
import runpy
import sys

import pytest

NAMES = [
    "orchestrator:run_sweep",
    "orchestrator:load",
    "orchestrator:InputError",
    "orchestrator:SweepError",
    "orchestrator.cli:main",
    "trainables.exported:Model.load",  # a logged MLflow model calls this and the next two
    "trainables.exported:Model.task",
    "trainables.exported:Model.predict",
    "trainables.exported:Trained",
    "trainables.exported:export_model",
    "trainables.exported:export_models",
    "trainables.exported:predict_file",
    "trainables.minbert:train",
    "trainables.reporting:report",
    "trainables.reporting:save_predictions",
    "trainables.reporting:TrainerCallback",
]
HOOKS = "check unused parts metrics paths quick fetch prepare jobs gpu_share plan"
TRIAL = """
    folder phase metric mode cpus shared checkpoint notes predictions
    new_checkpoint new_weights save_predictions
"""
TABLES = "trials ablation metrics warnings winners effects recall cost"


@pytest.mark.parametrize("name", NAMES + [f"trainables.minbert:train_{h}" for h in HOOKS.split()])
def test_the_name_imports(name):
    assert callable(pkgutil.resolve_name(name))


def test_a_trial_has_its_members(tmp_path):
    from trainables.trial import Trial

    trial = Trial(tmp_path)
    assert [name for name in TRIAL.split() if not hasattr(trial, name)] == []
    assert (trial.phase, trial.mode) == ("replicate", "max")
    assert callable(trial.shared.entry)


def test_the_tables_have_their_fields():
    from orchestrator.reports.tables import Tables

    assert set(TABLES.split()) <= {field.name for field in dataclasses.fields(Tables)}


def test_the_command_is_installed():
    [script] = importlib.metadata.entry_points(group="console_scripts", name="orchestrate")
    assert script.value == "orchestrator.cli:main"


def test_one_trial_runs_as_a_module(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["trainables", "--help"])
    monkeypatch.delitem(sys.modules, "trainables.__main__", raising=False)
    with pytest.raises(SystemExit, match="0"):
        runpy.run_module("trainables", run_name="__main__")
    assert "--trainable" in capsys.readouterr().out
