import math
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModel, AutoTokenizer

from trainables import minbert
from trainables.errors import InputError
from trainables.minbert.config import pretrained
from trainables.minbert.model import encoders
from trainables.minbert.saved import load_model
from trainables.minbert.training.loop import Loop

STEPS = {"epochs": 2, "batch_size": 4, "lr": 1e-3}


def own_task(lab, rows, **options):
    lines = [f"{text},{label}" for text, label in rows]
    (lab.folder / "own.csv").write_text("\n".join(["text,label", *lines]))
    return {"name": "mine", "train": "own.csv", "text": "text", "label": "label", **options}


def stored_columns(outcome, task):
    return outcome.trial.predictions[task]["examples"]["texts"]


@pytest.mark.parametrize(
    "stage", [{"frozen.lr": 1e-2}, pytest.param({"finetune": STEPS}, marks=pytest.mark.slow)]
)
def test_a_custom_task_is_learned_beside_a_built_in_one(lab, stage):
    words = {"food": ["soup", "bread", "pasta"], "sport": ["tennis", "football", "hockey"]}
    rows = [(f"{w} number {n}", label) for label in words for w in words[label] for n in range(10)]
    caps = {"max_train_rows": 32, "max_eval_rows": None, "frozen.batch_size": 4}
    final = lab.run({"tasks": [own_task(lab, rows), "sts"]}, caps, stage).updates[-1]
    assert final["heldout/mine"] == 1
    assert final["heldout/overall"] == pytest.approx((1 + (1 + final["heldout/sts"]) / 2) / 2)


def test_balanced_weights_move_an_uninformed_head_from_the_prior_to_even_odds(lab, tiny_files):
    rows = [(f"item {n}", "rare" if n % 5 == 0 else "usual") for n in range(100)]
    # Cut to their shared beginning, the texts leave only the prior to learn.
    rows = [("one and the same start of it all " + text, label) for text, label in rows]
    config = {"max_train_rows": None, "max_length": 8, "dropout": 0}
    config["frozen"] = {"epochs": 1, "batch_size": 1, "lr": 3e-3}

    def chance_of_rare(**options):
        outcome = lab.run(config, {"tasks": [own_task(lab, rows, **options)]})
        assert outcome.facts("mine")["cut_texts"] == 6
        model = load_model(outcome.weights, tiny_files[0].parent)
        assert model.tasks["mine"].text == ("text",)
        return model.predict("mine", [[rows[0][0]]])[0, 0]

    assert chance_of_rare() == pytest.approx(0.2, abs=0.12)
    assert chance_of_rare(class_weight="balanced") == pytest.approx(0.5, abs=0.12)


@pytest.mark.usefixtures("quick_model")
def test_only_the_last_stage_is_prunable_and_never_in_its_warmup(lab):
    finetune = {"epochs": 1, "batch_size": 1, "warmup": 0.25}
    updates = lab.run({"tasks": ["sst"], "frozen": STEPS, "finetune": finetune}).updates
    assert [(r["stage"], r["progress"], r["prunable"]) for r in updates[:-1]] == [
        ("frozen", 0.5, False),
        ("frozen", 1, False),
        ("finetune", 0.125, False),
        ("finetune", 0.25, False),
        ("finetune", 0.5, True),
        ("finetune", 1, True),
    ]
    assert all("val/overall" in update for update in updates)


def test_a_search_trial_never_sees_heldout(lab):
    outcome = lab.run({"frozen": STEPS}, phase="search")
    assert not [key for update in outcome.updates for key in update if "heldout" in key]
    assert not outcome.predictions
    assert not outcome.weights.exists()
    assert outcome.trial.notes.items() >= {"device": "cpu", "precision": "fp32"}.items()
    assert len(outcome.trial.notes) == 4  # with the two costs


