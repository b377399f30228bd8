"""What minBERT decides on a Mac, with the platform faked. No test here computes on mps."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from trainables import minbert
from trainables.errors import InputError
from trainables.minbert.config.settings import parse
from trainables.minbert.features.texts import load_tasks
from trainables.minbert.hardware import Hardware, choose
from trainables.minbert.training.trial_model import TrialModel, place

AUTO = {"device": "auto", "tasks": ["sst"]}
FROZEN, TUNED = {"frozen": {"epochs": 1}}, {"finetune": {"epochs": 1}}

pytestmark = pytest.mark.usefixtures("quick_model")


@pytest.fixture(autouse=True)
def mac(monkeypatch):
    faked = SimpleNamespace(system=lambda: "Darwin")  # only for us: libraries would load macOS's
    monkeypatch.setattr("trainables.minbert.config.settings.platform", faked)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.mps, "is_available", lambda: True)


@pytest.mark.parametrize("gpus", [0, 0.25, 1])
def test_the_gpu_that_ray_counts_is_apples(lab, gpus):
    settings, trial = parse(lab.fetch(AUTO, TUNED, {"precision": "auto"})), lab.trial(gpus=gpus)
    assert place(settings, trial) == Hardware("mps", "fp32")
    assert trial.notes["device"] == "mps"


@pytest.mark.parametrize("stage", [FROZEN, TUNED])
def test_a_trial_that_holds_apples_gpu_runs_where_torch_lacks_mps(lab, monkeypatch, stage):
    monkeypatch.setattr(torch.mps, "is_available", lambda: False)
    for job in minbert.train_gpu_jobs([lab.fetch(AUTO, stage)]):
        minbert.train_prepare(job, lab.trial(gpus=1))
    outcome = lab.run(AUTO, stage, gpus=1)
    assert outcome.updates == lab.run(AUTO, stage, {"device": "cpu"}).updates


def test_no_share_of_the_gpu_is_reserved_and_jobs_cut_the_shards_that_trials_read(lab):
    configs = [lab.fetch(AUTO, FROZEN)]
    assert minbert.train_gpu_jobs(configs) == minbert.train_jobs(configs)
    assert minbert.train_gpu_share(lab.fetch(AUTO, TUNED)) == 0


def test_heads_alone_train_on_the_cpu(lab):
    settings = parse(lab.fetch(AUTO, FROZEN))
    model = TrialModel(settings, load_tasks(settings), place(settings, lab.trial()), lab.cache, 0)
    assert (model.encoder_hardware.device, model.hardware.device) == ("mps", "cpu")


def test_only_copies_to_cuda_do_not_block(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    monkeypatch.setattr(torch.Tensor, "to", lambda _, device, non_blocking=False: non_blocking)
    assert Hardware("mps", "fp32").tensor(np.arange(3)) is False
    assert Hardware("cuda", "fp32").tensor(np.arange(3)) is True


def test_cuda_is_refused_without_advice_to_install_it():
    with pytest.raises(InputError, match="A Mac has no CUDA"):
        choose("cuda", "auto")
