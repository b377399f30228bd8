"""Export, predict and init as commands, on a ledger that is filled in here, without a cluster."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from orchestrator.cli import app
from orchestrator.export import UNFINISHED, export_sweep
from orchestrator.ledger.database import Ledger
from orchestrator.ledger.folder import weights_folder
from orchestrator.ledger.records import TrialRecord
from orchestrator.planning.changes import Continuation
from orchestrator.planning.recording import record_spec
from orchestrator.planning.resolution import Request, resolve
from trainables.data.sources import SAMPLE
from trainables.errors import InputError
from trainables.exported import Model
from trainables.folders import seal
from trainables.minbert import train
from trainables.minbert.config.pretrained import model_files
from trainables.trial import Trial

# "cls" has the best single replicate and the best heldout scores, but "max" the best mean val.
VAL = {"cls": [0.9, 0.1], "max": [0.5, 0.6]}
LOG_AND_SERVE = """
import json, sys
from orchestrator.environment import set_defaults
set_defaults()
import mlflow, pandas
from mlflow.pyfunc.scoring_server import invocations
from typer.testing import CliRunner
from orchestrator.cli import app

words = ["export", sys.argv[1], "--to", "model", "--mlflow"]
uri = CliRunner().invoke(app, words, catch_exceptions=False).stdout.strip()
model = mlflow.pyfunc.load_model(uri)
rows = pandas.DataFrame({"id": [1, 2], "sentence": ["Fine.", "Dull."]})
frame = model.predict(rows, {"probabilities": True}).to_dict("list")
runs = [(run.info.status, run.info.run_id) for run in mlflow.search_runs(output_format="list")]
request = {"inputs": {"sentence": ["Fine.", "Dull.", "Odd."]}, "params": {"probabilities": True}}
answer = invocations(json.dumps(request), "application/json", model, None).response
served = {"frame": frame, "answer": json.loads(answer)}
print(json.dumps(served | {"runs": runs, "run": model.metadata.run_id}))
"""


def orchestrate(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def origin(model):
    return json.loads((model / "export.json").read_text())["origin"]


@pytest.fixture
def stored(tmp_path, tiny_bert):
    """Makes a sweep's folder, with real weights and the given val scores."""

    def store(val=VAL, mode="max", **base):
        base = {"model": tiny_bert, "tasks": ["sst"], "frozen": {"epochs": 1}, **base}
        base |= {"max_train_rows": 16, "max_eval_rows": 8}
        spec = {"name": "demo", "base": base, "ablate": {"pooling": list(val)}, "seeds": 2}
        spec["objective"] = {"metric": "overall", "mode": mode}
        sweep = resolve(Request(spec, tmp_path / "runs", sample=True))
        sweep.folder.mkdir(parents=True)
        with Ledger(sweep.folder, write=True) as ledger:
            record_spec(Continuation(sweep, [], {}), ledger)
            for study, (arm, _) in sweep.layout.studies().items():
                for number, score in enumerate(val[arm.name]):
                    record = TrialRecord(study, "replicate", number, number, {}, state="complete")
                    record.objective, record.metrics = score, {"heldout/overall": 1 - score}
                    ledger.add(record)
                    list(train(sweep.config(study, {}), number, Trial(tmp_path / "trial")))
                    seal(tmp_path / "trial/weights", weights_folder(sweep.folder, record.id))
            ledger.set_facts(layout=ledger.fact("layout") | {"is_concluded": True})
        return sweep.folder

    return store


@pytest.mark.parametrize(
    ("mode", "flags", "chosen"),
    [("max", [], ("max", 4)), ("min", [], ("cls", 2)), ("max", ["--arm", "cls"], ("cls", 1))],
)
def test_the_arm_is_chosen_by_mean_val_and_its_replicate_by_val(
    stored, tmp_path, mode, flags, chosen
):
    orchestrate("export", stored(mode=mode), "--to", tmp_path / "model", *flags)
    card = origin(tmp_path / "model")["."]
    assert (card["arm"], card["trial"]) == chosen
    assert "model-written sample" in card["notices"][0]
    assert UNFINISHED not in card["notices"]
    saved = json.loads((tmp_path / "model/model.json").read_text())
    assert saved["settings"]["pooling"] == chosen[0]


