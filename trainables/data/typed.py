"""JSON, Parquet and xlsx, whose cells have types, as records of text."""

import io
import json
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from trainables.data.cells import SURROGATE, Record, has_names, quoted, text_lines, to_cell
from trainables.data.header import TITLE_ROWS
from trainables.data.options import MAX_ARRAY_CHARACTERS, MAX_COLUMNS, MAX_WORKBOOK_BYTES, setting
from trainables.errors import InputError, suggest

PARQUET_BATCH_ROWS = 1024
SHAPES = (
    'Each row must be an object such as {"text": "Fine.", "label": 1}: one on each line, or all in '
    'one array, as pandas writes with to_json(orient="records").'
)


def json_keys(path: Path, encoding: str | None, names: Sequence[str]) -> list[str]:
    """Return the keys of all rows together, since writers leave out keys that have no value."""
    keys: dict[str, None] = {}
    rows, row = 0, dict[str, Any]()
    for line, row in _json_objects(path, encoding):
        rows += 1
        keys.update(dict.fromkeys(row))
        if len(keys) > MAX_COLUMNS:
            raise InputError(f"{path}:{line}: more keys than the limit of {MAX_COLUMNS:,}.")
    nested = [key for key, value in row.items() if isinstance(value, list | dict)]
    if rows == 1 and nested and not (names and has_names(row.keys() - nested, names[:1])):
        raise InputError(
            f"{path}: this is a single object, with its data inside {quoted(nested[0])}. {SHAPES}"
        )
    return list(keys)


def json_records(path: Path, encoding: str | None, keys: Sequence[str]) -> Iterator[Record]:
    for line, row in _json_objects(path, encoding):
        yield Record(line, [to_cell(row.get(key)) for key in keys])


def _json_objects(path: Path, encoding: str | None) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each row with its line or, in an array, with its place from 1."""
    lines = text_lines(path, encoding, MAX_ARRAY_CHARACTERS)
    first = next(filter(str.strip, lines), "").strip()
    if first == "{":
        raise InputError(f"{path}: this is an object that is spread over many lines. {SHAPES}")
    rows: Iterator[tuple[int, Any]]
    if first.startswith("["):
        rows = enumerate(_decoded(path, 1, _whole_text(path, encoding)), 1)
    else:
        numbered = enumerate(text_lines(path, encoding), 1)
        rows = ((n, _decoded(path, n, text.rstrip())) for n, text in numbered if text.strip())
    for line, row in rows:
        if not isinstance(row, dict):
            raise InputError(f"{path}:{line}: this is a bare value or a list. {SHAPES}")
        yield line, row


def _whole_text(path: Path, encoding: str | None) -> str:
    whole = io.StringIO()
    for line in text_lines(path, encoding, MAX_ARRAY_CHARACTERS):
        if whole.tell() + whole.write(line) > MAX_ARRAY_CHARACTERS:
            raise InputError(
                f"{path}: a JSON array has at most {MAX_ARRAY_CHARACTERS:,} characters. Save it as "
                "JSON Lines."
            )
    return whole.getvalue()


def _decoded(path: Path, line: int, text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_checked_object)
    except json.JSONDecodeError as error:
        line += error.lineno - 1
        cause = f"this is not JSON from character {error.colno} on ({error.msg})"
    except RecursionError:
        cause = "it is nested too deeply"
    except ValueError as error:
        cause = str(error)
    raise InputError(f"{path}:{line}: {cause}. {SHAPES}")


def _checked_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    row: dict[str, Any] = {}
    for key, value in pairs:
        if SURROGATE.search(key) or (isinstance(value, str) and SURROGATE.search(value)):
            raise ValueError(r"a \u escape is half of a character, as when an emoji is cut in two")
        if key in row:
            raise ValueError(f"the key {quoted(key)} stands twice")
        row[key] = value
    return row


def parquet_columns(path: Path) -> list[str]:
    with _parquet(path) as file:
        return file.schema_arrow.names


def parquet_records(path: Path) -> Iterator[Record]:
    with _parquet(path) as file:
        batches = file.iter_batches(PARQUET_BATCH_ROWS)
        rows = (row for batch in batches for row in zip(*map(_values, batch.columns), strict=True))
        for number, row in enumerate(rows, 1):
            yield Record(number, [to_cell(value) for value in row])


def _values(column: Any) -> list[Any]:
    if str(column.type) == "float":  # widened as it is, the 32-bit 4.6 becomes 4.599999904632568
        column = column.cast("string").cast("double")
    return column.to_pylist()


@contextmanager
def _parquet(path: Path) -> Iterator[Any]:
    import pyarrow.parquet

    try:
        with path.open("rb") as file:
            yield pyarrow.parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"{path}: not a whole Parquet file ({error}). Export it again.") from None


def find_sheet(path: Path, given: str | None, names: Sequence[str]) -> str:
    """Return the given sheet, or the only one with the columns `names`, or with any rows."""
    with _workbook(path) as book:
        titles = [sheet.title for sheet in book.worksheets]
        shown = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        heads = {sheet.title: list(islice(_rows(sheet), TITLE_ROWS + 1)) for sheet in shown}
    if given is not None:
        if given not in titles:
            raise InputError(f"{path}: no sheet {quoted(given)}. {suggest(given, titles)}")
        return given
    filled = [title for title, head in heads.items() if head]
    fitting = [t for t in filled if any(has_names(record.cells, names) for record in heads[t])]
    sheets = fitting or filled or titles[:1]
    if len(sheets) != 1:
        raise InputError(
            f"{path}: the table could be on any of the sheets {', '.join(map(quoted, sheets))}. "
            f"Say which: {setting('sheet', 'NAME')}."
        )
    return sheets[0]


def sheet_records(path: Path, title: str) -> Iterator[Record]:
    with _workbook(path) as book:
        yield from _rows(book[title])


def _rows(sheet: Any) -> Iterator[Record]:
    sheet.reset_dimensions()  # some exporters state a size that hides rows
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        # Excel escapes a carriage return, and openpyxl leaves the escape in the text.
        cells = [to_cell(value).replace("_x000D_", "") for value in values]
        if any(cells):
            yield Record(number, cells)


@contextmanager
def _workbook(path: Path) -> Iterator[Any]:
    import openpyxl

    try:
        with path.open("rb") as file:
            if sum(part.file_size for part in zipfile.ZipFile(file).filelist) > MAX_WORKBOOK_BYTES:
                limit = f"{MAX_WORKBOOK_BYTES // 2**30} GiB"
                raise InputError(
                    f"{path}: it unpacks to over the limit of {limit}. Save it as CSV."
                )
            with warnings.catch_warnings(action="ignore"):  # about styles, which are not read
                book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            with closing(book):
                yield book
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever zip, XML or its own checks raise
        raise InputError(
            f"{path}: not a whole xlsx workbook ({error}). Save it again as xlsx, with no password."
        ) from None
