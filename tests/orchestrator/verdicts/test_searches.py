import itertools
from dataclasses import replace

import numpy as np
import pytest

from orchestrator.verdicts.results import StudyResult
from orchestrator.verdicts.searches import edges, expected_best, importances
from tests.orchestrator.verdicts.sweeps import make_arm


@pytest.mark.parametrize(
    ("searched", "value", "end"),
    [
        ({"loguniform": [1e-4, 1e-1]}, 1.2e-4, "lower"),
        ({"loguniform": [1e-4, 1e-1]}, 1e-3, None),
        ({"uniform": [0, 0.5]}, 0.49, "upper"),
        ({"uniform": [0, 0.5]}, 0.001, None),
        ({"int": [1, 4]}, 4, "upper"),
        ({"int": [1, 2]}, 2, None),
        ({"choice": [512, 8, 16]}, 8, "lower"),
        ({"choice": [512, 8, 16]}, 16, None),
        ({"choice": ["a", "b", "c"]}, "c", None),
    ],
)
def test_a_winner_is_at_an_edge_only_where_the_range_could_grow(searched, value, end):
    assert edges(StudyResult("s", "", {"key": searched}, 1, {"key": value})).get("key") == end


def test_importance_finds_the_setting_that_matters():
    shares = importances(make_arm("a", 0.7, trials=40, seeds=0).studies[0], "max")
    assert shares["frozen.lr"] > 0.8
    assert abs(shares["dropout"]) < 0.15


def test_importance_is_left_out_where_it_could_be_chance():
    assert importances(make_arm("a", 0.7, trials=6, seeds=0).studies[0], "max") == {}
    study = make_arm("a", 0.7, trials=12, seeds=0).studies[0]
    shown = 0
    for seed in range(100):
        scores = np.random.default_rng(seed).random(12)
        noise = [
            replace(t, state="complete", objective=s)
            for t, s in zip(study.search, scores, strict=True)
        ]
        shown += bool(importances(replace(study, search=noise), "max"))
    assert shown <= 10


@pytest.mark.parametrize(("mode", "best", "worst"), [("max", max, min), ("min", min, max)])
def test_expected_best_is_the_mean_over_all_possible_draws(mode, best, worst):
    study = make_arm("a", 0.7, trials=4, seeds=0).studies[0]
    scores = [trial.objective for trial in study.search[1:]]
    failed = replace(study.search[0], state="failed", objective=None)
    study = replace(study, search=[failed, *study.search[1:]])
    expected = [
        np.mean([best(drawn) for drawn in itertools.product([*scores, worst(scores)], repeat=n)])
        for n in range(1, 5)
    ]
    assert expected_best(study, mode) == pytest.approx(dict(enumerate(expected, start=1)))


def test_search_trials_without_a_known_space_have_no_importances():
    study = make_arm("a", 0.7, trials=12, seeds=0).studies[0]
    assert importances(replace(study, space={}), "max") == {}
