"""From `init` to `predict` with BERT-tiny, for each kind of label and for folds."""

import csv
import json

import numpy as np
import pandas as pd
import pytest
from ruamel.yaml import YAML
from sklearn import metrics
from typer.testing import CliRunner

import orchestrator
from orchestrator.cli import app
from orchestrator.reports.stored import read_results
from trainables.errors import InputError
from trainables.exported import Model
from trainables.minbert.features import encoder_pass

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("serial")]

WORDS = {"billing": "invoice", "shipping": "parcel", "urgent": "emergency"}


def write_rows(path, count, seed):
    """Each label has its word, and the price is 500 for each of them."""
    rng = np.random.default_rng(seed)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["text", "tags", "price"])
        for at in range(count):
            tags = [tag for tag in WORDS if rng.random() < 0.45]
            text = f"about the {' '.join(map(WORDS.get, tags))} {seed} {at}"
            writer.writerow([text, ",".join(tags), 10_000 + 500 * len(tags) + rng.integers(100)])


def run(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture
def spec(tmp_path, monkeypatch, tiny_bert):
    """What `init` writes for the tags, scaled down."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ORCHESTRATE_CACHE_DIR", str(tmp_path / "cache"))
    write_rows(tmp_path / "mail.csv", 150, 0)
    write_rows(tmp_path / "sealed.csv", 40, 1)
    run("init", "mail.csv")
    spec = YAML(typ="safe").load(tmp_path / "mail.yaml")
    assert (spec["base"]["tasks"][0]["kind"], spec["base"]["folds"]) == ("multilabel", 5)
    spec["base"] |= {"model": tiny_bert, "frozen": {"epochs": 8, "batch_size": 16, "lr": 0.03}}
    spec["base"] |= {"precision": "fp32"}
    price = {"name": "price", "kind": "regression", "label": "price", "metric": "rmse"}
    spec["base"]["tasks"].append(spec["base"]["tasks"][0] | price)
    return {
        "name": "mail",
        "base": spec["base"],
        "ablate": {"pooling": ["mean", "cls"]},
        "seeds": 2,
    }


def row_of(tables, metric):
    return tables.ablation.set_index(["arm", "metric"]).loc["mean", metric]


def test_folds_score_every_row_once_from_one_encoder_pass(spec, tmp_path, monkeypatch):
    encoded, encode = [], encoder_pass.encode
    monkeypatch.setattr(
        encoder_pass, "encode", lambda *a: encoded.append(len(a[1].lengths)) or encode(*a)
    )
    spec["base"] |= {"folds": 3, "tasks": spec["base"]["tasks"][:1]}
    tables = orchestrator.run_sweep(spec)
    studies = read_results(tmp_path / "runs/mail").arms[0].studies
    scores = []
    for seed in range(2):
        stored = [study.replicates[seed].predictions["mail"] for study in studies]
        labels, said = zip(*((each.examples.labels, each.values) for each in stored), strict=True)
        scores.append(metrics.f1_score(np.vstack(labels), np.vstack(said), average="micro"))
    row = row_of(tables, "mail")
    assert 0.8 < row.low < row["mean"] == pytest.approx(np.mean(scores))
    assert (tables.metrics["rows"][0], row["flags"]) == (150, "")

    run("export", "runs/mail", "--to", "model", "--refit")
    assert sum(encoded) == 150
    card = (tmp_path / "model/README.md").read_text()
    assert "all folds (rows: 150 of mail)" in card and "no score of its own" in card
    printed = run("predict", "model", "sealed.csv", "--to", "out.csv")
    out = pd.read_csv("out.csv", keep_default_na=False)
    true, said = (
        [[tag in cell for tag in WORDS] for cell in out[c]] for c in ("tags", "prediction")
    )
    assert f"micro-F1: {metrics.f1_score(true, said, average='micro'):.3f} [" in printed


def test_an_error_mixes_with_other_tasks_and_is_better_when_lower(spec, tmp_path):
    del spec["base"]["folds"]
    with pytest.raises(InputError, match='lower "price" is better'):
        orchestrator.run_sweep(spec | {"objective": {"metric": "price"}})
    tables = orchestrator.run_sweep(spec)
    about = tables.metrics.set_index("metric")
    price, span = row_of(tables, "price"), np.ptp(pd.read_csv("mail.csv")["price"])
    assert list(about["mode"]) == ["max", "min", "max"]
    assert 0 < price.low < price["mean"] < price.high < about.trivial["price"]
    overall = row_of(tables, "overall")
    expected = (row_of(tables, "mail")["mean"] + 1 - price["mean"] / span) / 2
    assert (overall["mean"], overall.noise) == (pytest.approx(expected), "seeds+examples")

    run("export", "runs/mail", "--to", "plain", "--arm", "mean")
    chosen = json.loads((tmp_path / "plain/export.json").read_text())["origin"]["."]["trial"]
    replicates = read_results(tmp_path / "runs/mail").arms[0].studies[0].replicates
    stored = next(trial for trial in replicates if trial.id == str(chosen)).predictions
    model = Model.load("plain")
    said = {t: model.predict(stored[t].examples.texts[0], t)["prediction"] for t in stored}
    assert list(said["price"]) == pytest.approx(stored["price"].values)
    assert [[tag in cell for tag in WORDS] for cell in said["mail"]] == stored[
        "mail"
    ].values.tolist()

    run("export", "runs/mail", "--to", "more", "--arm", "mean", "--refit")
    origin = json.loads((tmp_path / "more/export.json").read_text())["origin"]["."]
    assert origin["refit"]["rows"] == {"mail": 120, "price": 120}
    again = Model.load("more").predict(stored["price"].examples.texts[0], "price")["prediction"]
    error = metrics.root_mean_squared_error(stored["price"].examples.labels, again)
    assert origin["refit"]["scores"]["heldout/price"] == pytest.approx(error, rel=1e-4)
    assert error != pytest.approx(origin["scores"]["heldout/price"], rel=1e-4)

    write_rows(tmp_path / "mail.csv", 151, 0)
    with pytest.raises(InputError, match="not the file that this sweep was trained on"):
        run("export", "runs/mail", "--to", "changed", "--refit")


def test_folds_go_with_a_model_per_task_fine_tuning_and_settling(spec, tmp_path):
    stages = {"frozen": {"epochs": 1}, "finetune": {"epochs": 1, "frozen_layers": 1}}
    spec["base"] |= {"folds": 2, "multitask": False, "max_train_rows": 16, **stages}
    tables = orchestrator.run_sweep(spec | {"settle": {"margin": 0.01, "max_rounds": 4}})
    assert list(tables.metrics["rows"][:2]) == [150, 150]
    assert all(tables.ablation.query("arm == 'cls'")["stopped"])
    run("export", "runs/mail", "--to", "model", "--refit")
    assert list(Model.load("model").tasks) == ["mail", "price"]