@pytest.mark.parametrize("stage", ["frozen", "finetune"])
@pytest.mark.usefixtures("quick_model")
def test_the_result_is_that_of_a_trial_stopped_at_the_best_epoch(lab, stage):
    config = {"tasks": ["sts"], stage: STEPS | {"epochs": 3, "schedule": "constant", "warmup": 0}}
    chosen = set()
    for mode, best in [("max", max), ("min", min)]:
        outcome = lab.run(config, metric="sts", mode=mode)
        *updates, final = outcome.updates
        epochs = [update for update in updates if update["epoch"] % 1 == 0]
        assert final["epoch"] == best(epochs, key=lambda update: update["val/sts"])["epoch"]
        stopped = lab.run(config, {f"{stage}.epochs": final["epoch"]}, metric="sts", mode=mode)
        assert stopped.predictions == outcome.predictions
        chosen.add(final["epoch"])
    assert min(chosen) < 3


def test_of_epochs_that_tie_on_val_the_last_is_chosen(lab):
    *updates, final = lab.run({"tasks": ["sst"], "frozen": STEPS | {"lr": 1e-9}}).updates
    assert len({update["val/sst"] for update in updates}) == 1
    assert final["epoch"] == 2


def test_with_val_dev_the_reported_score_is_the_one_that_chose(lab):
    final = lab.run({"val": "dev", "frozen": STEPS}).updates[-1]
    assert final["heldout/overall"] == final["val/overall"]


def test_heads_that_no_stage_trains_are_named(lab):
    outcome = lab.run({"frozen": STEPS | {"tasks": ["sst"]}, "similarity_loss": "cosine_mse"})
    untrained = {task: outcome.facts(task)["untrained"] for task in outcome.predictions}
    assert untrained == {"sst": False, "quora": True, "sts": False}


@pytest.mark.usefixtures("quick_model")
def test_a_trial_repeats_with_its_seed_whatever_ran_before(lab):
    config = {"tasks": ["sts"], "finetune": STEPS, "precision": "auto"}
    first, other, again = (lab.run(config, seed=seed) for seed in (1, 2, 1))
    assert (again.updates, again.predictions) == (first.updates, first.predictions)
    assert other.predictions != first.predictions


@pytest.mark.usefixtures("quick_model")
def test_accumulated_batches_equal_one_large_batch(lab):
    config = {"tasks": ["sts"], "finetune": STEPS, "dropout": 0, "encoder_dropout": 0}
    halves = lab.run(config, {"finetune.batch_size": 2, "finetune.accumulation": 2})
    assert halves.predictions["sts"] == pytest.approx(lab.run(config).predictions["sts"], abs=1e-3)


@pytest.mark.usefixtures("quick_model")
def test_divergence_shows_in_an_update(lab):
    updates = lab.run({"tasks": ["sst"], "finetune": STEPS | {"lr": 1e30}}, phase="search").updates
    assert math.isnan(updates[-2]["train/loss"])
    assert math.isnan(updates[-2]["val/sst"])


