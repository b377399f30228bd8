"""What every procedure must do, and then what each does of its own. All through the real driver."""

import json
import shutil
from dataclasses import replace

import pytest

import orchestrator
from orchestrator import InputError, SweepError
from orchestrator.cli.plan import plan
from orchestrator.cli.status import status
from orchestrator.ledger.database import Ledger
from orchestrator.planning.progress import looks_of
from orchestrator.reports.stored import read_results
from orchestrator.search.procedures import procedure_for
from orchestrator.verdicts.ablation import conclude
from tests.orchestrator.search.memory import Lab, drive, spec_of

ARMS = {"bold": {}, "twin": {"kind": "bold"}, "careful": {"kind": "careful"}}
KINDS = {"ablate": {"kind": ["bold", "careful"]}}
SEARCH = {"search": {"lr": {"choice": [0.1, 1e-3, 1.0]}}}
RANGE = {"search": {"lr": {"loguniform": [1e-4, 1]}}, "trials": 3, "appeal": 1.25}
ONE_EPOCH = {"epochs": 1, "journal": None}
SETTLE = {"settle": {"margin": 0.015}}
every_procedure = pytest.mark.parametrize("procedure", [{}, SETTLE], ids=["usual", "settling"])


def table(project):
    return orchestrator.load(project.sweep_folder).ablation.set_index("arm")


def scores(results):
    return conclude(results).scores["accuracy"]


def verdicts(results):
    return [score.verdict for score in scores(results)[1:]]


def lengths(results):
    return [arm.studies[0].length for arm in results.arms]


def seeds(results):
    return [len(arm.studies[0].replicates) for arm in results.arms]


@every_procedure
def test_the_loser_appeals_unpruned_and_the_winner_does_not(procedure):
    results = drive(spec_of(0, 0.04, **procedure))
    assert (verdicts(results), lengths(results)) == (["better"], [36, 12])
    states = [trial.state for trial in results.arms[0].studies[0].search]
    assert "pruned" in states[:12]
    assert set(states[12:]) == {"complete"}


@every_procedure
def test_an_appeal_ends_early_where_the_gap_is_far_beyond_what_tuning_moved(procedure):
    results = drive(spec_of(0, -0.3, **procedure))
    assert (verdicts(results), lengths(results)) == (["worse"], [12, 20])


@every_procedure
def test_an_appeal_overturns_a_gap_that_only_poor_tuning_made(procedure):
    spec = spec_of(0, 0, trials=1, **procedure)
    spec["arms"]["a"]["search"] = {"x0": {"uniform": [0, 1], "start": 0.01}}
    results = drive(spec)
    assert lengths(results)[0] >= 36
    assert verdicts(results)[0] in ("unclear", "equivalent")


@every_procedure
def test_a_space_that_was_searched_whole_gets_no_appeal(procedure):
    results = drive(spec_of(0, 0.05, search={"x0": {"choice": [0.3, 0.5, 0.7]}}, **procedure))
    assert (verdicts(results), lengths(results)) == (["better"], [3, 3])


@every_procedure
def test_an_appeal_tries_the_rest_of_a_small_space_and_no_more(procedure):
    search = {"x0": {"uniform": [0, 1], "step": 0.125}}
    results = drive(spec_of(0, 0.05, search=search, trials=5, **procedure))
    assert (verdicts(results), lengths(results)) == (["better"], [9, 5])
    assert len({trial.params["x0"] for trial in results.arms[0].studies[0].search}) == 9


@every_procedure
def test_at_its_end_a_procedure_wants_nothing_and_no_verdict_waits(procedure):
    lab = Lab(spec_of(0, 0.012, 0.05, -0.03, **procedure))
    results, layout = lab.run(), lab.ledger.layout()
    concluded = (own := procedure_for(looks_of(layout))).conclude(results)
    assert (own.wanted(concluded), concluded.appeals, layout.is_concluded) == ([], {}, True)
    assert [score.arm for score in concluded.scores["accuracy"] if score.best] == ["c"]
    assert min(length for at, length in enumerate(lengths(results)) if at != 2) > 12


@every_procedure
@pytest.mark.slow
def test_stopping_at_any_point_changes_no_decision_and_reruns_nothing(project, procedure):
    project.write(base=ONE_EPOCH, seeds=None, **KINDS, **RANGE, **procedure)
    count, whole = len(project.drive()), table(project)
    assert list(whole.verdict) == ["baseline", "better"]
    shutil.rmtree(project.sweep_folder)
    while True:
        try:
            project.drive(steps=7)
            break
        except SweepError:
            pass
    assert table(project).equals(whole)
    assert len(project.drive()) == count


