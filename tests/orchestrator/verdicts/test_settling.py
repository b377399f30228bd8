from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.ledger.rounds import RoundPlan
from orchestrator.reports.tables import build_tables
from orchestrator.reports.write import write_reports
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
    arms = [with_study(arm, rounds=len(arm.studies[0].replicates)) for arm in arms]
    return sweep(*arms, settle=RoundPlan.of(margin, max_rounds))


def outcomes(results, metric="overall"):
    table = build_tables(results).ablation.query("metric == @metric").set_index("arm")
    return {row.Index: (row.verdict, row.stopped) for row in table.iloc[1:].itertuples()}, table


def test_each_comparison_stops_for_its_own_reason():
    arms = noisy("a", 0.8), noisy("same", 0.8), noisy("up", 0.9), noisy("down", 0.7)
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
    assert "rounds ran out, after 20 rounds: “wild”" in text
    assert "More seeds" not in text


def test_later_rounds_do_not_change_a_decision():
    scores = [*(0.9 + generator(0).normal(0, 0.002, 4)), *[0.1] * 16]
    found, table = outcomes(settling(noisy("a", 0.8), plain_arm("b", scores)))
    assert (found["b"], table.loc["b", "rounds"]) == (("better", "settled"), 4)


def test_too_few_rows_stop_it_early_and_the_report_says_how_many_it_takes(tmp_path):
    def copies(rows):
        one = {"quora": TASKS["quora"]}
        arms = (make_arm(name, 0.8, seeds=20, rows=rows, tasks=one) for name in "ab")
        return settling(*arms, margin=0.03)

    found, table = outcomes(copies(300), "quora")
    assert found["b"] == ("unclear", "rows")
    assert table.loc["b", "rounds"] <= 9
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
def test_an_arm_that_lost_a_round_is_neither_better_nor_equivalent(mean):
    arm = noisy("b", mean)
    first, *rest = arm.studies[0].replicates
    arm = with_study(arm, replicates=[replace(first, state="diverged"), *rest])
    assert outcomes(settling(noisy("a", 0.8), arm))[0]["b"] == ("unclear", "flags")


@given(most=st.integers(2, 300), least=st.integers(0, 40))
def test_the_looks_share_the_whole_error_rate(most, least):
    plan = RoundPlan.of(0.01, most, least)
    shares = np.array([plan.share(look) for look in plan.looks])
    assert plan.looks[-1] == most
    assert (shares > 0).all()
    assert shares.sum() == pytest.approx(1)
