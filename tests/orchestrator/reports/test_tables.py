from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from orchestrator.reports.tables import build_tables
from orchestrator.verdicts.results import ArmResult, Predictions, StudyResult, TrialResult
from tests.orchestrator.verdicts.sweeps import (
    TASKS,
    grid_sweep,
    make_arm,
    make_examples,
    plain_arm,
    replicate,
    scored_replicate,
    sweep,
    with_study,
)

LOW, HIGH = [0.50, 0.52, 0.51], [0.70, 0.73, 0.71]


def ablation(*arms, **fields):
    return build_tables(sweep(*arms, **fields)).ablation.set_index(["arm", "metric"])


def flags(row):
    return set(row["flags"].split())


def test_the_csv_columns_are_those_of_the_contract():
    tables = build_tables(sweep(make_arm("a", 0.5, trials=2)))
    assert " ".join(tables.ablation.columns[:12]) == (
        "arm metric n_seeds mean low high delta delta_low delta_high p_holm verdict flags"
    )
    assert ", ".join(tables.trials.columns[:10]) == (
        "trial, arm, phase, seed, state, objective, seconds, error, frozen.lr, dropout"
    )
    assert "part" not in tables.trials


def test_verdicts_follow_the_truth():
    table = ablation(
        *(make_arm(n, s, seeds=5) for n, s in {"a": 0.6, "b": 0.8, "c": 0.4, "d": 0.6}.items())
    )
    overall = table.xs("overall", level="metric")
    assert list(overall["verdict"]) == ["baseline", "better", "worse", "unclear"]
    assert list(overall["best"]) == [False, True, False, False]
    assert set(table["noise"]) == {"seeds+examples"}
    assert set(table["flags"]) == {""}


def test_no_arm_is_best_while_another_is_as_good():
    table = ablation(plain_arm("a", LOW), plain_arm("b", HIGH), plain_arm("c", [0.71, 0.72, 0.712]))
    assert list(table["verdict"]) == ["baseline", "better", "better"]
    assert not table["best"].any()


def test_seed_intervals_are_labelled_and_holm_covers_the_arms():
    table = ablation(plain_arm("a", LOW), plain_arm("b", HIGH), plain_arm("c", LOW[::-1]))
    row = table.loc["b", "overall"]
    assert row["noise"] == "seeds"
    assert row["p_holm"] == pytest.approx(2 * stats.ttest_rel(HIGH, LOW).pvalue, rel=1e-6)


def test_lower_is_better_in_min_mode_and_for_a_loss():
    assert (
        ablation(plain_arm("a", LOW), plain_arm("b", HIGH), mode="min")["verdict"].iloc[1]
        == "worse"
    )
    keys = ("heldout/accuracy", "heldout/log_loss", "heldout/mystery")
    arms = [
        with_study(
            plain_arm(name, []),
            replicates=[replicate(n, dict.fromkeys(keys, s)) for n, s in enumerate(scores)],
        )
        for name, scores in (("a", LOW), ("b", HIGH))
    ]
    rows = ablation(*arms, metric="accuracy").loc["b"]
    assert list(rows["verdict"]) == ["better", "worse", "unclear"]
    assert flags(rows.loc["mystery"]) == {"no-direction"}


@pytest.mark.parametrize("key", ["val/accuracy", "accuracy"])
def test_without_heldout_scores_val_is_shown_and_flagged(key):
    row = ablation(plain_arm("a", LOW, key), metric="accuracy").loc["a", "accuracy"]
    assert row["mean"] == pytest.approx(0.51)
    assert flags(row) == {"no-heldout"}


def test_one_seed_gets_no_verdict():
    row = ablation(make_arm("a", 0.3, seeds=1), make_arm("b", 0.9, seeds=1)).loc["b", "overall"]
    assert row["delta"] > 0.3
    assert row[["low", "delta_low", "p_holm"]].isna().all()
    assert (row["verdict"], flags(row)) == ("unclear", {"one-seed"})


def test_arms_on_other_rows_get_no_difference():
    rows = ablation(make_arm("a", 0.3), make_arm("b", 0.9, rows=200)).loc["b"]
    assert rows["delta"].isna().all()
    assert set(rows["flags"]) == {"other-rows"}
    assert not rows["best"].any()


def test_overall_over_other_tasks_gets_no_difference():
    rows = ablation(make_arm("a", 0.3), make_arm("b", 0.9, tasks={"sst": TASKS["sst"]})).loc["b"]
    assert rows.loc["sst", "verdict"] == "better"
    assert flags(rows.loc["sts"]) == {"not-scored"}
    assert flags(rows.loc["overall"]) == {"other-rows"}


def constant_arm(name, task, scorer, classes):
    stored = Predictions(make_examples(task, scorer, classes, 300), np.ones(300))
    replicates = [scored_replicate(number, {task: stored}) for number in range(3)]
    return with_study(plain_arm(name, []), replicates=replicates)