@every_procedure
def test_all_trials_of_a_step_can_run_at_once(procedure):
    driver = Lab(spec_of(0, 0, 0, search={}, **procedure)).driver()
    assert driver.outlook() == (12, 12)
    assert [bool(driver.next_work()) for _ in range(13)] == [True] * 12 + [False]


def test_arms_that_are_plainly_close_get_neither_an_appeal_nor_more_seeds():
    results = drive(spec_of(0, 0))
    assert (verdicts(results), lengths(results), seeds(results)) == (["unclear"], [12, 12], [4, 4])


def test_seeds_are_added_to_all_arms_while_a_verdict_is_in_reach_unless_the_spec_gives_them():
    spec = spec_of(0, 0.009, 0.1, search={})
    results = drive(spec)
    assert len(set(seeds(results))) == 1
    assert seeds(results)[0] in (7, 12)
    base, arm, _ = scores(results)
    assert arm.delta == pytest.approx(arm.mean - base.mean)
    assert seeds(drive(spec | {"seeds": 3})) == [3, 3, 3]


def test_without_an_appeal_a_tuned_arm_keeps_its_interval_and_gets_no_verdict_against_it():
    results = drive(spec_of(0, 0.1, appeal=False))
    _, arm = scores(results)
    assert (arm.verdict, list(arm.flags), arm.best) == ("unclear", ["no-appeal"], False)
    assert (lengths(results), arm.delta_low > 0.05) == ([12, 12], True)
    assert verdicts(replace(results, sources=["elsewhere"])) == ["better"]


def test_an_arm_with_nothing_to_tune_can_lose_without_an_appeal():
    spec = spec_of(0, 0.1, appeal=False)
    spec["arms"]["a"]["search"] = {}
    assert verdicts(drive(spec)) == ["better"]


def test_an_effect_of_a_grid_waits_for_the_appeals_of_the_arms_behind():
    spec = spec_of(arms={}, ablate={"gain": [0, 0.1], "draw": [0, 1]})
    for appeal, is_clear in ((False, False), (3, True)):
        effects = conclude(results := drive(spec | {"appeal": appeal})).effects
        assert [effect.clear for effect in effects] == [is_clear, False, False]
    assert min(lengths(results)[:2]) > 12


def test_each_group_appeals_for_itself():
    spec = spec_of(arms={}, ablate={"gain": [0, 0.05]}, across={"draw": [0, 1]})
    results = drive(spec)
    assert [verdicts(group) for group in results.groups()] == [["better"], ["better"]]
    assert [length > 12 for length in lengths(results)] == [True, False, True, False]


def test_settling_goes_on_only_for_open_comparisons_and_equivalence_takes_both_appeals():
    results = drive(spec_of(0, 0, 0.06, **SETTLE))
    assert verdicts(results) == ["equivalent", "better"]
    assert min(lengths(results)[:2]) >= 36
    assert seeds(results)[0] == seeds(results)[1] > seeds(results)[2] == 4
    assert [score.rounds for score in scores(results)] == seeds(results)


def test_settling_lengthens_a_search_whose_luck_is_the_limit():
    results = drive(spec_of(0, 0, world="4 keys", appeal=1.1, seed=2, settle={"margin": 0.01}))
    assert max(lengths(results)) > results.arms[0].studies[0].appeal


@pytest.mark.slow
def test_settling_carries_a_finished_sweep_on_and_dropping_it_shows_the_earlier_table(project):
    project.write(arms=ARMS, base=ONE_EPOCH, seeds=None, **SEARCH)
    before, earlier = project.drive(), table(project)
    assert len(after := project.drive(settle=0.007)) > len(before)
    assert list(table(project).verdict) == ["baseline", "equivalent", "better"]
    assert not orchestrator.load(project.sweep_folder).trials.superseded.any()
    assert len(project.drive()) == len(after)
    assert table(project).equals(earlier)


def test_status_shows_the_last_look(project, capsys):
    project.write(arms=ARMS, base=ONE_EPOCH, settle={"margin": 1e-4, "max_rounds": 6})
    project.drive()
    assert list(table(project).stopped[1:]) == ["budget", "settled"]
    status(project.sweep_folder)
    assert "careful: better after 4 seeds" in capsys.readouterr().out
    status(project.sweep_folder, as_json=True)
    found = json.loads(capsys.readouterr().out)
    assert (found["state"], found["trials"]["done"]) == ("finished", 16)
    assert found["looks"]["twin"]["high"] == table(project).delta_high["twin"]


