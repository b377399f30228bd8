import http.server
import json
import shutil
import socket
import subprocess
import sys
import threading
from pathlib import Path

import huggingface_hub
import pytest
import torch

from trainables import minbert
from trainables.errors import InputError
from trainables.minbert import fetching
from trainables.minbert.config import pretrained, settings
from trainables.minbert.model import bert, heads, lora, outputs, pooling

FROZEN = {"frozen": {}}
TABLES = [settings.WrittenSettings, settings.Lora, *settings.STAGES.values()]


def test_the_names_that_settings_allow_are_those_that_have_code():
    assert set(settings.POOLINGS) == set(pooling.POOLINGS)
    assert set(settings.PAIR_FEATURES) == set(heads.PAIR_FEATURES)
    assert set(settings.SIMILARITY_LOSSES) == set(outputs.SIMILARITY_LOSSES)
    assert set(settings.LORA_TARGETS) == set(lora.TARGETS)
    assert set(fetching.ACTIVATIONS) == set(bert.ACTIVATIONS)


def test_the_manual_lists_every_setting():
    manual = (Path(__file__).parents[3] / "docs" / "minbert.md").read_text()
    keys = [key for table in TABLES for key in table.model_fields]
    names = [*settings.POOLINGS, *settings.PAIR_FEATURES, *settings.SIMILARITY_LOSSES]
    names += settings.LORA_TARGETS
    assert [key for key in keys + names if f"`{key}`" not in manual] == []


def test_a_checked_config_is_complete_json_that_fits_the_schema_and_checks_to_itself(lab):
    import jsonschema

    stages = {"contrastive.positives": "nli.csv", "frozen": {}, "finetune.epochs": 2.0}
    checked = lab.check(stages, {"finetune.lora": {}})
    assert checked["contrastive"]["positives"] == str(lab.folder / "nli.csv")
    assert (checked["pooling"], checked["dropout"]) == ("mean", 0.1)
    assert minbert.train_check(json.loads(json.dumps(checked)), Path("/elsewhere")) == checked
    jsonschema.validate(checked, minbert.settings_schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"frozen": {"lr": -1}}, minbert.settings_schema())


