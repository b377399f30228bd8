"""What commit 2408fbe stored still opens, resumes and gives the same scores."""

import contextlib
import io
import sqlite3
import tarfile
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import orchestrator
from orchestrator.cli import app

ARCHIVE = Path(__file__).with_name("format-1") / "project.tar.xz"
SWEEPS = ["finished-sample", "interrupted", "killed-sample"]
# Other CPUs round differently. A trial with another seed differs by a hundred times as much.
TOLERANCE = 2e-4


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, serial):
    """The user's folder, at another path than the one where it was written."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path / "project", filter="data")
    monkeypatch.chdir(tmp_path / "project")


def orchestrate(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def expected(name):
    return pd.read_csv(f"expected/{name}.csv")


def assert_same(table, stored, *, but=()):
    """Every stored column is there with the same values. There may be new ones."""
    table = pd.read_csv(io.StringIO(table.to_csv(index=False)))
    columns = [column for column in stored if column not in but]
    pd.testing.assert_frame_equal(
        table[columns], stored[columns], check_dtype=False, rtol=0, atol=TOLERANCE
    )


def assert_same_scores(tables, name):
    assert_same(tables.trials, expected(f"{name}-trials"), but=["seconds"])
    assert_same(tables.ablation, expected(f"{name}-ablation")[["arm", "metric", "mean", "n_seeds"]])


def mlflow_runs(name):
    """Trial, run and status, read with SQL so that nothing is written."""
    query = """
        SELECT CAST(value AS INTEGER), run_uuid, status
        FROM runs JOIN tags USING (run_uuid) JOIN experiments USING (experiment_id)
        WHERE key = 'trial' AND experiments.name LIKE ? ORDER BY 1
    """
    with contextlib.closing(sqlite3.connect("runs/mlflow.db")) as database:
        return database.execute(query, [f"{name}%"]).fetchall()


@pytest.mark.parametrize(
    ("name", "finished", "progress"),
    [
        ("finished-sample", 8, "8/8 trials, finished"),
        ("interrupted", 5, "5/10 trials, stopped"),
        ("killed-sample", 1, "1/2 trials, stopped"),
    ],
)
def test_a_sweep_is_read_whole_and_left_unchanged(name, finished, progress):
    folder, before = f"runs/{name}", contents("runs")
    stored = expected(f"{name}-trials").query(f"trial <= {finished}").dropna(axis=1, how="all")
    assert_same(orchestrator.load(folder).trials, stored.reset_index(drop=True), but=["seconds"])
    assert progress in orchestrate("status", folder)
    assert '"val/' in orchestrate("log", folder, 1)
    assert '"epochs"' in orchestrate("log", folder, 1, "--config")
    assert contents("runs") == before


@pytest.mark.slow
@pytest.mark.parametrize("name", SWEEPS)
def test_a_report_is_written_elsewhere_and_the_sweep_left_unchanged(name):
    before = contents("runs")
    orchestrate("report", f"runs/{name}", "--to", "report")
    assert contents("runs") == before
    assert_same(orchestrator.load(f"runs/{name}").trials, pd.read_csv("report/trials.csv"))
    assert name in Path("report/report.md").read_text(encoding="utf-8")


def test_a_finished_sweep_has_the_same_scores():
    assert_same_scores(orchestrator.load("runs/finished-sample"), "finished-sample")


def assert_predicts_as_before(model):
    for task, flags in [("sst", ["--probabilities"]), ("sts", [])]:
        orchestrate("predict", model, f"{task}.csv", "--task", task, "--to", "out.csv", *flags)
        assert_same(pd.read_csv("out.csv"), expected(task))


def test_an_exported_model_predicts_as_before():
    before = contents("exported")
    assert_predicts_as_before("exported")
    assert contents("exported") == before


def test_sweeps_export_and_are_left_unchanged():
    before = contents("runs")
    orchestrate("export", "runs/finished-sample", "--to", "again", "--base-model", "bert")
    assert_predicts_as_before("again")
    orchestrate("export", "runs/killed-sample", "--to", "early", "--base-model", "bert")
    assert "not finished" in Path("early/README.md").read_text(encoding="utf-8")
    with pytest.raises(orchestrator.InputError, match="complete replicate"):
        orchestrate("export", "runs/interrupted", "--to", "none")
    assert contents("runs") == before


def resume(name):
    """Runs the sweep's spec again, and checks all that resuming promises."""
    before, runs_before = orchestrator.load(f"runs/{name}").trials, mlflow_runs(name)
    spec, sample = name.removesuffix("-sample") + ".yaml", name.endswith("-sample")
    tables = orchestrator.run_sweep(spec, sample=sample)

    assert_same_scores(tables, name)
    assert_same_scores(orchestrator.load(f"runs/{name}"), name)
    # A trial that ran again would have taken another time.
    assert list(tables.trials.set_index("trial").seconds[before.trial]) == list(before.seconds)
    runs = mlflow_runs(name)
    assert [(trial, status) for trial, _, status in runs] == [
        (trial, "FINISHED") for trial in sorted(map(int, tables.trials.trial))
    ]
    assert runs_before
    assert {run for _, run, _ in runs_before} <= {run for _, run, _ in runs}


@pytest.mark.slow
def test_a_finished_sweep_resumes_with_nothing_to_do():
    resume("finished-sample")
    orchestrate("export", "runs/finished-sample", "--to", "again", "--base-model", "bert")
    assert_predicts_as_before("again")


@pytest.mark.slow
def test_a_users_trainable_continues_from_its_checkpoint(capsys):
    resume("interrupted")
    assert "continuing after epoch 3" in capsys.readouterr().out + orchestrate(
        "log", "runs/interrupted", 6
    )


@pytest.mark.slow
def test_minbert_continues_from_its_checkpoint():
    # Starting again would give the same scores too, so a loss in the checkpoint is marked.
    history = Path("runs/killed-sample/.work/checkpoints/2/3/.reports.json")
    history.write_text(history.read_text().replace("1.7305908203125", "1.7777777777777"))
    resume("killed-sample")
    log = orchestrate("log", "runs/killed-sample", 2)
    assert (log.count("1.7777777777777"), log.count('"stage": "frozen"')) == (1, 2)


def test_an_edited_helper_module_is_still_noticed():
    Path("steps.py").write_text(Path("steps.py").read_text().replace("0.5", "0.25"))
    with pytest.raises(orchestrator.InputError, match="changed"):
        orchestrator.run_sweep("interrupted.yaml")
