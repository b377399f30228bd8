import csv
import io
import json
import tracemalloc
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainables.data import cells, table, typed
from trainables.data.options import Options
from trainables.data.table import open_table
from trainables.errors import InputError

HEADER = ["text", "label"]
ROWS = [["Nice, really", "good"], ['A "so-called" café', "bad"], ["NA", "good"], ["a\nb", "None"]]


def as_csv(rows, **dialect):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return out.getvalue()


CLEAN = as_csv([HEADER, *ROWS])


def read(path, wanted=HEADER, **options):
    opened = open_table(path, Options(**options), wanted)
    indices = [opened.index(column) for column in wanted]
    return [opened.pick(row, indices) for row in opened.rows()]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")

    def save(content, name="data.csv"):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return folder / name

    return save


@pytest.mark.parametrize(
    ("name", "wanted", "rows"),
    [
        ("formats/stsbenchmark/sts-dev.csv", [6, 7], 1500),
        ("formats/stsbenchmark/sts-test.csv", [6, 7], 1379),
        ("formats/glue-stsb/dev.tsv", ["sentence1", "sentence2"], 1500),
        ("formats/glue-stsb/test.tsv", ["sentence1", "sentence2"], 1379),
        ("formats/glue-qqp/sample.tsv", ["question1", "question2"], 2000),
        ("formats/banking77/train.csv", ["text"], 10003),
        ("formats/banking77/test.csv", [1], 3080),
        ("cs224n/ids-sst-test-student.csv", ["sentence"], 2210),
        ("cs224n/ids-cfimdb-test-student.csv", ["sentence"], 488),
        ("cs224n/sts-test-student.csv", ["sentence1", "sentence2"], 1725),
    ],
)
def test_public_files_have_their_published_row_counts(public_data, name, wanted, rows):
    assert len(read(public_data / name, wanted)) == rows


def test_bare_quotes_in_the_sts_benchmark_are_kept(public_data):
    path = public_data / "formats/stsbenchmark/sts-test.csv"
    lines = path.read_text(encoding="utf-8").rstrip("\n").split("\n")
    assert read(path, [6, 7]) == [[cell.strip() for cell in x.split("\t")[5:7]] for x in lines]


