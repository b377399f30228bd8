"""`init --from` translates a Weights & Biases sweep file."""

import json
import math
from pathlib import Path

import pytest

from orchestrator.cli.init import init
from orchestrator.spec.document import read_file
from orchestrator.spec.load import load_spec
from trainables.command.arguments import arguments
from trainables.errors import InputError

SWEEP = """
program: train.py
entity: lab
method: bayes
metric: {name: val_loss, target: 0.1}
early_terminate: {type: hyperband, min_iter: 3}
run_cap: 20
parameters:
  epochs: {value: 3}
  seed: {values: [13, 21]}
  optimizer:
    parameters:
      name: {values: [adam, sgd], probabilities: [0.9, 0.1]}
      lr: {distribution: log_uniform_values, min: 1e-5, max: 1e-3}
"""


def translated(text, to="spec.yaml"):
    Path("sweep.yaml").write_text(text if isinstance(text, str) else json.dumps(text))
    init(from_=Path("sweep.yaml"), to=Path(to))
    return read_file(Path(to))[0], Path(to).read_text()


def test_a_sweep_file_becomes_a_spec_that_names_what_was_lost(project):
    Path("train.py").touch()
    spec, text = translated(SWEEP, "specs/spec.yaml")
    assert spec == {
        "command": [
            *("env", "WANDB_SWEEP_PARAM_PATH={config:wandb}"),
            *("python", "../train.py", "{args:python,nested}"),
        ],
        "read": {"val/loss": {"logged": "val_loss"}},
        "objective": {"metric": "loss", "mode": "min"},
        "base": {"epochs": 3, "seed": "{seed}"},
        "search": {
            "optimizer.name": {"choice": ["adam", "sgd"]},
            "optimizer.lr": {"loguniform": [1e-5, 1e-3]},
        },
        "sampler": "tpe",
        "pruner": "asha",
        "trials": 20,
        "seeds": [13, 21],
    }
    for lost in ("entity", "metric.target", "probabilities", "early_terminate", "heldout/loss"):
        assert lost in text


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({"min": 1, "max": 4}, {"int": [1, 4]}),
        ({"min": 0, "max": 0.5}, {"uniform": [0, 0.5]}),
        ({"distribution": "q_uniform", "min": 14, "max": 66, "q": 8}, {"int": [16, 64], "step": 8}),
        (
            {"distribution": "q_uniform", "min": 0, "max": 0.3, "q": 0.1},
            {"uniform": [0, 0.3], "step": 0.1},
        ),
        (
            {"distribution": "q_uniform", "min": 8, "max": 56, "q": 16},
            {"int": [16, 48], "step": 16},
        ),
        ({"distribution": "log_uniform", "min": -2, "max": 0}, {"loguniform": [math.exp(-2), 1]}),
        (
            {"distribution": "inv_log_uniform", "min": 0, "max": 2},
            {"loguniform": [math.exp(-2), 1]},
        ),
        (
            {"distribution": "q_log_uniform_values", "min": 32, "max": 256, "q": 8},
            {"int": [32, 256], "log": True},
        ),
        ({"distribution": "normal", "mu": 5, "sigma": 1}, {"uniform": [3, 7]}),
    ],
)
def test_each_distribution_keeps_its_ends(project, theirs, ours):
    assert translated({"method": "random", "parameters": {"x": theirs}})[0]["search"]["x"] == ours


def test_a_hydra_command_keeps_its_words(project):
    words = ["${env}", "python3", "-m", "app", "--tag", 3, "${args_no_hyphens}", "${envvar:HOME}"]
    spec, text = translated({"command": words, "parameters": {"x": {"value": 1}}})
    assert spec["command"][2:8] == ["python3", "-m", "app", "--tag", "3", "{overrides:python}"]
    assert "${envvar:HOME}: it is not filled in" in text


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("base: {x: 1}", "no parameters"),
        ("command: ['${args}']\nparameters: {x: {value: 1}}", "sweep.yaml:1: .*names no program"),
        ("method: grid\nparameters: {x: {min: 0.1, max: 0.5}}", "a grid takes only"),
        ("parameters:\n  x: {min: 1}", "sweep.yaml:2: .*needs 'max'"),
        ("parameters:\n  x: {min: 1, max: 2, distribution: zipf}", "zipf"),
    ],
)
def test_a_broken_file_writes_nothing(project, text, words):
    with pytest.raises(InputError, match=words):
        translated(text)
    assert not Path("spec.yaml").exists()


