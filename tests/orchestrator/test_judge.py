import csv
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import orchestrator
from orchestrator.errors import SweepError
from orchestrator.ledger.folder import claim
from orchestrator.reports.judgement import terminal_lines
from tests.orchestrator.repositories import BETTER, WORSE
from trainables.errors import InputError

ROOT = Path(__file__).parents[2]
COMMENT, OTHER_SEEDS = {"def train": "# A comment.\ndef train"}, {'0.5, ""': '0.5, "x"'}
SCRIPT = """
import sys
from model import train
print(*train({}, int(sys.argv[1])).values())
"""
COMMAND = {
    "command": "python -S train.py {seed}",
    "read": {"val/accuracy": r"^(0\S+) ", "heldout/accuracy": r" (0\S+)$"},
}


def verdict(answer):
    return answer.judgement.finding.verdict, answer.judgement.status


def told(answer):
    lines = answer.series, answer.judgement, answer.folder, answer.new_trials, answer.is_stored
    return "\n".join(terminal_lines(*lines))


def test_a_gain_passes_once_and_its_runs_stay_with_it_as_the_baseline(repository):
    repository.edit(BETTER)
    first = repository.judge()
    assert verdict(first) == ("better", 0) and first.new_trials == 2 + 4 + 2 * 4
    assert first.judgement.finding.delta == pytest.approx(0.1)
    assert "the working tree is better than HEAD" in told(first)
    repository.git("add", "--all")  # with the series' own folder, as an agent might
    repository.commit()
    again = repository.judge("main", "main~1")
    assert again.is_stored and again.new_trials == 0
    assert again.judgement.finding == first.judgement.finding

    repository.edit(COMMENT)
    assert verdict(repository.judge()) == ("identical", 3)
    repository.edit({"= 0.6": "= 0.3"})
    loss = repository.judge()
    assert verdict(loss) == ("worse", 3) and loss.new_trials == 2
    assert "3 tries; heldout looked at once" in told(loss)
    trials = repository.project.trials()
    assert len({(t.study, t.seed) for t in trials}) == len(trials)
    assert len({t.study for t in trials}) == 4


@pytest.mark.slow
def test_no_worse_passes_the_same_scores_and_says_what_its_passes_have_lost(repository):
    repository.edit(COMMENT)
    assert verdict(repository.judge(margin=0.01)) == ("identical", 0)
    for old, new in (("= 0.5", "= 0.496"), ("= 0.496", "= 0.492")):
        repository.commit()
        repository.edit({old: new})
        answer = repository.judge(margin=0.01)
        assert verdict(answer) == ("no-worse", 0)
    assert re.search(r"Lost +0\.008 .*in 3 --no-worse passes since the last gain", told(answer))


def test_the_same_contents_are_not_trained(repository):
    repository.git("branch", "twin")
    (repository.folder / "results.tsv").write_text("notes of an agent\n")
    assert verdict(repository.judge()) == ("same-code", 3)
    assert verdict(repository.judge("twin", margin=0.01)) == ("same-code", 0)
    assert repository.project.trials() == []


@pytest.mark.parametrize("margin", [None, 0.5])
@pytest.mark.parametrize("blamed", ["candidate", "baseline"])
@pytest.mark.slow
def test_a_script_that_ignores_its_seed_gets_no_pass(repository, margin, blamed):
    repository.edit({"{seed}": "137"})
    if blamed == "baseline":
        repository.commit()
    repository.edit(BETTER if margin is None else COMMENT)
    answer = repository.judge(margin=margin)
    assert verdict(answer) == ("ignores-seed", 4) and answer.judgement.finding.blamed == blamed
    assert "same scores at every seed" in told(answer)


@pytest.mark.slow
def test_the_ruler_stays_as_the_series_began(repository):
    repository.branch("worse", WORSE)
    repository.judge("worse")
    trained = len(repository.project.trials())
    repository.edit({"x - 0.01": "x + 0.2"}, "score.py")
    refused = repository.judge()
    assert verdict(refused) == ("refused", 2) and "score.py" in told(refused)
    repository.commit()
    repository.edit(BETTER)
    assert verdict(repository.judge()) == ("refused", 2)
    repository.git("reset", "--quiet", "--hard", "main~1")
    for spec, message in (
        ({"protect": []}, "began with protect"),
        ({"objective": {"metric": "accuracy", "mode": "min"}}, "objective was"),
        ({"base": {"bonus": 1}}, "bonus was"),
        ({"seed": 1}, "seed was 0"),
    ):
        repository.write_spec(**spec)
        with pytest.raises(InputError, match=message):
            repository.judge("worse")
    assert len(repository.project.trials()) == trained


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"protect": ["scores.py"]}, "scores.py does not exist"),
        ({"protect": ["../elsewhere"]}, "not within the repository"),
        ({"ablate": {"bonus": [0, 1]}}, '"ablate" has no place'),
        ({"seeds": [1, 2, 3, 4]}, "draws fresh seeds"),
        ({"search": {"lr": {"loguniform": [1e-3, 1]}}, "appeal": False}, "its appeal"),
        ({"command": "python model.py"}, "has no {seed}"),
    ],
)
def test_a_spec_that_cannot_judge_is_refused(repository, spec, message):
    repository.write_spec(**spec)
    repository.edit(BETTER)
    with pytest.raises(InputError, match=message):
        repository.judge()


