"""The tutorial's commands, in order, on a toy file and with a toy budget."""

import csv
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from orchestrator.ledger.database import Ledger

TUTORIAL = (Path(__file__).parents[1] / "docs" / "tutorial.md").read_text(encoding="utf-8")
TOPICS = {"billing": "I was charged a fee of {} dollars.", "delivery": "Parcel {} has not arrived."}
AT_TOY_SIZE = """
orchestrate() {
    case $1 in plan | sweep)
        set -- "$@" --set base.model="$MODEL" --set trials=2 --set seeds=2 ;;
    esac
    "$PYTHON" -m orchestrator "$@"
}
"""


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", TUTORIAL, re.DOTALL | re.MULTILINE)


def write_tickets(path, numbers):
    rows = [f"{text.format(n)},{topic}\n" for n in numbers for topic, text in TOPICS.items()]
    path.write_text("text,category\n" + "".join(rows))


@pytest.mark.slow
def test_the_tutorial_leads_from_a_csv_to_the_predictions_of_a_trial(tmp_path, tiny_bert):
    write_tickets(tmp_path / "tickets-train.csv", range(30))
    write_tickets(tmp_path / "tickets-test.csv", range(30, 35))
    environment = os.environ | {"MODEL": tiny_bert, "PYTHON": sys.executable}
    script = AT_TOY_SIZE + "".join(blocks("sh"))
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=environment, check=True)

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

    printed = subprocess.check_output([sys.executable, "-c", *blocks("python")], cwd=tmp_path)
    assert printed.decode().split()[-1] in TOPICS