def test_running_out_of_memory_gives_advice(lab, monkeypatch):
    monkeypatch.setattr(Loop, "take_step", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(MemoryError, match="Lower batch_size"):
        lab.run({"frozen": STEPS})


def test_an_objective_that_is_no_task_is_refused(lab):
    with pytest.raises(InputError, match='Did you mean "sst"'):
        lab.run({"frozen": STEPS}, metric="sst5")


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.slow
@pytest.mark.usefixtures("quick_model")
def test_a_trial_interrupted_at_every_update_ends_as_an_uninterrupted_one(
    lab, monkeypatch, precision
):
    config = {"tasks": ["sst", "sts"], "max_train_rows": 6, "precision": precision}
    config |= {"finetune": STEPS | {"frozen_layers": int(precision == "fp32")}}
    if precision == "fp32":
        config |= {
            "contrastive": STEPS | {"batch_size": 16},
            "frozen": STEPS,
            "pooling": "attention",
        }
    whole = lab.run(config, shared=lab.new_cache())
    monkeypatch.setenv("ORCHESTRATE_CHECKPOINT_SECONDS", "0")
    updates, checkpoint, restarts = [], None, 0
    while not updates or "final" not in updates[-1]:
        trial = lab.trial(checkpoint=checkpoint)
        running = minbert.train(lab.fetch(config), 0, trial)
        for update in running:
            updates.append(update)
            if (trial.folder / "checkpoint").exists():
                checkpoint, restarts = trial.folder / "checkpoint", restarts + 1
                break
        running.close()
    assert restarts == len(whole.updates) - 2
    assert updates == whole.updates
    assert trial.predictions == whole.trial.predictions


@pytest.mark.parametrize(
    "config",
    [
        {"frozen": STEPS, "pooling": "pooler"},
        {"frozen": STEPS, "pooling": "attention", "similarity_loss": "cross_entropy"},
        {"frozen": STEPS, "pooling": "max", "precision": "auto"},
        {"contrastive": STEPS, "frozen": STEPS, "pooling": "cls"},
        {"finetune": STEPS | {"frozen_layers": 1}, "pooling": "first_last", "pair_input": "joint"},
        {"finetune": STEPS | {"similarity_loss": "cosine_mse"}, "max_length": 10},
    ],
)
@pytest.mark.usefixtures("quick_model")
def test_a_saved_model_gives_the_stored_predictions_without_any_cache(lab, few_words, config):
    outcome = lab.run(config)
    model = load_model(outcome.weights, few_words, "cpu")
    for task in ("sst", "quora"):
        probabilities = model.predict(task, stored_columns(outcome, task))
        assert probabilities.sum(1) == pytest.approx(1, abs=1e-5)
        assert probabilities.argmax(1).tolist() == outcome.predictions[task]
    similarities = model.predict("sts", stored_columns(outcome, "sts"))
    tolerance = 1e-4 if outcome.trial.notes["precision"] == "fp32" else 1e-2
    assert similarities == pytest.approx(outcome.predictions["sts"], abs=tolerance)
    is_changed = config.keys() & {"contrastive", "finetune"}
    assert (outcome.weights / "encoder.safetensors").exists() == bool(is_changed)


@pytest.mark.parametrize("encoder", ["minbert", "huggingface"])
def test_a_saved_encoder_gives_the_same_cosines_in_transformers(
    lab, few_words, distilbert, encoder
):
    base = few_words if encoder == "minbert" else distilbert
    config = {"model": str(base), "encoder": encoder, "tasks": ["sts"], "finetune": STEPS}
    outcome = lab.run(config, {"similarity_loss": "cosine_mse"})
    model, folder = load_model(outcome.weights, base), lab.folder / "exported"
    model.save_encoder(folder)
    tokenizer, theirs = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder)

    def vector(text):
        return theirs(tokenizer(text, return_tensors="pt")["input_ids"])[0].mean(1)

    columns, (low, high) = stored_columns(outcome, "sts"), model.tasks["sts"].scale
    cosines = [
        torch.cosine_similarity(*map(vector, row)).item() for row in zip(*columns, strict=True)
    ]
    expected = pytest.approx(outcome.predictions["sts"], abs=1e-4)
    assert low + (high - low) * np.array(cosines) == expected
    for name in ("model.json", "heads.safetensors"):
        shutil.copy(outcome.weights / name, folder)
    assert load_model(folder, folder).predict("sts", columns) == expected


@pytest.mark.usefixtures("quick_model")
def test_frozen_layers_keep_their_pretrained_weights(lab, few_words):
    outcome = lab.run({"tasks": ["sst"], "finetune": STEPS | {"frozen_layers": 1}})
    files = pretrained.model_files(str(few_words))
    before = encoders.pretrained_encoder(files, "minbert", "cpu").state_dict()
    after = load_file(outcome.weights / "encoder.safetensors")
    changed = {name for name in before if not before[name].equal(after[name])}
    assert changed == {name for name in before if name.startswith("layers.1.")}
