from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.reports.tables import build_tables
from orchestrator.reports.write import write_reports
from orchestrator.spec.model import USUAL_SEEDS
from orchestrator.verdicts.looks import SETTLING, Looks
from orchestrator.verdicts.statistics import ALPHA, t_squared
from tests.orchestrator.verdicts.sweeps import (
    TASKS,
    generator,
    make_arm,
    plain_arm,
    said,
    sweep,
    with_study,
)


def noisy(name, mean, spread=0.002, rounds=20):
    return plain_arm(name, mean + generator(name).normal(0, spread, rounds))


def settling(*arms, margin=0.01, max_rounds=20):
    arms = [with_study(arm, seeds=len(arm.studies[0].replicates)) for arm in arms]
    return sweep(*arms, looks=Looks(4, max_rounds, margin))


def outcomes(results, metric="overall"):
    table = build_tables(results).ablation.query("metric == @metric").set_index("arm")
    return {row.Index: (row.verdict, row.stopped) for row in table.iloc[1:].itertuples()}, table


def test_each_comparison_stops_for_its_own_reason():
    arms = noisy("a", 0.8), noisy("same", 0.8), noisy("up", 0.9, rounds=4), noisy("down", 0.7)
    results = settling(*arms, noisy("wild", 0.8, 0.1), noisy("young", 0.8, 0.1, rounds=7))
    found, table = outcomes(results)
    assert found == {
        "same": ("equivalent", "settled"),
        "up": ("better", "settled"),
        "down": ("worse", "settled"),
        "wild": ("unclear", "budget"),
        "young": ("unclear", ""),
    }
    assert list(table.loc[["up", "wild", "young"], "rounds"]) == [4, 20, 7]
    assert -0.01 < table.loc["same", "delta_low"] < table.loc["same", "delta_high"] < 0.01
    assert table.loc["young", "flags"] == "unfinished"
    text = said(results)
    assert "“same” is equivalent" in text
    assert "Settled on overall, with a margin of ±0.01" in text
    assert "Not settled at the limit of 20 seeds: “wild”" in text
    assert "More seeds" not in text


def test_arms_that_score_exactly_alike_are_not_equivalent_but_flagged():
    scores = 0.8 + generator(0).normal(0, 0.002, 20)
    found, table = outcomes(settling(plain_arm("a", scores), plain_arm("b", scores)))
    assert (found["b"], table.loc["b", "flags"]) == (("unclear", "flags"), "identical")


def test_an_arm_that_is_equivalent_to_its_rival_is_not_bold():
    arms = noisy("a", 0.5), noisy("b", 0.8, 0.0005), noisy("c", 0.804, 0.0005)
    assert not outcomes(settling(*arms))[1]["best"].any()
    assert outcomes(settling(*arms, margin=0.001))[1]["best"]["c"]


def test_too_few_rows_stop_it_early_and_the_report_says_how_many_it_takes(tmp_path):
    def copies(rows):
        one = {"quora": TASKS["quora"]}
        arms = (
            make_arm(name, 0.8, seeds=7 if rows == 300 else 20, rows=rows, tasks=one)
            for name in "ab"
        )
        return settling(*arms, margin=0.03)

    found, table = outcomes(copies(300), "quora")
    assert found["b"] == ("unclear", "rows")
    needed = table.loc["b", "rows_needed"]
    write_reports(copies(300), tmp_path)
    assert f"takes about {needed:,} rows" in (tmp_path / "report.md").read_text()
    for metric in ("quora", "overall"):
        assert outcomes(copies(int(needed)), metric)[0]["b"] == ("equivalent", "settled")


def test_only_the_deciding_metric_can_be_equivalent():
    results = settling(*(make_arm(name, 0.7, seeds=9) for name in "ab"), margin=0.2)
    table = build_tables(results).ablation.query("arm == 'b'")
    assert list(table["verdict"]) == ["unclear"] * 3 + ["equivalent"]


@pytest.mark.parametrize("mean", [0.8, 0.9])
def test_an_arm_that_lost_a_replicate_is_neither_better_nor_equivalent(mean):
    arm = noisy("b", mean)
    first, *rest = arm.studies[0].replicates
    arm = with_study(arm, replicates=[replace(first, state="diverged"), *rest])
    assert outcomes(settling(noisy("a", 0.8), arm))[0]["b"] == ("unclear", "flags")


@given(most=st.integers(2, 300), other=st.integers(2, 300))
def test_a_look_does_not_depend_on_the_limit_and_the_last_is_at_the_limit(most, other):
    looks, seeds = Looks(min(4, most), most, 0.01), 0
    while seeds < (seeds := looks.after(seeds)):
        assert looks.share(seeds) == Looks(2, other, 0.01).share(seeds) > 0
        assert seeds in (*SETTLING, most)
    assert seeds == most


def test_looking_after_every_seed_keeps_the_error_rate():
    """That is what a user does who lowers the limit until a look gives a verdict."""
    draws, seeds = generator("looks").normal(size=(20_000, 60)), np.arange(2, 61)
    means = draws.cumsum(1)[:, 1:] / seeds
    variances = ((draws**2).cumsum(1)[:, 1:] - seeds * means**2) / (seeds - 1)
    is_beyond = {}
    for name, looks in {"settling": Looks(4, 60, 0.01), "usual": Looks(4, 12)}.items():
        levels = ALPHA * np.array([looks.share(count) for count in seeds])
        is_beyond[name] = means**2 * seeds / variances > t_squared(seeds - 1, levels)
    assert 0.04 < is_beyond["settling"].any(1).mean() < 0.053
    assert 0.04 < is_beyond["usual"][:, np.isin(seeds, USUAL_SEEDS)].any(1).mean() < 0.053
