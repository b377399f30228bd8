"""LoRA, against the real `peft`."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file
from transformers import AutoModel, AutoTokenizer

from orchestrator.planning.resolution import Request, resolve
from trainables import minbert
from trainables.errors import InputError
from trainables.exported import Model, export_model
from trainables.keys import flatten
from trainables.minbert.config import pretrained
from trainables.minbert.config.settings import LORA_TARGETS, Lora
from trainables.minbert.features.readers import Network, TokenReader
from trainables.minbert.features.tokens import tokenize
from trainables.minbert.hardware import Hardware
from trainables.minbert.model import lora
from trainables.minbert.model.encoders import own_encoder, pretrained_encoder
from trainables.minbert.training.checkpoints import read_state

pytestmark = pytest.mark.usefixtures("quick_model")

TEXTS = ["A good film.", "The story goes on for an hour, and no one seems to miss it. " * 3, "Why?"]
STEPS = {"epochs": 2, "batch_size": 4, "lr": 1e-2}
LORA = {"tasks": ["sts"], "finetune": STEPS | {"lora": {"rank": 2}}}
CARD = {"sweep": "s", "arm": "a", "trial": 1, "seed": 0, "scores": {}, "notices": [], "command": ""}
# Written apart from the code's own table, so that a target on the wrong layer shows.
BERT_LAYERS = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "attention_output": "attention.output.dense",
    "intermediate": "intermediate.dense",
    "output": "output.dense",
}


def with_random_adapter(files, kind, settings, dtype=torch.float32):
    adapted = lora.add_adapter(own_encoder(files, kind, "cpu"), settings, 0, dtype)
    generator = torch.Generator().manual_seed(0)
    for tensor in lora.adapter_weights(adapted).values():
        tensor.normal_(std=0.05, generator=generator)
    return adapted


def reader(files, encoder, pooling="mean", precision="fp32"):
    network = Network(Hardware("cpu", precision), pooling, None, encoder)
    return TokenReader(tokenize(files, [(text,) for text in TEXTS], 512), network)


def gradients(adapted):
    layers = [layer for layer in adapted.modules() if isinstance(layer, lora.LoraLinear)]
    return {
        f"{name}.lora_{letter}": parameter.grad
        for layer in layers
        for letter, parameters in (("A", layer.a), ("B", layer.b))
        for name, parameter in zip(layer.first_rows, parameters, strict=True)
    }


def their_vectors(model, folder, texts, pooling="mean"):
    inputs = AutoTokenizer.from_pretrained(folder)(list(texts), padding=True, return_tensors="pt")
    mask = inputs["attention_mask"]
    states = model(input_ids=inputs["input_ids"], attention_mask=mask).last_hidden_state
    mean = (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
    return states[:, 0] if pooling == "cls" else mean


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["minbert", "huggingface"])
@pytest.mark.parametrize("pooling", ["mean", "cls"])
@pytest.mark.parametrize("targets", [["query", "value"], ["key", "output"], list(LORA_TARGETS)])
def test_outputs_and_gradients_equal_pefts(few_words, kind, pooling, targets):
    import peft

    files = pretrained.model_files(str(few_words))
    ours = with_random_adapter(files, kind, Lora(rank=3, alpha=5, targets=targets))
    names = [f"encoder.layer.{n}.{BERT_LAYERS[target]}" for n in (0, 1) for target in targets]
    config = peft.LoraConfig(r=3, lora_alpha=5, target_modules=names)
    theirs = peft.get_peft_model(AutoModel.from_pretrained(few_words), config).eval()
    weights = lora.adapter_weights(ours)
    peft.set_peft_model_state_dict(theirs, {f"base_model.model.{k}": weights[k] for k in weights})
    found = reader(files, ours, pooling).read(np.arange(3))
    expected = their_vectors(theirs, few_words, TEXTS, pooling)
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(reader(files, ours, pooling).read_all(), found, atol=1e-5, rtol=1e-4)
    direction = torch.randn(found.shape, generator=torch.Generator().manual_seed(1)) / 10
    for vectors in (found, expected):
        (vectors * direction).sum().backward()
    their_gradients = {
        name.removeprefix("base_model.model.").removesuffix(".default.weight"): parameter.grad
        for name, parameter in theirs.named_parameters()
        if parameter.requires_grad
    }
    torch.testing.assert_close(gradients(ours), their_gradients, atol=1e-5, rtol=1e-4)
    assert sum(p.grad is not None for p in ours.parameters()) == len(their_gradients)


def test_a_new_adapter_changes_no_output_and_copies_no_weight(few_words):
    files = pretrained.model_files(str(few_words))
    base = pretrained_encoder(files, "minbert", "cpu")
    adapted = lora.add_adapter(base, Lora(), 0)
    assert reader(files, adapted).read(np.arange(3)).equal(reader(files, base).read(np.arange(3)))
    frozen = {p.data_ptr() for p in adapted.parameters() if not p.requires_grad}
    assert frozen == {p.data_ptr() for p in base.parameters()}
    a = lora.adapter_weights(adapted)["encoder.layer.0.attention.self.query.lora_A.weight"]
    assert a.abs().max().item() == pytest.approx(128**-0.5, rel=0.02)  # as peft draws it


def test_dropout_acts_only_on_each_updates_input_and_only_in_training():
    base = torch.nn.Linear(1000, 2).requires_grad_(False)
    layer = lora.LoraLinear(base, ["q", "v"], Lora(rank=1, alpha=1, dropout=0.5), torch.float32, 0)
    inputs = torch.ones(500, 1000)
    assert layer(inputs).equal(base(inputs))
    for a, b in zip(layer.a, layer.b, strict=True):
        a.data.fill_(1e-3), b.data.fill_(1)
    updates = (layer(inputs) - base(inputs)).detach()
    assert updates.mean().item() == pytest.approx(1, abs=0.01)
    assert updates.std().item() == pytest.approx(1000**-0.5, rel=0.2)
    assert abs(torch.corrcoef(updates.T)[0, 1]) < 0.25  # a mask for each block
    with torch.no_grad():
        torch.testing.assert_close(layer(inputs), base(inputs) + 1)


def test_half_precision_stays_close_to_full(few_words):
    files, results = pretrained.model_files(str(few_words)), []
    for precision, dtype in (("bf16", torch.bfloat16), ("fp32", torch.float32)):
        adapted = with_random_adapter(files, "minbert", Lora(), dtype)
        vectors = reader(files, adapted, "cls", precision).read(np.arange(3))
        vectors.sin().sum().backward()
        grads = torch.cat([grad.flatten() for grad in gradients(adapted).values()])
        results.append((vectors, grads))
    for half, full in zip(*results, strict=True):
        assert 0 < (half - full).norm() / full.norm() < 0.05


@pytest.mark.parametrize("earlier", [{}, {"contrastive": STEPS | {"epochs": 1, "lr": 1e-3}}])
@pytest.mark.slow
def test_checkpoints_hold_only_what_is_trained_and_resume_exactly(lab, monkeypatch, earlier):
    whole = lab.run(LORA, earlier)
    monkeypatch.setenv("ORCHESTRATE_CHECKPOINT_SECONDS", "0")
    running = minbert.train(lab.fetch(LORA, earlier), 0, stopped := lab.trial())
    updates = [next(running) for _ in whole.updates[:-2]]
    running.close()
    state = read_state(stopped.folder / "checkpoint")
    trained = {"heads", "adapter", "encoder"} if earlier else {"heads", "adapter"}
    assert state["weights"].keys() == trained
    assert state["best"]["weights"].keys() == {"heads", "adapter"}
    assert {file.stem for file in whole.weights.glob("*.safetensors")} == trained
    moments = state["loop"]["optimizer"]["moments"].values()
    assert sum(mean.numel() for mean, _ in moments) == 2 * 2 * 2 * 2 * 128 + 4 * 128 + 1
    resumed = lab.run(LORA, earlier, checkpoint=stopped.folder / "checkpoint")
    assert (updates + resumed.updates, resumed.predictions) == (whole.updates, whole.predictions)


def test_training_leaves_the_workers_pretrained_encoder_alone(lab, few_words):
    files = pretrained.model_files(str(few_words))
    before = own_encoder(files, "minbert", "cpu").state_dict()
    lab.run(LORA, {"finetune.lora.targets": list(LORA_TARGETS), "pooling": "pooler"})
    kept = pretrained_encoder(files, "minbert", "cpu")
    torch.testing.assert_close(kept.state_dict(), before, rtol=0, atol=0)
    assert all(parameter.requires_grad for parameter in kept.parameters())


@pytest.mark.slow
@pytest.mark.parametrize("case", ["plain", "frozen layer", "after contrastive", "distilbert"])
def test_an_export_has_a_merged_model_and_an_adapter_for_peft(lab, few_words, distilbert, case):
    import peft

    base = distilbert if case == "distilbert" else few_words
    change = {
        "frozen layer": {"finetune.frozen_layers": 1},
        "after contrastive": {"contrastive": STEPS | {"lr": 1e-3}},
        "distilbert": {"model": str(base), "encoder": "huggingface"},
    }.get(case, {})
    outcome, folder = lab.run(LORA, change, {"similarity_loss": "cosine_mse"}), lab.folder / "out"
    export_model(outcome.weights, base, folder, CARD | {"settings": {"model": str(base)}})
    shutil.rmtree(outcome.weights)
    columns = outcome.trial.predictions["sts"]["examples"]["texts"]
    stored, model = outcome.predictions["sts"], Model.load(folder)
    predicted = model.predict(zip(*columns, strict=True))["prediction"]
    np.testing.assert_allclose(predicted, stored, atol=1e-5)

    def similarities(encoder):
        low, high = model.tasks["sts"].scale
        vectors = (their_vectors(encoder.eval(), folder, column) for column in columns)
        return (low + (high - low) * torch.cosine_similarity(*vectors)).tolist()

    config = json.loads((folder / "adapter" / "adapter_config.json").read_text())
    assert len(config["target_modules"]) == (2 if case == "frozen layer" else 4)
    unmerged = AutoModel.from_pretrained(folder / config["base_model_name_or_path"])
    assert similarities(unmerged) != pytest.approx(stored, abs=1e-3)
    adapted = peft.PeftModel.from_pretrained(unmerged, folder / "adapter")
    assert similarities(adapted) == pytest.approx(stored, abs=1e-4)
    assert similarities(AutoModel.from_pretrained(folder)) == pytest.approx(stored, abs=1e-4)
    assert not [name for name in load_file(folder / "model.safetensors") if "lora" in name]
    assert "adapter/" in (folder / "README.md").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Roberta", "Albert", "DebertaV2", "MPNet", "DistilBert"])
def test_each_target_is_one_layer_of_a_block_in_other_architectures(tmp_path, name):
    kind = getattr(transformers, f"{name}Model")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 9}
    inner = {"hidden_dim" if name == "DistilBert" else "intermediate_size": 12}
    kind(kind.config_class(**sizes, **inner)).save_pretrained(tmp_path)
    encoder, shapes = own_encoder([tmp_path / "config.json"], "huggingface", "cpu"), {}
    for target in lora.available_targets(encoder):
        a, b = lora.adapter_weights(lora.add_adapter(encoder, Lora(targets=[target]), 0)).values()
        shapes[target] = a.shape[1], b.shape[0]
    assert shapes == dict.fromkeys(LORA_TARGETS, (8, 8)) | {
        "intermediate": (8, 12),
        "output": (12, 8),
    }


def test_a_target_that_the_architecture_lacks_is_refused(lab, distilbert, monkeypatch):
    monkeypatch.setitem(lora.TARGETS, "query", "Wq")
    folder = shutil.copytree(distilbert, lab.folder / "fused")
    with pytest.raises(InputError, match=r"no separate query layer.*Choose from: key") as raised:
        lab.fetch(LORA, {"model": str(folder), "encoder": "huggingface"})
    assert raised.value.key == "finetune.lora.targets"


def test_lora_has_its_own_default_rate_and_identity(lab):
    def identity(stage):
        return minbert.train_identity(flatten(lab.check({"finetune": stage})))

    assert lab.check({"finetune.lora": {}})["finetune"]["lr"] == 5e-4
    stages = [{}, {"lr": 5e-4}, {"lora": {}}, {"lora": {}, "lr": 2e-5}, {"lora": {"rank": 4}}]
    identities = list(map(identity, stages))
    assert len({json.dumps(each, sort_keys=True) for each in identities}) == len(stages)
    assert list(map(minbert.train_identity, identities)) == identities
    assert not [key for key in identities[0] if "lora" in key]
    assert identity({"lora": {"rank": 8, "alpha": 16}}) == identities[2]


def test_a_search_of_loras_settings_leaves_the_other_arms_without_lora(lab):
    spec = {
        "name": "lora",
        "base": lab.base | {"tasks": ["sts"], "finetune": {}},
        "arms": {"full": {}, "lora": {"finetune.lora": {}}},
        "search": {"finetune.lora.alpha": {"uniform": [4, 32]}},
    }
    sweep = resolve(Request(spec, sample=True))
    searched = {space.arm.name: list(space.ranges) for space in sweep.spaces.values()}
    assert searched == {"full": [], "lora": ["finetune.lora.alpha"]}
    with pytest.raises(InputError, match=r"there is no finetune\.lora"):
        resolve(Request(spec | {"arms": {"full": {}}}, sample=True))
