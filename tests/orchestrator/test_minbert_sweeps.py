"""Real sweeps of BERT-tiny on the sample."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import orchestrator
from orchestrator.cluster.connection import embedded_cluster
from orchestrator.spec.shipped import shipped_specs

pytestmark = pytest.mark.slow

POOLING = "search_spaces/pooling.yaml"


def flags(*overrides):
    return [word for override in overrides for word in ("--set", override)]


def test_the_same_seed_gives_the_same_table_even_if_the_sweep_is_killed(
    project, tiny_bert, serial, caplog
):
    overrides = [
        f"base.model={tiny_bert}",
        "base.max_train_rows=96",
        "base.frozen.epochs=2",
        "base.finetune={epochs: 2, batch_size: 16}",
        "ablate.pooling=[pooler, mean]",
        "trials=2",
        "seeds=2",
        "max_concurrent=1",
        "resources.cpu=1",
    ]
    # No data folder, and a data host that refuses: the spec falls back on the sample.
    orchestrator.run_sweep(POOLING, out=project.folder / "first", overrides=overrides)
    first, second = (project.folder / out / "pooling-sample" for out in ("first", "second"))
    assert "model-written sample" in caplog.text
    assert "model-written sample" in (first / "report.md").read_text()[:600]

    # That ran in this process, and this runs on Ray.
    again = ["sweep", POOLING, "--sample", "--out", "second", *flags(*overrides)]
    env = {
        "ORCHESTRATE_CACHE_DIR": str(project.folder / "cold"),
        "ORCHESTRATE_CHECKPOINT_SECONDS": "0",
    }
    process = project.start(*again, env=env)
    project.wait_for(lambda: list(second.glob(".work/checkpoints/[5-8]/*")))
    process.kill()
    project.finish(process, -signal.SIGKILL)
    project.run(*again, env=env)
    assert (second / "ablation.csv").read_bytes() == (first / "ablation.csv").read_bytes()

    # One of its trials, alone and without Ray.
    trial = project.trials(first)[-1]
    (project.folder / "one.json").write_text(project.run("log", first, trial.id, "--config")[0])
    command = [
        sys.executable,
        "-m",
        "trainables",
        "one.json",
        "--sample",
        "--seed",
        str(trial.seed),
    ]
    alone = subprocess.run([*command, "--cpus", "1"], capture_output=True, text=True, check=True)
    final = json.loads(alone.stdout.splitlines()[-1])
    assert final["heldout/overall"] == trial.metrics["heldout/overall"]


def test_plan_shows_arms_data_and_cost_and_writes_no_sweep(project, tiny_bert):
    out, _ = project.run("plan", POOLING, "--sample", *flags(f"base.model={tiny_bert}"))
    for words in (
        "pooler (baseline): 12 search trials",
        "Trials: 85",
        "sst, train:",
        "Time:",
        "Disk:",
    ):
        assert words in out
    assert not (project.folder / "runs").exists()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with embedded_cluster(tmp_path_factory.mktemp("cluster")):
        yield "auto"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


@pytest.mark.parametrize("name", shipped_specs())
def test_every_shipped_spec_runs(name, serial, tiny_bert, runs):
    overrides = [f"base.model={tiny_bert}", "base.max_train_rows=24", "base.max_eval_rows=16"]
    overrides += [
        "base.max_length=32",
        "trials=1",
        "seeds=1",
        "resources.cpu=1",
        "max_concurrent=1",
    ]
    if "frozen_layers" in shipped_specs()[name].read_text():
        overrides.append("base.finetune.frozen_layers=1")  # BERT-tiny has two
    tables = orchestrator.run_sweep(name, out=runs, sample=True, quick=True, overrides=overrides)
    assert set(tables.trials.state) == {"complete"}
    assert tables.ablation["mean"].notna().all()
    report = runs / f"{Path(name).stem}-sample-quick" / "report.md"
    assert "quick" in report.read_text()[:800]


def test_a_model_that_predicts_one_class_is_flagged(cluster, tiny_bert, runs):
    base = {"model": tiny_bert, "tasks": ["quora"], "finetune": {"epochs": 1, "lr": 0.05}}
    spec = {"base": base, "seeds": 2, "resources": {"cpu": 1}}
    tables = orchestrator.run_sweep(spec, out=runs, sample=True, address=cluster)
    assert "collapsed" in tables.ablation.set_index("metric")["flags"]["quora"]
