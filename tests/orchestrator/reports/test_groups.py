import re
from dataclasses import replace

import pytest

from orchestrator.reports.groups import all_scores, split_groups
from orchestrator.reports.tables import build_tables
from orchestrator.reports.warnings import warning_sentences
from orchestrator.reports.write import write_reports
from tests.orchestrator.verdicts.group_simulation import simulate
from tests.orchestrator.verdicts.sweeps import grouped, make_arm, plain_arm, sweep

LOW, HIGH = [0.50, 0.52, 0.51], [0.55, 0.58, 0.56]


def test_a_group_has_the_numbers_of_its_own_sweep_and_a_share_of_the_error_rate():
    easy = [make_arm("a", 0.8, rows=200), make_arm("b", 0.9, rows=200)]
    hard = [make_arm("a", 0.4), make_arm("b", 0.45)]
    tables = build_tables(grouped({"easy": easy, "hard": hard, "again": easy}))
    for name, arms in (("easy", easy), ("hard", hard)):
        alone = build_tables(sweep(*arms)).ablation
        found = tables.ablation[tables.ablation["group"] == name]
        for column in ("mean", "low", "delta", "delta_high"):
            assert list(found[column]) == pytest.approx(list(alone[column]), nan_ok=True)
        expected = (3 * alone["p_holm"]).clip(upper=1)
        assert list(found["p_holm"]) == pytest.approx(list(expected), nan_ok=True)
        assert "other-rows" not in " ".join(found["flags"])


def test_a_study_that_two_groups_share_ran_once():
    results = grouped({"x": [plain_arm("a", LOW)], "y": [plain_arm("a", LOW)]}, shared=True)
    tables = build_tables(results)
    assert (len(tables.ablation), len(tables.trials), tables.cost["trials"].sum()) == (2, 3, 3)


@pytest.mark.slow
def test_false_verdicts_are_rare_over_the_whole_table():
    """At 5% for each group, a quarter of these tables would have one."""
    false, found = simulate([[0.04], [-0.04], *[[0]] * 6], rows=0, sweeps=300)
    assert false <= 0.05
    assert found > 0.9


def test_an_arm_may_be_missing_from_a_group(tmp_path):
    a, b = plain_arm("a", LOW, "heldout/acc"), plain_arm("b", HIGH, "heldout/acc")
    write_reports(grouped({"x": [a], "y": [a, b]}, metric="acc"), tmp_path)
    assert (
        "| b | n/a | **0.563 [0.525, 0.601] ▲** | n/a | 1/0 |"
        in (tmp_path / "table.md").read_text()
    )
    assert "in 1 of 2 groups (“y”) and worse in 0." in (tmp_path / "report.md").read_text()


@pytest.mark.slow
def test_a_numeric_key_gets_a_plot_and_every_link_leads_somewhere(tmp_path, with_plots):
    arms = [plain_arm("a", LOW), plain_arm("b", HIGH)]
    results = grouped({"100": arms, "3000": arms})
    write_reports(replace(results, across={"100": {"n": 100}, "3000": {"n": 3000}}), tmp_path)
    pages = "".join((tmp_path / page).read_text() for page in ("report.md", "details.md"))
    links = re.findall(r"\]\((.*?)\)", pages)
    assert {"plots/across.png", "plots/group-2-cost.png", "details.md"} <= set(links)
    assert all((tmp_path / link).exists() for link in links)


def test_a_warning_that_holds_for_a_whole_group_names_the_group():
    short, full = [plain_arm(n, LOW[:2]) for n in "ab"], [plain_arm(n, LOW) for n in "ab"]
    results = grouped({"x": short, "y": [short[0], full[1]], "z": full})
    sentences = warning_sentences(all_scores(split_groups(results)), results)
    assert sentences["unfinished"].endswith("All of “x” and “y: a”: 2 of 3 replicates.")
