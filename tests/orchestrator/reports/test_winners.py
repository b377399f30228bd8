"""The winning settings, on the page, in the terminal, in winners.yaml and in JSON."""

import json
from dataclasses import replace

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML
from typer.testing import CliRunner

from orchestrator.cli import app
from orchestrator.errors import SweepError
from orchestrator.reports.winners import winners_yaml
from tests.orchestrator.verdicts.sweeps import grouped, plain_arm, sweep, with_study

SPEC = {"ablate": {"kind": ["bold", "careful"]}, "search": {"lr": {"loguniform": [1e-4, 1]}}}
TRICKY = st.sampled_from(["no", "on", "1e-3", "null", "1:30", "0o17", "017", 1e-05, 1e22])


def report(project, *flags):
    words = ["report", str(project.sweep_folder), *flags]
    return CliRunner().invoke(app, words, catch_exceptions=False).stdout


@given(TRICKY | st.floats(allow_nan=False) | st.integers() | st.text("aé :#\n'\"-"))
def test_winners_yaml_gives_any_value_back_exactly(value):
    text = winners_yaml(sweep(with_study(plain_arm("4", [0.5]), winner={"a.b": value})))
    assert yaml.safe_load(text) == YAML(typ="safe", pure=True).load(text)
    assert yaml.safe_load(text) == {"4": {"a": {"b": value}}}


def test_winners_yaml_is_nested_by_group_arm_and_part():
    arm = plain_arm("a", [0.5])
    studies = [replace(arm.studies[0], part=part, winner={"lr": part}) for part in "xy"]
    results = grouped({"g": [replace(arm, studies=studies), with_study(arm, winner=None)]}, True)
    assert yaml.safe_load(winners_yaml(results)) == {
        "g": {"a": {"x": {"lr": "x"}, "y": {"lr": "y"}}}
    }


@pytest.mark.slow
def test_every_output_has_the_settings_that_the_replicates_ran_with(project):
    project.write(**SPEC, trials=3, seeds=2, appeal=False)
    ran = {t.study: t.params["lr"] for t in project.drive() if t.phase == "replicate"}
    printed, found = report(project), json.loads(report(project, "--json"))
    configs = yaml.safe_load((project.sweep_folder / "winners.yaml").read_text())
    assert sorted(config["lr"] for config in configs.values()) == sorted(ran.values())
    assert {each["arm"]: each["config"] for each in found["winners"]} == configs
    for arm, config in configs.items():
        assert (config["kind"], config["journal"]) == (arm, str(project.journal_file))
        assert f"  {arm}: lr={config['lr']:.3g}" in printed.partition("Winning settings:")[2]
    assert (found["format"], found["finished"]) == (1, True)
    assert [score["mean"] for score in found["scores"]] == pytest.approx(
        list(project.table("ablation")["mean"])
    )
    assert found["scores"][0]["delta"] is None


@pytest.mark.slow
def test_a_sweep_without_replicates_shows_its_best_settings_so_far(project):
    project.write(**SPEC, trials=30, pruner="none")
    with pytest.raises(SweepError):
        project.drive(steps=80)
    best = max((t for t in project.trials() if t.state == "complete"), key=lambda t: t.objective)
    printed, page = report(project), (project.sweep_folder / "report.md").read_text()
    for text in (printed, page):
        assert "Best settings so far" in text
        assert f"{best.params['lr']:.3g}" in text
        assert f"{best.objective:.3f} (so far)" in text
    assert "no held-out scores and no verdicts yet" in page
    assert yaml.safe_load((project.sweep_folder / "winners.yaml").read_text()) == {}
    assert not json.loads(report(project, "--json"))["finished"]
