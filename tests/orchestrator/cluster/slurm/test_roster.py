"""Which workers are asked for and given back."""

import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.cluster.slurm.roster import IDLE_SECONDS, MAX_FALSE_STARTS, Demand, Roster

PLENTY = Demand(100, 100)


def roster_of(most, working=(), waiting=()):
    roster = Roster(most)
    for job in [*working, *waiting]:
        roster.add(job)
    roster.see_cluster(working, working, now=0)
    return roster


@pytest.mark.parametrize(
    ("demand", "workers"),
    [
        (PLENTY, 8),
        (Demand(3, 3), 3),
        (Demand(3, 100), 3),
        (Demand(9, 9, per_worker=4), 3),
        (Demand(0, 5), 1),
        (Demand(0, 0), 0),
    ],
)
def test_no_more_workers_are_asked_for_than_trials_can_start(demand, workers):
    assert Roster(8).to_submit(demand) == workers


def test_a_place_in_the_queue_is_kept_only_while_a_later_trial_could_use_it():
    roster = roster_of(4, "a", "bcd")
    assert roster.give_back(Demand(1, 20), now=0) == []
    assert roster.give_back(Demand(1, 2), now=0) == ["d", "c"]
    assert roster.give_back(Demand(2, 2, per_worker=4), now=0) == ["b"]


def test_an_idle_worker_goes_at_once_at_the_end_and_after_a_while_between_two_steps():
    for left, seconds in [(1, 5), (20, IDLE_SECONDS)]:
        roster = roster_of(2, "ab")
        for now, dropped in [(seconds - 4, []), (seconds, ["b"])]:
            roster.see_cluster("ab", "a", now)
            assert roster.give_back(Demand(1, left), now) == dropped
        roster.see_cluster("ab", "a", now)  # it takes a moment to leave
        assert (roster.held, roster.to_submit(Demand(1, left))) == (["a"], 0)


def test_a_worker_that_is_preempted_is_replaced_however_often():
    roster = Roster(1)
    for job in map(str, range(20)):
        assert roster.to_submit(PLENTY) == 1
        roster.add(job)
        roster.see_cluster([job], [job], 0)
        roster.see_cluster([], [], 1)
    assert not roster.is_hopeless


@pytest.mark.parametrize("joins", [False, True])
def test_workers_that_die_as_they_start_are_not_submitted_for_ever(joins):
    roster, submitted = Roster(8), 0
    while not roster.is_hopeless:
        for _ in range(roster.to_submit(PLENTY)):
            roster.add(str(submitted := submitted + 1))
        roster.see_cluster(roster.held if joins else [], [], 0)
        roster.see_cluster([], [], 1)
        roster.see_queue([])
    assert (submitted, roster.to_submit(PLENTY)) == (8 * MAX_FALSE_STARTS, 0)


def test_a_bad_node_does_not_stop_a_sweep_that_has_a_good_worker():
    roster = roster_of(2, "a")
    while roster.to_submit(PLENTY):
        roster.add(str(len(roster.gone)))
        roster.see_queue("a")
    assert not roster.is_hopeless
    roster.see_cluster([], [], 1)  # at its time limit
    assert (roster.is_hopeless, roster.to_submit(PLENTY)) == (False, 2)


def test_the_last_drivers_workers_are_taken_over_and_their_end_is_no_false_start():
    roster = Roster(3, waiting=["a", "b"])
    roster.see_queue("bc")
    assert (roster.held, roster.false_starts, roster.to_submit(PLENTY)) == (["b", "c"], 0, 1)


@given(st.integers(1, 6), st.builds(random.Random, st.integers()))
def test_the_limit_holds_and_no_busy_worker_is_given_back_whatever_slurm_does(most, luck):
    roster, queued, alive, submitted = Roster(most), set(), set(), 0
    for now in range(0, 1200, 20):
        alive |= {job for job in sorted(queued) if luck.random() < 0.3}
        queued = {job for job in sorted(queued) if luck.random() < 0.9}
        alive &= queued
        busy = {job for job in sorted(alive) if luck.random() < 0.6}
        roster.see_cluster(sorted(alive), busy, now)
        if now % 120 == 0:
            roster.see_queue(sorted(queued))
        ready = len(busy) + luck.randrange(4)
        demand = Demand(ready, ready + luck.randrange(4), luck.randint(1, 2))
        dropped = set(roster.give_back(demand, now))
        assert not dropped & busy
        queued -= dropped
        for _ in range(roster.to_submit(demand)):
            roster.add(job := str(submitted := submitted + 1))
            queued.add(job)
            assert len(roster.held) <= math.ceil(demand.left / demand.per_worker)
        assert queued <= set(roster.held)
        assert len(roster.held) <= most