@pytest.mark.parametrize("task", ["quora", "sts"])
def test_a_model_with_one_answer_is_flagged(task):
    assert set(ablation(constant_arm("a", task, *TASKS[task]))["flags"]) == {"collapsed"}


def test_a_collapsed_arm_never_wins():
    poor = make_arm("a", 0.1, tasks={"quora": TASKS["quora"]})
    row = ablation(poor, constant_arm("b", "quora", "accuracy", 2)).loc["b", "quora"]
    assert row["delta"] > 0.3
    assert row["p_holm"] < 0.05
    assert (row["verdict"], row["best"]) == ("unclear", False)


def test_a_good_model_of_a_rare_class_has_not_collapsed():
    labels = (np.arange(300) < 2).astype(float)
    stored = Predictions(replace(make_examples("t", "accuracy", 2, 300), labels=labels), labels)
    arm = with_study(plain_arm("a", []), replicates=[scored_replicate(0, {"t": stored})])
    assert "collapsed" not in flags(ablation(arm).loc["a", "t"])


@pytest.mark.parametrize("fact", ["untrained", "no_heldout", "shared_texts"])
def test_facts_of_the_data_become_flags(fact):
    assert set(ablation(make_arm("a", 0.6, facts={fact: 1}))["flags"]) == {fact.replace("_", "-")}


@pytest.mark.parametrize("state", ["diverged", "failed"])
def test_lost_replicates_are_named_and_the_rest_stay_paired(state):
    arm = plain_arm("b", [0.9, *HIGH])
    lost = replicate(0, {}, state=state, error="out of memory\nmore")
    arm = with_study(arm, replicates=[lost, *arm.studies[0].replicates[1:]])
    tables = build_tables(sweep(plain_arm("a", [0.0, *LOW]), arm))
    row = tables.ablation.iloc[1]
    assert (row["n_seeds"], row["flags"], row["best"]) == (3, state, False)
    assert row["delta"] == pytest.approx(np.mean(HIGH) - np.mean(LOW))
    assert list(tables.warnings["detail"]) == ["1 of 4 replicates (out of memory … more)"]


def test_an_unfinished_search_is_flagged_with_its_budget():
    searching = with_study(make_arm("b", 0.5, trials=4, seeds=0), budget=12, winner=None)
    tables = build_tables(sweep(make_arm("a", 0.5, trials=12), searching))
    assert flags(tables.ablation.iloc[-1]) == {"no-result", "unfinished"}
    assert "4 of 12 search trials" in set(tables.warnings["detail"])


def test_a_seed_that_changes_nothing_is_flagged():
    table = ablation(plain_arm("a", [0.5] * 3), plain_arm("b", [0.6] * 3))
    assert list(table["flags"]) == ["no-spread"] * 2
    row = table.loc["b", "overall"]
    assert (row["verdict"], row["best"], np.isnan(row["p_holm"])) == ("unclear", False, True)


def test_one_more_right_answer_at_every_seed_is_not_taken_for_certainty():
    scores = np.array([0.80, 0.81, 0.83])
    for gain, verdict in ((0.01, "unclear"), (0.1, "better")):
        row = ablation(plain_arm("a", scores), plain_arm("b", scores + gain)).loc["b", "overall"]
        assert (row["verdict"], row["delta_high"] > gain + 0.005) == (verdict, True)


@pytest.mark.parametrize(("scale", "high"), [(1, 1), (100, 100)])
def test_an_interval_stays_within_the_known_range_of_its_metric(scale, high):
    arm = plain_arm("a", np.array([0.55, 0.8, 0.9]) * scale, "heldout/accuracy")
    row = ablation(arm, metric="accuracy").iloc[0]
    assert (row["high"], row["low"] / scale) == (high, pytest.approx(0.302, abs=1e-3))


def test_an_arm_that_lost_replicates_can_lose_but_not_win():
    def verdict(scores):
        arm = plain_arm("b", scores)
        lost = replicate(3, {}, state="diverged")
        arm = with_study(arm, replicates=[*arm.studies[0].replicates, lost])
        return ablation(plain_arm("a", [0.60, 0.62, 0.60, 0.61]), arm).loc["b", "overall"][
            "verdict"
        ]

    assert (verdict(HIGH), verdict(LOW)) == ("unclear", "worse")


def test_predictions_that_do_not_give_the_score_are_not_used():
    arm = make_arm("a", 0.6)
    in_percent = [
        replace(trial, metrics={key: 100 * value for key, value in trial.metrics.items()})
        for trial in arm.studies[0].replicates
    ]
    table = ablation(with_study(arm, replicates=in_percent))
    assert set(table["flags"]) == {"mismatch"}
    assert set(table["noise"]) == {"seeds"}


def one_model_per_task(name, skill):
    studies = [
        replace(make_arm(name, skill, tasks={task: about}).studies[0], id=task, part=task)
        for task, about in TASKS.items()
    ]
    return ArmResult(name, {}, {}, studies)