def test_an_unfinished_sweep_exports_what_it_has_and_says_so(stored, tmp_path):
    folder = stored({"cls": [0.2], "max": []})
    with pytest.raises(InputError, match='the arm "max" has no complete replicate'):
        export_sweep(folder, tmp_path / "model", "max")
    with pytest.raises(InputError, match='Did you mean "cls"'):
        export_sweep(folder, tmp_path / "model", "cl")
    export_sweep(folder, tmp_path / "model")
    assert UNFINISHED in (tmp_path / "model/README.md").read_text()


def test_one_model_per_task_is_exported_and_predicts_by_task(stored, tmp_path):
    folder = stored({"cls": [0.2]}, tasks=["sst", "sts"], multitask=False)
    orchestrate("export", folder, "--to", tmp_path / "model")
    assert list(origin(tmp_path / "model")) == ["sst", "sts"]
    source, out = tmp_path / "pairs.txt", tmp_path / "out.csv"
    source.write_text("Café?;Tea.\nYes;No\n", encoding="cp1252")
    flags = ["--task=sts", "--text=1", "--text=2", "--header=false", "--encoding=cp1252"]
    orchestrate("predict", tmp_path / "model", source, "--to", out, *flags)
    expected = Model.load(tmp_path / "model").predict([("Café?", "Tea."), ("Yes", "No")], "sts")
    with out.open(encoding="utf-8") as file:
        written = [float(row["prediction"]) for row in csv.DictReader(file)]
    assert written == pytest.approx(expected["prediction"].tolist())


def test_a_base_model_that_changed_is_refused_until_the_original_is_named(
    stored, tmp_path, tiny_bert
):
    original = model_files(tiny_bert)[0].parent
    copy = shutil.copytree(original, tmp_path / "bert", copy_function=shutil.copyfile)
    folder = stored({"cls": [0.2]}, model=str(copy))
    (copy / "config.json").write_text((copy / "config.json").read_text() + "\n")
    with pytest.raises(InputError, match=r"config.json is not the file.*--base-model"):
        export_sweep(folder, tmp_path / "model")
    export_sweep(folder, tmp_path / "model", base_model=original)
    assert list(Model.load(tmp_path / "model").tasks) == ["sst"]


def test_the_best_weights_are_exported_after_the_seeds_are_lowered(stored, tmp_path):
    folder = stored({"cls": [0.2, 0.7]})
    shutil.rmtree(weights_folder(folder, 1))  # as a sweep keeps only the best
    with Ledger(folder, write=True) as ledger:
        ledger.set_facts(layout=ledger.fact("layout") | {"seeds": 1})
    assert [trial.id for trial in export_sweep(folder, tmp_path / "model")] == [2]


def test_missing_weights_are_named(stored, tmp_path):
    folder = stored({"cls": [0.2]})
    (weights_folder(folder, 1) / "heads.safetensors").unlink()
    with pytest.raises(InputError, match="the weights of trial 1 are not in"):
        export_sweep(folder, tmp_path / "model")


@pytest.mark.slow
def test_the_mlflow_model_has_no_pickle_and_predicts_like_the_export(stored, tmp_path):
    folder = stored({"cls": [0.2]})
    # In a process of its own, since MLflow keeps its store and the model's code in globals.
    command = [sys.executable, "-c", LOG_AND_SERVE, str(folder)]
    served = json.loads(subprocess.check_output(command, cwd=tmp_path, text=True))
    expected = Model.load(tmp_path / "model").predict(["Fine.", "Dull."], probabilities=True)
    pd.testing.assert_frame_equal(pd.DataFrame(served["frame"]), expected, check_dtype=False)
    answer = pd.DataFrame(served["answer"]["predictions"])
    assert len(answer) == 3
    pd.testing.assert_frame_equal(answer[:2], expected, check_dtype=False, atol=1e-4)
    assert served["runs"] == [["FINISHED", served["run"]]]
    assert list(tmp_path.rglob("MLmodel"))
    assert not list(tmp_path.rglob("*.pkl*"))


def test_init_writes_a_valid_spec_and_replaces_nothing(tmp_path, monkeypatch, tiny_bert):
    monkeypatch.chdir(tmp_path)
    words = ["init", SAMPLE / "sts-train.csv", "--label", "5", "--header", "1"]
    orchestrate(*words)
    sweep = resolve(Request(Path("sts.yaml"), overrides=[f"base.model={tiny_bert}"]))
    [task] = sweep.layout.arms[0].settings["tasks"]
    assert (task["kind"], task["label"], task["header"]) == ("similarity", "similarity", 1)
    with pytest.raises(InputError, match="replaces nothing"):
        orchestrate(*words)
