import pytest
from typer.testing import CliRunner

import orchestrator
from orchestrator.cli import app
from orchestrator.ledger.database import Ledger
from tests.orchestrator.repositories import BETTER, WORSE
from trainables.errors import InputError


def sweep(repository, versions, stored_code=False, **spec):
    """Return the number of new trials, and each arm's difference from the baseline."""
    before = len(repository.project.trials()) if repository.series.exists() else 0
    repository.write_spec(versions=versions, **{"seeds": 2} | spec)
    new = len(repository.project.drive(stored_code=stored_code)) - before
    table = orchestrator.load(repository.series).ablation
    return new, dict(zip(table.arm, table.delta.fillna(0).round(6), strict=True))


def layout(repository):
    with Ledger(repository.series) as ledger:
        return ledger.layout()


@pytest.mark.slow
def test_versions_are_found_by_their_contents_and_the_checkout_is_left_alone(repository):
    commit = repository.branch("gain", BETTER)
    repository.edit(WORSE)
    views = [("diff", "HEAD", "model.py"), ("diff", "--cached"), ("reflog",), ("worktree", "list")]
    state = [repository.git(*view) for view in views]
    assert sweep(repository, ["main", "gain", "."]) == (6, {"main": 0, "gain": 0.1, ".": -0.2})
    assert state == [repository.git(*view) for view in views]
    version = layout(repository).arms[1].version
    assert (version.commit, version.changes) == (commit, {"model.py": (1, 1)})
    assert "+SKILL, SALT, BEST_RATE = 0.6" in (repository.series / version.diff).read_text()

    repository.edit({"= 0.3": "= 0.4"})
    assert sweep(repository, ["main", "gain", "."], stored_code=True)[1]["."] == -0.2
    assert sweep(repository, ["main", "gain", "."]) == (2, {"main": 0, "gain": 0.1, ".": -0.1})
    repository.git("switch", "--quiet", "-c", "committed")
    repository.git("commit", "--quiet", "--message", "Lose a little", "model.py")
    repository.git("branch", "--move", "gain", "renamed")
    new, deltas = sweep(repository, ["main", "renamed", "committed"])
    assert (new, deltas) == (0, {"main": 0, "renamed": 0.1, "committed": -0.1})


@pytest.mark.slow
@pytest.mark.parametrize("asked", ["versions", "--stored-code"])
def test_plan_tries_the_code_that_the_sweep_would_run(repository, asked):
    if asked == "versions":
        repository.write_spec(versions=["main", "."])
    else:
        repository.write_spec(seeds=1)
        repository.project.drive()
    repository.edit({"= 0.5": "= 0.2"})
    flags = [asked] if asked == "--stored-code" else []
    said = CliRunner().invoke(app, ["plan", "toy.yaml", "--try", *flags]).stdout
    assert float(said.partition("val/accuracy: ")[2].split()[0]) == pytest.approx(0.5, abs=0.05)


@pytest.mark.slow
def test_an_arm_keeps_its_commit_and_says_that_the_branch_has_moved(repository):
    first = repository.branch("gain", BETTER)
    sweep(repository, ["main", "gain"])
    second = repository.branch("gain", {"= 0.6": "= 0.9"})
    assert sweep(repository, ["main", "gain"], seeds=3) == (2, {"main": 0, "gain": 0.1})
    [notice] = layout(repository).notices
    assert f'"gain" has moved to {second[:7]}. Its arm keeps {first[:7]}' in notice
    assert sweep(repository, ["main", "gain", second[:7]], seeds=3)[1][second[:7]] == 0.4


@pytest.mark.slow
def test_versions_combine_with_ablate_across_and_search(repository):
    repository.branch("gain", BETTER)
    spec = {"ablate": {"bonus": [0, 0.05]}, "across": {"size": [1, 2]}, "baseline": "gain"}
    _, deltas = sweep(repository, ["main", "gain"], search={"lr": {"choice": [0.01, 1]}}, **spec)
    assert deltas == {
        "main, bonus=0": -0.1,
        "main, bonus=0.05": -0.05,
        "gain, bonus=0": 0,
        "gain, bonus=0.05": 0.05,
    }
    assert [arm.group for arm in layout(repository).arms] == ["1"] * 4 + ["2"] * 4


def test_each_version_has_its_own_hooks(repository):
    hook = "def train_check(config, folder):\n    return config | {'bonus': 0.25}\n\ndef train("
    repository.branch("hooked", {"def train(": hook})
    assert sweep(repository, ["main", "hooked"], base={"lr": 0.01})[1]["hooked"] == 0.25


@pytest.mark.parametrize(
    ("versions", "message"),
    [
        (["main", "cheat"], r'"cheat" differs from "main" in score\.py'),
        (["main", "gone"], '"gone" is no branch'),
        (["main", "main"], "twice"),
        (["main", 1.10], "in quotes"),
        (["main", "broken"], 'in "broken".*SyntaxError'),
    ],
)
def test_bad_versions_are_refused(repository, versions, message):
    repository.branch("cheat", {"x - 0.01": "x + 0.2"}, "score.py")
    repository.branch("broken", {"def train": "def def"})
    repository.write_spec(versions=versions)
    with pytest.raises(InputError, match=message):
        repository.project.resolve()
