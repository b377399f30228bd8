"""A small form of the simulation. Its limits are what so few sweeps can show."""

import pytest

from tests.orchestrator.search.simulation import rates

pytestmark = pytest.mark.slow
HARD = "1 key, slow starter"


def test_an_arm_that_is_harder_to_tune_is_seldom_called_worse():
    assert rates(HARD, "2 equal", 100, pool=6)["differs"] <= 8
    settled = rates(HARD, "settled, 2 equal", 80, pool=6)
    assert settled["differs"] <= 8
    assert settled["equivalent"] > 70


def test_a_true_gap_is_found_at_about_twice_the_cost_of_one_search():
    found = rates(HARD, "gap .02", 50, pool=6)
    assert found["better"] >= 85
    assert found["times one search and 5 seeds"] <= 2.4
