"""Settling through the real driver, ledger and worker loop."""

import json
import shutil

import pytest

import orchestrator
from orchestrator import InputError, SweepError
from orchestrator.cli.plan import plan
from orchestrator.cli.status import status
from orchestrator.execution.driver import Driver
from orchestrator.execution.storage import LocalStorage
from orchestrator.ledger.database import Ledger
from orchestrator.planning.resolution import Request, resolve
from orchestrator.reports.stored import read_results
from orchestrator.search.study_state import study_states
from tests.orchestrator.search.simulation import MemoryLedger, spec_of

ARMS = {"bold": {}, "twin": {"kind": "bold"}, "careful": {"kind": "careful"}}
SEARCH = {"search": {"lr": {"choice": [0.1, 1e-3, 1.0]}}}
ONE_EPOCH = {"epochs": 1, "journal": None}


def table(project):
    return orchestrator.load(project.sweep_folder).ablation.set_index("arm")


def counted_trials(project):
    trials = orchestrator.load(project.sweep_folder).trials.query("not superseded")
    return trials[["arm", "round", "phase", "seed", "lr", "state", "objective"]].to_numpy().tolist()


def looks(project):
    with Ledger(project.sweep_folder) as ledger:
        return ledger.layout().looks


def test_rounds_go_on_only_for_the_open_comparisons(project, capsys):
    project.write(arms=ARMS, base=ONE_EPOCH, settle={"margin": 0.008}, **SEARCH)
    trials = project.drive()
    rows = table(project)
    assert list(rows.verdict) == ["baseline", "equivalent", "better"]
    assert rows.rounds["bold"] == rows.rounds["twin"] > rows.rounds["careful"] == 4
    assert len(trials) == 4 * rows.rounds.sum()
    assert len({(t.round, t.phase, t.seed) for t in trials}) == 2 * rows.rounds["bold"]
    assert len({t.seed for t in trials}) == 2 * rows.rounds["bold"]
    assert looks(project)["twin"][-1].high == rows.delta_high["twin"]
    status(project.sweep_folder)
    assert "careful: better after 4 rounds" in capsys.readouterr().out
    assert len(project.drive()) == len(trials)
    assert read_results(project.sweep_folder).pruner == "none"


def test_stopping_at_any_point_changes_no_decision(project, capsys):
    project.write(arms=ARMS, base=ONE_EPOCH, settle={"margin": 1e-4, "max_rounds": 6})
    project.drive()
    whole, decided = table(project), looks(project)
    assert list(whole.stopped[1:]) == ["budget", "settled"]
    shutil.rmtree(project.sweep_folder)
    while True:
        try:
            project.drive(steps=7)
            break
        except SweepError:
            status(project.sweep_folder)
            assert ": open" in capsys.readouterr().out
    assert looks(project) == decided
    assert table(project).equals(whole)


def test_a_look_that_a_crash_kept_from_the_ledger_is_taken_on_resuming(project, monkeypatch):
    project.write(arms=ARMS, base=ONE_EPOCH, settle={"margin": 1e-4, "max_rounds": 6})
    with monkeypatch.context() as patch:
        patch.setattr(Driver, "_look", lambda self: None)
        assert len(project.drive()) == 12
    assert len(project.drive()) == 16


@pytest.mark.parametrize("pruner", ["asha", "none"])
def test_settling_a_finished_sweep_gives_what_settling_from_the_start_gives(project, pruner):
    search = {"lr": {"loguniform": [1e-4, 1]}}
    spec = {"search": search, "trials": 5, "pruner": pruner, "base": {"epochs": 3}}
    project.write(ablate={"kind": ["bold", "careful"]}, **spec)
    settle = "settle={margin: 0.01, max_rounds: 2}"
    from_the_start = project.drive(settle)
    expected = counted_trials(project)
    assert all(trial.state == "complete" for trial in from_the_start)
    shutil.rmtree(project.sweep_folder)
    before = project.drive()
    assert any(trial.state == "pruned" for trial in before) == (pruner == "asha")
    reused = len(before) + len(from_the_start) - len(project.drive(settle))
    assert counted_trials(project) == expected
    assert reused == 12 if pruner == "none" else 4 <= reused < 12


