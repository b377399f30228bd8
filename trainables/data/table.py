"""One reader for every format. A table is read row by row, in bounded memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from trainables.data import lines, typed
from trainables.data.cells import Nested, Record, clean, name_key, quoted
from trainables.data.delimited import find_dialect, usual_width
from trainables.data.header import extent, find_header
from trainables.data.label_sets import is_flat_list
from trainables.data.options import MAX_COLUMNS, MAX_FIELD_CHARACTERS, Options, refuse_folder
from trainables.errors import InputError, suggest

Column = str | int  # a name, or a position from 1
Records = Callable[[], Iterator[Record]]

HEAD_RECORDS = 500


@dataclass(frozen=True)
class Table:
    path: Path
    columns: list[str]  # "" where a column has no name
    records: Records
    header_line: int = 0  # 0 if no record is the header
    delimiter: str | None = None  # of a CSV file, in which a row can have too many or few cells

    def rows(self) -> Iterator[Record]:
        """Yield the rows of data, each with one cell per column."""
        width, named = len(self.columns), extent(self.columns)
        for line, cells in self.records():
            if line <= self.header_line:
                continue
            if len(cells) != width or (named and any(cells[named:])):
                cells = self._fitted(line, cells)
            if max(map(len, cells), default=0) > MAX_FIELD_CHARACTERS:
                raise InputError(
                    f"{self.path}:{line}: a field is longer than the limit of "
                    f"{MAX_FIELD_CHARACTERS:,} characters. Shorten it."
                )
            if named < 2 or cells != self.columns:  # joining files repeats their header
                yield Record(line, cells)

    def has(self, column: Column) -> bool:
        return bool(self._matches(column))

    def index(self, column: Column) -> int:
        matches = self._matches(column)
        if len(matches) == 1:
            return matches[0]
        place = f"{self.path}:{self.header_line}" if self.header_line else self.path
        if isinstance(column, int):
            raise InputError(
                f"{place}: no column {column}; positions run from 1 to {len(self.columns)}."
            )
        if matches:
            raise InputError(
                f"{place}: columns {matches[0] + 1} and {matches[1] + 1} are both named "
                f"{quoted(column)}. Rename one, or give the position instead of the name."
            )
        names = [quoted(name)[1:-1] for name in self.columns[:40] if name]
        hint = suggest(column, names) if names else "It has no header."
        if self.header_line or not names:
            hint += (
                " Columns can also be given by position, from 1, and the header by its line: "
                "`header: LINE`."
            )
        raise InputError(f"{place}: no column {quoted(column)}. {hint}")

    def pick(self, row: Record, indices: Sequence[int], lists: Sequence[int] = ()) -> list[str]:
        """Return the cells at `indices`. They must be plain values, or flat lists if in `lists`."""
        for at in indices:
            cell = row.cells[at]
            if isinstance(cell, Nested) and not (at in lists and is_flat_list(cell)):
                raise InputError(
                    f"{self.path}:{row.line}: {quoted(self.columns[at])} holds a list, an object "
                    "or bytes. Texts and labels are single strings or numbers, and a list of "
                    "names or whole numbers needs `kind: multilabel`."
                )
        return [row.cells[at] for at in indices]

    def _matches(self, column: Column) -> list[int]:
        if isinstance(column, int):
            return [column - 1] if 1 <= column <= len(self.columns) else []
        alike = [at for at, name in enumerate(self.columns) if name_key(name) == name_key(column)]
        return [at for at in alike if self.columns[at] == column] or alike

    def _fitted(self, line: int, cells: list[str]) -> list[str]:
        """Pad or cut a row to the table's width, or refuse it if its cells may have slipped."""
        width = len(self.columns)
        needed = extent(self.columns) or width
        # The STS Benchmark, which has tabs and no header, adds its sources to some rows.
        spills = extent(cells) > needed and (self.header_line or self.delimiter != "\t")
        if self.delimiter and spills and extent(cells) <= width:
            raise InputError(
                f"{self.path}:{line}: {quoted(cells[extent(cells) - 1])} stands in column "
                f"{extent(cells)}, which has no name in the header. If it is the rest of a text, "
                "join the two, in double quotes. To have such columns left aside, name them."
            )
        if self.delimiter and (len(cells) < needed or spills):
            raise InputError(
                f"{self.path}:{line}: the row that starts {quoted(cells[0])} has {len(cells)} "
                f"field(s), and the table {needed}. If it is not data, delete it. Otherwise give "
                "it all its fields, with double quotes around any that holds the delimiter or a "
                "line break. If the file was misread, set `delimiter` or `quoting`."
            )
        return (cells + [""] * width)[:width]


