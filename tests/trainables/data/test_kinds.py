"""Multilabel and regression labels, as people write them."""

import csv
import json

import pandas as pd
import pytest

from trainables.data.declaration import check_task
from trainables.data.guessing import guess_task
from trainables.data.kinds import ERRORS, KINDS
from trainables.data.labellings import LABELLINGS, labelling_of
from trainables.data.metrics import SCORERS
from trainables.data.options import Options
from trainables.data.sources import fetch_task
from trainables.data.tasks import load_task
from trainables.errors import InputError

SETS = [["a"], ["b"], ["c"], ["a", "b"], ["b", "a"], ["c", "a"]] * 10
TEXTS = [f"this is message number {at}" for at in range(len(SETS))]


def write(path, header, labels):
    rows = (cells if isinstance(cells, list) else [cells] for cells in labels)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([["text", *header], *([t, *r] for t, r in zip(TEXTS, rows))])  # noqa: B905
    return path


def load(path, **keys):
    task = {"name": "own", "train": path, "text": "text", "label": "label"} | keys
    return load_task(fetch_task(check_task(task, path.parent), None, sample=False))


def guessed(path, **given):
    return load(path, **guess_task(path, Options(), **given))


def labels_by_text(task):
    splits, decode = (task.train, task.val, task.heldout), labelling_of(task.kind).decode
    pairs = (zip(s.texts[0], decode(s.labels, task.classes), strict=True) for s in splits)
    found = dict(pair for each in pairs for pair in each)
    return [found.get(text) for text in TEXTS]


EXPECTED = [",".join(sorted(names)) for names in SETS]


def test_each_part_that_a_kind_names_has_its_code():
    from trainables.minbert.model.outputs import OUTPUTS

    assert {kind.labels for kind in KINDS.values()} == LABELLINGS.keys()
    assert {kind.output for kind in KINDS.values()} == OUTPUTS.keys()
    for kind in KINDS.values():
        for metric, scorer in kind.metrics.items():
            assert SCORERS[scorer].answers == kind.labels
            assert (SCORERS[scorer].mode == "min") == (metric in ERRORS)


@pytest.mark.parametrize(
    "join",
    [
        *(mark.join for mark in (",", ", ", ";", " | ", " ")),
        json.dumps,
        repr,
        lambda names: repr(names).replace(",", ""),
        lambda names: f"[{', '.join(names)}]",
        lambda names: ",".join(names * 2) + ",",
    ],
)
def test_a_list_in_a_cell_is_recognised_in_any_spelling(tmp_path, join):
    task = guessed(write(tmp_path / "a.csv", ["tags"], map(join, SETS)))
    assert (task.kind, task.classes) == ("multilabel", ("a", "b", "c"))
    assert labels_by_text(task) == EXPECTED


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_the_lists_of_typed_formats_are_labels(tmp_path, suffix):
    frame, path = pd.DataFrame({"text": TEXTS, "labels": SETS}), tmp_path / f"a.{suffix}"
    if suffix == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        frame.to_parquet(path)
    assert labels_by_text(guessed(path)) == EXPECTED


@pytest.mark.parametrize("marks", ["01", ("0.0", "1.0"), ("FALSE", "TRUE"), ("no", "Yes"), " x"])
def test_a_column_for_each_label_is_recognised(tmp_path, marks):
    rows = [[marks[name in names] for name in "abc"] for names in SETS]
    assert labels_by_text(guessed(write(tmp_path / "a.csv", "abc", rows))) == EXPECTED


@pytest.mark.parametrize(
    ("labels", "kind", "count"),
    [
        (["0", "1", "2", "1,2", "2,0"], "multilabel", 3),
        (["[0]", "[1]", "[0 2]"], "multilabel", 3),
        (["[1, 0, 0, 1]", "[0, 1, 1, 0]"], "multilabel", 4),
        (["1,0,0", "0,1,1", "0,0,1"], "multilabel", 3),
        (["z", "a,b", "b,a", "b"], "multilabel", 3),
        (["z", "y", "x", "['a', 'b']"], "multilabel", 5),
        ([*"0123456789", "1;2"], "multilabel", 10),
        (["0,05", "0,1", "0,15", "1"], "regression", 0),
        (["1", "1,5", "2", "4,5", "5"], "regression", 0),
        (["0.05", "0.1", "0.15"], "regression", 0),
        (["0,0", "1,0", "2,0"], "classification", 3),
        (["Food, drink", "Travel", "Home, garden"], "classification", 3),
        (["very good", "good", "bad", "very bad"], "classification", 4),
        ([str(n) for n in range(12)], "classification", 12),
    ],
)
def test_lists_grades_and_classes_are_told_apart(tmp_path, labels, kind, count):
    task = guessed(write(tmp_path / "a.csv", ["label"], labels * 20))
    assert (task.kind, len(task.classes)) == (kind, count)


