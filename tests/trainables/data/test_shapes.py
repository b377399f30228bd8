"""Files that are no plain table: those that are read, and those that are named."""

import gzip
import json
import shlex
import subprocess
import sys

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


MOODS = ["warm", "dull, slow", "sharp", "flat"] * 10


def test_a_nearly_empty_column_is_neither_a_second_text_nor_the_label(tmp_path):
    rows = pd.DataFrame(
        {"v1": ["ham", "spam"] * 20, "v2": [f"a {m} film {n}" for n, m in enumerate(MOODS)]}
    )
    rows.loc[:3, "extra"] = [f"the rest {n} of it" for n in range(4)]
    rows.loc[:5, "checked"] = ["ann", "bob"] * 3
    rows.to_csv(tmp_path / "a.csv", index=False)
    task = guess_task(tmp_path / "a.csv", Options(header=True))
    assert (task["text"], task["label"]) == (["v2"], "v1")


@pytest.mark.parametrize("given", [{}, {"text": [2], "label": 1}])
@pytest.mark.parametrize("header", [None, False])
def test_lines_of_a_number_and_a_text_are_read(tmp_path, header, given):
    lines = "".join(f"{n % 2} a {mood} film {n}\n" for n, mood in enumerate(MOODS))
    rows = read(tmp_path, "a.txt", lines, (1, 2), format="label_text", header=header)
    assert (len(rows), rows[1]) == (40, ["1", "a dull, slow film 1"])
    task = guess_task(tmp_path / "a.txt", Options(header=header), **given)
    assert (task["format"], task["text"], task["label"]) == ("label_text", [2], 1)


def test_lines_that_start_with_a_few_words_get_advice_that_works(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("".join(f"{'pos' if n % 2 else 'neg'} a film {n}\n" for n in range(40)))
    with pytest.raises(InputError, match="--format label_text"):
        guess_task(path, Options())
    assert guess_task(path, Options(format="label_text"))["label"] == 1
    path.write_text("".join(f"i saw film {n};{'joy' if n % 2 else 'fear'}\n" for n in range(40)))
    assert guess_task(path, Options())["label"] == 2


def test_a_folder_for_each_class_gets_a_command_that_makes_a_table(tmp_path):
    for at, (text, label) in enumerate(FRAME.to_numpy()):
        (folder := tmp_path / "my reviews" / label).mkdir(parents=True, exist_ok=True)
        (folder / f"{at}.txt").write_text(text)
    with pytest.raises(InputError, match="this is a folder") as refusal:
        guess_task(tmp_path / "my reviews", Options(format="csv"))
    command = shlex.quote(sys.executable) + str(refusal.value).partition(": python")[2]
    subprocess.run(command, shell=True, check=True, cwd=tmp_path)
    rows = read(tmp_path, "a.csv", (tmp_path / "texts.csv").read_bytes())
    assert sorted(rows) == sorted(FRAME.to_numpy().tolist())


def test_of_several_columns_of_shares_none_is_taken_unasked(tmp_path):
    rows = "".join(f"a {m} film {n};{n % 5 / 4};{n % 3 / 2}\n" for n, m in enumerate(MOODS))
    (path := tmp_path / "a.csv").write_text("comment;rude;spam\n" + rows)
    with pytest.raises(InputError, match=r'"rude", "spam" each hold shares.*--label'):
        guess_task(path, Options())
    assert guess_task(path, Options(), label="rude")["kind"] == "regression"
