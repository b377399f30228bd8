"""Rows count as replicates only if nothing unexplained tells them apart."""

import numpy as np
import pandas as pd
import pytest

from trainables.errors import InputError

COLUMNS = {"arm": ["method"], "metric": ["test_acc"]}
RUNS = pd.DataFrame(
    {
        "method": ["plain"] * 4 + ["ours"] * 4,
        "seed": [1, 2, 3, 4] * 2,
        "test_acc": [0.801, 0.812, 0.795, 0.82, 0.832, 0.84, 0.829, 0.848],
    }
)
MEANS = pytest.approx([0.807, 0.83725])
NOISE = np.random.default_rng(0).random(8).round(5)


def csv(*frames):
    return pd.concat(frames).to_csv(index=False)


@pytest.mark.parametrize(
    "columns",
    [
        {"Name": [f"{w}-sweep" for w in "abcdefgh"], "Runtime": [60, 61] * 4, "ID": range(8)},
        {
            "Created": ["2024-01-01", "2024-01-02"] * 4,
            "host": list("aabbaabb"),
            "_timestamp": NOISE,
        },
        {"val_acc": [0.8, 0.8, 0.9, 0.9] * 2, "train_loss": NOISE, "best_epoch": [3, 3, 5, 5] * 2},
        {"train/grad_norm": NOISE, "eval/samples_per_second": NOISE, "epoch": [7, 9, 9, 8] * 2},
        {"output": [f"out/seed-{seed}" for seed in RUNS.seed], "data_seed": RUNS.seed + 100},
        {"metrics.anything": NOISE, "tags.mlflow.runName": list("aabbccdd")},
        {"Notes": ["", "ran at night", *[""] * 6], "lr": [0.1] * 4 + [0.3] * 4},
        {"total_flos": NOISE * 1e15, "train_steps_per_second": [2.1, 2.2] * 4},
        {"Unnamed: 0": [0, 1, 2, 3] * 2},
    ],
)
def test_results_and_bookkeeping_change_nothing(run, columns):
    assert list(run(csv(RUNS.assign(**columns)), **COLUMNS)["mean"]) == MEANS


def test_the_index_that_pandas_writes_changes_nothing(run):
    pd.testing.assert_frame_equal(run(RUNS.to_csv(), **COLUMNS), run(csv(RUNS), **COLUMNS))


@pytest.mark.parametrize(
    "name",
    [
        "model",
        "model_name",
        "name",
        "data_dir",
        "dataset_id",
        "aux_loss",
        "test_size",
        "precision",
        "max_iter",
        "final_width",
        "train/size",
        "epoch",
    ],
)
@pytest.mark.parametrize("values", [("small", "large"), (16, 32)])
@pytest.mark.parametrize("seeds", ["same", "other", "none"])
def test_a_column_that_splits_an_arm_is_named_whatever_it_is_called(run, name, values, seeds):
    more = RUNS[4:].assign(test_acc=RUNS.test_acc + 0.1, seed=RUNS.seed + 4 * (seeds == "other"))
    both = pd.concat([RUNS.assign(**{name: values[0]}), more.assign(**{name: values[1]})])
    text = csv(both.drop(columns="seed") if seeds == "none" else both)
    with pytest.raises(InputError, match=rf"“ours”.* {name} \(.*--ignore {name}"):
        run(text, **COLUMNS)
    if name in ("model_name", "aux_loss"):  # the advice works
        assert list(run(text, **COLUMNS, where=[f"{name}={values[0]}"])["mean"]) == MEANS
        assert run(text, **COLUMNS, ignore=[name])["mean"][1] == pytest.approx(0.88725)


def test_a_column_that_marks_a_single_run_is_no_name(run):
    with pytest.raises(InputError, match="differ in variant"):
        run(csv(RUNS.assign(variant=[""] * 7 + ["large"])), **COLUMNS)


def test_a_condition_that_matches_nothing_is_pointed_out(run):
    run(csv(RUNS), **COLUMNS, where=["method!=Ours"])
    assert "no method is “Ours”" in run.results.notices[0]


def test_a_number_that_differs_in_every_run_may_have_been_drawn_by_a_search(run):
    text = csv(RUNS.assign(alpha=NOISE, gpu_watts=NOISE * 300))
    with pytest.raises(InputError, match="--ignore alpha --ignore gpu_watts"):
        run(text, **COLUMNS)
    assert list(run(text, **COLUMNS, ignore=["alpha", "gpu_*"])["mean"]) == MEANS
    with pytest.raises(InputError, match='Did you mean "alpha"'):
        run(text, **COLUMNS, ignore=["alpah"])


