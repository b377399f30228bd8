"""The reader of logged scores, on files that are whole, half written and rotated."""

import json
import os
import subprocess
import sys

import pytest

from trainables.errors import InputError
from trainables.logs.run import RunLogs
from trainables.logs.text import number

OFFLINE = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}


def logs(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text if isinstance(text, str) else json.dumps(text))
    return RunLogs(folder)


def values(run, name):
    return [score.value for score in run.history(name)]


def state(*scores):
    history = [{"step": 10 * at, "epoch": at, "eval_acc": s} for at, s in enumerate(scores, 1)]
    return {"best_metric": None, "log_history": [{"step": 5, "loss": 2}, *history]}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *[(text, 0.43) for text in ("0.43,", "0.43.", "tensor(0.4300)", "'0.43'}", "4.3e-01|")],
        *[(text, 0.43) for text in ("tensor([0.43],", "np.float64(0.43),", "0.43,f1=1", ".43")],
        ("83.25%", 83.25),
        ("-inf", float("-inf")),
        *[(text, None) for text in ("0,43", "1,234.5", "3/4", "1.2k", "1.2.3", "info", "1:30")],
    ],
)
def test_a_number_is_read_whole_or_not_at_all(text, expected):
    assert number(text) == expected


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("acc", {"v0/metrics.csv": "acc,loss,step\n,2,4\n0.5,,9\n,1,14\n0.7,,19\n"}),
        ("acc", {"training.log": "epoch,acc\n0,0.5\n1,NA\nepoch,acc\n2,0.7\n"}),
        ("acc", {"r.csv": "\ufeffepoch;   acc\r\n0;  0.5\r\n\r\n1;  0.7"}),
        ("val/acc", {"r.csv": "epoch,split,acc\n0,train,1\n0,val,0.5\n1,train,1\n1,val,0.7\n"}),
        ("val.acc", {"m.jsonl": '{"val": {"acc": 0.5}}\n{"val": {"a{"val": {"acc": 0.7}}\n{"v'}),
        ("acc", {"metrics.json": '{"acc": 0.5}\n{"acc": 0.7}\n'}),
        ("acc", {"history.json": {"acc": [0.5, 0.7], "loss": [2, 1]}}),
        ("acc", {"history.json": [{"acc": 0.5}, {"acc": 0.7}], "best.json": {"acc": 0.7}}),
        ("acc", {"m.jsonl.2": '{"acc": 0.5}\n', "m.jsonl.1": '{"acc": 0.7}\n', "m.jsonl": ""}),
        ("acc", {"m.csv.2026-01-31": "epoch,acc\n0,0.5\n1,0.1\n", "m.csv": "epoch,acc\n1,0.7\n"}),
        ("acc", {"v9/m.csv": "step,acc\n9,0.5\n", "v10/m.csv": "step,acc\n19,0.7\n19,0.7\n"}),
        ("b/acc", {"a/m.csv": "acc\n0.1\n", "b/m.csv": "acc\n0.5\n0.7\n"}),
        ("val/acc", {f"mlruns/0/{'a' * 32}/metrics/val/acc": "1 0.5 0\n2 0.7 1\n3 0."}),
        (
            "eval_acc",
            {
                "out/checkpoint-90/trainer_state.json": state(0.5),
                "out/checkpoint-100/trainer_state.json": state(0.5, 0.7),
                "out/vocab.json": "{not json",
            },
        ),
    ],
)
def test_each_layout_gives_the_same_history(tmp_path, name, files):
    assert values(logs(tmp_path, files), name) == [0.5, 0.7]


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"a/m.csv": "step,acc\n1,0.1\n", "b/m.csv": "step,acc\n1,0.5\n"}, '"b/m.csv/acc"'),
        ({"m.csv": "epoch,acc\n0,0.5\nmean,0.5\n"}, "m.csv:3"),
        ({"m.csv": "epoch;acc\n0;0,5\n"}, "no number"),
        ({"m.csv": "epoch,acc\n0,0,5\n"}, "line 2"),
        ({"m.json": '{"acc": 0.'}, "m.json cannot be read"),
        ({"m.csv.1": "step,acc\n1,0.1\n", "m.csv": "step,acc\n1,0.5\n"}, "more than one run"),
    ],
)
def test_what_is_unclear_is_refused(tmp_path, files, words):
    with pytest.raises(InputError, match=words):
        logs(tmp_path, files).history("acc")


