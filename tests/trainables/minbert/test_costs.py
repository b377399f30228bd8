"""The notes on what a trial costs: its trained parameters and its peak memory."""

import gc
import weakref

import pytest

from trainables import minbert
from trainables.minbert.training.optimizer import AdamW

STEPS = {"epochs": 1, "batch_size": 4}


@pytest.mark.parametrize(
    "config",
    [
        {"frozen": STEPS | {"tasks": ["sst"]}, "pooling": "attention"},
        {"finetune": STEPS, "similarity_loss": "cosine_mse"},
        {"finetune": STEPS | {"frozen_layers": 1}, "pooling": "pooler"},
        {"finetune": STEPS | {"lora": {}, "frozen_layers": 1}, "frozen": STEPS},
        {"finetune": STEPS, "encoder": "huggingface"},
    ],
)
@pytest.mark.usefixtures("quick_model")
def test_the_trained_parameters_are_those_that_got_a_gradient(lab, monkeypatch, config):
    moved, step = set(), AdamW.step

    def watching(optimizer, *arguments):
        moved.update(p for p in optimizer.parameters if p.grad is not None)
        step(optimizer, *arguments)

    monkeypatch.setattr(AdamW, "step", watching)
    notes = lab.run({"tasks": ["sst", "sts"]}, config, phase="search").trial.notes
    assert int(notes["trained_parameters"]) == sum(parameter.numel() for parameter in moved)


@pytest.mark.parametrize("lora", [None, {}])
@pytest.mark.usefixtures("quick_model")
def test_a_stopped_trials_weights_are_freed_at_once(lab, monkeypatch, lora):
    """Left to the garbage collector, they would be freed in the next trial and hide its growth."""
    weights, step = weakref.WeakValueDictionary(), AdamW.step

    def watching(optimizer, *arguments):
        weights.update(enumerate(optimizer.parameters))
        step(optimizer, *arguments)

    config = {"tasks": ["sst"], "finetune": STEPS | {"lora": lora}}
    lab.run(config, phase="search")  # an import during a step can keep that step's frames
    monkeypatch.setattr(AdamW, "step", watching)
    running = minbert.train(lab.fetch(config), 0, lab.trial())
    gc.disable()
    try:
        next(running)
        assert weights
        running.close()
        assert not weights
    finally:
        gc.enable()


@pytest.mark.slow
def test_peak_memory_is_the_trials_own_in_a_worker_that_ran_larger_ones(lab):
    def peak(config):
        outcome = lab.run({"tasks": ["sst"]}, config, phase="search")
        return int(outcome.trial.notes["peak_memory_bytes"])

    arms = [{"finetune": STEPS}, {"finetune": STEPS | {"lora": {}}}, {"frozen": STEPS}]
    for arm in arms:  # so that the libraries are loaded, and the vectors cached
        peak(arm)
    full, lora, frozen = map(peak, arms)
    weights = 4 * 4.37e6
    assert full > 5 * weights  # the pretrained and the trained ones, gradients, and two moments
    assert 0 < frozen < weights < lora < 0.6 * full


@pytest.mark.slow
@pytest.mark.usefixtures("quick_model")
def test_a_plan_counts_only_loras_adapter_and_heads(lab):
    config = lab.fetch({"tasks": ["sst"], "finetune": STEPS | {"lora": {}}})
    planned = minbert.train_plan([config], lab.trial())["weights_bytes"]
    assert planned == [4 * (2 * 2 * 2 * 8 * 128 + 5 * 129 + 128)]