def test_a_stray_rerun_is_averaged_but_not_a_second_set_of_runs(run):
    first = RUNS.assign(Name=[f"run-{n}" for n in range(8)])
    second = RUNS[4:].assign(Name=[f"large-{n}" for n in range(4)], test_acc=RUNS.test_acc + 0.1)
    assert run(csv(first, second[:1]), **COLUMNS)["flags"][1] == "duplicate-runs"
    with pytest.raises(InputError, match=r"same seed, such as .*csv:6 and .*csv:10.*--ignore Name"):
        run(csv(first, second), **COLUMNS)
    assert run(csv(first, second), **COLUMNS, ignore=["name"])["n_seeds"][1] == 4


@pytest.mark.parametrize("word", ["mean", "Std.", "1-4", "over seeds", "0.01"])
def test_a_row_that_sums_up_others_is_no_seed(run, word):
    text = csv(RUNS, RUNS[::4].assign(seed=word, test_acc=0.01))
    with pytest.raises(InputError, match=rf'csv:10: "{word}" is no seed.*--where "seed!={word}"'):
        run(text, **COLUMNS)
    assert list(run(text, **COLUMNS, where=[f"seed!={word}"])["mean"]) == MEANS


@pytest.mark.parametrize(("flags", "words"), [({}, "run!=mean"), ({"seed": "run"}, "is no seed")])
def test_a_summary_row_is_found_among_named_runs_too(run, flags, words):
    named = RUNS.drop(columns="seed").assign(run=list("ABCD") * 2)
    with pytest.raises(InputError, match=words):
        run(csv(named, named[::4].assign(run="mean", test_acc=0.8)), **COLUMNS, **flags)


def test_versions_are_named_as_written_and_kept_apart(run):
    versions = [
        RUNS[:4].assign(method="1.0"),
        RUNS[:4].assign(method="1.1"),
        RUNS[4:].assign(method="1.10"),
    ]
    table = run(csv(*versions), **COLUMNS, baseline="1.10")
    assert list(table["arm"]) == ["1.0", "1.1", "1.10"]
    assert list(table["verdict"]) == ["worse", "worse", "baseline"]
    assert list(run(csv(*versions), **COLUMNS, where=["method!=1.1"])["arm"]) == ["1.0", "1.10"]
    with pytest.raises(InputError, match=r'"0.10" looks like "0.1"'):
        run(csv(RUNS.assign(method=["0"] * 4 + ["0.1", "0.10"] * 2)), **COLUMNS)


@pytest.mark.parametrize(
    "word", ["TIMEOUT", "CANCELLED by 1001", "OOM", "stopped", "Out of memory"]
)
def test_a_run_that_was_cut_short_is_not_in_the_mean(run, word):
    cut = RUNS[4:5].assign(seed=5, test_acc=0.3, status=word)
    table = run(csv(RUNS.assign(status="COMPLETED"), cut), **COLUMNS)
    assert list(table["mean"]) == MEANS
    assert (table["verdict"][1], table["flags"][1]) == ("unclear", "failed")


def test_an_unknown_status_needs_its_meaning(run):
    text = csv(RUNS.assign(state="TERMINATED"))
    with pytest.raises(InputError, match=r'csv:2: .*--status "TERMINATED=complete"'):
        run(text, **COLUMNS)
    assert list(run(text, **COLUMNS, status=["terminated=complete"])["mean"]) == MEANS
    assert list(run(text, **COLUMNS, ignore=["state"])["mean"]) == MEANS


DVC = """\
Experiment,rev,typ,Created,State,auc,prepare.seed,train.seed,train.kind
,workspace,baseline,,,0.9301,7,3,forest
main,0aa,baseline,2024-01-01T10:00:00,,0.9005,7,1,linear
oval-ants,1c0,branch_commit,2024-01-01T11:00:00,,0.9005,7,1,linear
tidy-bees,2c0,branch_commit,2024-01-01T12:00:00,,0.8987,7,2,linear
warm-cats,3c0,branch_commit,2024-01-01T13:00:00,,0.9008,7,3,linear
pale-dogs,4c0,branch_commit,2024-01-01T14:00:00,,0.9303,7,1,forest
slim-eels,5c0,branch_commit,2024-01-01T15:00:00,,0.9317,7,2,forest
bold-figs,6c0,branch_commit,2024-01-01T16:00:00,,0.9301,7,3,forest
late-gnus,9c0,branch_base,2024-01-02T10:00:00,Queued,,7,4,forest
"""


def test_a_dvc_export_gives_its_table(run):
    flags = {"arm": ["train.kind"], "metric": ["auc"], "baseline": "linear"}
    forest, _ = run(DVC, **flags).itertuples()
    assert (forest.n_seeds, forest.verdict, forest.flags) == (3, "better", "duplicate-runs")
    assert run.results.notices == ["Left out: 1 run unfinished."]
    with pytest.raises(InputError, match=r"prepare.seed and train.seed could each be the seed"):
        run(DVC.replace("0.8987,7", "0.8987,8"), **flags)
