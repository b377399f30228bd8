"""Each answer of docs/how-to.md, on the sample, with a toy model and a toy budget."""

import re
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from orchestrator.cli import app

PAGE = (Path(__file__).parents[1] / "docs" / "how-to.md").read_text(encoding="utf-8")
ANSWERS = dict(re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", PAGE, re.MULTILINE))
# The file that each answer points to, and what it holds.
OUTCOMES = {
    "Leave one component out": ("runs/components-sample/table.md", "| ✓ | ✗ |"),
    "Ask on several data sets": ("runs/tasks-sample/report.md", " of 2 groups"),
    "Show that a change is no worse": ("runs/shorter-sample/report.md", "A larger margin"),
    "Draw a curve over training size": ("runs/sizes-sample/report.md", "(plots/across.png)"),
    "Get more evidence on one row": ("runs/max-sample/report.md", "at the limit of 4 seeds"),
    "Use runs that I already have": (
        "compared/report.md",
        "in 1 of 2 groups (“reviews”), worse in 0 and unclear in 1 (“tweets”)",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("question", ANSWERS)
def test_the_answer_works(question, tmp_path, tiny_bert, monkeypatch, serial):
    monkeypatch.chdir(tmp_path)
    if "plots/" in OUTCOMES[question][1]:
        monkeypatch.delenv("ORCHESTRATE_NO_PLOTS")
    blocks = dict(re.findall(r"^```(\w+)\n(.*?)^```", ANSWERS[question], re.DOTALL | re.MULTILINE))
    if spec := blocks.get("yaml"):
        Path(spec.split()[1]).write_text(spec)
    Path("results.csv").write_text(blocks.get("csv", ""))
    for _, *words in map(shlex.split, blocks["sh"].splitlines()):
        budget = ["trials=1", "seeds=2", "appeal=false"]
        if "--settle" in words:
            budget = ["trials=3", "settle.max_rounds=4", "appeal=1.1"]
        if "shorter.yaml" in words:  # enough steps for the toy model to learn
            budget += ["base.frozen.batch_size=4"]
        toy_size = [f"--set={each}" for each in (f"base.model={tiny_bert}", *budget)]
        words += ["--sample", *toy_size] if words[0] == "sweep" else []
        result = CliRunner().invoke(app, words, catch_exceptions=False)
        assert result.exit_code == 0, result.output
    file, text = OUTCOMES[question]
    assert text in Path(file).read_text(encoding="utf-8")