def test_whole_numbers_go_by_their_columns_name_or_init_asks(tmp_path):
    assert guessed(write(tmp_path / "a.csv", ["Stars"], "12345" * 12)).kind == "regression"
    path = write(tmp_path / "b.csv", ["y"], list(range(15)) * 4)
    with pytest.raises(InputError, match="--kind regression"):
        guessed(path)
    assert guessed(path, kind="regression").scale == (0, 14)


@pytest.mark.parametrize(
    ("header", "labels", "keys", "message"),
    [
        (["label"], list(map(",".join, SETS)), {}, "looks like a list.*kind: multilabel"),
        (["label"], ["0", "1", "2", "1,2", "2,0"] * 12, {}, "looks like a list"),
        (["label"], [at % 20 / 20 for at in range(60)], {}, "grades.*kind: regression"),
        (["label"], [0.5, 1] * 30, {"kind": "similarity"}, "kind: regression"),
        (["label"], ["a,b", "a;b"] * 30, {"kind": "multilabel"}, "could separate"),
        (["label"], ["a,b", "A"] * 30, {"kind": "multilabel"}, '"A" looks like "a"'),
        (["label"], list(map(" ".join, SETS)), {"kind": "multilabel"}, 'separator: " "'),
        (["label"], [1, 2, 1.2] * 20, {"kind": "multilabel"}, "turned into a number"),
        (["label"], ["a", "b"] * 30, {"separator": ","}, "separator has no effect"),
        ("ab", [[0, 1]] * 60, {"label": ["a", "b"]}, "needs `kind: multilabel`"),
        ("ab", [[0, 1], [-1, 0]] * 30, {"kind": "multilabel", "label": ["a", "b"]}, 'csv:3.*"-1"'),
        ("ab", [[0, 1], [1, ""]] * 30, {"kind": "multilabel", "label": ["a", "b"]}, "nothing"),
    ],
)
def test_labels_that_do_not_fit_the_kind_are_refused(tmp_path, header, labels, keys, message):
    with pytest.raises(InputError, match=message):
        load(write(tmp_path / "a.csv", header, labels), **keys)


@pytest.mark.parametrize("form", ["0.{:02}", "0,{:02}", "{}.5%"])
def test_a_slip_or_a_unit_among_grades_does_not_make_them_classes(tmp_path, form):
    path = write(tmp_path / "a.csv", ["y"], [form.format(at % 20) for at in range(59)] + ["high"])
    with pytest.raises(InputError, match="is not a plain number"):
        guessed(path, text=["text"])


def test_listing_the_classes_lets_them_look_like_lists(tmp_path):
    path = write(tmp_path / "a.csv", ["label"], ["a", "b", "a,b"] * 20)
    assert load(path, classes=["a", "b", "a,b"]).classes == ("a", "b", "a,b")


def test_an_empty_cell_is_an_empty_list_unless_lists_have_brackets(tmp_path, caplog):
    bare = load(write(tmp_path / "a.csv", ["label"], ["a", "a,b", ""] * 20), kind="multilabel")
    assert labels_by_text(bare)[:3] == ["a", "a,b", ""] and "no label applies" in caplog.text
    path = write(tmp_path / "b.csv", ["label"], ["[]", '["a", "b"]', ""] * 20)
    assert labels_by_text(load(path, kind="multilabel"))[:3] == ["", "a,b", None]


def test_a_rare_label_reaches_every_split(tmp_path):
    labels = ["a,rare"] * 10 + ["a", "b"] * 25
    task = load(write(tmp_path / "a.csv", ["label"], labels), kind="multilabel")
    assert [split.labels[:, 2].sum() for split in (task.train, task.val, task.heldout)] == [7, 1, 2]
