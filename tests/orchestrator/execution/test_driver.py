"""The driver, the ledger, Optuna and the worker's loop together, without a cluster."""

import math
import shutil
import sqlite3
from collections import Counter
from pathlib import Path

import pytest

import orchestrator
from orchestrator import InputError, SweepError
from orchestrator.ledger.folder import claim

LR = {"lr": {"loguniform": [1e-4, 1]}}
KINDS = {"kind": ["bold", "careful"]}


def outcomes(trials):
    return [(t.phase, t.number, t.seed, t.params, t.state, t.objective, t.steps) for t in trials]


def verdicts(project):
    return orchestrator.load(project.sweep_folder).ablation.set_index("arm").verdict.to_dict()


def test_an_arm_that_wins_only_at_its_own_learning_rate_is_found_to_win(project):
    project.write(ablate=KINDS, search=LR, trials=12)
    project.drive()
    assert verdicts(project) == {"bold": "baseline", "careful": "better"}
    shutil.rmtree(project.sweep_folder)
    project.drive("base.lr=0.1")
    assert verdicts(project)["careful"] == "worse"


def test_arms_meet_the_same_luck_and_replicates_get_fresh_seeds(project):
    project.write(ablate=KINDS, search=LR, trials=5, sampler="random", appeal=False)
    trials = project.drive()
    first, second = ([t for t in trials if t.study == s] for s in {t.study for t in trials})
    assert [t.seed for t in first] == [t.seed for t in second]
    assert [t.params for t in first[:5]] == [t.params for t in second[:5]]
    assert len({t.seed for t in first[:5]}) == 1
    assert len({t.seed for t in first}) == 4


def test_pruning_stays_within_an_arm_and_closes_the_generator(project):
    # Every careful trial is far below every bold one, in this range.
    project.write(
        ablate=KINDS, search={"lr": {"loguniform": [0.05, 0.5]}}, trials=10, base={"epochs": 8}
    )
    trials = project.drive()
    by_study = Counter((t.study, t.state) for t in trials if t.phase == "search")
    assert len(by_study) == 4
    assert all(count >= 2 for count in by_study.values())
    assert all(t.steps < 8 for t in trials if t.state == "pruned")
    assert {t.state for t in trials if t.phase == "replicate"} == {"complete"}
    assert len(project.journal("end")) == len(trials)
    assert {t.state for t in project.drive("pruner=none", name="whole")} == {"complete"}


def test_the_first_trials_spread_over_the_range(project):
    project.write("plain", search=LR, trials=4, seeds=1)
    decades = [math.floor(math.log10(trial.params["lr"])) for trial in project.drive()[:4]]
    assert sorted(decades) == [-4, -3, -2, -1]


def test_minimising_picks_the_lowest(project):
    project.write(
        "plain",
        search={"x": {"choice": [3, 1, 2]}},
        objective={"metric": "accuracy", "mode": "min"},
    )
    assert [t.params for t in project.drive() if t.phase == "replicate"] == [{"x": 1}] * 3


@pytest.mark.parametrize("sampler", ["tpe", "random", "grid"])
def test_a_small_space_is_visited_once(project, sampler):
    space = {"x": {"int": [1, 3]}, "y": {"choice": [[1, 2], {"a": 1}, None]}}
    project.write("plain", search=space, sampler=sampler, trials=20)
    visited = [str(t.params) for t in project.drive() if t.phase == "search"]
    assert len(visited) == len(set(visited)) == 9


def test_a_sweep_stopped_at_any_step_ends_as_an_uninterrupted_one(project):
    project.write(ablate=KINDS, search=LR, trials=7, seeds=2, appeal=False)
    expected = outcomes(project.drive(name="straight"))
    project.journal_file.unlink()
    for steps in [3, 4, 7, 5, 3, 11, 6] * 20:
        try:
            trials = project.drive(steps=steps)
            break
        except SweepError:
            pass
    assert outcomes(trials) == expected
    starts = project.journal("start")
    assert sum(start["epoch"] == 0 for start in starts) == len(trials) < len(starts)
    assert not list((project.sweep_folder / ".work").rglob("epoch"))


def test_a_larger_spec_adds_only_what_is_missing(project):
    project.write(ablate={"kind": ["bold"]}, search=LR, trials=1, seeds=2, appeal=False)
    before = project.drive()
    assert project.drive() == before
    after = project.drive("trials=12", "seeds=3", "ablate.kind=[careful, bold]")
    assert after[: len(before)] == before
    assert len(project.journal("start")) == len(after) == 2 * (12 + 3) + 2  # a new winner
    table = orchestrator.load(project.sweep_folder)
    assert list(table.ablation.n_seeds) == [3, 3]
    assert len(table.trials) == len(after)
    assert project.drive() == after  # the first winner again, which still has its weights
    assert {"2", "3"} & {folder.name for folder in project.sweep_folder.glob("weights/*")}


