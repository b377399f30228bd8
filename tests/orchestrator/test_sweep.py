"""The command, on its embedded cluster."""

import contextlib
import ipaddress
import json
import signal
import sqlite3

import psutil
import pytest

pytestmark = pytest.mark.slow

LR = {"lr": {"loguniform": [1e-4, 1]}}


def test_a_sweep_from_spec_to_table_and_mlflow(project):
    project.write(
        ablate={"kind": ["bold", "careful"]}, search=LR, trials=10, base={"sleep": 0.02}, reuse=None
    )
    process = project.start("sweep", "toy.yaml")
    project.wait_for(lambda: project.journal("start"))
    assert_nothing_leaves_loopback(psutil.Process(process.pid))
    out, err = project.finish(process)

    assert "better" in out
    assert "Trials " in err
    assert not any(noise in err for noise in ("INFO", "WARNING", "pid=", "epoch", "Warning"))
    trials = project.table("trials")
    assert list(trials)[:8] == [
        "trial",
        "arm",
        "phase",
        "seed",
        "state",
        "objective",
        "seconds",
        "error",
    ]
    assert set(trials.state) == {"complete", "pruned"}
    assert list(project.table("ablation").verdict) == ["baseline", "better"]
    count = len(trials)
    assert len(project.journal("end")) == count > 26  # with the loser's appeal
    assert len({start["pid"] for start in project.journal("start")}) == count
    assert json.loads((project.sweep_folder / "manifest.json").read_text())["format_version"] == 1
    counted = count - trials.superseded.sum()  # the replicates of a winner that the appeal replaced
    assert f"{counted}/{counted} trials, finished" in project.run("status", "runs/toy")[0]
    assert "epoch 0" in project.run("log", "runs/toy", 1)[0]

    client, runs = project.mlflow_runs()
    shown = {
        int(r.data.tags["trial"]): [r.data.tags[k] for k in ("arm", "phase", "state")] for r in runs
    }
    assert len(runs) == count
    assert shown == {t.trial: [t.arm, t.phase, t.state] for t in trials.itertuples()}
    last = next(run for run in runs if run.info.run_name == "careful / replicate 3")
    assert last.info.status == "FINISHED"
    assert {"kind", "lr"} <= last.data.params.keys()
    losses = client.get_metric_history(last.info.run_id, "train/loss")
    assert sorted((m.step, m.value) for m in losses) == [(i, 1 / (i + 1)) for i in range(4)]

    (project.folder / "runs" / "mlflow.db").rename(project.folder / "lost.db")
    assert project.run("sweep", "toy.yaml")[0] == out
    assert len(project.journal("start")) == count
    query = "SELECT count(*) FROM runs WHERE status != 'RUNNING'"
    with contextlib.closing(sqlite3.connect("runs/mlflow.db")) as rebuilt:
        assert rebuilt.execute(query).fetchone() == (count,)


def assert_nothing_leaves_loopback(driver):
    """Ray's API server is the process that would ask the cloud's metadata addresses."""
    listening = 0
    for process in [driver, *driver.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            assert not any(word.endswith("dashboard.py") for word in process.cmdline())
            for connection in process.net_connections("inet"):
                listening += connection.status == "LISTEN"
                for end in filter(None, [connection.laddr, connection.raddr]):
                    address = ipaddress.ip_address(end.ip.removeprefix("::ffff:"))
                    assert address.is_loopback, (process.cmdline(), connection)
            if process.name() == "raylet":
                assert process.environ()["RAY_USAGE_STATS_ENABLED"] == "0"
                assert process.environ()["RAY_AUTH_MODE"] == "token"
    assert listening >= 3


def test_dead_workers_are_retried_a_bounded_number_of_times_and_bugs_are_not(project):
    project.write(
        ablate={"fault": ["die once", "die", "raise", "hang"]}, seeds=1, trial_time_limit=8
    )
    _, err = project.run("sweep", "toy.yaml", status=1)
    trials = project.table("trials").set_index("arm")
    assert trials.state.to_dict() == {
        "die once": "complete",
        "die": "failed",
        "raise": "failed",
        "hang": "failed",
    }
    assert "lost 3 times" in trials.error["die"]
    assert "trial_time_limit" in trials.error["hang"]
    assert sorted(start["epoch"] for start in project.journal("start")) == [0] * 6 + [2]
    assert 'The arm "raise" has no result' in err


@pytest.mark.full
def test_each_kind_of_stop_has_its_status_and_resumes(project):
    project.write(base={"sleep": 0.5, "epochs": 6}, max_concurrent=1)
    for number, status in [(signal.SIGINT, 130), (signal.SIGTERM, 143)]:
        seen = len(project.journal("start"))
        process = project.start("sweep", "toy.yaml")
        project.wait_for(lambda seen=seen: len(project.journal("start")) > seen)
        process.send_signal(number)
        assert "same command" in project.finish(process, status)[1]
        assert {run.info.status for run in project.mlflow_runs()[1]} <= {"KILLED", "FINISHED"}
    project.run("sweep", "toy.yaml", "--time-limit", "1s", status=75)
    project.run("sweep", "toy.yaml")
    assert [run.info.status for run in project.mlflow_runs()[1]] == ["FINISHED"] * 3


def test_a_request_that_no_node_can_meet_is_refused(project):
    project.write(resources={"gpu": 64})
    assert "no node can give a trial" in project.run("sweep", "toy.yaml", status=2)[1]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["missing.yaml"], "missing.yaml: No such file"),
        (["search_spaces/pooling.yaml", "--data-dir", "."], "ids-sst-train.csv"),
        (
            ["search_spaces/pooling.yaml", "--sample", "--set", "base.model=./none"],
            "--set base.model",
        ),
    ],
)
def test_bad_input_exits_with_2_before_anything_is_written(project, arguments, words, tiny_bert):
    _, err = project.run("sweep", "--set", f"base.model={tiny_bert}", *arguments, status=2)
    assert words in err
    assert not (project.folder / "runs").exists()


def test_reports_are_rebuilt_from_a_copy_without_torch_or_ray(project):
    project.write(ablate={"kind": ["bold", "careful"]})
    project.drive()
    copy = project.sweep_folder.rename(project.folder / "copy")
    _, err = project.run(
        "report", copy, "--baseline", "careful", env={"PYTHONPROFILEIMPORTTIME": "1"}
    )
    assert not {line.split("|")[-1].strip() for line in err.splitlines()} & {"torch", "ray"}
    assert list(project.table("ablation", copy).verdict) == ["worse", "baseline"]