def open_table(path: Path, options: Options, wanted: Sequence[Column] = ()) -> Table:
    """Open a file of any format. `wanted` columns help to find its sheet, delimiter and header."""
    names = [column for column in wanted if isinstance(column, str)]
    try:
        refuse_folder(path)
        if not path.is_file():
            raise InputError(
                f"{path}: {'this is not a file' if path.exists() else 'no such file'}."
            )
        if path.stat().st_size == 0:
            raise InputError(f"{path}: the file is empty.")
        name = options.format_of(path)
        # A position, a format or a delimiter shows that the user means the file to be a table.
        may_guess = len(names) == len(wanted) and not (options.format or options.delimiter)
        if name == "csv" and may_guess and lines.is_fasttext(path, options.encoding):
            name = "fasttext"
        table = OPENERS[name](path, options, names)
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}.") from None
    if not table.columns:
        raise InputError(f"{path}: the file is empty.")
    if len(table.columns) > MAX_COLUMNS:
        raise InputError(f"{path}: more columns than the limit of {MAX_COLUMNS:,}.")
    return table


def _open_csv(path: Path, options: Options, names: Sequence[str]) -> Table:
    dialect = find_dialect(path, options, names)
    return _under_header(path, dialect.records, options, names, dialect.delimiter)


def _open_xlsx(path: Path, options: Options, names: Sequence[str]) -> Table:
    sheet = typed.find_sheet(path, options.sheet, names)
    return _under_header(path, partial(typed.sheet_records, path, sheet), options, names, None)


def _open_jsonl(path: Path, options: Options, names: Sequence[str]) -> Table:
    keys = typed.json_keys(path, options.encoding, names)
    records = partial(typed.json_records, path, options.encoding, keys)
    return Table(path, [clean(key) for key in keys], records)


def _open_parquet(path: Path, options: Options, names: Sequence[str]) -> Table:
    columns = [clean(name) for name in typed.parquet_columns(path)]
    return Table(path, columns, partial(typed.parquet_records, path))


def _open_fasttext(path: Path, options: Options, names: Sequence[str]) -> Table:
    records = partial(lines.fasttext_records, path, options.encoding)
    return Table(path, lines.FASTTEXT_COLUMNS, records)


def _open_label_text(path: Path, options: Options, names: Sequence[str]) -> Table:
    records = partial(lines.label_text_records, path, options.encoding)
    return _under_header(path, records, options, names, None)


OPENERS = {
    "fasttext": _open_fasttext,
    "label_text": _open_label_text,
    "csv": _open_csv,
    "xlsx": _open_xlsx,
    "jsonl": _open_jsonl,
    "parquet": _open_parquet,
}


def _under_header(
    path: Path, records: Records, options: Options, names: Sequence[str], delimiter: str | None
) -> Table:
    head = list(islice(records(), HEAD_RECORDS))
    if not head:
        return Table(path, [], records)
    header = find_header(path, head, names, options.header)
    widest = max(extent(record.cells) for record in head)
    if header is None:
        return Table(
            path, [""] * (usual_width(head) if delimiter else widest), records, 0, delimiter
        )
    columns = header.cells if delimiter else (header.cells + [""] * widest)[:widest]
    return Table(path, columns, records, header.line, delimiter)
