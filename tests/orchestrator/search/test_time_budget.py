"""`budget`, on a made-up clock and on the real one."""

import pytest

import orchestrator
from orchestrator.reports.stored import read_results
from orchestrator.verdicts.ablation import conclude
from tests.orchestrator.search.memory import Lab, spec_of


def unequal(config):
    """From 10 to 70 seconds, by the arm and the settings."""
    return 10 + 20 * config["draw"] + 20 * config["x0"]


def summary(results):
    studies = [arm.studies[0] for arm in results.arms]
    scores = conclude(results).scores["accuracy"]
    assert not any({"unfinished", "no-result"} & score.flags for score in scores)
    return studies, [score.verdict for score in scores[1:]]


@pytest.mark.parametrize("budget", [600, 900, 1500, 2400])
def test_a_sweep_ends_within_its_budget_with_equal_searches_and_all_replicates(budget):
    lab = Lab(spec_of(0.05, 0, 0.01, budget=budget), unequal)
    studies, _ = summary(lab.run())
    assert lab.spent < 1.05 * budget
    assert budget - lab.spent < max(0.1 * budget, 100)  # a trial in each arm takes about 120 s
    assert len({study.budget for study in studies if study.length == study.budget}) <= 1
    assert min(len(study.replicates) for study in studies) >= 4


def test_the_first_searches_leave_time_for_the_appeal():
    lab = Lab(spec_of(0, 0.04, trials=30, appeal=1.5, budget=750), lambda config: 10)
    (loser, winner), verdicts = summary(lab.run())
    assert (verdicts, loser.length) == (["better"], 45)
    assert 6 <= winner.length < 30
    assert lab.spent <= 750


def test_a_sweep_that_has_its_answer_does_not_use_up_the_budget():
    lab, free = Lab(spec_of(0, 0.04, budget="2h")), Lab(spec_of(0, 0.04))
    assert summary(lab.run())[1] == summary(free.run())[1]
    assert lab.spent == free.spent


@pytest.mark.slow
def test_the_budget_counts_over_all_runs_and_a_larger_one_goes_on(project):
    search = {"lr": {"loguniform": [1e-4, 1]}}
    base = {"epochs": 1, "sleep": 0.05}
    project.write(ablate={"kind": ["bold", "careful"]}, search=search, base=base, seeds=2)
    few = project.drive("trials=200", budget=2.5)
    assert {trial.phase for trial in few} == {"search", "replicate"}
    assert "The budget of 2 s left out" in " ".join(read_results(project.sweep_folder).notices)
    assert len(project.drive("trials=200", budget=1)) == len(few)
    more = project.drive("trials=200", budget=6)
    assert [trial.id for trial in more[: len(few)]] == [trial.id for trial in few]
    assert len(few) < len(more) < 200
    assert list(orchestrator.load(project.sweep_folder).ablation.n_seeds) == [2, 2]


def test_trials_that_outlast_the_budget_are_stopped_without_an_error(project):
    project.write(base={"epochs": 200, "sleep": 0.02}, seeds=2)
    assert [trial.state for trial in project.drive(budget=0.2)] == ["running"]
