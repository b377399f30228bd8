"""Files that are no plain table: those that are read, and those that are named."""

import gzip
import json

import pandas as pd
import pytest

from trainables.data import typed
from trainables.data.guessing import guess_task
from trainables.data.options import Options
from trainables.data.table import open_table
from trainables.errors import InputError

FRAME = pd.DataFrame({"text": ["Nice, really", "A café", "So so"], "label": ["a", "b", "a"]})
ARRAY = FRAME.to_json(orient="records")
FASTTEXT = "".join(f"__label__{label} {text}\n" for text, label in FRAME.to_numpy())


def read(folder, name, content, wanted=("text", "label"), **options):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    table = open_table(folder / name, Options(**options), wanted)
    return [table.pick(row, [table.index(column) for column in wanted]) for row in table.rows()]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv.gz", gzip.compress(FRAME.to_csv(sep="\t").encode())),
        ("a.JSONL.GZ", gzip.compress(FRAME.to_json(orient="records", lines=True).encode())),
        ("a.json.gz", gzip.compress(ARRAY.encode())),
        ("a.json", ARRAY),
        ("a.json", "\ufeff\n" + json.dumps(json.loads(ARRAY), indent=2).replace("\n", "\r\n")),
        ("a.txt", FASTTEXT),
        ("a.txt", "\ufeff\r\n" + FASTTEXT.replace("\n", "\r\n\r\n")),
        ("a.parquet", FRAME.map(str.encode).to_parquet()),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "bytes",
)
def test_the_same_rows_are_read_from_each_shape(tmp_path, name, content):
    assert read(tmp_path, name, content) == FRAME.to_numpy().tolist()


def test_fasttext_labels_may_be_several_and_stand_anywhere(tmp_path):
    rows = read(tmp_path, "a.train", "Fine __label__a __label__b\nNone\n", format="fasttext")
    assert rows == [["Fine", "a,b"], ["None", ""]]


def test_a_table_of_fasttext_labels_stays_a_table_if_it_is_read_by_position(tmp_path):
    rows = read(tmp_path, "a.tsv", "__label__a\tFine\n" * 2, wanted=(2, 1))
    assert rows[0] == ["Fine", "__label__a"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv.gz", gzip.compress(FRAME.to_csv().encode())[:-9], "not a whole gzip file"),
        ("a.csv.gz", FRAME.to_csv(), "not a whole gzip file"),
        ("a.parquet.gz", "x", "Unpack it"),
        ("a.tar.gz", "x", "an archive"),
        ("a.xls", "x", "Save it as .xlsx"),
        ("a.json", FRAME.to_json(), 'single object, with its data inside "text"'),
        ("a.json", f'{{"version": 1, "data": {ARRAY}}}', 'inside "data"'),
        ("a.json", FRAME.to_json(indent=2), "spread over many lines"),
        ("a.json", FRAME.to_json(orient="values"), "a bare value or a list"),
        ("a.json", '[\n{"text": "a"},\n{"text" "b"}]', "a.json:3: this is not JSON"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.csv", "label,text,,\na,b,,\na,b,c,\n", 'csv:3: "c" stands in column 3, which has no'),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "bytes",
)
def test_other_shapes_are_named(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, name, content)


def test_an_array_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(typed, "MAX_ARRAY_CHARACTERS", 50)
    with pytest.raises(InputError, match="at most 50 characters"):
        read(tmp_path, "a.json", ARRAY.replace("},", "},\n"))


def test_a_gzip_file_is_named_and_paired_like_the_file_inside(tmp_path):
    for role in ("train", "test"):
        FRAME.to_csv(tmp_path / f"mail_{role}.csv.gz", index=False)
    task = guess_task(tmp_path / "mail_train.csv.gz", Options())
    assert (task["name"], task["test"].name) == ("mail", "mail_test.csv.gz")
