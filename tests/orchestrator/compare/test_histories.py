"""A training history, in a file's rows or in a tree of logs, gives each run one score."""

import json
from pathlib import Path

import pandas as pd
import pytest

from orchestrator.compare.tree import PathPattern
from trainables.errors import InputError

COLUMNS = {"arm": ["method"], "metric": ["test_acc"]}
TREE = COLUMNS | {"path": "{method}/seed{seed}"}
# Ours starts slowly, is best on val in epoch 1, and ends 0.05 ahead.
CURVES = {"plain": [0.7, 0.78, 0.8], "ours": [0.5, 0.87, 0.85]}
HISTORY = pd.DataFrame(
    {"method": method, "seed": seed, "epoch": epoch, "lr": 0.1 / (epoch + 1)}
    | {"val_acc": score - 0.1, "test_acc": round(score + (seed - 2) * len(method) / 1000, 3)}
    for method, curve in CURVES.items()
    for seed in (1, 2, 3)
    for epoch, score in enumerate(curve)
)
LAST, BEST = pytest.approx([0.8, 0.85]), pytest.approx([0.8, 0.87])


def means(table):
    return list(table.set_index("arm")["mean"][list(CURVES)])


def test_epochs_are_not_averaged_and_step_says_which_one_counts(run):
    text = HISTORY.sample(frac=1, random_state=0).to_csv(index=False)
    with pytest.raises(InputError, match=r"differ in epoch .*--step epoch"):
        run(text, **COLUMNS)
    assert means(run(text, **COLUMNS, step="epoch")) == LAST
    assert run.results.notices == ["Each run is scored at its last epoch (2)."]
    assert means(run(text, **COLUMNS, step="epoch", select="val_acc")) == BEST


@pytest.mark.parametrize(
    ("counter", "words"),
    [
        ("epoch", "--step epoch"),
        ("_step", "--step _step"),
        ("t", "--ignore t"),
        ("", "rise or fall"),
    ],
)
def test_the_epochs_of_one_run_are_not_seeds(run, counter, words):
    files = [
        pd.DataFrame({"acc": [start + n / 100 for n in range(12)]}).rename_axis(counter).to_csv()
        for start in (0.7, 0.8)
    ]
    with pytest.raises(InputError, match=words):
        run(*files, metric=["acc"])
    if counter:
        table = run(*files, metric=["acc"], step=counter)
        assert list(table["mean"]) == pytest.approx([0.81, 0.91])
        assert table["verdict"][1] == "unclear"


@pytest.mark.parametrize(
    ("more", "words"),
    [({"lr": 0.5}, "same epoch of one run. They differ in lr"), ({"model": "large"}, "in model")],
)
def test_two_runs_are_not_read_as_one_history(run, more, words):
    both = pd.concat(
        [HISTORY.assign(model="small"), HISTORY.assign(model="small", test_acc=0.9).assign(**more)]
    )
    with pytest.raises(InputError, match=words):
        run(both.to_csv(index=False), **COLUMNS, step="epoch")


def test_a_history_that_may_have_been_cut_short_stops_the_table(run):
    text = HISTORY[:-1].to_csv(index=False)
    with pytest.raises(InputError, match=r"end at different steps.*--where epoch=1"):
        run(text, **COLUMNS, step="epoch")
    assert means(run(text, **COLUMNS, step="epoch", where=["epoch=1"])) == pytest.approx(
        [0.78, 0.87]
    )
    assert run(text, **COLUMNS, step="epoch", ignore=["epoch"])["n_seeds"][1] == 3


def test_arms_that_trained_for_different_lengths_are_named(run):
    text = HISTORY.query("epoch < 2 or method == 'plain'").to_csv(index=False)
    run(text, **COLUMNS, step="epoch")
    assert "2 for “plain” and 1 for “ours”" in run.results.notices[0]


def test_a_step_with_a_thousands_point_is_not_read_as_a_fraction(run):
    steps = HISTORY.epoch.map({0: "500", 1: "1.000", 2: "1.500"})
    with pytest.raises(InputError, match=r'"1.000" under "epoch" may have a thousands separator'):
        run(HISTORY.assign(epoch=steps).to_csv(sep=";", decimal=","), **COLUMNS, step="epoch")


def write_csv(folder, rows):
    """As Lightning does, with val and test in rows of their own."""
    apart = pd.concat([rows.drop(columns="test_acc"), rows.drop(columns="val_acc")])
    apart.sort_values("epoch").to_csv(folder / "metrics.csv", index=False)


