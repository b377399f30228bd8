"""A setting changes the trained model exactly when it is not declared unused."""

import pytest

from trainables import minbert
from trainables.minbert.config.settings import LORA_TARGETS, STAGES

pytestmark = pytest.mark.usefixtures("quick_model")

STEPS = {"epochs": 1, "batch_size": 4, "lr": 1e-3}
SETTINGS = minbert.settings_schema()["properties"]
TRIPLETS = """anchor,positive,negative
A dog runs.,An animal moves.,A dog sleeps.
She buys bread.,She is shopping.,She bakes at home.
It rains hard.,The weather is wet.,The sky is clear.
Two boys swim.,Children are in water.,Two boys climb.
He reads a map.,He looks at paper.,He is asleep.
"""
# For settings that are no plain choice: values other than the default.
OTHER_VALUES = {
    "max_train_rows": [7],
    "max_eval_rows": [5],
    "max_length": [8],
    "features": [["u"], ["v"], ["absdiff"], ["product"], ["cosine"]],
    "dropout": [0.4],
    "encoder_dropout": [0.0],
    "task_weights": [{"sts": 3}],
    "tasks": [["sts"]],
    "epochs": [2],
    "lr": [3e-3],
    "batch_size": [3],
    "accumulation": [2],
    "weight_decay": [1.0],
    "max_grad_norm": [0.01],
    "warmup": [0.5],
    "temperature": [1.0],
    "positives": ["labelled", "triplets.csv"],
    "projection_dropout": [0.0],
    "contrastive_weight": [0.5],
    "frozen_layers": [1],
    "lora": [
        {},
        {"rank": 2},
        {"alpha": 4},
        {"dropout": 0.5},
        *({"targets": [x]} for x in LORA_TARGETS),
    ],
}
# Covered by tests of their own: these choose the model, the machine or the number of models.
ELSEWHERE = {"model", "device", "multitask", "folds", "graphs", "deterministic", *STAGES}


def values(key, setting):
    if names := setting.get("anyOf", [{}])[0].get("enum"):
        inherited = setting["default"] or SETTINGS[key]["default"]
        return [name for name in names if name not in (inherited, "fp32", "tf32")]
    return OTHER_VALUES[key]


def fingerprint(outcome):
    return tuple(outcome.predictions["sts"])


def assert_all_differ(lab, base, changes):
    seen = {fingerprint(lab.run(base)): "the base"}
    for change in changes:
        assert not change.keys() & minbert.train_unused(lab.check(base, change)).keys()
        assert seen.setdefault(fingerprint(lab.run(base, change)), change) == change


@pytest.mark.slow
def test_every_general_value_gives_a_model_of_its_own(lab):
    table = {key: setting for key, setting in SETTINGS.items() if key not in ELSEWHERE}
    changes = [{key: value} for key, setting in table.items() for value in values(key, setting)]
    assert_all_differ(lab, {"tasks": ["sst", "sts"], "finetune": STEPS}, changes)


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.slow
def test_every_value_of_a_stage_gives_a_model_of_its_own(lab, stage):
    (lab.folder / "triplets.csv").write_text(TRIPLETS)
    base = {"tasks": ["quora", "sts"], stage: STEPS}
    # With one epoch at most, no choice of an earlier epoch can hide a second one.
    table = {
        key: setting for key, setting in SETTINGS[stage]["properties"].items() if key != "epochs"
    }
    if stage == "finetune":
        base[stage] = STEPS | {"contrastive_weight": 0.1}
    if stage == "frozen":
        base["pooling"] = "attention"  # or the cosine losses would have nothing to train
    if stage == "contrastive":
        base |= {"max_train_rows": 12, stage: STEPS | {"batch_size": 8}}
    changes = [{f"{stage}.{key}": v} for key, own in table.items() for v in values(key, own)]
    assert_all_differ(lab, base, changes)


@pytest.mark.parametrize("stage", ["contrastive", "frozen"])
@pytest.mark.slow
def test_an_early_stages_epochs_reach_the_final_model(lab, stage):
    base = {"tasks": ["sts"], stage: STEPS, "finetune": STEPS}
    assert_all_differ(lab, base, [{f"{stage}.epochs": 2}])


@pytest.mark.parametrize(
    ("base", "change"),
    [
        ({"frozen": STEPS}, {"encoder_dropout": 0.3, "task_sampling": "annealed"}),
        ({"frozen": STEPS, "pair_input": "joint"}, {"features": ["u"]}),
        ({"frozen": STEPS | {"similarity_loss": "mse"}}, {"similarity_loss": "cosine_mse"}),
        ({"frozen": STEPS, "similarity_loss": "cosine_mse"}, {"frozen.lr": 1, "dropout": 0.5}),
        ({"finetune": STEPS}, {"finetune.temperature": 1, "task_weights": {"sts": 9}}),
        ({"finetune": STEPS, "similarity_loss": "cosine_mse"}, {"features": ["u"], "dropout": 0}),
        ({"contrastive": STEPS}, {"dropout": 0.5}),
        (
            {"frozen": STEPS, "tasks": ["sst"]},
            {"pair_input": "joint", "frozen.similarity_loss": "cross_entropy"},
        ),
    ],
)
def test_a_setting_that_is_declared_unused_changes_nothing(lab, base, change):
    base = {"tasks": ["sts"]} | base
    assert change.keys() <= minbert.train_unused(lab.check(base, change)).keys()
    assert lab.run(base, change).predictions == lab.run(base).predictions


def test_clipping_does_not_undo_a_tasks_weight(lab):
    base = {"tasks": ["sst", "sts"], "finetune": STEPS | {"max_grad_norm": 0.1}}
    plain, weighted = (fingerprint(lab.run(base, c)) for c in ({}, {"task_weights.sst": 30}))
    assert max(abs(a - b) for a, b in zip(plain, weighted, strict=True)) > 0.01
    assert "task_weights" in minbert.train_unused(
        lab.check({"tasks": ["sst", "sts"], "frozen": {}})
    )
