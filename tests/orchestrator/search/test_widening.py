import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.planning.resolution import Request, resolve
from orchestrator.reports.tables import build_tables
from orchestrator.search import widening
from orchestrator.spec.ranges import Range
from tests.orchestrator.search import worlds
from tests.orchestrator.search.memory import drive, spec_of


def test_only_the_arm_whose_winner_is_at_an_edge_searches_beyond_it():
    spec = spec_of(0, 0, seeds=2, appeal=False)
    model = worlds.model_of("1 key", 0, 1)
    top = round(model.best[0] - 0.1, 2)
    spec["search"] = {"x0": {"uniform": [0, 1], "widen": True}}
    spec["arms"]["b"]["search"] = {"x0": {"uniform": [0, top], "widen": True}}
    results = drive(spec)
    inside, outside = (arm.studies[0] for arm in results.arms)
    assert (len(inside.search), len(outside.search)) == (12, 21)
    assert outside.space["x0"]["uniform"] == pytest.approx([0, 1.5 * top])
    assert outside.widened == {"x0": {"uniform": [0, top]}}
    assert model.skill(worlds.point_of(outside.winner)) > worlds.TOP - 0.005
    assert "edge" not in set(build_tables(results).warnings["flag"])


def test_a_range_stops_where_the_trainable_refuses_its_values():
    search = {"dropout": {"uniform": [0.3, 0.8], "widen": True}}
    base = {"model": "google/bert_uncased_L-2_H-128_A-2", "tasks": ["sst"], "frozen": {}}
    (study,) = (
        resolve(Request({"base": base, "search": search}, sample=True)).layout.arms[0].studies
    )
    low, high = study.limits["dropout"]
    assert (low, 0.99 < high < 1) == (0, True)


@given(
    kind=st.sampled_from(["int", "uniform", "loguniform"]),
    low=st.integers(1, 50),
    width=st.integers(1, 50),
    most=st.integers(0, 30),
    upwards=st.booleans(),
)
def test_new_trials_lie_beyond_the_old_range_and_are_legal(kind, low, width, most, upwards):
    searched = Range.parse("x", {kind: [low, low + width], "widen": True})
    limits = widening.legal_limits(searched, lambda value: value <= low + width + most)
    winner = {"x": searched.values[upwards]}
    wider, parts = widening.widen({"x": searched}, {"x": limits}, winner, ())
    assert len(parts) <= widening.TRIALS
    for value in (part.at(at) for part in parts for at in (0.01, 0.99)):
        assert 0 < value <= low + width + most
        assert wider["x"].values[0] <= value <= wider["x"].values[1]
        assert value > low + width if upwards else value < low
        assert isinstance(value, int) == (kind == "int")
    if upwards and most:
        assert parts