SAVED_AS = {
    "byte-order mark": "\ufeff" + as_csv([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "semicolons": as_csv([HEADER, *ROWS], delimiter=";"),
    "tabs": as_csv([HEADER, *ROWS], delimiter="\t"),
    "excel's hint": "sep=^\n" + as_csv([HEADER, *ROWS], delimiter="^"),
    "header case and spaces": as_csv([[" Text", "LABEL\u00a0"], *ROWS]),
    "empty rows": as_csv([[], HEADER, ["", ""], *ROWS[:2], ["  "], *ROWS[2:], [], []]),
    "title": as_csv([["Reviews, 2024"], ["Exported", "today"], [], HEADER, *ROWS]),
    "space after the delimiter": as_csv([HEADER, *ROWS]).replace(",g", ", g"),
    "empty last column": as_csv([[*row, ""] for row in [HEADER, *ROWS]]),
    "columns reversed": as_csv([row[::-1] for row in [HEADER, *ROWS]]),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "two files joined": as_csv([HEADER, *ROWS[:2]]) + "\ufeff" + as_csv([HEADER, *ROWS[2:]]),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_reads_like_the_clean_one(saved, form):
    assert read(saved(SAVED_AS[form])) == ROWS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_refused_until_it_is_named(saved, encoding):
    path = saved(CLEAN.encode(encoding))
    line = 3 if encoding == "cp1252" else 1
    with pytest.raises(InputError, match=f"data.csv:{line}: this is not UTF-8.*--encoding"):
        read(path)
    assert read(path, encoding=encoding) == ROWS


def test_quotes_that_could_join_two_rows_are_refused_until_settled(saved):
    path = saved('text\tlabel\n"Why\tgood\nnot 5"\tbad\n')
    with pytest.raises(InputError, match=r"data.csv:2: .*--quoting"):
        read(path)
    assert read(path, quoting="none") == [['"Why', "good"], ['not 5"', "bad"]]
    assert read(path, quoting="csv") == [["Why\tgood\nnot 5", "bad"]]


def test_a_doubtful_delimiter_is_refused_until_settled(saved):
    path = saved("one;1,5\ntwo;2,5\n")
    with pytest.raises(InputError, match="--delimiter"):
        read(path, [1, 2])
    assert read(path, [1, 2], delimiter=";") == [["one", "1,5"], ["two", "2,5"]]


def test_a_doubtful_header_is_refused_until_settled(saved):
    path = saved("Satz,Klasse\none,a\ntwo,a\n")
    with pytest.raises(InputError, match=r"data.csv:1: cannot tell.*--header"):
        read(path, [1, 2])
    assert [len(read(path, [1, 2], header=header)) for header in (False, True, 2)] == [3, 2, 1]


@pytest.mark.parametrize("first", ["", "x,y\n", "0,1\n", "Title\nx,y\n"])
def test_by_position_the_first_row_is_data_unless_it_is_unlike_the_rest(saved, first):
    assert read(saved(first + "one,1\ntwo,0\nsix,1\n"), [1]) == [["one"], ["two"], ["six"]]


def test_a_value_that_equals_a_column_name_is_not_taken_for_the_header(saved):
    with pytest.raises(InputError, match='no column "text"'):
        read(saved("body,type\nhello,image\nthere,text\nagain,image\n"), ["text"])


def test_one_column_keeps_its_commas_and_its_marked_empty_rows(saved):
    path = saved('text\nwell, hello\n"quoted, too"\n\n""\n"two\nlines"\ntext, please\n')
    texts = ["well, hello", "quoted, too", "", "two\nlines", "text, please"]
    assert read(path, ["text"]) == [[text] for text in texts]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "text,label\nfine,a\nwell, no,b\n", "a.csv:3: .* has 3 field"),
        ("a.csv", "text,label\nbroken\nline,b\nfine,a\n", "a.csv:2: .* has 1 field"),
        ("a.csv", 'text,label\n"a, b",x\n"never closed,b\n', "a.csv:3: a field opens with a quote"),
        ("a.csv", '"text","label"\n"a \\"b\\"","x"\n', "a.csv:2: a field opens with a quote"),
        ("a.csv", "txet,label\none,a\n", 'a.csv:1: no column "text". Did you mean "txet"'),
        ("a.csv", "text,label,text\none,a,two\n", 'columns 1 and 3 are both named "text"'),
        ("a.csv", "", "the file is empty"),
        ("a.csv", "\n , \n", 'the file is empty|no column "text"'),
        ("a.docx", "anything", "cannot read files of this type"),
        ("a.xlsx", CLEAN, "not a whole xlsx workbook"),
        ("a.parquet", CLEAN, "not a whole Parquet file"),
        ("a.jsonl", '{"text": "a"}\n{"text": ', "a.jsonl:2: this is not JSON"),
        ("a.jsonl", '{"text": "a", "text": "b"}', 'the key "text" stands twice'),
        ("a.jsonl", '{"text": "\\ud83d"}', "half of a character"),
        ("a.jsonl", '{"text": "a", "label": [1, 2]}', '"label" holds a list'),
        pytest.param("a.jsonl", '{"a":' + "[" * 10**6, "nested too deeply", id="nesting"),
        pytest.param("a.csv", f"text,label\n{'x' * 1_000_001},a", ":2: .* 1,000,000", id="field"),
    ],
)
def test_a_faulty_file_gets_a_message_that_names_the_cause(saved, name, content, message):
    with pytest.raises(InputError, match=message):
        read(saved(content, name))


def test_lines_columns_and_workbooks_past_their_limits_are_refused(saved, tmp_path, monkeypatch):
    monkeypatch.setattr(typed, "MAX_WORKBOOK_BYTES", 100)
    with pytest.raises(InputError, match="unpacks to over the limit"):
        read(workbook(tmp_path / "a.xlsx", data=[HEADER]))
    monkeypatch.setattr(table, "MAX_COLUMNS", 1)
    with pytest.raises(InputError, match="more columns than the limit"):
        read(saved(CLEAN))
    monkeypatch.setattr(cells, "MAX_LINE_CHARACTERS", 15)
    with pytest.raises(InputError, match=":2: the line is longer"):
        read(saved(CLEAN))


def test_a_field_at_the_limit_is_read(saved):
    assert read(saved(f"text,label\n{'x' * 1_000_000},a\n")) == [["x" * 1_000_000, "a"]]


def test_the_sheet_is_the_one_with_the_columns(tmp_path):
    shifted = [["Title"], [], *([None, *row] for row in [HEADER, *ROWS])]
    assert read(workbook(tmp_path / "a.xlsx", notes=[["Read me"]], data=shifted)) == ROWS
    path = workbook(tmp_path / "b.xlsx", old=[HEADER, ROWS[0]], new=[HEADER, *ROWS])
    with pytest.raises(InputError, match=r'"old", "new".*--sheet'):
        read(path)
    assert read(path, sheet="new") == ROWS


