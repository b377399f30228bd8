"""Projects that use real tools, two trials at once, while the user checks out another branch."""

import json
import subprocess
import sys

import pytest

pytestmark = pytest.mark.full

GOAL = {"metric": "loss", "mode": "min"}
LIGHTNING = """
import glob, json, sys
import lightning as L, torch
from torch.utils.data import DataLoader
from model import TARGET

class Net(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.bias = torch.nn.Parameter(torch.randn(1) / 100)
    def training_step(self, rows):
        return ((self.bias - rows) ** 2).mean()
    def validation_step(self, rows):
        self.log("loss", self.training_step(rows))
    test_step = validation_step
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), float(sys.argv[1]))

L.seed_everything(int(sys.argv[2]))
rows = DataLoader(torch.full((8,), TARGET), batch_size=4)
last = max(glob.glob("lightning_logs/*/checkpoints/*.ckpt"), default=None)
trainer = L.Trainer(max_epochs=3, accelerator="cpu")
trainer.fit(Net(), rows, rows, ckpt_path=last)
print(json.dumps({"val/loss": trainer.test(trainer.model, rows)[0]["loss"]}))
"""
TRAINER = """
import json, os, sys
import torch, transformers
from transformers.trainer_utils import get_last_checkpoint
from trainables.reporting import TrainerCallback
from model import TARGET

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.bias = torch.nn.Parameter(torch.randn(1) / 100)
    def forward(self, labels):
        logits = self.bias.expand(len(labels))
        return {"loss": ((logits - labels) ** 2).mean(), "logits": logits}

transformers.set_seed(int(sys.argv[2]))
rows = [{"labels": TARGET}] * 8
settings = transformers.TrainingArguments("checkpoints", learning_rate=float(sys.argv[1]))
trainer = transformers.Trainer(Net(), settings, train_dataset=rows, eval_dataset=rows)
# callback
last = get_last_checkpoint("checkpoints") if os.path.isdir("checkpoints") else None
trainer.train(resume_from_checkpoint=last)
# print
"""
PLAIN = TRAINER.replace(
    "# print", "print(json.dumps({'val/loss': trainer.evaluate()['eval_loss']}))"
)
WITH_CALLBACK = TRAINER.replace("# callback", "trainer.add_callback(TrainerCallback(list(rows)))")
HYDRA = """
import json, pathlib, time
import hydra

@hydra.main(config_path="conf", config_name="config", version_base=None)
def main(cfg):
    time.sleep(3)
    from model import TARGET
    best = pathlib.Path(hydra.utils.get_original_cwd(), "best")
    best.write_text(str(TARGET * cfg.scale - cfg.lr + cfg.seed / 1000))
    time.sleep(1)
    print(json.dumps({"val/loss": float(best.read_text())}))
main()
"""
IMPORTER = """
import json, sys, time
time.sleep(3)
from package.model import TARGET
print(json.dumps({"val/loss": TARGET - float(sys.argv[1]) + int(sys.argv[2]) / 1000}))
"""
PACKAGE = "[project]\nname = 'package'\nversion = '1'\n[tool.setuptools]\n"
FORMS = {
    "*.pth": "package-dir = {'' = 'src'}",
    "*_finder.py": "packages = ['package']\npackage-dir = {package = 'src/package'}",
}


def write(project, files):
    for name, text in files.items():
        (project.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (project.folder / name).write_text(text)


def assert_undisturbed(project, command, other_branch, by_hand=None):
    """`other_branch` gives the files that differ there, with None for those that it lacks."""
    project.commit()
    project.git("checkout", "-qb", "other")
    write(project, {name: text or "" for name, text in other_branch.items()})
    for name in (name for name, text in other_branch.items() if text is None):
        (project.folder / name).unlink()
    project.commit()
    project.git("checkout", "-q", "main")
    spec = {"command": command, "objective": GOAL, "ablate": {"lr": [0.01, 0.2]}}
    project.spec_file.write_text(json.dumps(spec | {"seeds": [1, 2], "resources": {"cpu": 1}}))
    expected = project.drive(name="undisturbed")
    assert len({trial.objective for trial in expected} - {None}) == 4, expected[0].error
    if by_hand:
        subprocess.run([sys.executable, *by_hand], check=True, capture_output=True)
    driver = project.start("sweep", "toy.yaml")
    project.wait_for(lambda: (project.sweep_folder / "logs").exists() or driver.poll() is not None)
    project.git("checkout", "-q", "other")
    said = project.finish(driver)[1]
    first, second, *_ = trials = project.trials()
    assert second.started < first.ended
    found = {(trial.study, trial.seed): trial.metrics for trial in trials}
    assert found == {(trial.study, trial.seed): pytest.approx(trial.metrics) for trial in expected}
    assert ("Trials start without" in said) == bool(by_hand)
    assert not project.git("status", "--porcelain", "-uno")


def test_lightning_with_its_default_checkpoints_and_logs(project):
    pytest.importorskip("lightning")
    write(project, {"train.py": LIGHTNING, "model.py": "TARGET = 1.0"})
    other, by_hand = {"model.py": "TARGET = 5.0", "train.py": None}, ["train.py", "0.1", "0"]
    assert_undisturbed(project, "python train.py {lr} {seed}", other, by_hand)
    assert list(project.sweep_folder.glob("out/4/lightning_logs/version_0/checkpoints/*.ckpt"))


@pytest.mark.parametrize("script", [PLAIN, WITH_CALLBACK], ids=["plain", "with the callback"])
def test_a_trainer_that_resumes_from_a_fixed_folder(project, script):
    write(project, {"train.py": script, "model.py": "TARGET = 1.0", ".gitignore": "checkpoints"})
    other, by_hand = {"model.py": "TARGET = 5.0"}, ["train.py", "0.1", "0"]
    assert_undisturbed(project, "python train.py {lr} {seed}", other, by_hand)


def test_a_hydra_application(project):
    settings = "lr: 0\nseed: 0\nscale: {}\nhydra: {{job: {{chdir: true}}}}"
    files = {"app.py": HYDRA, "model.py": "TARGET = 1.0", "conf/config.yaml": settings.format(1)}
    write(project, files)
    other = {"conf/config.yaml": settings.format(3), "model.py": None}
    assert_undisturbed(project, "python app.py {overrides} seed={seed}", other)
    assert list(project.sweep_folder.glob("out/4/outputs/*/*/.hydra/config.yaml"))


@pytest.mark.parametrize("form", FORMS)
def test_a_package_that_pip_has_installed_in_editable_mode(project, form):
    files = {"src/package/__init__.py": "", "src/package/model.py": "TARGET = 1.0"}
    files |= {"scripts/train.py": IMPORTER, "pyproject.toml": PACKAGE + FORMS[form]}
    write(project, files | {".gitignore": ".venv\n*.egg-info"})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    offline = ["--no-build-isolation", "--no-deps", "--no-index", "--prefix=.venv"]
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", *offline, "-e", "."], check=True)
    [site] = project.folder.glob(".venv/lib/*/site-packages")
    assert any(site.glob("*_finder.py")) == (form == "*_finder.py")
    other = {"src/package/model.py": "TARGET = 5.0", "src/package/__init__.py": None}
    assert_undisturbed(project, ".venv/bin/python scripts/train.py {lr} {seed}", other)