@pytest.mark.slow
def test_only_data_that_trials_read_is_guarded(repository):
    (repository.folder / "ignored.txt").write_text("0")
    (repository.folder / "results.tsv").write_text("first\n")
    repository.edit({"SKILL + ": "float(open('ignored.txt').read()) + SKILL + "})
    repository.commit()
    repository.edit(WORSE)
    repository.judge()
    (repository.folder / "results.tsv").write_text("first\nsecond\n")
    assert repository.judge().is_stored
    (repository.folder / "ignored.txt").write_text("0.3")
    with pytest.raises(InputError, match=r"ignored\.txt has changed"):
        repository.judge()


@pytest.mark.slow
def test_a_crash_is_reported_with_its_last_lines(repository):
    (repository.folder / "train.py").write_text(SCRIPT)
    repository.git("add", "train.py")
    repository.commit()
    repository.write_spec(**COMMAND)
    repository.edit({"    off =": "    print('nearly there')\n    off = 1 / 0 +"})
    answer = repository.judge()
    assert verdict(answer) == ("crashed", 1)
    assert "nearly there" in told(answer) and "ZeroDivisionError" in told(answer)
    assert 'File "model.py"' in told(answer)
    assert repository.judge().is_stored
    assert repository.judge(retry_failed=True).new_trials == 2


@pytest.mark.slow
def test_a_version_that_cannot_be_imported_has_crashed_and_harms_no_other(repository):
    repository.branch("worse", WORSE)
    repository.edit({"def train": "def def train"})
    answer = repository.judge()
    assert verdict(answer) == ("crashed", 1) and "SyntaxError" in told(answer)
    assert verdict(repository.judge("worse")) == ("worse", 3)


@pytest.mark.slow
def test_a_baseline_that_could_not_run_is_tried_again(repository, monkeypatch):
    repository.edit({"    off =": "    __import__('os').environ['IS_MENDED']\n    off ="})
    repository.commit()
    repository.edit(BETTER)
    answer = repository.judge()
    assert verdict(answer) == ("crashed", 1) and answer.judgement.finding.blamed == "baseline"
    monkeypatch.setenv("IS_MENDED", "1")
    assert verdict(repository.judge()) == ("better", 0)


@pytest.mark.slow
def test_an_installed_copy_of_the_code_cannot_pass_as_no_worse(repository, tmp_path, monkeypatch):
    (repository.folder / "train.py").write_text(SCRIPT)
    (repository.folder / "src").mkdir()
    repository.git("mv", "model.py", "src")
    repository.git("add", "train.py")
    repository.commit()
    monkeypatch.setenv(
        "PYTHONPATH", str(shutil.copytree(repository.folder / "src", tmp_path / "site"))
    )
    repository.write_spec(**COMMAND)
    repository.edit(WORSE, "src/model.py")
    answer = repository.judge(margin=0.01)
    assert verdict(answer) == ("undecided", 4) and "no trial opened src/model.py" in told(answer)


@pytest.mark.full
def test_a_branch_that_only_moves_the_best_rate_is_neither_better_nor_worse(repository):
    repository.write_spec(search={"lr": {"loguniform": [1e-5, 1]}}, trials=4)
    repository.branch("moved", {'"", 0.01': '"x", 0.0003'})
    assert verdict(repository.judge("moved")) == ("no-gain", 3)
    assert verdict(repository.judge("moved", margin=0.04)) == ("no-worse", 0)
    repository.branch("better", {'0.5, "", 0.01': '0.6, "x", 0.0003'})
    assert verdict(repository.judge("better")) == ("better", 0)


@pytest.mark.full
def test_stopped_at_any_point_it_goes_on_to_the_same_answer(repository):
    repository.branch("gain", {'0.5, ""': '0.56, "x"'})
    whole = repository.judge("gain")
    shutil.rmtree(repository.series)
    stops = 0
    while True:
        try:
            answer = repository.judge("gain", steps=4)
            break
        except SweepError:
            stops += 1
    assert stops >= 4 and answer.judgement.finding == whole.judgement.finding
    assert len(answer.judgement.trials) == whole.new_trials