def test_without_a_search_earlier_seeds_count(project):
    project.write(base=ONE_EPOCH, seeds=5, **KINDS)
    assert len(project.drive()) == len(project.drive(settle=0.01)) == 10
    assert list(table(project).rounds) == [5, 5]


def test_more_trials_after_a_table_are_disclosed(project):
    project.write(base=ONE_EPOCH, trials=1, seeds=1, **SEARCH)
    project.drive()
    project.drive("trials=2")
    assert read_results(project.sweep_folder).earlier_trials == [1]


def test_an_appeal_that_was_left_out_runs_when_it_is_asked_for(project):
    project.write(base=ONE_EPOCH, **KINDS, **RANGE)
    before = project.drive("appeal=false")
    assert table(project).loc["careful", "verdict"] == "unclear"
    assert project.drive()[: len(before)] == before
    assert table(project).loc["careful", "verdict"] == "better"
    with Ledger(project.sweep_folder) as ledger:
        assert ledger.layout().is_concluded


def test_a_sweep_that_is_stopped_in_an_appeal_keeps_its_table_but_has_no_verdict(project):
    project.write(base=ONE_EPOCH, **KINDS, **RANGE)
    project.drive("appeal=false")
    before = table(project)
    with pytest.raises(SweepError):
        project.drive(steps=4)
    assert list(table(project)["mean"]) == list(before["mean"])
    assert "unfinished" in table(project).loc["bold", "flags"]
    assert table(project).loc["careful", "verdict"] == "unclear"


@pytest.mark.slow
def test_plan_gives_the_least_and_the_most_and_times_finished_trials(project, capsys):
    project.write(base=ONE_EPOCH, seeds=None, **KINDS, **RANGE)
    plan(project.spec_file)
    out = capsys.readouterr().out
    assert "3 search trials (15 on appeal), 4 to 12 seeds" in out
    assert ("Trials: 14 to 102" in out, "Time: unknown" in out) == (True, True)
    assert 14 <= len(project.drive()) <= 102
    capsys.readouterr()
    plan(project.spec_file, overrides=["trials=9"], as_json=True)
    found = json.loads(capsys.readouterr().out)
    assert 0 < found["seconds"]["least"] <= found["seconds"]["most"]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"arms": ARMS, "settle": {"margin": 0}}, "settle.margin.* above 0"),
        ({"arms": ARMS, "settle": {"max_rounds": 9}}, 'settle.margin" is missing'),
        ({"arms": ARMS, "settle": {"margin": 1, "max_round": 9}}, 'Did you mean "max_rounds"'),
        ({"settle": {"margin": 0.01}}, "nothing to settle with one arm"),
        (KINDS | RANGE | SETTLE | {"appeal": False}, "without appeals"),
        (KINDS | {"appeal": 5}, "appeal has no effect"),
        (KINDS | RANGE | {"appeal": 1}, "be false, or above 1"),
        ({"budget": "soon"}, "not a length of time"),
        ({"search": {"lr": {"choice": [1, 2], "widen": True}}}, "widen"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused(project, spec, message):
    project.write(**spec)
    with pytest.raises(InputError, match=message):
        project.resolve()


@pytest.mark.slow
def test_a_command_is_settled_on_the_cluster_through_a_kill(project):
    line = '{"val/accuracy": 0.%d, "heldout/accuracy": 0.%d%d}'
    (project.folder / "train.sh").write_text(f"printf '{line}\\n' $1 $1 $(($2 * $1 % 89 + 10))")
    spec = {"command": "sh train.sh {skill} {seed}", "objective": {"metric": "accuracy"}}
    project.spec_file.write_text(json.dumps(spec | {"ablate": {"skill": [50, 80, 51]}, "seeds": 2}))
    command = ("sweep", "toy.yaml", "--settle", "0.05")
    process = project.start(*command)
    project.wait_for(lambda: (project.sweep_folder / "manifest.json").exists() and project.trials())
    process.kill()
    process.wait()
    out, _ = project.run(*command)
    assert list(project.table("ablation").verdict) == ["baseline", "better", "equivalent"]
    assert "Settled on accuracy, with a margin of ±0.05" in out
    assert "--settle 0.05" in "".join(
        page.read_text() for page in project.sweep_folder.glob("*.md")
    )