def test_a_stepped_grid_has_the_points_of_wandb(project):
    steps = {"dropout": (0.1, 0.5, 0.2), "batch": (8, 64, 16)}
    parameters = {
        name: {"distribution": "q_uniform", "min": low, "max": high, "q": q}
        for name, (low, high, q) in steps.items()
    }
    search = translated({"method": "grid", "parameters": parameters})[0]["search"]
    assert search == {"dropout": {"choice": [0.1, 0.3]}, "batch": {"choice": [8, 24, 40, 56]}}


def test_no_seed_is_searched(project):
    parameters = {"random_seed": {"values": [1, 2]}, "trainer.seed": {"value": 42}}
    spec, text = translated({"parameters": parameters})
    assert (spec["seeds"], spec["base"]) == ([1, 2], {"random_seed": "{seed}", "trainer.seed": 42})
    assert "trainer.seed stays 42" in text


def test_settings_are_not_chosen_on_the_test_score(project):
    Path("train.py").write_text('wandb.log({"Acc/valid": a, "test_acc": b})')
    spec, _ = translated({"metric": {"name": "test_acc"}, "parameters": {}})
    assert spec["read"] == {
        "val/acc": {"logged": "Acc/valid"},
        "heldout/acc": {"logged": "test_acc"},
    }


VALUES = {"a": False, "b": True, "c": None, "d": [1, "x"], "e": 1e-05, "f": "x y"}


def passed(macro, values):
    """The arguments that the translated spec gives its program."""
    Path("train.py").touch()
    Path("spec.yaml").unlink(missing_ok=True)
    parameters = {name: {"value": value} for name, value in values.items()}
    translated({"command": ["python", "train.py", macro], "parameters": parameters})
    loaded = load_spec(Path("spec.yaml"))
    return arguments(loaded.trainable.words, loaded.spec.base, {"config": ""})[4:]


def test_values_are_written_as_python_prints_them(project):
    words = "--g={'h': 1}|--a=False|--b=True|--c=None|--d=[1, 'x']|--e=1e-05|--f=x y|--i=2|--i.j=3"
    found = passed("${args}", VALUES | {"g": {"h": 1}, "i": 2, "i.j": 3})
    assert sorted(found) == sorted(words.split("|"))
    Path("spec.yaml").unlink()
    spec, _ = translated("parameters: {a: {values: [yes, off]}, b: {value: 'no'}}")
    assert (spec["search"], spec["base"]) == ({"a": {"choice": [True, False]}}, {"b": "no"})


@pytest.mark.full
@pytest.mark.parametrize("more", [{"g": {"h": 1}}, {"g.h": 1}])
def test_each_macro_gives_the_arguments_of_wandbs_own_agent(project, monkeypatch, more):
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

    values = VALUES | more
    theirs = create_sweep_command_args({"args": {k: {"value": v} for k, v in values.items()}})
    for name in theirs.keys() - {"args_dict"}:
        assert sorted(passed(f"${{{name}}}", values)) == sorted(theirs[name]), name


@pytest.mark.full
def test_a_translated_sweep_runs_as_it_is(project):
    Path("train.py").write_text("""
import wandb
wandb.init(project="p", config={"lr": 1.0, "seed": 0})
for epoch, gain in enumerate([0, 2, 1]):
    wandb.log({"val_acc": gain + wandb.config.lr})
    wandb.log({"test_acc": gain + wandb.config.seed})
""")
    parameters = {"lr": {"values": [1e-5, 2e-5]}, "seed": {"value": 1}}
    metric = {"name": "val_acc", "goal": "maximize"}
    sweep = {"program": "train.py", "method": "grid", "metric": metric, "parameters": parameters}
    translated(sweep, "toy.yaml")
    metrics = project.drive("seeds=[7]")[-1].metrics
    assert (metrics["val/acc"], metrics["heldout/acc"]) == (2.00002, 9)
