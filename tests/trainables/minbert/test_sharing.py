"""Work is done once, and sharing it never changes a score."""

import json
import pickle
import shutil
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

from trainables import minbert
from trainables.minbert.config.settings import POOLINGS
from trainables.minbert.features import encoder_pass, shards
from trainables.minbert.features.texts import distinct
from trainables.minbert.training.loop import Loop

pytestmark = pytest.mark.usefixtures("quick_model")

STEPS = {"epochs": 1, "batch_size": 4, "lr": 1e-3}


@pytest.fixture
def encoded(monkeypatch):
    """The number of texts in each pass of a frozen encoder."""
    passes, encode = [], encoder_pass.encode

    def counting(encoder, tokens, *rest):
        passes.append(len(tokens.lengths))
        return encode(encoder, tokens, *rest)

    monkeypatch.setattr(encoder_pass, "encode", counting)
    return passes


@pytest.fixture
def stepped(monkeypatch):
    """The stage of each training step."""
    stages, take_step = [], Loop.take_step

    def counting(loop, draws):
        stages.append(loop.stage.name)
        return take_step(loop, draws)

    monkeypatch.setattr(Loop, "take_step", counting)
    return stages


@pytest.mark.slow
def test_one_pass_serves_every_pooling_and_frozen_layers_with_unchanged_scores(lab, encoded):
    arms = [{"frozen": STEPS, "pooling": pooling} for pooling in POOLINGS]
    arms += [{"finetune": STEPS | {"frozen_layers": 1}}]
    jobs = minbert.train_jobs([lab.fetch(arm) for arm in arms])
    for job in jobs:
        minbert.train_prepare(job, lab.trial(phase="prepare"))
    shared = [lab.run(arm) for arm in arms]
    assert encoded == [job["size"] for job in jobs]
    assert len(jobs) == 9  # three splits of three tasks
    for arm, outcome in zip(arms, shared, strict=True):
        alone = lab.run(arm, shared=lab.new_cache())
        assert (alone.updates, alone.predictions) == (outcome.updates, outcome.predictions)


