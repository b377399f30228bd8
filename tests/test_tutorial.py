"""The tutorial's commands, in order, on a toy file and with a toy budget.

They run in this process. test_installation.py runs the same commands from a shell, on Ray.
"""

import csv
import re
import shlex
from pathlib import Path

import pytest
from ruamel.yaml import YAML
from typer.testing import CliRunner

from orchestrator.cli import app
from orchestrator.ledger.database import Ledger

TUTORIAL = (Path(__file__).parents[1] / "docs" / "tutorial.md").read_text(encoding="utf-8")
TOPICS = {"billing": "I was charged a fee of {} dollars.", "delivery": "Parcel {} has not arrived."}


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", TUTORIAL, re.DOTALL | re.MULTILINE)


def write_tickets(path, numbers):
    rows = [f"{text.format(n)},{topic}\n" for n in numbers for topic, text in TOPICS.items()]
    path.write_text("text,category\n" + "".join(rows))


@pytest.mark.slow
def test_the_tutorial_leads_from_a_csv_to_the_predictions_of_a_trial(
    tmp_path, tiny_bert, monkeypatch, capsys, serial
):
    monkeypatch.chdir(tmp_path)
    write_tickets(tmp_path / "tickets-train.csv", range(30))
    write_tickets(tmp_path / "tickets-test.csv", range(30, 35))
    toy_size = [f"--set={each}" for each in (f"base.model={tiny_bert}", "trials=2", "seeds=2")]
    for program, *words in map(shlex.split, "".join(blocks("sh")).splitlines()):
        if program == "cat":
            assert Path(*words).is_file()
            continue
        words += toy_size if words[0] in ("plan", "sweep") else []
        result = CliRunner().invoke(app, words, catch_exceptions=False)
        assert (program, result.exit_code) == ("orchestrate", 0), result.output

    yaml = YAML(typ="safe", pure=True)
    assert yaml.load(tmp_path / "tickets.yaml") == yaml.load(blocks("yaml")[0])
    with (tmp_path / "predictions.csv").open() as file:
        rows = list(csv.DictReader(file))
    lines = (tmp_path / "tickets-test.csv").read_text().splitlines()[1:]
    assert [f"{row['text']},{row['category']}" for row in rows] == lines

    trial = yaml.load(tmp_path / "model" / "export.json")["origin"]["."]["trial"]
    with Ledger(tmp_path / "runs" / "tickets") as ledger:
        [(_, _, digest, saved)] = [entry for entry in ledger.predictions() if entry[0] == trial]
        examples = ledger.examples(digest)
    stored = [examples["classes"][int(value)] for value in saved["values"]]
    by_text = {row["text"]: row["prediction"] for row in rows}
    assert [by_text[text] for text in examples["texts"][0]] == stored

    exec(*blocks("python"), {})
    assert capsys.readouterr().out.split()[-1] in TOPICS
