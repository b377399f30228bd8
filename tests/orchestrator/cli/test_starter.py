import csv
import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from trainables.data.sources import SAMPLE
from trainables.errors import InputError
from trainables.minbert import train_check
from trainables.minbert.config import starter
from trainables.minbert.config.starter import starter_spec

ROWS = [[at, f"this is message number {at}", "ab"[at % 2]] for at in range(40)]


def write(path, header=("id", "Nachricht", "Art"), rows=ROWS, encoding="utf-8"):
    with path.open("w", newline="", encoding=encoding) as file:
        csv.writer(file).writerows([header, *rows])
    return path


def base_of(data_file, spec_path, **options):
    return YAML(typ="safe", pure=True).load(starter_spec(data_file, spec_path, **options))["base"]


def task_of(data_file, spec_path, **options):
    return base_of(data_file, spec_path, **options)["tasks"][0]


@pytest.mark.parametrize(
    ("name", "kind", "text", "label"),
    [
        ("banking77/train.csv", "classification", "text", "category"),
        ("glue-qqp/sample.tsv", "classification", ["question1", "question2"], "is_duplicate"),
        ("glue-stsb/dev.tsv", "similarity", ["sentence1", "sentence2"], "score"),
        ("stsbenchmark/sts-dev.csv", "similarity", [6, 7], 5),
    ],
)
def test_public_files_are_guessed_right(public_data, tmp_path, name, kind, text, label):
    task = task_of(public_data / "formats" / name, tmp_path / "spec.yaml")
    assert (task["kind"], task["text"], task["label"]) == (kind, text, label)


def test_columns_with_unknown_names_are_guessed_from_their_values(tmp_path):
    task = task_of(write(tmp_path / "Support Mails.csv"), tmp_path / "spec.yaml")
    assert (task["name"], task["text"], task["label"]) == ("support-mails", "Nachricht", "Art")


def test_sibling_files_are_picked_up_with_paths_from_the_spec(tmp_path):
    for name, copy in [("sts-train.csv", "sts_train.csv"), ("sts-dev.csv", "sts_Validation.csv")]:
        shutil.copy(SAMPLE / name, tmp_path / copy)
    base = base_of(tmp_path / "sts_train.csv", tmp_path / "specs" / "spec.yaml")
    task = base["tasks"][0]
    assert (task["train"], task["dev"]) == ("../sts_train.csv", "../sts_Validation.csv")
    assert train_check(base, tmp_path / "specs")["tasks"][0]["metric"] == "pearson"


def test_every_commented_setting_works_once_it_is_switched_on(tmp_path):
    text = starter_spec(write(tmp_path / "a.csv"), tmp_path / "spec.yaml")
    for key in ("metric", "class_weight", "group", "finetune"):
        text = text.replace(f"# {key}:", f"{key}:")
    checked = train_check(YAML(typ="safe").load(text)["base"], tmp_path)
    assert (checked["tasks"][0]["class_weight"], checked["finetune"]["epochs"]) == ("balanced", 3)


def test_options_go_into_the_spec(tmp_path):
    path = write(tmp_path / "a.csv", ("id", "Äußerung", "Art"), encoding="cp1252")
    with pytest.raises(InputError, match="--encoding"):
        starter_spec(path, tmp_path / "spec.yaml")
    task = task_of(path, tmp_path / "spec.yaml", encoding="cp1252", header=True, sheet=None)
    assert (task["text"], task["encoding"], task["header"]) == ("Äußerung", "cp1252", True)


def test_a_large_file_gets_row_caps(tmp_path, monkeypatch):
    monkeypatch.setattr(starter, "MAX_ROWS", 20)
    base = base_of(write(tmp_path / "a.csv"), tmp_path / "spec.yaml")
    assert (base["max_train_rows"], base.get("max_eval_rows")) == (20, None)


def test_a_fault_that_the_spec_can_settle_is_noted_in_it(tmp_path, caplog):
    path = write(tmp_path / "a.csv", rows=[*ROWS, [40, "one more message", "A"]])
    assert "To be mended first" in starter_spec(path, tmp_path / "spec.yaml")
    assert '"A" looks like "a"' in caplog.text


def test_a_file_without_labels_asks_for_the_columns(tmp_path):
    path = write(tmp_path / "a.csv", ("id", "text"), [row[:2] for row in ROWS])
    with pytest.raises(InputError, match=r"which column holds the label.*--label"):
        starter_spec(path, tmp_path / "spec.yaml")


NAMES = st.text("a1 :#'\"\\{[&*!-\n\x85\x7f\u2028é😀", min_size=1) | st.sampled_from(["1e3", "no"])


@given(NAMES.map(str.strip).filter(bool))
def test_any_name_of_a_column_or_a_file_stays_text(tmp_path_factory, name):
    folder = tmp_path_factory.mktemp("names")
    path = folder / f"{name[:20]}.jsonl"
    path.write_text("".join(json.dumps({name: row[1], "label": row[2]}) + "\n" for row in ROWS))
    task = task_of(path, folder / f"{name[:20]}.yaml")
    assert (task["text"], task["train"]) == (name, path.name)
