"""A user's git repository with a made-up model, whose true score is a number in its code."""

import json
import subprocess

import pytest

from orchestrator.execution.backend import SerialBackend
from orchestrator.judge.case import Case
from orchestrator.planning.resolution import Request
from orchestrator.sweep import RunOptions
from tests.projects import StopAfter

MODEL = """
import math, random
from score import scores

SKILL, SALT, BEST_RATE = 0.5, "", 0.01

def train(config, seed):
    luck = random.Random(f"{seed}{SALT}").gauss(0, 0.01)
    off = math.log10(config.get("lr", BEST_RATE) / BEST_RATE)
    return scores(SKILL + config.get("bonus", 0) + luck - 0.05 * off**2)
"""
SCORE = 'def scores(x):\n    return {"val/accuracy": x, "heldout/accuracy": x - 0.01}\n'
BETTER, WORSE = {"= 0.5": "= 0.6"}, {"= 0.5": "= 0.3"}


class Repository:
    def __init__(self, project):
        self.project, self.folder = project, project.folder
        self.spec_file, self.series = project.spec_file, project.sweep_folder
        (self.folder / "toys.py").unlink()
        (self.folder / "model.py").write_text(MODEL)
        (self.folder / "score.py").write_text(SCORE)
        (self.folder / ".gitignore").write_text("output-*\n__pycache__/\nignored*\n")
        self.write_spec()
        self.git("init", "--quiet", "--initial-branch=main")
        self.git("add", ".")
        self.commit("Begin")

    def write_spec(self, **spec):
        code = {} if "command" in spec else {"trainable": "model.py:train", "reuse": True}
        usual = {"objective": {"metric": "accuracy"}, "protect": ["score.py"]}
        self.spec_file.write_text(json.dumps(code | usual | spec))

    def git(self, *words):
        author = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        return subprocess.check_output(["git", *author, *words], cwd=self.folder, text=True).strip()

    def commit(self, message="Change"):
        self.git("commit", "--quiet", "--all", "--allow-empty", "--message", message)
        return self.git("rev-parse", "HEAD")

    def edit(self, edits, file="model.py"):
        text = (self.folder / file).read_text()
        for old, new in edits.items():
            assert old in text
            text = text.replace(old, new)
        (self.folder / file).write_text(text)

    def branch(self, name, edits, file="model.py", message="Change"):
        """Commit the edits to a branch, and go back to main."""
        self.git("switch", "--quiet", *([] if self.git("branch", "--list", name) else ["-c"]), name)
        self.edit(edits, file)
        self.git("commit", "--quiet", "--message", message, file)
        self.git("switch", "--quiet", "main")
        return self.git("rev-parse", name)

    def judge(self, change=".", against="HEAD", margin=None, steps=None, **options):
        """Judge on the serial back end. With `steps`, stop after so many replies of a worker."""
        case = Case.of(Request(self.spec_file, self.folder / "runs"), change, against, margin)
        how = RunOptions(stop=StopAfter(steps), **options)
        return case.stored_answer(how.retry_failed) or case.judge(how, SerialBackend())


class NoTracker:
    """For tests that are not about MLflow."""

    def __init__(self, *_):
        self.changed = self.close = lambda *_: None
        self.link = lambda ledger: ""


@pytest.fixture
def repository(project, monkeypatch):
    monkeypatch.setattr("orchestrator.judge.hearing.Tracker", NoTracker)
    return Repository(project)
