import math

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

from trainables.data.metrics import overall, score
from trainables.data.thresholds import choose_thresholds

REFERENCES = {
    "accuracy": metrics.accuracy_score,
    "macro_f1": lambda *columns: metrics.f1_score(*columns, average="macro"),
    "matthews": metrics.matthews_corrcoef,
    "pearson": lambda *columns: stats.pearsonr(*columns).statistic,
    "spearman": lambda *columns: stats.spearmanr(*columns).statistic,
    "mae": metrics.mean_absolute_error,
    "rmse": metrics.root_mean_squared_error,
}


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 5)), min_size=3, max_size=30))
def test_scores_equal_those_of_scipy_and_scikit_learn(rows):
    labels, predictions = zip(*rows, strict=True)
    assume(len(set(labels)) > 1 and len(set(predictions)) > 1)
    for metric in REFERENCES:
        expected = REFERENCES[metric](labels, predictions)
        assert score(metric, labels, predictions) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("metric", ["matthews", "pearson", "spearman"])
def test_constant_predictions_have_no_correlation(metric):
    assert score(metric, [0, 1, 2], [1, 1, 1]) == 0


@pytest.mark.parametrize("metric", REFERENCES)
def test_a_prediction_that_is_not_finite_gives_no_score(metric):
    assert math.isnan(score(metric, [0, 1], [0, math.inf]))


def test_overall_adds_up_as_in_the_papers_table():
    scores = [("accuracy", 0.529), ("accuracy", 0.375), ("pearson", 0.095)]
    assert overall(scores) == pytest.approx(0.484, abs=5e-4)


def test_an_error_counts_in_overall_as_a_share_of_the_labels_range():
    assert overall([("accuracy", 0.5), ("mae", 20)], spans=[1, 200]) == pytest.approx(0.7)


@pytest.mark.parametrize("average", ["micro", "macro"])
@pytest.mark.parametrize("share", [0, 0.03, 0.3, 1])
def test_multilabel_f1_equals_that_of_scikit_learn(average, share):
    labels, said = np.random.default_rng(0).random((2, 30, 8)) < share
    expected = metrics.f1_score(labels, said, average=average, zero_division=0)
    assert score(f"multilabel_{average}_f1", labels, said) == pytest.approx(expected)


@pytest.mark.parametrize("metric", ["micro_f1", "macro_f1"])
@pytest.mark.parametrize("seed", range(5))
def test_no_threshold_scores_better_than_the_chosen_one(metric, seed):
    rng = np.random.default_rng(seed)
    probabilities = rng.uniform(0.01, 0.6, (15, 4)).round(2)
    labels = (rng.random((15, 4)) < probabilities).astype(np.int8)
    chosen = choose_thresholds(metric, labels, probabilities)
    scores = [
        score(f"multilabel_{metric}", labels, probabilities >= threshold)
        for threshold in (chosen, *np.unique(probabilities))
    ]
    assert len(set(chosen)) == 1 and scores[0] == pytest.approx(max(scores))


def test_for_macro_f1_a_common_label_gets_its_own_threshold():
    labels = np.random.default_rng(0).integers(2, size=(100, 2))
    probabilities = labels * 0.2 + [0.1, 0.6]
    assert choose_thresholds("macro_f1", labels, probabilities) == pytest.approx([0.2, 0.7])