def test_without_a_search_a_round_is_a_seed_and_earlier_seeds_count(project):
    project.write(ablate={"kind": ["bold", "careful"]}, base=ONE_EPOCH, seeds=5)
    assert len(project.drive()) == len(project.drive(settle=0.01)) == 10
    assert list(table(project).rounds) == [5, 5]


def test_more_rounds_after_the_last_look_are_disclosed(project):
    project.write(arms=ARMS, base=ONE_EPOCH, seeds=2, settle={"margin": 1e-4, "max_rounds": 2})
    project.drive()
    project.drive("settle.max_rounds=3")
    assert read_results(project.sweep_folder).earlier_rounds == [2]


def test_more_trials_after_a_table_are_disclosed(project):
    project.write(base=ONE_EPOCH, trials=1, seeds=1, **SEARCH)
    project.drive()
    project.drive("trials=2")
    assert read_results(project.sweep_folder).earlier_trials == [1]


def test_one_model_is_kept_for_all_rounds_and_it_is_the_best_on_val(project):
    project.write(ablate={"kind": ["bold", "careful"]}, base=ONE_EPOCH, **SEARCH)
    trials = project.drive(settle=0.01)
    with Ledger(project.sweep_folder) as ledger:
        studies = study_states(ledger.layout(), trials).values()
    best = [max(study.replicates, key=lambda trial: trial.objective) for study in studies]
    assert [study.to_export() for study in studies] == best
    kept = {int(folder.name) for folder in (project.sweep_folder / "weights").iterdir()}
    assert kept == {trial.id for trial in best}


def test_all_rounds_before_a_look_can_run_at_once(tmp_path):
    sweep = resolve(Request(spec_of("1 key"), tmp_path, settle=0.01))
    with MemoryLedger() as ledger:
        ledger.set_facts(layout=sweep.layout.model_dump())
        driver = Driver(sweep, ledger, LocalStorage(tmp_path), lambda trial: None)
        assert all(driver.next_work() for _ in range(20))
        assert len({(trial.study, trial.round) for trial in ledger.trials()}) == 20


def test_plan_gives_the_least_and_the_most(project, capsys):
    project.write(arms=ARMS, **SEARCH)
    plan(project.spec_file, settle=0.01)
    assert "Trials: 48 to 240" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"arms": ARMS, "settle": {"margin": 0}}, "settle.margin.* greater than 0"),
        ({"arms": ARMS, "settle": {"max_rounds": 9}}, 'settle.margin" is missing'),
        ({"arms": ARMS, "settle": {"margin": 1, "max_round": 9}}, 'Did you mean "max_rounds"'),
        ({"settle": {"margin": 0.01}}, "nothing to settle with one arm"),
        ({"search": {"lr": {"choice": [1, 2], "widen": True}}}, "widen"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused(project, spec, message):
    project.write(**spec)
    with pytest.raises(InputError, match=message):
        project.resolve()


@pytest.mark.slow
def test_a_command_is_settled_on_the_cluster_through_a_kill(project):
    line = '{"val/accuracy": 0.%d, "heldout/accuracy": 0.%d%d}'
    (project.folder / "train.sh").write_text(f"printf '{line}\\n' $1 $1 $(($2 * $1 % 89 + 10))")
    spec = {"command": "sh train.sh {skill} {seed}", "objective": {"metric": "accuracy"}}
    project.spec_file.write_text(json.dumps(spec | {"ablate": {"skill": [50, 80, 51]}, "seeds": 2}))
    command = ("sweep", "toy.yaml", "--settle", "0.05")
    process = project.start(*command)
    project.wait_for(lambda: (project.sweep_folder / "manifest.json").exists() and project.trials())
    process.kill()
    process.wait()
    out, _ = project.run(*command)
    assert list(project.table("ablation").verdict) == ["baseline", "better", "equivalent"]
    assert "Settled on accuracy, with a margin of ±0.05" in out
    assert "--settle 0.05" in "".join(
        page.read_text() for page in project.sweep_folder.glob("*.md")
    )
