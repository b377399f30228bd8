from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from orchestrator.verdicts.statistics import ALPHA, Measurement, difference, estimate, holm, measure
from tests.orchestrator.verdicts.simulation import HARD_CASES, NOISES, SEEDS, draw, select, simulate


def of_seeds(scores):
    return Measurement(tuple(range(len(scores))), np.array(scores))


def of_examples(values, groups=None):
    values = np.array(values, dtype=float)
    return measure(
        "mean", np.empty(0), values, range(len(values)), evaluation_set=0, clusters=groups
    )


def test_without_examples_it_is_the_paired_t_test():
    arm, baseline = [0.71, 0.74, 0.72, 0.75], [0.70, 0.70, 0.71, 0.72]
    ours = estimate(difference(of_seeds(arm), of_seeds(baseline)))
    theirs = stats.ttest_rel(arm, baseline)
    assert ours.p_value() == pytest.approx(theirs.pvalue, rel=1e-6)
    assert ours.interval() == pytest.approx(tuple(theirs.confidence_interval()))


def test_with_equal_seeds_it_is_the_t_test_over_examples():
    arm, baseline = np.random.default_rng(0).normal(size=(2, 40))
    ours = estimate(difference(of_examples([arm] * 3), of_examples([baseline] * 3)))
    assert ours.p_value() == pytest.approx(stats.ttest_rel(arm, baseline).pvalue, rel=1e-6)


def test_copies_of_a_row_in_one_group_add_no_certainty():
    values = np.random.default_rng(0).normal(size=(3, 30))
    groups = np.arange(30).repeat(4)
    copied = estimate(of_examples(values[:, groups], groups))
    assert copied.interval() == pytest.approx(estimate(of_examples(values)).interval())


def test_arms_are_paired_by_seed_not_by_position():
    arm = Measurement((3, 1, 9), np.array([30.0, 10.0, 90.0]))
    baseline = Measurement((1, 2, 3), np.array([9.0, 0.0, 28.0]))
    paired = difference(arm, baseline)
    assert dict(zip(paired.seeds, paired.scores, strict=True)) == {1: 1, 3: 2}


def test_rounding_noise_is_no_difference():
    assert estimate(difference(of_seeds([0.1 + 0.2] * 3), of_seeds([0.3] * 3))).p_value() == 1


def test_a_perfect_score_still_has_an_interval():
    low, high = estimate(of_examples(np.ones((3, 100)))).interval((0, 1))
    exact = stats.binomtest(100, 100).proportion_ci().low
    assert (low, high) == pytest.approx((exact, 1), abs=0.01)


def test_four_changed_answers_are_no_verdict():
    baseline = np.zeros((3, 200))
    arm = baseline.copy()
    arm[:, :4] = 1
    assert estimate(difference(of_examples(arm), of_examples(baseline))).p_value() > ALPHA


@given(st.lists(st.lists(st.booleans(), min_size=8, max_size=8), min_size=2, max_size=4))
def test_a_bounded_interval_holds_its_mean_and_stays_in_bounds(right):
    score = estimate(of_examples(right))
    low, high = score.interval((0, 1))
    assert 0 <= low <= score.mean <= high <= 1
    assert low < high


@given(st.integers(0, 10_000))
def test_the_interval_excludes_zero_exactly_when_p_is_small(seed):
    delta = estimate(of_examples(np.random.default_rng(seed).normal(0.5, size=(3, 20))))
    low, high = delta.interval()
    assert (delta.p_value() < ALPHA) == (low > 0 or high < 0)


def test_holm_steps_down_and_skips_what_was_not_tested():
    adjusted = holm(np.array([0.04, np.nan, 0.01, 0.03, 0.6]))
    assert adjusted == pytest.approx([0.09, np.nan, 0.04, 0.09, 0.6], nan_ok=True)


def assert_calibrated(rates, sweeps):
    error = 2 * np.sqrt(ALPHA * (1 - ALPHA) / sweeps)
    assert rates["false verdict"] <= ALPHA + error
    assert min(rates["covers score"], rates["covers difference"]) >= 0.93


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("scorer", ["accuracy", "pearson"])
def test_verdicts_and_intervals_are_calibrated(scorer, noise):
    rates = simulate(scorer, replace(NOISES[noise], rows=150), 600)
    for seeds in SEEDS:
        assert_calibrated(rates[seeds], 600)
    assert rates[10]["power"] > 0.35


@pytest.mark.parametrize("scorer", ["overall", "macro_f1", "matthews", "spearman"])
def test_the_other_scorers_are_calibrated_at_three_seeds(scorer):
    assert_calibrated(simulate(scorer, replace(NOISES["mixed"], rows=150), 400, [3])[3], 400)


def test_grouped_rows_are_calibrated():
    scorer, world = HARD_CASES["groups of 5 equal rows"]
    assert_calibrated(simulate(scorer, world, 400, [5])[5], 400)


def test_the_simulation_exposes_the_tests_that_we_do_not_use():
    assert simulate("accuracy", NOISES["examples"], 300, [3])[3]["false verdict, t-test"] > 0.2
    assert simulate("accuracy", NOISES["seeds"], 300, [3])[3]["false verdict, Welch"] > 0.1


@pytest.mark.parametrize("seeds", [3, 10])
def test_the_detectable_difference_is_detected_about_four_times_in_five(seeds):
    arms = draw("pearson", replace(NOISES["mixed"], arms=2), 300, seeds, np.random.default_rng(0))
    noise = estimate(difference(select(arms, [1], seeds), select(arms, [0], seeds)))
    size = np.median(noise.detectable(4))
    assert 0.6 < np.mean(noise.mean + size > noise.margin(ALPHA / 4)) < 0.92
