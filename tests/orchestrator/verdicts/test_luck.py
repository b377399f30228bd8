import itertools
from dataclasses import replace

import numpy as np
import pytest

from orchestrator.reports.tables import build_tables
from orchestrator.verdicts.luck import study_luck
from orchestrator.verdicts.results import TrialResult
from tests.orchestrator.verdicts.sweeps import plain_arm, said, sweep, with_study

LOW, HIGH = [0.800, 0.801, 0.799, 0.800, 0.801], [0.810, 0.812, 0.809, 0.811, 0.810]
SCATTERED, AGREEING = [0.80, 0.78, 0.76, 0.70, 0.65, 0.60], [0.8, 0.8, 0.8, 0.799, 0.799, 0.79]


def searched(name, scores, search, **fields):
    trials = [
        TrialResult(f"{name}{n}", "search", n, 0, "complete", score, 10.0, params={"x": n})
        for n, score in enumerate(search)
    ]
    space = {"x": {"int": [-100, 100]}}
    study = {"search": trials, "budget": len(trials), "space": space, "winner": {"x": 0}}
    study |= {"length": len(trials), "appeal": len(trials)}
    return with_study(plain_arm(name, scores), **study | fields)


def pair(search, **fields):
    arms = searched("a", LOW, search, **fields), searched("b", HIGH, search, **fields)
    return sweep(*arms, command="orchestrate sweep x.yaml")


def row_of(results):
    return build_tables(results).ablation.iloc[1]


def test_a_gap_within_the_luck_of_the_searches_gets_no_verdict_but_keeps_its_interval():
    lucky, fixed = row_of(pair(SCATTERED)), row_of(sweep(plain_arm("a", LOW), plain_arm("b", HIGH)))
    assert (lucky["verdict"], lucky["flags"], lucky["best"]) == ("unclear", "search-luck", False)
    assert (fixed["verdict"], fixed["flags"], fixed["best"]) == ("better", "", True)
    numbers = ["delta", "delta_low", "delta_high", "p_holm"]
    assert list(lucky[numbers]) == list(fixed[numbers])


def test_a_gap_beyond_the_luck_keeps_its_verdict():
    row = row_of(pair(AGREEING))
    assert (row["verdict"], row["flags"], row["best"]) == ("better", "", True)


def test_a_grid_that_was_searched_whole_has_no_luck_from_its_poor_points():
    assert row_of(pair(SCATTERED, exhaustive=True))["verdict"] == "better"


def test_one_trial_says_nothing_of_the_luck():
    assert row_of(pair([0.8]))["flags"] == "search-luck"


def test_luck_is_the_variance_of_the_best_of_all_possible_draws():
    results = replace(pair(SCATTERED[:4]), sampler="random")
    bests = [max(drawn) for drawn in itertools.product(SCATTERED[:4], repeat=4)]
    luck = study_luck(results, results.arms[0].studies[0], "overall", 0.8).variance
    assert luck == pytest.approx(np.var(bests))


def test_trials_that_tie_still_have_luck_if_the_winners_val_score_is_noisy():
    steady, vals = pair([0.8] * 6), [0.79, 0.81, 0.80, 0.78, 0.82]

    def shaken(arm):
        runs = zip(arm.studies[0].replicates, vals, strict=True)
        return with_study(arm, replicates=[replace(run, objective=val) for run, val in runs])

    noisy = sweep(*map(shaken, steady.arms))
    luck = study_luck(noisy, noisy.arms[0].studies[0], "overall", 0.8).variance
    assert luck == pytest.approx(np.var(vals, ddof=1) / 2)
    assert (row_of(steady)["verdict"], row_of(noisy)["flags"]) == ("better", "search-luck")


def test_the_report_gives_the_command_that_settles_it():
    text = said(pair(SCATTERED))
    assert "run: orchestrate sweep x.yaml --settle 0.01 " in text
    assert "by TPE, for 6 trials" in text
    assert "could still strike 45% of runs" in text


def test_more_seeds_are_not_advised_where_luck_is_the_limit():
    text = said(sweep(searched("a", LOW, SCATTERED), searched("b", LOW[::-1], SCATTERED)))
    assert "More seeds would help" not in text
    assert "takes longer searches" in text
