"""--select chooses an arm's settings on some seeds, and scores them on others."""

import numpy as np
import pandas as pd
import pytest

from orchestrator.compare.request import Metric, Request
from orchestrator.compare.results import compared
from orchestrator.compare.sources import Row, Source
from orchestrator.verdicts.cells import read_columns
from orchestrator.verdicts.comparisons import compare_arms
from trainables.errors import InputError

FLAGS = {"arm": ["method"], "metric": ["test_acc"], "select": "val_acc"}
NAMES = ["method", "alpha", "seed", "val_acc", "test_acc"]
PLAIN = [("plain", 1, seed, 0.7, 0.7 + seed / 100) for seed in range(5)]


def grid(alphas=(1, 2, 3), seeds=range(5)):
    """Alpha 2 is best on val, and gains 0.02."""
    return [
        ("ours", a, s, 0.8 - abs(a - 2) / 10, 0.7 + a / 100 + s / 99) for a in alphas for s in seeds
    ]


def csv(rows, **columns):
    return pd.DataFrame(rows, columns=NAMES).assign(**columns).to_csv(index=False)


def scored_seeds(run):
    return [sorted(t.seed for t in arm.studies[0].replicates) for arm in run.results.arms]


@pytest.mark.parametrize(
    ("ours", "seeds"),
    [
        (grid(), [2, 3, 4]),
        (grid()[::-1], [2, 3, 4]),
        (grid([1, 3], [0]) + grid([2]), [1, 2, 3, 4]),  # searched on one seed, and then repeated
        (grid([1, 3], [0, 1, 2]) + grid([2]), [3, 4]),
    ],
)
def test_no_seed_both_chooses_and_scores_and_the_baseline_stays_paired(run, ours, seeds):
    table = run(csv(PLAIN + ours), **FLAGS)
    assert scored_seeds(run) == [seeds, seeds]
    assert (table["verdict"][1], table["flags"][1]) == ("better", "unequal-tuning")
    assert "alpha=2" in run.results.notices[0]


def test_without_seeds_the_order_of_the_rows_changes_nothing(run):
    rows = pd.DataFrame(PLAIN + grid(), columns=NAMES).drop(columns="seed")
    tables = [
        run(rows.sample(frac=1, random_state=n).to_csv(), **FLAGS).set_index("arm") for n in (0, 1)
    ]
    assert tables[0]["n_seeds"]["ours"] == 3
    assert tables[0]["mean"]["ours"] == pytest.approx(tables[1]["mean"]["ours"])


def test_a_search_on_one_seed_gives_a_score_and_no_verdict(run):
    table = run(csv(PLAIN + grid(seeds=[0])), **FLAGS)
    assert (table["mean"][1], table["verdict"][1]) == (pytest.approx(0.72), "unclear")
    assert "needs 3 seeds" in run.results.notices[1]


def test_a_lost_run_counts_against_its_arm_even_on_a_seed_that_chose(run):
    rows = [(*row[:4], np.nan if row[1:3] == (2, 0) else row[4]) for row in grid()]
    assert run(csv(PLAIN + rows), **FLAGS)["verdict"][1] == "unclear"


@pytest.mark.parametrize("name", ["dataset", "fold", "epoch"])
def test_the_best_data_set_fold_or_epoch_is_not_chosen_unasked(run, name):
    with pytest.raises(InputError, match=f"differ in {name}"):
        run(csv(PLAIN + grid()).replace("alpha", name), **FLAGS)


def test_a_measurement_is_not_taken_for_a_setting(run):
    text = csv(PLAIN + grid(), retries=[0, 0, 1, 3, 0, 2, 0] * 2 + [0] * 6)
    with pytest.raises(InputError, match=r"differ in retries.*--setting.*--ignore retries"):
        run(text, **FLAGS)
    assert run(text, **FLAGS, ignore=["retries"])["verdict"][1] == "better"


def verdict(luck, seeds, settings, step, shared, gap=0.0):
    """Of a flat arm against a peaked one that is as good at its best. Units are seed deviations.

    `shared` is the share of a run's noise that its val and test scores have in common.
    """
    rows = []
    for method, means in (("peaked", -step * np.arange(settings)), ("flat", [gap] * settings)):
        for alpha, mean in zip(luck.permutation(settings), means, strict=True):
            for seed in range(seeds):
                noise = luck.normal() * shared**0.5 + luck.normal(size=2) * (1 - shared) ** 0.5
                cells = map(str, [method, alpha, seed, *(0.8 + 0.005 * (mean + noise))])
                rows.append(Row(str(len(rows)), dict(zip(NAMES, cells, strict=True))))
    request = Request(["method"], metrics=[Metric("test_acc")], select=Metric("val_acc"))
    results = compared([Source("runs", "runs", NAMES, rows)], request, "runs")
    return compare_arms(results, read_columns(results))[0]["flat"].verdict


@pytest.mark.slow
def test_a_flat_arm_seldom_beats_a_peaked_one_that_is_as_good():
    luck = np.random.default_rng(0)
    verdicts = [verdict(luck, seeds=5, settings=8, step=2, shared=0.9) for _ in range(200)]
    assert verdicts.count("unclear") >= 0.95 * len(verdicts)
    found = [verdict(luck, seeds=10, settings=4, step=2, shared=0.5, gap=4) for _ in range(20)]
    assert found.count("better") >= 18
