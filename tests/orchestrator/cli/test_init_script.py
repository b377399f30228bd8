"""`orchestrate init train.py` writes a spec that runs, from one try of the script."""

import re
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

import orchestrator
from orchestrator.cli import app
from orchestrator.spec.document import read_text
from orchestrator.spec.found_scores import Tried
from orchestrator.spec.from_script import starter_spec
from trainables.errors import InputError

SCRIPTS = Path(__file__).with_name("scripts")
SCORES = 'print(f"val acc {width / 10 + lr:.4f}\\ntest acc {width / 10 + seed / 100:.4f}")'
PARSERS = {
    "argparse": """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("data")
parser.add_argument("--width", type=int, default=2)
parser.add_argument("--layers", type=int, nargs="+")
parser.add_argument("--fast", action="store_true")
parser.add_argument("-lr", type=float, default=0.003)
parser.add_argument("--random-seed", type=int, default=0)
args = parser.parse_args()
width, lr, seed = args.width, args.lr, args.random_seed
open("written", "w").close()
""",
    "click": """
import click
@click.command()
@click.argument("data")
@click.option("--width", default=2)
@click.option("--fast/--no-fast", default=True)
@click.option("--learning-rate", default=0.003)
@click.option("--seed", default=0)
def main(data, width, fast, learning_rate, seed):
    return width, learning_rate, seed
width, lr, seed = main(standalone_mode=False)
""",
    "hydra": """
import hydra
@hydra.main(config_path=".", config_name="config", version_base=None)
def main(cfg):
    globals().update(width=cfg.width, lr=cfg.optim.lr, seed=cfg.seed)
main()
""",
}


def init(*arguments):
    result = CliRunner().invoke(app, ["init", "train.py", "--to", "toy.yaml", "--", *arguments])
    if result.exception:
        raise result.exception
    return Path("toy.yaml").read_text()


def table(project, ablate, *overrides):
    """The means of the spec's sweep, with no edit but its `ablate` line."""
    text = re.sub(r"(?m)^# ablate: .*", f"ablate: {ablate}", project.spec_file.read_text())
    project.spec_file.write_text(text)
    trials = project.drive("trials=1", "appeal=false", *overrides)
    assert [trial.error for trial in trials if trial.error] == []
    rows = orchestrator.load(project.sweep_folder).ablation
    return rows[rows.metric == read_text(text, "")[0]["objective"]["metric"]]["mean"].tolist()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("parser", "argument", "ending"),
    [
        ("argparse", "rows", "{args:spaced} {flags} -lr {lr} --random-seed={seed}"),
        ("click", "rows", "{args} {flags:no} --seed={seed}"),
        ("hydra", "data=rows", "{overrides} seed={seed}"),
    ],
)
def test_options_seed_and_scores_are_found(project, parser, argument, ending):
    Path("train.py").write_text(PARSERS[parser] + SCORES)
    Path("config.yaml").write_text("{data: '???', width: 2, optim: {lr: 0.003}, seed: 0}")
    spec = read_text(init(argument), "")[0]
    assert spec["command"] == f"python train.py {argument} {ending}"
    assert [*spec["search"].values()] == [{"loguniform": [0.0003, 0.03], "start": 0.003}]
    assert not any(map(Path.exists, map(Path, ["written", "outputs", "runs"])))
    assert table(project, "{width: [2, 4]}", "seeds=[1]") == pytest.approx([0.21, 0.41])


def test_a_script_that_fails_gets_no_spec(project):
    Path("train.py").write_text(PARSERS["argparse"])
    with pytest.raises(InputError, match=r"(?s)required: data.*after --"):
        init()
    assert not Path("toy.yaml").exists()


def starter(output, out):
    return starter_spec(["python", "train.py"], ".", Tried([], output, out, []))


@pytest.mark.parametrize(
    "output",
    [
        "epoch 1: loss 0.9, val accuracy 0.75\ntest accuracy 0.5",
        "Train Loss: 0.1 Acc: 0.99 | Val Loss: 0.3 Acc:   0.75\nTest Loss: 0.2 Acc: 0.5",
        "{'eval_loss': '0.3', 'eval_accuracy': '0.75', 'eval_runtime': '0.1', 'epoch': 1.0}\n"
        "{'test_loss': 0.2, 'test_accuracy': 0.5}",
        "\r1/2 [00:01, val_acc=0.1]\rval_acc=tensor(0.75)\n│  test_acc  │  0.5  │",
        "valid acc 0.75, best valid acc 0.75\nTest accuracy of the best model:\t0.5.",
    ],
)
def test_printed_scores_get_patterns(tmp_path, output):
    found = [line for line in starter(output, tmp_path).found if "/loss" not in line]
    assert found == ["val/accuracy: 0.75", "heldout/accuracy: 0.5"]


def test_it_says_what_to_add(tmp_path):
    made = starter("epoch 1 test loss 0.4", tmp_path)
    spec = read_text(made.text(), "")[0]
    assert (list(spec["read"]), spec["objective"]["mode"]) == (["val/loss"], "min")
    for words in ("takes no seed", "No val score", "heldout loss is missing"):
        assert words in " ".join(made.to_do)
    with pytest.raises(InputError, match="no score"):
        starter("took 1.5 seconds", tmp_path)


@pytest.mark.full
@pytest.mark.parametrize("script", ["lightning", "trainer", "tensorboard", "wandb"])
def test_an_unchanged_script_goes_from_init_to_a_right_table(project, script):
    """Each script writes its true test score to a file that nothing reads but this test."""
    shutil.copy(SCRIPTS / f"with_{script}.py", "train.py")
    shutil.copy(SCRIPTS / "blobs.py", ".")
    init("--epochs", "3")
    means = table(project, "{width: [1, 16]}", "seeds=[1, 2]")
    replicates = [trial for trial in project.trials() if trial.phase == "replicate"]
    true = {}
    for trial in replicates:
        width, score = (project.sweep_folder / f"out/{trial.id}/truth").read_text().split()
        true.setdefault(int(width), []).append(float(score))
    assert means == pytest.approx([sum(true[width]) / 2 for width in (1, 16)], abs=1e-6)
    assert means[1] > means[0]
