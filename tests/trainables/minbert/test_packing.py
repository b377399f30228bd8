"""The packed encoder, on the real oneDNN: in fp32 on any CPU, and in bf16 on one that has it."""

import dataclasses

import numpy as np
import pytest
import torch

from trainables.minbert.config import pretrained
from trainables.minbert.config.settings import LORA_TARGETS, Lora
from trainables.minbert.features.readers import Network, TokenReader
from trainables.minbert.features.tokens import tokenize
from trainables.minbert.hardware import DTYPES, Hardware
from trainables.minbert.model import lora, packing
from trainables.minbert.model.bert import ACTIVATIONS
from trainables.minbert.model.encoders import own_encoder
from trainables.minbert.saved import load_model

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")

TEXTS = [("A good film.",), ("The story goes on for an hour. " * 5,), ("Why?",), ("A bad film.",)]
TOLERANCES = {"fp32": 2e-5, "bf16": 0.08}


@pytest.fixture(params=["fp32", "bf16"])
def hardware(request, monkeypatch):
    hardware = Hardware("cpu", request.param)
    if hardware.precision == "fp32":
        monkeypatch.setattr(packing, "gains_from_packing", lambda _: True)
    elif not packing.gains_from_packing(hardware):
        pytest.skip("needs a CPU with bf16")
    return hardware


@pytest.fixture
def files(few_words):
    return pretrained.model_files(str(few_words))


def reader(files, encoder, hardware, pooling="mean"):
    return TokenReader(tokenize(files, TEXTS, 512), Network(hardware, pooling, None, encoder))


def assert_scores_as_it_trains(files, encoder, hardware, pooling="mean"):
    expected = reader(files, encoder, hardware, pooling).read(np.arange(len(TEXTS)))
    scorer = reader(files, encoder, hardware, pooling)
    assert isinstance(scorer.network.for_scoring().encoder.layers[0].up, packing.PackedLinear)
    found = scorer.read_all()
    torch.testing.assert_close(found, expected, atol=TOLERANCES[hardware.precision], rtol=0)
    assert found.equal(scorer.read_all())
    return found


@pytest.mark.parametrize("pooling", ["mean", "pooler"])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_packed_encoder_gives_the_plain_ones_vectors(files, hardware, activation, pooling):
    encoder = own_encoder(files, "minbert", "cpu")
    encoder.shape = dataclasses.replace(encoder.shape, hidden_act=activation)
    for layer in encoder.layers:
        layer.activation = ACTIVATIONS[activation]
    names = list(encoder.state_dict())
    assert_scores_as_it_trains(files, encoder, hardware, pooling)
    assert list(encoder.state_dict()) == names


@pytest.mark.parametrize("targets", [["value"], list(LORA_TARGETS)])
def test_scoring_sees_what_training_has_changed_since_the_last_time(files, hardware, targets):
    base, dtype = own_encoder(files, "minbert", "cpu"), DTYPES[hardware.precision]
    adapted = lora.add_adapter(base, Lora(rank=2, targets=targets), 0, dtype)
    before = assert_scores_as_it_trains(files, adapted, hardware)
    generator = torch.Generator().manual_seed(0)
    for tensor in lora.adapter_weights(adapted).values():
        tensor.normal_(std=0.05, generator=generator)
    assert (assert_scores_as_it_trains(files, adapted, hardware) - before).abs().max() > 0.2


@pytest.mark.usefixtures("quick_model")
@pytest.mark.parametrize(
    "stage",
    [
        {"frozen": {"epochs": 1}},
        {"finetune": {"epochs": 1, "frozen_layers": 1}},
        {"finetune": {"epochs": 1, "lr": 1e-2, "lora": {"rank": 2}}},
    ],
)
def test_a_saved_model_repeats_its_packed_trial(lab, few_words, hardware, stage, monkeypatch):
    monkeypatch.setattr("trainables.minbert.saved._hardware", lambda *_: hardware)
    outcome = lab.run({"tasks": ["sts"], "precision": hardware.precision}, stage, phase="replicate")
    texts = outcome.trial.predictions["sts"]["examples"]["texts"]
    predicted = load_model(outcome.weights, few_words).predict("sts", texts)
    tolerance = TOLERANCES[hardware.precision]
    assert predicted == pytest.approx(outcome.predictions["sts"], abs=tolerance)


def test_fp32_and_other_devices_are_left_as_they_are(files):
    encoder = own_encoder(files, "minbert", "cpu")
    for hardware in (Hardware("cpu", "fp32"), Hardware("cuda", "bf16")):
        assert packing.packed(encoder, hardware) is encoder