def test_a_larger_cap_encodes_only_what_is_new(lab, encoded, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_CHARACTERS", 400)
    config = {"tasks": ["sst"], "frozen": STEPS}
    lab.run(config, {"max_train_rows": 40})
    longest = max(encoded)
    encoded.clear()
    warm = lab.run(config, {"max_train_rows": 50})
    assert 10 <= sum(encoded) < 10 + longest
    cold = lab.run(config, {"max_train_rows": 50}, shared=lab.new_cache())
    assert warm.updates == cold.updates


def test_changed_weights_and_damaged_entries_are_encoded_again(lab, tiny_files, encoded):
    folder = shutil.copytree(tiny_files[0].parent, lab.folder / "model")
    config = {"model": "model", "tasks": ["sts"], "frozen": STEPS}
    before = lab.run(config)
    next(lab.cache.root.glob("vectors-*/mean.npy")).write_bytes(b"")
    assert lab.run(config).predictions == before.predictions
    assert len(encoded) == 3 + 1
    weights = {name: 0.9 * w for name, w in load_file(folder / "model.safetensors").items()}
    save_file(weights, folder / "model.safetensors")
    assert lab.run(config).predictions != before.predictions


@pytest.mark.slow
def test_a_trial_on_cached_features_loads_neither_transformers_nor_the_encoder(lab):
    expected = lab.run({"frozen": STEPS}).updates
    script = """
import json, pickle, sys
from trainables import minbert
from trainables.minbert.model import encoders
print(json.dumps(list(minbert.train(*pickle.load(sys.stdin.buffer)))))
assert "transformers" not in sys.modules and not encoders._load.cache_info().misses
"""
    arguments = pickle.dumps((lab.fetch({"frozen": STEPS}), 0, lab.trial()))
    output = subprocess.check_output([sys.executable, "-c", script], input=arguments)
    assert json.loads(output) == expected


@pytest.mark.parametrize(
    ("change", "retrained"),
    [
        ({"finetune.lr": 1e-4}, {"finetune"}),
        ({"frozen.lr": 1e-2}, {"frozen", "finetune"}),
        ({"dropout": 0.3, "features": ["absdiff"]}, {"frozen", "finetune"}),
        ({"encoder_dropout": 0.2}, {"contrastive", "frozen", "finetune"}),
    ],
)
@pytest.mark.slow
def test_an_early_stage_is_trained_once_with_unchanged_updates(lab, stepped, change, retrained):
    config = {"tasks": ["sts"], "pooling": "attention"}
    config |= dict.fromkeys(["contrastive", "frozen", "finetune"], STEPS)
    lab.run(config, phase="search")
    stepped.clear()
    before, after = (minbert.train_shared_stages(lab.fetch(config, c)) for c in ({}, change))
    assert {name for name in before if before[name] != after[name]} == retrained - {"finetune"}
    shared = lab.run(config, change)
    assert set(stepped) == retrained
    alone = lab.run(config, change, shared=lab.new_cache())
    assert (alone.updates, alone.predictions) == (shared.updates, shared.predictions)


def test_an_early_stage_can_be_read_as_soon_as_its_last_update_is_yielded(lab):
    config = lab.fetch({"tasks": ["sts"], "frozen": STEPS, "finetune": STEPS})
    running = minbert.train(config, 0, lab.trial())
    assert next(running)["progress"] == 1
    assert list(lab.cache.root.glob("stage-*/state.pt"))
    running.close()


def test_another_seed_trains_its_own_early_stage(lab, stepped):
    for seed in (0, 1):
        lab.run({"tasks": ["sts"], "frozen": STEPS, "finetune": STEPS}, seed=seed, phase="search")
    assert stepped.count("frozen") == 2 * 2


@given(st.lists(st.tuples(*[st.sampled_from("abcde")] * 2), min_size=1), st.booleans())
def test_each_distinct_text_is_listed_once_and_the_rows_can_be_rebuilt(rows, joint):
    inputs = distinct(list(zip(*rows, strict=True)), joint)
    assert len(set(inputs.texts)) == len(inputs.texts)
    assert [sum((inputs.texts[index] for index in row), ()) for row in inputs.rows] == rows


@pytest.mark.slow
def test_a_plan_counts_the_disk_that_the_sweep_then_takes_and_no_cached_work(lab):
    arms = [{"frozen": STEPS}, {"contrastive": STEPS, "finetune": STEPS | {"frozen_layers": 1}}]
    configs = [lab.fetch({"tasks": ["quora"], "max_train_rows": 24}, arm) for arm in arms]
    cold = minbert.train_plan(configs, lab.trial())
    assert 0 < cold["trial_seconds"][0] < cold["replicate_seconds"][0]
    assert {"task": "quora", "split": "train", "rows": 24}.items() <= cold["data"][0].items()
    for job in minbert.train_jobs(configs):
        minbert.train_prepare(job, lab.trial())
    stored = sum(file.stat().st_size for file in lab.cache.root.glob("*/*.npy"))
    assert cold["shared_bytes"] == pytest.approx(stored, rel=0.05)
    list(minbert.train(configs[1], 0, trial := lab.trial()))
    saved = sum(file.stat().st_size for file in (trial.folder / "weights").iterdir())
    assert cold["weights_bytes"][1] == pytest.approx(saved, rel=0.01)
    added = sum(file.stat().st_size for file in lab.cache.root.glob("*/*")) - stored
    assert cold["stage_bytes"] == [0, pytest.approx(added, rel=0.02)]
    warm = minbert.train_plan(configs[:1], lab.trial())
    assert cold["shared_seconds"] > warm["shared_seconds"] == warm["shared_bytes"] == 0