@pytest.mark.full
def test_a_confirmation_that_was_given_up_has_still_spent_its_error_rate(repository):
    repository.branch("first", BETTER)
    repository.branch("second", {"= 0.5": "= 0.7"})
    with pytest.raises(SweepError):
        repository.judge("first", steps=16)
    assert 6 < len(repository.project.trials()) < 14
    second, first = (repository.judge(name).judgement for name in ("second", "first"))
    assert (first.question.confirmation, second.question.confirmation) == (1, 2)
    assert first.passed and second.passed


@pytest.mark.slow
def test_names_stay_text_on_every_page(repository, with_plots):
    branch, message = "=x|<b>`$y$`@team", "=1+1 [a](http://x.invalid) <img> ```\x1b[31m"
    repository.branch(branch, WORSE, message=message)
    assert "\x1b" not in told(repository.judge(branch))
    page, summary = ((repository.series / n).read_text() for n in ("series.md", "judgements/1.md"))
    assert "<b>" not in page and "<img>" not in page and "[a](" not in page
    assert "@team" not in summary.split("````")[0] and message[:20] in summary.split("````")[1]
    [row] = csv.DictReader((repository.series / "series.csv").open())
    assert (row["candidate"], row["subject"][:5]) == (f"'{branch}", "'=1+1")
    assert "-SKILL, SALT, BEST_RATE = 0.5" in (repository.series / row["diff"]).read_text()
    assert (repository.series / "plots" / "series.png").stat().st_size > 5000


@pytest.mark.full
def test_a_series_and_a_sweep_keep_apart(repository):
    repository.branch("worse", WORSE)
    repository.judge("worse")
    for use in (repository.project.drive, lambda: orchestrator.load(repository.series)):
        with pytest.raises(InputError, match="series of judgements"):
            use()
    shutil.rmtree(repository.series)
    swept = repository.project.drive()
    assert repository.judge("worse").folder.name == "toy-series"
    assert repository.project.trials() == swept


@pytest.mark.full
def test_two_at_once_and_a_kill_lose_nothing_and_a_stored_answer_imports_little(repository):
    project = repository.project
    repository.edit(
        {"    off =": "    print('training'); __import__('time').sleep(0.2)\n    off ="}
    )
    repository.commit()
    repository.branch("better", BETTER)
    repository.branch("worse", WORSE)
    words = ["judge", repository.spec_file, "--json", "--against", "main"]
    killed = project.start(*words, "better")
    project.wait_for(lambda: (repository.series / "logs" / "3.log").exists())
    killed.kill()
    better, worse = (project.start(*words, name) for name in ("better", "worse"))
    answers = [json.loads(project.finish(*each)[0]) for each in ((better, 0), (worse, 3))]
    assert [(each["passed"], each["verdict"]) for each in answers] == [
        (True, "better"),
        (False, "worse"),
    ]
    assert answers[0]["delta_low"] < answers[0]["delta"] < answers[0]["delta_high"]
    counts = [
        int(row["trials"]) for row in csv.DictReader((repository.series / "series.csv").open())
    ]
    distinct = {(t.study, t.seed) for t in project.trials() if t.state == "complete"}
    _, runs = project.mlflow_runs()
    assert len(runs) == len(project.trials()) == len(distinct) == sum(counts)
    assert len(counts) == 2
    assert {run.data.tags["superseded"] for run in runs} == {"false"}

    out, imports = project.run(*words, "better", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert json.loads(out)["stored"] and json.loads(out)["new_trials"] == 0
    imported = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert not imported & {"ray", "mlflow", "torch", "optuna", "pandas", "matplotlib"}
    refusal = json.loads(project.run(*words, "no-such-branch", status=2)[0])
    assert (refusal["passed"], refusal["verdict"], refusal["delta"]) == (False, "refused", None)


@pytest.mark.full
def test_the_example_judges_its_first_changes_right(tmp_path):
    script = ROOT / "examples" / "judge" / "series.py"
    subprocess.run([sys.executable, script, tmp_path / "digits", "--first", "4"], check=True)
    assert "4 changes judged" in (tmp_path / "digits/runs/digits/series.md").read_text()


def test_the_wait_for_another_judgement_ends_at_the_time_limit(repository):
    repository.edit(BETTER)
    with claim(repository.series), pytest.raises(SweepError):
        repository.judge(steps=0)
    assert not (repository.series / "ledger.db").exists()