def test_one_model_per_task_gives_the_table_of_the_same_predictions_from_one_model():
    apart = ablation(make_arm("a", 0.5), one_model_per_task("b", 0.7))
    together = ablation(make_arm("a", 0.5), make_arm("b", 0.7))
    numbers = ["n_seeds", "mean", "low", "high", "delta_low", "p_holm"]
    np.testing.assert_allclose(apart[numbers], together[numbers])


def test_overall_waits_for_every_task_model():
    arm = one_model_per_task("a", 0.7)
    arm = replace(arm, studies=[*arm.studies[:2], replace(arm.studies[2], replicates=())])
    tables = build_tables(sweep(arm))
    assert dict(tables.ablation[["metric", "n_seeds"]].to_numpy()) == {
        "sst": 3,
        "quora": 3,
        "overall": 0,
    }
    assert set(tables.trials["part"]) == {"sst", "quora"}


def test_arms_that_share_a_study_list_its_trials_once():
    arm = plain_arm("a", LOW)
    tables = build_tables(sweep(arm, replace(arm, name="twin")))
    assert list(tables.ablation["flags"]) == ["", "duplicate"]
    assert list(tables.trials["arm"]) == ["a"] * 3
    assert tables.cost["trials"].sum() == 3


def test_superseded_trials_are_listed_but_not_counted():
    arm = with_study(plain_arm("a", LOW), superseded=[replicate(0, {"heldout/overall": 9.0})])
    tables = build_tables(sweep(arm))
    assert list(tables.trials["superseded"]) == [False, False, False, True]
    assert tables.ablation["mean"].item() == pytest.approx(0.51)


def test_settings_and_metrics_named_like_a_column_are_prefixed():
    params = {"seed": 5, "features": ["u", "v"], "part": None}
    trial = TrialResult("t", "search", 0, 1, "complete", 0.5, 2.0, "", params, {"seconds": 9.0})
    arm = ArmResult("a", {}, {}, [StudyResult("s", "", {}, 1, params, [trial], [replicate(0, {})])])
    row = build_tables(sweep(arm)).trials.iloc[0]
    assert (row["seed"], row["setting.seed"], row["seconds"], row["metric.seconds"]) == (1, 5, 2, 9)
    assert (row["features"], row["setting.part"]) == ('["u", "v"]', "null")


def test_the_trivial_predictor_answers_the_commonest_class_of_train():
    trivial = build_tables(sweep(make_arm("a", 0.6, facts={"trivial": 1}))).metrics["trivial"]
    sst, quora = (np.mean(make_examples(t, *TASKS[t], 300).labels == 1) for t in ("sst", "quora"))
    assert list(trivial) == pytest.approx([sst, quora, 0, (sst + quora + 0.5) / 3])


def test_recall_is_per_class_and_averaged_over_seeds():
    arm = make_arm("a", 0.6, tasks={"intent": ("macro_f1", 3)})
    stored = [trial.predictions["intent"] for trial in arm.studies[0].replicates]
    labels = stored[0].examples.labels
    expected = [np.mean([entry.values[labels == c] == c for entry in stored]) for c in range(3)]
    recall = build_tables(sweep(arm)).recall
    assert list(recall["label"]) == ["class 0", "class 1", "class 2"]
    assert list(recall["recall"]) == pytest.approx(expected)
    assert (recall["low"] < recall["recall"]).all()


def test_a_grid_gives_its_main_effects_and_interaction():
    values = {"x": [0, 1], "y": [0, 1], "fixed": ["only"]}
    grid = grid_sweep(values, lambda x, y, _: 0.3 + 0.2 * x + 0.3 * x * y, seeds=5, rows=1000)
    tables = build_tables(grid)
    effects = tables.effects.query("metric == 'sst'")
    assert list(effects["change"]) == ["x=1", "y=1", "x=1, y=1"]
    none, y, x, both = tables.ablation.query("metric == 'sst'")["mean"]
    expected = [(x + both - none - y) / 2, (y + both - none - x) / 2, both - x - y + none]
    assert list(effects["effect"]) == pytest.approx(expected)
    assert expected == pytest.approx([0.35, 0.15, 0.3], abs=0.05)
    assert effects["clear"].all()
    assert build_tables(replace(grid, arms=grid.arms[:3])).effects.empty


def ran_with(arm, *precisions, **settings):
    trials = zip(arm.studies[0].replicates, precisions, strict=True)
    replicates = [replace(trial, notes={"precision": precision}) for trial, precision in trials]
    return replace(with_study(arm, replicates=replicates), settings=settings)


def test_trials_that_ran_with_different_precisions_are_flagged_unless_that_is_the_ablation():
    table = ablation(
        ran_with(plain_arm("a", [0.5, 0.6]), "fp32", "fp32"),
        ran_with(plain_arm("resumed", [0.5, 0.7]), "fp32", "bf16"),
        ran_with(plain_arm("added later", [0.5, 0.8]), "bf16", "bf16"),
        ran_with(plain_arm("asked for", [0.5, 0.9]), "bf16", "bf16", precision="bf16"),
    )
    assert list(table["flags"]) == ["", "mixed-hardware", "mixed-hardware", ""]
