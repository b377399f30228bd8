from dataclasses import replace

import pytest

from orchestrator.reports.summary import notices
from orchestrator.wording import number_format
from tests.orchestrator.verdicts.sweeps import make_arm, plain_arm, said, sweep


def test_a_clear_winner_is_named_with_its_gain():
    text = said(sweep(plain_arm("a", [0.50, 0.52, 0.51]), plain_arm("b", [0.70, 0.73, 0.70])))
    assert "“b” is clearly best, at 0.710" in text
    assert "Against the baseline “a” (0.510), “b” (+0.200) is better." in text


def test_noisy_seeds_call_for_more_seeds():
    text = said(sweep(plain_arm("a", [0.5, 0.6, 0.4]), plain_arm("b", [0.6, 0.5, 0.5])))
    assert "cannot tell “b” from the baseline" in text
    assert "More seeds would help:" in text


def test_an_arm_far_noisier_than_the_rest_is_not_credited_with_their_reach():
    steady = [
        plain_arm("a", [0.50, 0.51, 0.49]),
        plain_arm("b", [0.51, 0.50, 0.49]),
        plain_arm("c", [0.50, 0.50, 0.50]),
    ]
    assert "only a larger difference" not in said(sweep(*steady))
    text = said(sweep(*steady, plain_arm("d", [0.3, 0.7, 0.5])))
    assert "With “d”, only a larger difference would show" in text


def test_the_reach_of_a_noisy_arm_does_not_contradict_the_verdict_on_a_steady_one():
    steady = plain_arm("a", [0.50, 0.51, 0.49]), plain_arm("b", [0.588, 0.599, 0.577])
    text = said(sweep(*steady, plain_arm("c", [0.4, 0.6, 0.5])))
    assert "“b” (+0.088) is better" in text
    assert "For this arm, a difference of about 0.4" in text
    assert "A smaller one shows in arms that vary less." in text


def test_a_small_evaluation_set_calls_for_more_rows():
    text = said(sweep(*(make_arm(name, 0.7, seeds=10, rows=60) for name in "ab")))
    assert "takes a larger evaluation set" in text


def test_one_seed_claims_nothing():
    text = said(sweep(plain_arm("a", [0.1]), plain_arm("b", [0.9])))
    assert "no verdict" in text
    assert "is better" not in text
    assert "clearly best" not in text


def test_a_score_below_the_trivial_predictor_is_pointed_out():
    text = said(sweep(make_arm("a", 0.3), make_arm("b", 0.8)))
    assert "On quora, “a” scores no higher than the trivial predictor" in text


def test_added_seeds_are_disclosed():
    results = sweep(plain_arm("a", [0.5] * 8))
    assert notices(results) == []
    (notice,) = notices(replace(results, earlier_seeds=[3, 5]))
    assert "finished with 3 and 5; it now has 8 seeds" in notice
    (notice,) = notices(sweep(make_arm("a", 0.5, trials=4), earlier_trials=[2]))
    assert "Search trials were added after this sweep had finished with 2; it now has 4" in notice


@pytest.mark.parametrize(
    ("score", "margin", "text"),
    [
        (0.46312, 0.03, "0.463"),
        (0.46312, 0.001, "0.4631"),
        (0.46312, 1e-17, "0.463"),
        (1.0, 0.02, "1.000"),
        (1234.56, 80, "1235"),
        (3.21e-7, 1e-8, "3.21e-07"),
    ],
)
def test_digits_suit_the_score_and_its_interval(score, margin, text):
    assert format(score, number_format([score], [margin])) == text
