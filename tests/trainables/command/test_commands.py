"""Programs that are swept as they are."""

import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import orchestrator
from orchestrator import InputError, SweepError
from orchestrator.cli import app, status
from orchestrator.ledger.database import Ledger
from orchestrator.ledger.folder import append_log, claim
from orchestrator.reports.stored import read_results
from trainables.command.arguments import arguments, split

EXAMPLES = Path(__file__).parents[3] / "examples"
SCORE = """echo '{"val/score": 1}'"""
# Leaves a child in a session of its own, an orphan, and a child that ignores SIGTERM.
SPAWNER = """
setsid sleep 600 & echo $! >> ../pids
(sleep 600 & echo $! >> ../pids)
echo $$ >> ../pids
for step in 1 2 4; do echo "{\\"val/score\\": $1, \\"progress\\": 0.$step}"; sleep $2; done
"""


def alive(project):
    pids = map(int, (project.folder.parent / "pids").read_text().split())
    return list(filter(project.is_alive, pids))


def test_values_reach_the_program_as_they_are(sweep, project):
    script = "import json, sys\njson.dump(sys.argv[1:], open('argv', 'w'))\nprint('score 0.5.')"
    odd = """a b; "c" 'd' {seed} $HOME `e` \\"""
    base = {
        "odd": odd,
        "named": odd,
        "on": True,
        "off": False,
        "none": None,
        "deep": {"l": [1, "x"]},
    }
    command = "python run.py {args} {flags} pre{named} {{seed}} {seed} {config}"
    [trial] = sweep(
        files={"run.py": script}, command=command, base=base, read={"val/score": "score ([0-9.]+)"}
    )
    *argv, config = json.loads((project.sweep_folder / "out" / "1" / "argv").read_text())
    assert argv == [
        f"--odd={odd}",
        '--deep.l=[1,"x"]',
        "--on",
        f"pre{odd}",
        "{seed}",
        str(trial.seed),
    ]
    assert (config.endswith(".json"), trial.objective) == (True, 0.5)


TEXTS = st.text("a1 ,;:='\"\\[]{}()é-.", max_size=8) | st.sampled_from(["true", "1e3", "null"])
VALUES = st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | TEXTS


@given(VALUES | st.lists(VALUES, max_size=3))
def test_hydra_reads_an_override_as_the_value_that_it_stands_for(value):
    from hydra.core.override_parser.overrides_parser import OverridesParser

    [word] = arguments(["{overrides}"], {"a": {"b": value}}, {})
    parsed = OverridesParser.create().parse_override(word)
    assert (parsed.key_or_group, parsed.value()) == ("a.b", value)


@pytest.mark.slow
def test_a_hydra_application_is_swept_to_a_table(sweep, project):
    app = """
import hydra, logging
@hydra.main(config_path="conf", config_name="config", version_base=None)
def main(cfg):
    logging.info("val %f test %f", cfg.model.width, cfg.model.width + cfg.seed % 5 / 100)
main()
"""
    files = {"app.py": app, "conf/config.yaml": "seed: 0\nmodel: {width: 0}"}
    read = {"val/score": r"val (\S+)", "heldout/score": r"test (\S+)"}
    sweep(
        files=files,
        command="python app.py {overrides} seed={seed}",
        read=read,
        ablate={"model.width": [1, 2]},
        seeds=2,
    )
    table = orchestrator.load(project.sweep_folder).ablation
    assert list(table["mean"]) == pytest.approx([1, 2], abs=0.05)


def test_a_shell_script_that_writes_json_is_swept_to_a_table(sweep, project):
    script = """echo "{\\"dev\\": $1, \\"test\\": {\\"acc\\": $1.$3}}" > "$2/results.json" """
    read = {
        "val/score": {"file": "{out}/results.json", "key": "dev"},
        "heldout/score": {"file": "{out}/results.json", "key": "test.acc"},
    }
    sweep(
        files={"run.sh": script},
        command="sh run.sh {x} {out} {seed}",
        read=read,
        ablate={"x": [1, 5]},
        seeds=[1, 2, 4],
    )
    table = orchestrator.load(project.sweep_folder).ablation
    assert list(table["mean"]) == pytest.approx([1 + 0.7 / 3, 5 + 0.7 / 3])
    assert (project.sweep_folder / "out" / "6" / "results.json").exists()


