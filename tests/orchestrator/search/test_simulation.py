"""A small form of the simulation. Its limits are what so few sweeps can show."""

import numpy as np
import pytest

from orchestrator.planning.resolution import Request, resolve
from orchestrator.verdicts.statistics import ALPHA
from tests.orchestrator.search import simulation

pytestmark = pytest.mark.slow


def test_equal_arms_seldom_get_a_verdict_from_one_search():
    pool = simulation.searches("3 keys", 20, settling=False)
    sweeps = [simulation.one_search(pool, world, 5, 20_000, 20) for world in range(40)]
    assert np.mean([any(each.p < ALPHA for each in sweep) for sweep in sweeps]) > 0.5
    assert np.mean([simulation.differs(sweep) for sweep in sweeps]) <= 0.15


def test_a_slow_starter_is_not_called_worse_once_settled():
    pool = simulation.searches("slow starter", 60, settling=True)
    sweeps = [simulation.compared(simulation.in_rounds(pool, w, 2, 20_000)) for w in range(100)]
    assert np.mean([simulation.differs(sweep) for sweep in sweeps]) <= 0.08
    assert np.mean([sweep[0].verdict == "equivalent" for sweep in sweeps]) > 0.8


def test_a_whole_sweep_runs_just_the_rounds_that_its_verdicts_need():
    spec = simulation.spec_of("1 key", settle={"margin": 0.015})
    spec["arms"] = {
        name: {"best_lr": 2e-3, "arm": index, "gain": gain}
        for index, (name, gain) in enumerate({"base": 0, "same": 0, "up": 0.05}.items())
    }
    results = simulation.drive(resolve(Request(spec)))
    same, up = simulation.compared(results)
    assert (same.verdict, up.verdict) == ("equivalent", "better")
    ran = [len(arm.studies[0].replicates) for arm in results.arms]
    assert ran == [max(same.rounds, up.rounds), same.rounds, up.rounds]
    assert not any(arm.studies[0].superseded for arm in results.arms)
