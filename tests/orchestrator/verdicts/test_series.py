import math

import numpy as np
import pytest
from scipy import stats

from orchestrator.verdicts.series import error_rate, looks_up_to, standing
from tests.orchestrator.search.series_simulation import Noise, Series, useless
from tests.orchestrator.search.worlds import SEED_SD


def test_the_error_rates_of_any_number_of_confirmations_sum_to_five_percent():
    assert 0.0499 < sum(map(error_rate, range(1, 10_000))) < 0.05
    for most in (4, 5, 12, 32, 500):
        assert sum(looks_up_to(most).values()) == pytest.approx(1)
        assert max(looks_up_to(most)) == most


@pytest.mark.parametrize("mode", ["max", "min"])
def test_a_gain_passes_with_the_interval_of_a_paired_t_test_on_fresh_seeds(mode):
    series = Series(1, Noise(mode=mode))
    baseline = series.baseline
    judgement, _ = series.judge(5)
    found, asked = judgement.finding, judgement.question
    seeds = asked.fresh[: found.seeds]
    scores = [
        [c.runs[n].metrics["heldout/score"] for n in seeds] for c in (series.baseline, baseline)
    ]
    level = 1 - 2 * 0.01 * 5 / 6 * looks_up_to(32)[found.seeds]
    assert (found.verdict, found.split, judgement.status) == ("better", "heldout", 0)
    assert (found.low, found.high) == pytest.approx(
        stats.ttest_rel(*scores).confidence_interval(level)
    )
    assert (found.delta > 0) == (mode == "max")
    assert not set(seeds) & set(asked.screen)


@pytest.mark.parametrize("mode", ["max", "min"])
def test_a_clear_loss_is_dropped_after_two_runs_without_a_look_at_heldout(mode):
    series = Series(2, Noise(mode=mode))
    for margin, runs in ((None, 6), (1, 2)):
        judgement, cost = series.judge(-12, margin=margin)
        assert (judgement.finding.verdict, judgement.status, cost) == ("worse", 3, runs)
    assert standing(series.judgements, 1).heldout_looks == 0


def test_no_seed_confirms_twice_and_no_baseline_is_measured_on_the_seeds_that_chose_it():
    series, confirmed_on, chosen_on = Series(3, Noise()), set(), set()
    for gain in [0, 4, 0, 0, 4, 0, 4, 0]:
        judgement, _ = series.judge(gain)
        asked = judgement.question
        assert not set(asked.fresh) & confirmed_on
        assert not set(asked.screen) & chosen_on
        confirmed_on |= {*asked.fresh, *asked.screen}
        chosen_on = set(series.baseline.runs) if judgement.passed else chosen_on
    rates = [j.finding.error_rate for j in series.judgements if j.is_confirmed]
    assert rates == [error_rate(n + 1) for n in range(len(rates))] and len(rates) >= 3


def test_another_margin_is_read_off_the_same_runs():
    series = Series(4, Noise())
    candidate = series.code(0, 1)
    narrow, _ = series.judge(0, margin=0.1, candidate=candidate)
    wide, runs = series.judge(0, margin=30, candidate=candidate)
    assert (narrow.passed, wide.passed, runs) == (False, True, 0)


def test_a_small_gain_is_found_where_runs_with_one_seed_are_alike():
    assert Series(5, Noise(correlation=0.999)).judge(0.2)[0].passed


def test_a_gain_within_the_noise_of_the_rows_ends_undecided():
    found = [Series(seed, Noise(0.9, rows=600)).judge(2.5)[0].finding for seed in range(6)]
    assert {each.reason for each in found if each.verdict == "undecided"} == {"rows"}


def test_the_losses_of_no_worse_passes_add_up_until_the_next_gain():
    series = Series(6, Noise(correlation=0.999))
    series.judge(3)
    assert all(series.judge(-1, margin=2)[0].passed for _ in range(3))
    series.judge(-9, margin=2)
    now = standing(series.judgements, 1)
    assert now.no_worse_passes == 3
    assert now.lost == pytest.approx(3 * SEED_SD, rel=0.05) and now.lost < now.lost_at_most
    series.judge(3)
    assert standing(series.judgements, 1).no_worse_passes == 0


@pytest.mark.slow
def test_series_of_useless_changes_are_cheap_and_rarely_pass_any():
    outcomes = [useless(Series(seed, Noise()), 50) for seed in range(30)]
    passes, runs = np.sum(outcomes, axis=0)
    assert passes <= stats.binom.ppf(0.99, 30, 0.05) and runs / 30 <= 5
    gains = [Series(seed, Noise()).judge(2)[0].passed for seed in range(40)]
    assert sum(gains) >= math.ceil(0.85 * 40)
    assert sum(Series(seed, Noise()).judge(-2, margin=2)[0].passed for seed in range(60)) <= 3
