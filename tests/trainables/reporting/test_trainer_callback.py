"""The example's Trainer script, with its one added line."""

from pathlib import Path

import pytest

import orchestrator
from orchestrator.ledger.database import Ledger

SCRIPT = (Path(__file__).parents[3] / "examples" / "trainer.py").read_text()
# As a function it starts from a parent that has torch loaded, which saves seconds a trial.
AS_FUNCTION = """
import runpy, sys
def train(config, seed):
    sys.argv = ["script.py", f"--seed={seed}", f"--lr={config['lr']}"]
    runpy.run_path("script.py")
"""
KILL = """
class Kill(transformers.TrainerCallback):
    def on_epoch_begin(self, args, state, control, **_):
        import os
        print("begins", round(state.epoch), file=open("epochs", "a"), flush=True)
        if state.epoch == 2 and not os.path.exists("killed"):
            open("killed", "w"), os.kill(os.getpid(), 9)
trainer.add_callback(Kill())
trainer.train()
"""
GOAL = {"metric": "accuracy", "mode": "max"}


def updates(project, trial):
    with Ledger(project.sweep_folder) as ledger:
        return [update for _, update in ledger.updates(trial.id)]


@pytest.mark.full
def test_a_trainer_is_pruned_killed_and_resumed_and_its_intervals_count_examples(sweep, project):
    search = {"lr": {"choice": [1e-3, 2e-3, 1e-9, 1e-8, 1e-7]}}
    trials = sweep(AS_FUNCTION, {"script.py": SCRIPT}, objective=GOAL, search=search, seeds=[1, 2])
    assert "pruned" in {trial.state for trial in trials}
    table = orchestrator.load(project.sweep_folder).ablation.set_index("metric")
    assert table.noise["accuracy"] == "seeds+examples"
    assert list(project.sweep_folder.glob("weights/*/model.safetensors"))
    straight = trials[-1]
    expected = updates(project, straight)

    project.sweep_folder.rename("earlier")
    files = {"script.py": SCRIPT.replace("trainer.train()", KILL)}
    command = "python script.py {args} --seed={seed}"
    [resumed] = sweep(files=files, command=command, objective=GOAL, base=straight.params, seeds=[2])
    epochs = (project.sweep_folder / "out" / "1" / "epochs").read_text().split()[1::2]
    assert (epochs.count("0"), epochs.count("2")) == (1, 2)
    assert resumed.metrics == pytest.approx(straight.metrics, abs=1e-4)
    assert [u.get("epoch") for u in updates(project, resumed)] == [u.get("epoch") for u in expected]


ALWAYS_ZERO = """
import torch, transformers
from trainables.reporting import TrainerCallback

class Model(torch.nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.bias, self.outputs = torch.nn.Parameter(torch.tensor([1.0, 0.0])), outputs

    def forward(self, x, labels):
        loss = torch.nn.functional.cross_entropy(logits := x + self.bias, labels)
        return {name: {"loss": loss, "logits": logits}[name] for name in self.outputs}

def train(config, seed):
    val, test = ([{"x": [0.0, 0.0], "labels": label}] * 8 for label in (0, 1))
    workers = {"dataloader_num_workers": 1, "dataloader_persistent_workers": True}
    arguments = transformers.TrainingArguments("out", eval_strategy="epoch", **workers)
    model, callbacks = Model(config["outputs"]), [TrainerCallback()]
    trainer = transformers.Trainer(model, arguments, None, val, val, callbacks=callbacks)
    trainer.train()
    trainer.evaluate(test) if "logits" in config["outputs"] else trainer.predict(test)
"""


@pytest.mark.slow
def test_heldout_is_of_the_test_rows_with_persistent_workers_and_without_logits(sweep):
    ablate = {"outputs": [["loss", "logits"], ["loss"]]}
    trials = sweep(ALWAYS_ZERO, objective={"metric": "loss", "mode": "min"}, ablate=ablate)
    expected = pytest.approx([0.313, 1.313], abs=0.01)  # the loss where it is right, and wrong
    assert [[t.metrics["val/loss"], t.metrics["heldout/loss"]] for t in trials] == [expected] * 2