@pytest.mark.slow
def test_checking_imports_nothing_heavy_and_the_driver_needs_no_torch(tiny_bert, tiny_files):
    script = f"""
import sys, pathlib
from trainables import minbert
checked = minbert.train_check({{"model": {tiny_bert!r}, "frozen": {{}}}}, pathlib.Path())
minbert.train_unused(checked)
assert not {{"torch", "pandas", "numpy"}} & set(sys.modules)
assert minbert.train_jobs([minbert.train_fetch(checked, None, True)])
assert not {{"torch", "transformers"}} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize(
    ("change", "key", "advice"),
    [
        ({"frozen.lrr": 1}, "frozen.lrr", 'Did you mean "frozen.lr"'),
        ({"poling": "cls"}, "poling", 'Did you mean "pooling"'),
        ({"lr": 1}, "lr", '"frozen.lr" or "finetune.lr"'),
        ({"pooling": "maen"}, "pooling", 'Did you mean "mean"'),
        ({"dropout": 1}, "dropout", "below 1"),
        ({"frozen.lr": 0}, "frozen.lr", "above 0"),
        ({"frozen.lr": float("nan")}, "frozen.lr", "a finite number"),
        ({"frozen.lr": float("inf")}, "frozen.lr", "a finite number"),
        ({"frozen.epochs": 1.5}, "frozen.epochs", "whole number"),
        ({"frozen.epochs": True}, "frozen.epochs", "whole number"),
        ({"frozen": True}, "frozen", "a mapping"),
        ({"frozen": None}, None, "Add a stage"),
        ({"multitask": "no"}, "multitask", "true or false"),
        ({"tasks": "sst"}, "tasks", "a list"),
        ({"features": ["u", "u"]}, "features", "twice"),
        ({"frozen.tasks": ["cfimdb"]}, "frozen.tasks", "not in"),
        ({"task_weights.qora": 2}, "task_weights", 'Did you mean "quora"'),
        ({"pair_input": "joint", "similarity_loss": "cosine_mse"}, "pair_input", "two vectors"),
        ({"tasks": ["sst"], "contrastive.positives": "labelled"}, "contrastive.positives", "pairs"),
        ({"contrastive.batch_size": 1}, "contrastive.batch_size", "at least 2"),
        ({"contrastive.positives": "labeled"}, "contrastive.positives", "no file"),
        ({"multitask": False, "frozen.tasks": ["sst"]}, "multitask", "quora"),
        ({"max_length": 513}, "max_length", "at most 512"),
        ({"finetune.frozen_layers": 2}, "finetune.frozen_layers", "at most 1"),
        ({"finetune.lora": True}, "finetune.lora", "a mapping"),
        ({"finetune.lora.rank": 0}, "finetune.lora.rank", "at least 1"),
        ({"finetune.lora.lora_alpha": 8}, "finetune.lora.lora_alpha", '"finetune.lora.alpha"'),
        ({"finetune.rank": 8}, "finetune.rank", 'Did you mean "finetune.lora.rank"'),
        ({"finetune.lora.targets": ["querry"]}, "finetune.lora.targets", 'Did you mean "query"'),
        ({"model": "./nowhere"}, "model", "does not exist"),
        ({"model": "not a name"}, "model", "neither a folder nor a hub name"),
    ],
)
def test_a_bad_setting_is_named_with_its_fix(lab, change, key, advice):
    with pytest.raises(InputError, match=advice) as raised:
        lab.fetch(FROZEN, change)
    assert raised.value.key == key


def test_another_architecture_is_refused_unless_hugging_faces_encoder_is_chosen(lab, distilbert):
    with pytest.raises(InputError, match=r"distilbert.*encoder: huggingface"):
        lab.fetch(FROZEN, {"model": str(distilbert)})
    with pytest.raises(InputError, match="no pretrained pooler") as raised:
        lab.fetch(FROZEN, {"model": str(distilbert), "encoder": "huggingface", "pooling": "pooler"})
    assert raised.value.key == "pooling"


def test_a_model_folder_with_missing_or_damaged_weights_is_refused(lab, tiny_files):
    folder = shutil.copytree(tiny_files[0].parent, lab.folder / "model")
    (folder / "model.safetensors").unlink()
    with pytest.raises(InputError, match="has no weights"):
        lab.fetch(FROZEN, {"model": "model"})
    (folder / "model.safetensors").write_text("version https://git-lfs")
    with pytest.raises(InputError, match="damaged"):
        lab.fetch(FROZEN, {"model": "model"})


def test_an_unknown_model_is_named(lab, monkeypatch):
    class Empty(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    with http.server.HTTPServer(("127.0.0.1", 0), Empty) as hub:
        threading.Thread(target=hub.handle_request, daemon=True).start()
        endpoint = f"http://127.0.0.1:{hub.server_port}"
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", endpoint)
        with pytest.raises(InputError, match=r"nobody/nothing.*no such model"):
            lab.fetch(FROZEN, {"model": "nobody/nothing"})


def test_a_silent_hub_stops_only_a_model_that_is_not_cached(lab, monkeypatch, tiny_files):
    monkeypatch.setattr(pretrained, "HUB_SECONDS", 0.1)
    pretrained.model_files.cache_clear()
    with socket.create_server(("127.0.0.1", 0)) as hub:
        endpoint = f"http://127.0.0.1:{hub.getsockname()[1]}"
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", endpoint)
        assert lab.fetch(FROZEN)["model"] == tiny_files
        with pytest.raises(InputError, match="not cached and its download failed"):
            lab.fetch(FROZEN, {"model": "nobody/nothing"})


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_asking_for_a_missing_gpu_is_an_error(lab):
    with pytest.raises(InputError, match="cannot use a GPU"):
        lab.run(FROZEN, {"device": "cuda"})


def test_single_task_models_keep_only_their_own_stages(lab):
    checked = lab.check({"multitask": False, "frozen": {}, "finetune.tasks": ["sts"]})
    parts = minbert.train_parts(checked)
    assert {name: "finetune" in part for name, part in parts.items()} == {
        "sst": False,
        "quora": False,
        "sts": True,
    }
    assert all(minbert.train_check(part, lab.folder) == part for part in parts.values())
    unused = minbert.train_unused(checked)
    assert "task_sampling" in unused
    assert not {"features", "finetune", "encoder_dropout"} & unused.keys()


def test_quick_only_ever_scales_down_and_keeps_a_chosen_model(lab):
    overrides = minbert.train_quick(lab.check({"frozen.epochs": 2, "finetune": {}}))
    assert (overrides["frozen.epochs"], overrides["finetune.epochs"]) == (2, 1)
    assert overrides["max_train_rows"] == lab.base["max_train_rows"]
    assert "model" not in overrides
