"""The page makes sense to a reader who has not seen the spec."""

import re
from dataclasses import replace

import pandas as pd

from orchestrator.reports.naming import keyed_names
from orchestrator.reports.write import write_reports
from tests.orchestrator.verdicts.sweeps import grouped, plain_arm

LOW, HIGH = [0.50, 0.51, 0.52], [0.80, 0.815, 0.82]


def widths(*scores):
    return [
        replace(plain_arm(str(width), own), ablated={"width": width})
        for width, own in zip((4, 64), scores, strict=True)
    ]


def test_bare_values_get_their_keys_and_each_group_its_leader(tmp_path):
    groups = {"2": widths(LOW, HIGH), "8": widths(HIGH, LOW)}
    across, references = {"2": {"epochs": 2}, "8": {"epochs": 8}}, {"Paper": {"8": 0.123}}
    write_reports(grouped(groups, across=across, references=references), tmp_path)
    page = (tmp_path / "report.md").read_text()
    assert "This compares 2 arms that differ in width. The baseline is “width=4”." in page
    assert (
        "“width=64” is clearly best in “epochs=2”. “width=4” is clearly best in “epochs=8”" in page
    )
    assert "| width | Seeds | epochs=2 (overall) | epochs=8 (overall) |" in page
    assert "\n| 64 | 3 |" in page
    assert "| Paper |  |  | 0.123 |" in page
    assert not re.search(r"“\d", page + (tmp_path / "details.md").read_text())
    table = pd.read_csv(tmp_path / "ablation.csv")
    assert (set(table["arm"]), set(table["group"])) == ({4, 64}, {2, 8})


def test_words_stay_as_they_are_and_no_two_names_become_one():
    values = {"mean": {"k": "mean"}, "null": {"k": None}, "1e-05": {"k": 1e-5}, "4": {"k": 4}}
    names = keyed_names(values | {"k=4": {}, "7": {}})
    assert list(names.values()) == ["mean", "k=null", "k=1e-05", "4", "k=4", "7"]