@pytest.mark.slow
def test_the_argparse_example_is_swept_to_a_table(project):
    project.spec_file.write_text(f"extends: {EXAMPLES / 'script.yaml'}")
    project.drive("trials=1", "seeds=2", "ablate.width=[32]", "base.epochs=5")
    assert orchestrator.load(project.sweep_folder).ablation["mean"][0] > 0.3


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"command": "sh run.sh && true"}, "not run by a shell"),
        ({"command": "sh run.sh {lrr}", "base": {"lr": 1}}, 'Did you mean "lr"'),
        ({"command": "sh run.sh", "base": {"lr": 1}}, "neither {lr} nor {args}"),
        ({"command": "sh run.sh --x={args}"}, "stand alone"),
        ({"command": "sh missing.sh"}, "has no missing.sh"),
        ({"command": "X=1 sh run.sh"}, "start with env"),
        ({"command": "sh run.sh {seed}", "base": {"seed": 1}}, "given by the sweep"),
        ({"command": "sh run.sh", "read": {"val/score": "[0-9]+"}}, "one pair of"),
        ({"command": "sh run.sh", "read": {"val/score": {"file": "/r", "key": "a"}}}, "overwrite"),
        ({"command": "sh run.sh", "reuse": True}, "no effect"),
        ({"command": "sh run.sh", "trainable": "toys.py:plain"}, "not both"),
        ({"command": "sh run.sh", "watch": ["absent"]}, "there is no"),
    ],
)
def test_a_mistake_in_a_command_is_named_before_it_runs(sweep, spec, words):
    with pytest.raises(InputError, match=r"toy\.yaml") as raised:
        sweep(files={"run.sh": SCORE}, **spec)
    assert words in str(raised.value)


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("echo val accuracy: 0.5", 'the pattern of "val/score" never matched'),
        ("echo val accuracy: 0.5; exit 3", "exited with status 3"),
    ],
)
def test_a_failure_shows_the_last_lines(sweep, script, words):
    [trial] = sweep(files={"run.sh": script}, command="sh run.sh", read={"val/score": r"acc=(\S+)"})
    assert (trial.state, words in trial.error) == ("failed", True)
    assert trial.error.endswith("val accuracy: 0.5")


def test_a_command_without_the_seed_or_with_a_misread_boolean_is_warned_of(sweep, project):
    files = {"run.py": """print('{"val/score": 1}')  # add_argument("--fast", type=bool)"""}
    sweep(files=files, command="python run.py {args}", base={"fast": False})
    seed, boolean = read_results(project.sweep_folder).notices
    assert ("{seed}" in seed, "{flags}" in boolean) == (True, True)


@pytest.mark.parametrize("first", ["$(cat $1/epoch 2> /dev/null || echo 1)", "1"])
def test_a_killed_command_may_continue_from_its_folder_or_begin_anew(sweep, project, first):
    script = f"""
for epoch in $(seq {first} 3); do
    [ $epoch = 3 ] && [ ! -e killed ] && touch killed && kill -9 $$
    echo "{{\\"val/score\\": -$epoch}}"; echo $((epoch + 1)) > "$1/epoch"
done
""".replace("cat $1/epoch", 'cat "$1/epoch"')
    [trial] = sweep(files={"run.sh": script}, command="sh run.sh {out}")
    with Ledger(project.sweep_folder) as ledger:
        assert [update["val/score"] for _, update in ledger.updates(trial.id)] == [-1, -2, -3]


def test_a_script_can_report_and_save_predictions(sweep, project):
    script = """
from trainables.reporting import report, save_predictions
report({"val/score": 0.5, "optimizer": "adam"})
save_predictions("score", [0, 1, 1, 0], labels=[0, 1, 0, 0], scorer="accuracy")
report({"heldout/score": 0.75})
"""
    trials = sweep(files={"run.py": script}, command="python run.py {seed}", seeds=2)
    assert trials[0].notes == {"optimizer": "adam"}
    assert list(orchestrator.load(project.sweep_folder).ablation.noise) == ["seeds+examples"]
    before = set(project.folder.rglob("*"))
    exec(script)  # outside a sweep
    assert set(project.folder.rglob("*")) == before


@pytest.mark.slow
def test_pruning_leaves_no_process_behind(sweep, project):
    (project.folder.parent / "pids").touch()
    search = {"x": {"int": [1, 6]}}
    trials = sweep(
        files={"run.sh": SPAWNER},
        command="sh run.sh {x} 0.1",
        search=search,
        sampler="random",
        trials=6,
    )
    assert "pruned" in {trial.state for trial in trials}
    assert not alive(project)


