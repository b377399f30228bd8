"""What users know of a search: `start`, `when`, and a range that turns out too narrow."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import InputError
from orchestrator.reports.stored import read_results
from orchestrator.spec.ranges import Range, existing, space_size

OPTIMIZERS = {
    "optimizer": {"choice": ["adam", "sgd"]},
    "momentum": {"uniform": [0, 0.99], "when": {"optimizer": "sgd"}},
}
ONE_EPOCH = {"epochs": 1, "journal": None}


def points(trials):
    return [trial.params for trial in trials if trial.phase == "search"]


def test_every_arm_begins_at_the_start(project):
    search = {"lr": {"loguniform": [1e-5, 1], "start": 3e-4}, "x": {"choice": [[1], [2]]}}
    search["x"]["start"] = [2]
    project.write(ablate={"kind": ["bold", "careful"]}, search=search, trials=2, seeds=1)
    first = [trial.params for trial in project.drive() if trial.phase == "search"][:3]
    assert first[:2] == [{"lr": 3e-4, "x": [2]}] * 2
    assert first[2]["lr"] != 3e-4


@pytest.mark.parametrize("sampler", ["tpe", "random"])
def test_a_conditional_key_is_absent_from_other_trials(project, sampler):
    project.write(search=OPTIMIZERS, base=ONE_EPOCH, trials=8, seeds=1, sampler=sampler)
    found = points(project.drive())
    assert [point for point in found if point["optimizer"] == "adam"] == [{"optimizer": "adam"}]
    assert sum("momentum" in point for point in found) == 7
    assert "momentum" not in project.resolve().config(
        project.trials()[0].study, {"optimizer": "adam"}
    )


def test_a_grid_visits_each_distinct_point_once(project):
    search = OPTIMIZERS | {"momentum": {"choice": [0, 0.5, 0.9], "when": {"optimizer": ["sgd"]}}}
    project.write(search=search, base=ONE_EPOCH, sampler="grid", seeds=1)
    assert sorted(point.get("momentum", -1) for point in points(project.drive())) == [
        -1,
        0,
        0.5,
        0.9,
    ]


def test_a_condition_on_an_ablated_key_is_searched_only_in_its_arms(project):
    project.write(
        ablate={"optimizer": ["adam", "sgd"]}, search={"momentum": OPTIMIZERS["momentum"]}
    )
    adam, sgd = (arm.studies[0] for arm in project.resolve().layout.arms)
    assert (adam.space, sgd.space) == ({}, {"momentum": {"uniform": [0, 0.99]}})


@given(st.lists(st.tuples(st.integers(-1, 2), st.integers(0, 1)), min_size=1, max_size=4))
def test_the_size_of_a_space_counts_its_distinct_points(conditions):
    space = {
        f"k{at}": Range("choice", [0, 1], when={f"k{parent}": [value]} if 0 <= parent < at else {})
        for at, (parent, value) in enumerate(conditions)
    }
    every = ({key: n >> at & 1 for at, key in enumerate(space)} for n in range(2 ** len(space)))
    assert space_size(space) == len({str(existing(space, point)) for point in every})


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ({"lr": {"uniform": [0, 1], "start": 2}}, "does not hold its start, 2"),
        ({"n": {"int": [0, 8], "step": 2, "start": 3}}, "does not hold its start"),
        (OPTIMIZERS | {"optimizer": {"choice": ["adam", "SGD"]}}, "can only be adam, SGD"),
        (OPTIMIZERS | {"m": {"int": [0, 1], "when": {"optimiser": "sgd"}}}, 'mean "optimizer"'),
        (OPTIMIZERS | {"m": {"int": [0, 1], "when": {"momentum": 0}}}, "searched as a choice"),
        ({"m": {"int": [0, 1], "when": "sgd"}}, "needs a setting and its values"),
        ({k: {"choice": [0, 1], "when": {o: 1}} for k, o in ("ab", "ba")}, "in a circle"),
    ],
)
def test_a_start_or_a_condition_that_cannot_hold_is_refused(project, search, message):
    project.write(search=search)
    with pytest.raises(InputError, match=message):
        project.resolve()


def test_a_wider_range_keeps_its_trials_and_tries_the_new_values(project):
    narrow, wide = ({"lr": {"loguniform": [1e-5, high]}} for high in (1e-3, 1e-1))
    project.write(search=narrow, base=ONE_EPOCH, trials=3, seeds=1)
    before = project.drive()
    project.write(search=wide, base=ONE_EPOCH, trials=3, seeds=1)
    after = project.drive()
    assert after[: len(before)] == before
    assert [point["lr"] > 1e-3 for point in points(after)] == [False] * 3 + [True] * 3
    [study] = read_results(project.sweep_folder).arms[0].studies
    assert (study.widened, study.space, study.winner["lr"] > 1e-2) == (narrow, wide, True)
    assert len(project.drive()) == len(after)
    project.write(search=narrow, base=ONE_EPOCH, trials=3, seeds=1)
    with pytest.raises(InputError, match=r"search\.lr was"):
        project.drive()


def test_a_choice_that_is_added_to_a_grid_runs_once(project):
    for choices in ([1e-3, 1e-2], [1e-1, 1e-3, 1e-2]):
        project.write(search={"lr": {"choice": choices}}, base=ONE_EPOCH, seeds=1)
        assert sorted(point["lr"] for point in points(project.drive())) == sorted(choices)
