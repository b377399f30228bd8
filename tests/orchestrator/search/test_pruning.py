from hypothesis import given
from hypothesis import strategies as st

from orchestrator.ledger.records import TrialRecord
from orchestrator.search.pruning import Rungs, is_outranked
from orchestrator.search.trial_result import chosen_metrics
from orchestrator.spec.model import Objective

GOAL = Objective()


def rungs(reports):
    return list(map(Rungs("overall").add, reports))


def report(progress, stage="finetune", **more):
    return {"val/overall": 0.5, "stage": stage, "progress": progress} | more


def test_each_stage_has_its_own_rungs():
    reports = [report(0.5, "frozen"), report(1, "frozen"), *map(report, (0.125, 0.2, 0.5, 1))]
    assert rungs(reports) == ["frozen@0.5", None, "finetune@0.125", None, "finetune@0.5", None]


def test_a_rung_passed_in_warmup_is_not_made_up_later():
    reports = [report(0.125, prunable=False), report(0.2), report(0.25)]
    assert rungs(reports) == [None, None, "finetune@0.25"]


def test_reports_without_progress_are_ranked_at_powers_of_two():
    assert list(filter(None, rungs([{"val/overall": 0.5}] * 9))) == ["#2", "#4", "#8"]


def test_the_result_is_chosen_on_val_unless_one_is_final():
    updates = [{"val/overall": v, "heldout/overall": 1 - v} for v in (0.2, 0.7, 0.4)]
    assert chosen_metrics(updates, GOAL) == updates[1]
    assert chosen_metrics(updates, Objective(mode="min")) == updates[0]
    assert chosen_metrics([*updates, updates[2] | {"final": True}], GOAL) == updates[2]


def test_a_pruned_trial_is_not_credited_with_an_earlier_stage():
    updates = [report(1, "frozen") | {"val/overall": 0.9}, report(0.125)]
    assert chosen_metrics(updates, GOAL, pruned=True) == {"val/overall": 0.5}


@given(st.lists(st.integers(0, 4), min_size=1, max_size=12), st.sampled_from(["max", "min"]))
def test_at_most_half_are_cut_and_never_the_best(scores, mode):
    trials = [TrialRecord("s", "search", 0, 0, {}, rungs={"@0.5": score}) for score in scores]
    cut = [t.rungs["@0.5"] for t in trials if is_outranked(t, "@0.5", trials, mode)]
    assert len(cut) <= len(scores) / 2
    assert (max if mode == "max" else min)(scores) not in cut