def test_a_workbook_that_understates_its_size_is_read_whole(tmp_path):
    source = zipfile.ZipFile(workbook(tmp_path / "a.xlsx", data=[HEADER, *ROWS]))
    assert b'ref="A1:B5"' in source.read("xl/worksheets/sheet1.xml")
    with source, zipfile.ZipFile(tmp_path / "b.xlsx", "w") as copy:
        for name in source.namelist():
            copy.writestr(name, source.read(name).replace(b'ref="A1:B5"', b'ref="A1:A1"'))
    assert read(tmp_path / "b.xlsx") == ROWS


def test_typed_cells_read_as_they_would_be_written(saved, tmp_path):
    labels = pa.array([4.6, None, float("nan")], pa.float32())
    pq.write_table(pa.table({"text": ["a", None, "c"], "label": labels}), tmp_path / "a.parquet")
    lines = '{"text": "a", "label": 4.6}\n{}\n\n{"label": NaN, "text": "c", "more": [1]}\n'
    expected = [["a", "4.6"], ["", ""], ["c", ""]]
    assert read(tmp_path / "a.parquet") == read(saved(lines, "a.jsonl")) == expected


@pytest.mark.parametrize("name", ["big.csv", "big.jsonl"])
def test_rows_stream_in_far_less_memory_than_the_file_takes(saved, name):
    text = "word " * 400
    line = f"{text},a\n" if name == "big.csv" else json.dumps({"text": text, "label": "a"}) + "\n"
    path = saved("text,label\n" * (name == "big.csv") + line * 5000, name)
    tracemalloc.start()
    count = sum(1 for _ in open_table(path, Options(), HEADER).rows())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 5000
    assert peak < path.stat().st_size / 3


def texts(alphabet):
    return st.text(alphabet, min_size=1, max_size=12).map(str.strip).filter(bool)


def tables(alphabet):
    return st.lists(st.tuples(texts(alphabet), texts("ab1")).map(list), min_size=1, max_size=8)


AWKWARD = "ab \"',;|\t\n\\é字"


@given(tables(AWKWARD), st.sampled_from(",;\t|"), st.sampled_from(["\n", "\r\n"]), st.booleans())
def test_what_a_csv_writer_writes_is_read_back(saved, rows, delimiter, line_end, quote_all):
    quoting = csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL
    dialect = {"delimiter": delimiter, "lineterminator": line_end, "quoting": quoting}
    path = saved(as_csv([HEADER, *rows], **dialect))
    try:
        assert read(path) == rows
    except InputError as error:
        assert "could also be a row of its own" in str(error)
        assert read(path, quoting="csv") == rows


@given(tables('ab ",'))
def test_bare_quotes_never_change_the_rows_silently(saved, rows):
    path = saved("".join("\t".join(row) + "\n" for row in [HEADER, *rows]))
    assert read(path, quoting="none") == rows
    try:
        assert [label for _, label in read(path)] == [label for _, label in rows]
    except InputError as error:
        assert "quoting" in str(error)


@given(tables(AWKWARD))
def test_every_format_gives_the_same_rows(saved, rows):
    records = [dict(zip(HEADER, row, strict=True)) for row in rows]
    lines = saved("".join(json.dumps(record) + "\n" for record in records), "a.jsonl")
    parquet = lines.with_suffix(".parquet")
    pq.write_table(pa.Table.from_pylist(records), parquet)
    sheet = workbook(lines.with_suffix(".xlsx"), data=[HEADER, *rows])
    assert read(lines) == read(parquet) == read(sheet) == rows


PIECES = [
    b"text",
    b"label",
    b"1",
    b"a",
    b"\xff",
    b"\0",
    b"sep=",
    *(bytes([c]) for c in b'",;\t\n\r {}:'),
]


@given(
    st.lists(st.sampled_from(PIECES), max_size=30).map(b"".join),
    st.sampled_from(["a.csv", "a.jsonl"]),
    st.sampled_from([HEADER, [1], []]),
)
def test_any_bytes_give_full_rows_or_a_message(saved, content, name, wanted):
    try:
        opened = open_table(saved(content, name), Options(), wanted)
        assert all(len(row.cells) == len(opened.columns) for row in opened.rows())
    except InputError as error:
        assert name in str(error)
