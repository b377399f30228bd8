from orchestrator.reports.plots.replicates import curves_of
from orchestrator.verdicts.results import StudyResult
from tests.orchestrator.verdicts.sweeps import replicate


def curves(*by_seed):
    trials = [
        replicate(seed, {}, curve=[{"stage": s, "progress": p, "val/x": v} for s, p, v in reports])
        for seed, reports in enumerate(by_seed)
    ]
    return curves_of(StudyResult("s", "", {}, 0, {}, (), trials), ["val/x"], by_progress=True)


def test_a_final_report_of_the_chosen_epoch_does_not_hide_the_last_one():
    assert curves([("a", 0.5, 9), ("a", 1, 7), ("a", 1, 9)]) == {"a": {0.5: [9], 1: [7]}}


def test_a_curve_keeps_stages_apart_and_ends_where_a_seed_stopped():
    found = curves([("a", 1, 1), ("b", 0.5, 2), ("b", 1, 3)], [("a", 1, 4), ("b", 0.5, 5)])
    assert found == {"a": {1: [1, 4]}, "b": {0.5: [2, 5]}}
