"""A score that is added to `read` afterwards comes from what the trials left, without training."""

import json

import pytest

import orchestrator
from orchestrator.ledger.database import Ledger
from trainables.errors import InputError

SCRIPT = """
for pair in "0.5 1" "0.8 2" "0.6 3"; do
    set -- $pair "$3"
    echo "epoch $2 val $1"; echo "test 0.$2"; echo "f1 0.9$2"
    echo "{\\"epoch\\": $2, \\"auc\\": 0.7$2}" >> "$3/log.jsonl"
done
"""
VAL = {"val/score": r"val (\S+)"}
MORE = {"heldout/score": r"test (\S+)", "val/f1": r"f1 (\S+)", "val/auc": {"logged": "auc"}}


def run(sweep, read):
    return sweep(files={"run.sh": SCRIPT}, command="sh run.sh - - {out}", read=read, seeds=2)


def test_a_finished_sweep_gets_a_column_without_training(sweep, project):
    before = run(sweep, VAL)
    after = run(sweep, VAL | MORE)
    assert [trial.seconds for trial in after] == [trial.seconds for trial in before]
    added = {"heldout/score": 0.2, "val/f1": 0.92, "val/auc": 0.72}
    assert after[0].metrics == before[0].metrics | added
    assert orchestrator.load(project.sweep_folder).ablation["mean"][0] == pytest.approx(0.2)
    changed = run(sweep, VAL | {"heldout/score": r"f1 (\S+)"})
    assert changed[1].metrics == before[1].metrics | {"heldout/score": 0.92}


@pytest.mark.slow
def test_a_score_that_was_never_given_or_a_new_objective_is_refused(sweep, project):
    before = run(sweep, VAL)
    with pytest.raises(InputError, match=r"toy.yaml:\d+: val/f1 cannot be added.*never matched"):
        run(sweep, VAL | {"val/f1": r"F1 (\S+)"})
    with pytest.raises(InputError, match="cannot be compared"):
        run(sweep, {"val/score": r"f1 (\S+)"})
    assert project.trials() == before


@pytest.mark.slow
def test_trials_that_failed_on_a_pattern_run_again_when_it_is_mended(sweep):
    assert {t.state for t in run(sweep, VAL | {"heldout/score": r"tst (\S+)"})} == {"failed"}
    assert [trial.metrics["heldout/score"] for trial in run(sweep, VAL | MORE)] == [0.2, 0.2]


@pytest.mark.slow
def test_an_older_sweep_whose_identity_holds_every_pattern_goes_on(sweep, project):
    read = VAL | {"val/f1": MORE["val/f1"]}
    before = run(sweep, read)
    with Ledger(project.sweep_folder, write=True) as ledger:
        [(study, identity)] = ledger.fact("identities").items()
        identity["trainable"] = f"sh run.sh - - '{{out}}' {json.dumps(read, sort_keys=True)}"
        ledger.set_facts(identities={study: identity}, read={})
    after = run(sweep, VAL | MORE)
    assert [(t.seconds, t.metrics["heldout/score"]) for t in after] == [
        (t.seconds, 0.2) for t in before
    ]
