import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from trainables.data.metrics import SCORERS, score

pairs = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 4)), min_size=3, max_size=12)


@pytest.mark.parametrize("scorer", ["accuracy", "macro_f1", "matthews", "pearson", "mae", "rmse"])
@given(pairs=pairs)
def test_influence_is_what_leaving_an_example_out_changes(scorer, pairs):
    labels, predictions = np.array(pairs, dtype=float).T
    rows = range(len(labels))
    without = np.array(
        [score(scorer, np.delete(labels, i), np.delete(predictions, i)) for i in rows]
    )
    expected = (without.mean() - without) * (len(labels) - 1) / len(labels)
    assert SCORERS[scorer].compute(labels, predictions)[1]() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("scorer", ["multilabel_micro_f1", "multilabel_macro_f1"])
def test_a_multilabel_influence_is_what_leaving_a_row_out_changes(scorer):
    labels, said = np.random.default_rng(0).random((2, 15, 6)) < 0.15
    without = np.array(
        [score(scorer, np.delete(labels, i, 0), np.delete(said, i, 0)) for i in range(15)]
    )
    influences = SCORERS[scorer].compute(labels * 1.0, said * 1.0)[1]()
    assert influences == pytest.approx((without.mean() - without) * 14 / 15)


def test_spearman_influence_follows_the_jackknife_also_with_ties():
    rng = np.random.default_rng(0)
    labels = rng.integers(6, size=300).astype(float)
    predictions = (labels + rng.normal(size=300)).round(1)
    without = np.array(
        [stats.spearmanr(np.delete(labels, i), np.delete(predictions, i))[0] for i in range(300)]
    )
    expected = without.mean() - without
    influence = SCORERS["spearman"].compute(labels, predictions)[1]()
    assert np.linalg.norm(influence - expected) < 0.03 * np.linalg.norm(expected)


@pytest.mark.parametrize("scorer", SCORERS)
def test_seeds_are_scored_independently(scorer):
    rng = np.random.default_rng(0)
    labels, predictions = rng.integers(3, size=20) * 1.0, rng.integers(4, size=(3, 20)) * 1.0
    if SCORERS[scorer].of_sets:
        labels, predictions = rng.integers(2, size=(20, 4)), rng.integers(2, size=(3, 20, 4))
    scores, influences = SCORERS[scorer].compute(labels, predictions)
    for seed in range(3):
        alone, influence = SCORERS[scorer].compute(labels, predictions[seed])
        assert scores[seed] == pytest.approx(alone)
        assert influences()[seed] == pytest.approx(influence())
