"""A search long enough that TPE sees only part of its history."""

import pytest

from orchestrator.ledger.records import TrialRecord
from orchestrator.search.sampler import Sampler


@pytest.mark.parametrize(("mode", "sign"), [("max", -1), ("min", 1)])
def test_a_long_search_keeps_to_the_optimum_and_resumes_exactly(project, mode, sign):
    objective = {"metric": "accuracy", "mode": mode}
    project.write(search={"lr": {"uniform": [0, 1]}}, trials=450, objective=objective)
    sweep = project.resolve()
    [study] = sweep.spaces.values()
    sampler, trials = Sampler(sweep.loaded.spec, study.ranges), []
    for number in range(450):
        trial = TrialRecord("study", "search", number, 0, sampler.propose(number, trials))
        trial.id, trial.state = number + 1, "complete"
        trial.objective = sign * abs(trial.params["lr"] - 0.3)
        trials.append(trial)

    assert len(sampler.study.get_trials(deepcopy=False)) < 400  # a proposal adds one of its own
    errors = sorted(abs(trial.objective) for trial in trials[300:])
    assert errors[len(errors) // 2] < 0.05  # random search: 0.25
    for number in (150, 300, 449):
        resumed = Sampler(sweep.loaded.spec, study.ranges)
        assert resumed.propose(number, trials[:number]) == trials[number].params


def test_arms_with_different_keys_draw_the_same_values_for_those_they_share(project):
    search = {key: {"uniform": [0, 1]} for key in "abc"}
    project.write(search=search, arms={"three": {}, "four": {"search": {"d": {"int": [1, 9]}}}})
    sweep = project.resolve()
    three, four = (Sampler(sweep.loaded.spec, space.ranges) for space in sweep.spaces.values())
    for number in range(4):
        assert three.propose(number, []).items() < four.propose(number, []).items()