def write_json_lines(folder, rows):
    rows.to_json(folder / "log.jsonl", orient="records", lines=True)


def write_trainer_state(folder, rows):
    history = rows.assign(step=rows.epoch * 50 + 50).to_dict("records")
    (folder / "trainer_state.json").write_text(json.dumps({"log_history": history}))


def write_tensorboard(folder, rows):
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(folder) as writer:
        for row in rows.itertuples():
            writer.add_scalar("val_acc", row.val_acc, row.epoch)
            writer.add_scalar("test_acc", row.test_acc, row.epoch)


def write_tree(write=write_csv, history=HISTORY):
    for (method, seed), rows in history.groupby(["method", "seed"]):
        (folder := Path(f"logs/{method}/seed{seed}/version_0")).mkdir(parents=True)
        write(folder, rows.drop(columns=["method", "seed"]))


@pytest.mark.parametrize(
    "write",
    [
        write_csv,
        write_json_lines,
        write_trainer_state,
        pytest.param(write_tensorboard, marks=pytest.mark.full),
    ],
)
def test_a_tree_of_logs_gives_the_table_of_its_runs(run, write):
    write_tree(write)
    table = run("logs", **TREE, baseline="plain")
    assert means(table) == LAST
    assert list(table["verdict"]) == ["better", "baseline"]
    assert means(run("logs", **TREE, select="val_acc")) == BEST


def test_a_run_may_be_one_file(run):
    Path("logs").mkdir()
    for (method, seed), rows in HISTORY.groupby(["method", "seed"]):
        rows.to_csv(f"logs/my_{method}_{seed}.csv")
    table = run("logs", **COLUMNS, path="{method}_{seed}", where=["epoch=1"])
    assert dict(zip(table["arm"], table["mean"], strict=True)) == pytest.approx(
        {"my_ours": 0.87, "my_plain": 0.78}
    )


def test_a_test_score_that_is_logged_once_counts_whenever_its_run_stopped(run):
    history = HISTORY.assign(test_acc=HISTORY.test_acc.where(HISTORY.epoch == 2))
    write_tree(history=history.assign(epoch=history.epoch * history.seed))
    assert means(run("logs", **TREE, select="val_acc")) == LAST


def test_a_run_that_logged_nothing_is_lost_and_unmatched_logs_are_named(run):
    write_tree()
    Path("logs/ours/seed4").mkdir()
    Path("logs/plain/seed3").rename("logs/plain/third")
    table = run("logs", **TREE, baseline="plain")
    assert (table["verdict"][0], "failed" in table["flags"][0]) == ("unclear", True)
    assert "such as logs/plain/third" in run.results.notices[0]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("seed,epoch,test_acc\n1,7,0.8\n2,9,0.9\n", "for several seeds"),
        ("test_acc\n0.8\n0.9\n", "without steps or epochs"),
        ("epoch,test_acc\n0,0.5\n1,0.8\n0,0.6\n1,0.9\n2,0.9\n", "from the start again"),
        ("epoch,test_acc\n0,0.5\n1,0.8\n", "end at different steps: logs/ours/seed1 at 1"),
    ],
)
def test_a_log_that_is_not_one_whole_run_is_refused(run, text, words):
    write_tree()
    Path("logs/ours/seed1/version_0/metrics.csv").write_text(text)
    with pytest.raises(InputError, match=words):
        run("logs", **TREE)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"path": None}, "say where its runs are"),
        ({"path": "{method}/run{seed}"}, "holds logs such as .*metrics.csv"),
        ({"path": "{method}"}, "other values in"),
        ({"path": "{method}{seed}"}, "some text between them"),
        ({"metric": None}, "one of: lr, val_acc, test_acc"),
        ({"metric": ["test/acc"]}, 'Did you mean "test_acc"'),
        ({"step": "epoch"}, "--step is for a file"),
    ],
)
def test_a_mistake_in_the_flags_for_a_tree_is_named(run, flags, words):
    write_tree()
    with pytest.raises(InputError, match=words):
        run("logs", **TREE | flags)


def test_a_path_that_can_be_cut_in_two_ways_is_refused():
    with pytest.raises(InputError, match=r"could read my_method_sst as .*\{data:"):
        PathPattern("{method}_{data}").cells("my_method_sst")
    cells = PathPattern("{method}_{data:sst|mnli}/*").cells("my_method_sst/v0")
    assert cells == {"method": "my_method", "data": "sst", "folder": "v0"}
