import math

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

from trainables.data.metrics import overall, score

REFERENCES = {
    "accuracy": metrics.accuracy_score,
    "macro_f1": lambda *columns: metrics.f1_score(*columns, average="macro"),
    "matthews": metrics.matthews_corrcoef,
    "pearson": lambda *columns: stats.pearsonr(*columns).statistic,
    "spearman": lambda *columns: stats.spearmanr(*columns).statistic,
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
