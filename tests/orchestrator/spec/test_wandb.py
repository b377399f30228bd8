"""`init --from` translates a Weights & Biases sweep file."""

import json
import math
from pathlib import Path

import pytest

from orchestrator.cli.init import init
from orchestrator.spec.document import read_file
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
        "command": ["python", "../train.py", "{args}", "--seed={seed}"],
        "objective": {"metric": "loss", "mode": "min"},
        "base": {"epochs": 3},
        "search": {
            "optimizer.name": {"choice": ["adam", "sgd"]},
            "optimizer.lr": {"loguniform": [1e-5, 1e-3]},
        },
        "sampler": "tpe",
        "pruner": "asha",
        "trials": 20,
        "seeds": [13, 21],
    }
    for lost in ("entity", "metric.target", "probabilities", "early_terminate", "wandb.log"):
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
    assert spec["command"][:6] == ["python3", "-m", "app", "--tag", "3", "{overrides}"]
    assert "${envvar:HOME}: it is not filled in" in text


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("base: {x: 1}", "no parameters"),
        ("parameters:\n  x: {min: 1}", "sweep.yaml:2: .*needs 'max'"),
        ("parameters:\n  x: {min: 1, max: 2, distribution: zipf}", "zipf"),
    ],
)
def test_a_broken_file_writes_nothing(project, text, words):
    with pytest.raises(InputError, match=words):
        translated(text)
    assert not Path("spec.yaml").exists()