@pytest.mark.slow
@pytest.mark.parametrize(("number", "ends_with"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_driver_that_is_ended_leaves_no_process_behind(project, number, ends_with):
    (project.folder.parent / "pids").touch()
    (project.folder / "run.sh").write_text(f"trap '' TERM\n{SPAWNER}")
    spec = {
        "command": "sh run.sh 1 600",
        "objective": {"metric": "score", "mode": "max"},
        "seeds": 1,
    }
    project.spec_file.write_text(json.dumps(spec))
    driver, log = project.start("sweep", "toy.yaml"), project.sweep_folder / "logs" / "1.log"
    project.wait_for(lambda: log.exists() and "progress" in log.read_text())
    assert len(alive(project)) == 3
    os.kill(driver.pid, number)
    project.finish(driver, ends_with)
    project.wait_for(lambda: not alive(project), seconds=60)


@pytest.mark.slow
def test_torchrun_reports_once_for_all_its_processes(sweep):
    script = """
import torch, torch.distributed as d
from trainables.reporting import report
d.init_process_group("gloo")
d.all_reduce(total := torch.ones(1))
report({"val/score": total})
d.destroy_process_group()  # or a thread of gloo may abort the process as Python exits
"""
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command = ["env", "GLOO_SOCKET_IFNAME=lo", *torchrun, "run.py"]
    [trial] = sweep(files={"run.py": script}, command=command)
    assert (trial.state, trial.objective, trial.steps) == ("complete", 2, 1)


def test_a_list_needs_no_quoting():
    assert split(["a b", 1, ";"]) == ("a b", "1", ";")


def test_a_command_can_declare_its_point_invalid_and_starts_the_next_in_an_empty_folder(sweep):
    script = 'mkdir "$2/new" || exit; [ $1 -gt 3 ] || { echo too small; exit 1; }; echo got $1'
    read = {"val/score": r"got (\S+)", "invalid": "(too small)"}
    trials = sweep(
        files={"run.sh": script},
        command="sh run.sh {x} {out}",
        read=read,
        search={"x": {"int": [1, 5]}},
        trials=2,
    )
    assert [trial.state for trial in trials] == ["complete"] * 3
    assert any(trial.rejected for trial in trials)


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("echo acc=0.5", "val/score: 0.5"),
        ("echo warming up; sleep 600", "Not seen yet: val/score"),
        ("echo accuracy 0.5", "never matched"),
        ("echo no such flag; exit 2", "no such flag"),
    ],
)
@pytest.mark.slow
def test_plan_tries_one_trial_and_keeps_nothing(project, script, words):
    (project.folder / "run.sh").write_text(script)
    spec = {"command": "sh run.sh {seed}", "read": {"val/score": r"acc=(\S+)"}}
    spec |= {"objective": {"metric": "score", "mode": "max"}}
    project.spec_file.write_text(
        json.dumps(spec | {"trial_time_limit": 2 if "sleep" in script else 60})
    )
    result = CliRunner().invoke(app, ["plan", "toy.yaml", "--try"])
    assert words in (str(result.exception) if result.exception else result.stdout)
    assert not (project.folder / "runs").exists()


@pytest.mark.slow
def test_status_shows_a_silent_trial_and_log_follows_it_to_its_end(project, monkeypatch):
    project.write(seeds=1)
    with pytest.raises(SweepError):
        project.drive(steps=2)
    monkeypatch.setattr(status, "SILENT_SECONDS", 0)
    with claim(project.sweep_folder), ThreadPoolExecutor() as pool:
        assert "Trial 1 has been silent" in CliRunner().invoke(app, ["status", "runs/toy"]).stdout
        append_log(project.sweep_folder, 1, b"first\n")
        following = pool.submit(project.run, "log", "runs/toy", 1, "--follow")
        project.wait_for(
            lambda: "first" in "".join(f.read_text() for f in project.folder.glob("*.out"))
        )
        append_log(project.sweep_folder, 1, b"second\n")
        with Ledger(project.sweep_folder, write=True) as ledger:
            ledger.save(replace(ledger.trial(1), state="failed"))
        assert following.result()[0].endswith("first\nsecond\n")