def test_renaming_arms_and_moving_the_folder_keep_the_trials(project):
    project.write(arms={"a": {"kind": "bold"}, "b": {"kind": "careful"}})
    before = project.drive()
    project.sweep_folder.rename(project.sweep_folder.with_name("moved"))
    project.write(arms={"a": {"kind": "careful"}, "c": {"kind": "bold"}}, max_concurrent=3)
    assert project.drive(name="moved") == before


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("base.epochs=5", "epochs was 4, and is now 5"),
        ("seed=1", "seed was 0, and is now 1"),
        ("search.lr={uniform: [0.1, 1]}", "search.lr was"),
        ("ablate={kind: null, sleep: [0]}", "kind was"),
    ],
)
def test_an_incomparable_change_is_refused_and_nothing_is_touched(project, override, words):
    project.write(ablate=KINDS, search=LR, trials=2, seeds=1, base={"epochs": 4})
    before, spec = project.drive(), (project.sweep_folder / "spec.yaml").read_text()
    with pytest.raises(InputError, match=f"(?s){words}.*--name"):
        project.drive(override)
    assert (project.trials(), (project.sweep_folder / "spec.yaml").read_text()) == (before, spec)


def test_changed_code_is_refused_even_in_an_imported_file(project):
    (project.folder / "own.py").write_text(
        "def train(config, seed):\n    import part\n    yield {'accuracy': part.X}"
    )
    (project.folder / "part.py").write_text("X = 1")
    project.write()
    project.drive("trainable=own.py:train")
    (project.folder / "part.py").write_text("X = 2")
    with pytest.raises(InputError, match=r"part\.py has changed"):
        project.drive("trainable=own.py:train")


def test_hooks_check_fetch_and_prepare_once(project):
    (project.folder / "data.json").write_text("[0.25, 0.5, 0.125, 0.0]")
    project.write("hooked", ablate={"scale": [1, 2]}, base={"data": "data.json"})
    assert {t.objective for t in project.drive()} == {0.21875, 0.4375}
    assert len(project.journal("prepared")) == 1
    (project.folder / "data.json").rename(project.folder / "moved.json")
    assert len(project.drive("base.data=moved.json")) == 6
    (project.folder / "data.json").write_text("[1]")
    with pytest.raises(InputError, match=r"data\.json has changed"):
        project.drive()
    with pytest.raises(InputError, match=r"^--set ablate.scale=\[-1\]: scale must not"):
        project.drive("ablate.scale=[-1]")


def test_broken_trials_are_recorded_with_their_reason_and_the_sweep_goes_on(project):
    project.write(ablate={"fault": ["raise", "nan", "none"]}, seeds=2, reuse=None)
    assert Counter((t.state, t.error) for t in project.drive()) == {
        ("failed", "KeyError: 'a bug'"): 2,
        ("diverged", "val/accuracy is nan"): 2,
        ("complete", ""): 2,
    }
    assert "in _misbehave" in (project.sweep_folder / "logs" / "1.log").read_text()
    project.drive()
    assert len(project.journal("start")) == 6
    project.drive(retry_failed=True)
    assert len(project.journal("start")) == 8


@pytest.mark.parametrize(
    ("trainable", "metric", "words"),
    [
        ("silent", "accuracy", "it reported nothing"),
        ("returning", "accuracy", "it reported nothing"),
        ("plain", "acc", "never reported val/acc, only accuracy"),
    ],
)
def test_a_sweep_whose_first_trials_fail_alike_stops(project, trainable, metric, words):
    project.write(trainable, search=LR, objective={"metric": metric})
    with pytest.raises(SweepError, match=words):
        project.drive()
    assert len(project.trials()) == 4
    project.write("plain", search=LR)
    assert project.drive()[-1].state == "complete"


def test_a_full_disk_stops_the_sweep_without_blaming_the_trial(project):
    project.write(base={"fault": "disk"})
    (project.folder.parent / "disk-is-full").touch()
    with pytest.raises(SweepError, match="the disk is full"):
        project.drive()
    (project.folder.parent / "disk-is-full").unlink()
    assert [t.state for t in project.drive()] == ["complete"] * 3


def test_only_the_best_replicate_of_each_arm_keeps_its_weights(project):
    project.write(ablate=KINDS, search=LR, trials=2, seeds=4, appeal=False)
    replicates = [t for t in project.drive() if t.phase == "replicate"]
    studies = {t.study for t in replicates}
    best = [
        max((t for t in replicates if t.study == s), key=lambda t: t.objective) for s in studies
    ]
    kept = project.sweep_folder.glob("weights/*/seed")
    assert {int(f.parent.name): int(f.read_text()) for f in kept} == {t.id: t.seed for t in best}


def test_a_second_driver_and_a_foreign_folder_are_refused(project):
    project.write()
    with claim(project.sweep_folder), pytest.raises(InputError, match="another process"):
        project.drive()
    (project.sweep_folder / "report.md").write_text("mine")
    with pytest.raises(InputError, match="other files"):
        project.drive()


def test_a_newer_format_is_refused(project):
    project.write()
    project.drive()
    sqlite3.connect(project.sweep_folder / "ledger.db").execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="newer"):
        orchestrator.load(project.sweep_folder)


def test_a_job_refuses_a_folder_that_vanishes_with_it(project, monkeypatch):
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    project.write()
    with pytest.raises(InputError, match="deleted with the job"):
        orchestrator.run_sweep(project.spec_file, out=project.folder / "runtime_resources" / "runs")


@pytest.mark.slow
def test_the_example_finds_that_a_narrow_network_is_worse(project):
    project.spec_file.write_text(f"extends: {Path(__file__).parents[3] / 'examples/digits.yaml'}")
    project.drive("ablate.width=[32, 2]", "trials=4", "seeds=8", "base.epochs=8")
    assert verdicts(project) == {"32": "baseline", "2": "worse"}