def grow(file, name):
    """Yield the history that is read after each byte of the file."""
    data, run = file.read_bytes(), RunLogs(file.parent)
    for size in [*range(0, len(data), 1 + len(data) // 400), len(data)]:
        file.write_bytes(data[:size])
        run.refresh(growing=True)
        yield values(run, name)


def assert_grows_to(file, name, whole):
    seen = list(grow(file, name))
    assert seen[-1] == whole
    assert all(each == whole[: len(each)] for each in seen)


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("m.csv", "step,acc\n1,0.7994\n2,0.8125\n"),
        ("m.jsonl", '{"acc": 0.7994}\n{"acc": 0.8125}\n'),
        ("m.json", '[{"acc": 0.7994}, {"acc": 0.8125}]'),
    ],
)
def test_a_growing_file_never_gives_a_part_of_a_number(tmp_path, file, text):
    logs(tmp_path, {file: text})
    assert_grows_to(tmp_path / file, "acc", [0.7994, 0.8125])


@pytest.mark.full
def test_tensorboard_files_are_read_through_a_restart_and_damage_is_named(tmp_path):
    from torch.utils.tensorboard import SummaryWriter

    for scores in ({0: 0.5, 1: 0.6, 2: 0.1}, {2: 0.7, 3: 0.8}):
        with SummaryWriter(tmp_path) as writer:
            for step, score in scores.items():
                writer.add_scalar("val/acc", score, step, new_style=step == 3)
                writer.add_text("note", "text", step)
    run = RunLogs(tmp_path)
    assert run.names() == ["val/acc"]
    assert [s[:2] for s in run.history("val/acc")] == [(0.5, 0), (0.6, 1), (0.7, 2), (0.8, 3)]
    first, second = sorted(tmp_path.iterdir())
    second.unlink()
    assert_grows_to(first, "val/acc", [0.5, 0.6, 0.1])
    first.write_bytes(first.read_bytes().replace(b"val/acc", b"val/abc", 1))
    with pytest.raises(InputError, match="damaged"):
        RunLogs(tmp_path).history("val/acc")


@pytest.mark.full
def test_a_wandb_run_is_read_across_its_blocks(tmp_path):
    script = """
import wandb
wandb.init()
for epoch in range(40):
    wandb.log({"val": {"acc": epoch / 100}, "epoch": epoch, "note": "x" * 2000})
wandb.summary["test_acc"] = 0.9
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | OFFLINE)
    run = RunLogs(tmp_path)
    assert (run.history("val.acc")[3][:3], values(run, "test_acc")) == ((0.03, 3, 3), [0.9])
    [file] = tmp_path.glob("wandb/offline-*/*.wandb")
    assert_grows_to(file, "val.acc", [epoch / 100 for epoch in range(40)])


@pytest.mark.slow
@pytest.mark.parametrize("store", ["sqlite:///{}/mlflow.db", "file://{}/mlruns"])
def test_an_mlflow_run_is_read(tmp_path, monkeypatch, store):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.chdir(tmp_path)
    from mlflow import MlflowClient

    client = MlflowClient(store.format(tmp_path))
    run = client.create_run(client.create_experiment("own")).info.run_id
    for step, score in enumerate([0.5, 0.7]):
        client.log_metric(run, "val/acc", score, step=step)
    assert [score[:2] for score in RunLogs(tmp_path).history("val/acc")] == [(0.5, 0), (0.7, 1)]
