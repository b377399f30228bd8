"""What the report says of appeals, widened ranges and settling is true of real sweeps."""

import re
import shlex
from dataclasses import replace

import pytest

from orchestrator.reports.stored import read_results
from orchestrator.reports.write import write_reports
from tests.orchestrator.verdicts.sweeps import plain_arm, replicate, said, sweep, with_study

KINDS = {"ablate": {"kind": ["bold", "careful"]}, "base": {"epochs": 1}, "pruner": "none"}


def pages(project):
    write_reports(read_results(project.sweep_folder), project.sweep_folder)
    return [(project.sweep_folder / name).read_text() for name in ("report.md", "table.md")]


@pytest.mark.slow
def test_a_missing_appeal_is_explained_and_the_advice_gives_the_verdict(project):
    project.write(**KINDS, search={"lr": {"loguniform": [5e-4, 2e-3]}}, trials=4)
    project.drive("appeal=false")
    page, caption = pages(project)
    assert "There is no verdict on “careful” yet." in page
    assert "without appeal: false" in page
    assert "--settle" not in page
    assert "Each row was tuned on validation data by TPE, for 4 trials." in caption

    searched = [trial for trial in project.drive() if trial.phase == "search"]
    page, caption = pages(project)
    assert re.search(r"“careful” \(\S+\) is better", page)
    assert f": 4 trials for careful; {len(searched) - 4} trials for bold (one that was" in caption
    assert f"| {len(searched) - 4} (appeal) |" in page
    assert not re.search(r"\bround|no-appeal|\*\*Note", page + caption)


@pytest.mark.slow
def test_a_widened_range_is_named_with_the_true_count_of_trials(project):
    search = {"lr": {"loguniform": [1e-3, 1e-2], "widen": True}}
    project.write(base={"epochs": 1}, search=search, trials=6, seeds=1)
    ran = sum(trial.phase == "search" for trial in project.drive())
    page, caption = pages(project)
    assert ran > 6
    assert "The range of lr was widened from [0.001, 0.01] to [0.001, 0." in page
    assert f"for {ran} trials." in caption


@pytest.mark.slow
def test_the_proposed_command_settles_and_earns_no_notice(project):
    project.write(ablate={"lr": [0.1, 0.1001]}, base={"epochs": 1})
    project.drive()
    proposed = shlex.split(re.search(r"run: (.*?) \(the number", pages(project)[0])[1])
    project.drive(settle=float(proposed[proposed.index("--settle") + 1]))
    page, _ = pages(project)
    assert re.search(r"Settled on accuracy, .* after \d+ seeds", page)
    assert not re.search(r"\*\*Note|\bround|--settle", page)


def test_runs_from_elsewhere_are_never_told_to_settle():
    results = sweep(plain_arm("a", [0.5, 0.6, 0.55]), plain_arm("b", [0.6, 0.5, 0.57]))
    assert "--settle" in said(results)
    text = said(replace(results, sources=["runs.csv"]))
    assert "More seeds would help" in text
    assert "--settle" not in text
    assert "hold at the settings that these runs tried" in text


def test_a_failed_scripts_last_line_is_in_the_warning(tmp_path):
    error = "exit status 1. Its output ended with:\n  Traceback\n  ValueError: too wide"
    trials = [replicate(0, {}, state="failed", error=error)]
    write_reports(sweep(with_study(plain_arm("a", []), replicates=trials)), tmp_path)
    assert "Its output ended with: ValueError: too wide)" in (tmp_path / "report.md").read_text()
