"""CSV and TSV, whose suffix says neither what separates the fields nor what a quote means.

The course's files are tab-separated with CSV quoting. GLUE's are tab-separated with bare quotes,
and reading those as CSV merges rows without an error. So the whole file is checked before a row
is given out.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import dropwhile, islice
from pathlib import Path

from trainables.data.cells import Record, clean, has_names, text_lines
from trainables.data.options import MAX_LINE_CHARACTERS, Options, setting
from trainables.errors import InputError

DELIMITERS = ("\t", ",", ";", "|")
ONE_COLUMN = "\x1f"  # a delimiter that no text holds
HEAD_LINES = 200
EXCEL_HINT = re.compile(r'"?sep=(.)"?\n')


class QuoteError(InputError):
    """The file does not follow CSV's rules for quotes."""


@dataclass(frozen=True)
class Dialect:
    path: Path
    encoding: str | None
    delimiter: str
    quoting: str = "csv"

    def records(self) -> Iterator[Record]:
        for line, cells in self.parse(text_lines(self.path, self.encoding)):
            yield Record(line, [clean(cell) for cell in cells])

    def parse(self, lines: Iterable[str]) -> Iterator[Record]:
        """Yield the records that are not blank."""
        alone = self.delimiter == ONE_COLUMN
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))  # Table checks it
        reader = csv.reader(
            ("\n" if not at and EXCEL_HINT.match(line) else line for at, line in enumerate(lines)),
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.quoting == "csv" else csv.QUOTE_NONE,
            skipinitialspace=not alone and self.delimiter != " ",
            strict=True,
        )
        start = 1
        try:
            for cells in reader:
                # A writer marks the empty text of a one-column file by "".
                if any(map(str.strip, cells)) or (alone and cells == [""]):
                    yield Record(start, cells)
                start = reader.line_num + 1
        except csv.Error:
            raise QuoteError(
                f"{self.path}:{start}: a field opens with a quote that does not close at its end. "
                "Close it and double the quotes inside, or, if quotes are plain text here, "
                f"{setting('quoting', 'none')}."
            ) from None


def find_dialect(path: Path, options: Options, names: Sequence[str]) -> Dialect:
    """Work out a file's delimiter and quoting. `names` are columns that its header should have."""
    head = list(islice(text_lines(path, options.encoding), HEAD_LINES))
    dialects = [Dialect(path, options.encoding, delimiter) for delimiter in DELIMITERS]
    hint = EXCEL_HINT.match(head[0]) if head else None
    given = {"tab": "\t"}.get(options.delimiter or "", options.delimiter) or (hint and hint[1])
    delimiter = given or _by_header(dialects, head, names) or _by_shape(dialects, head)
    dialect = Dialect(path, options.encoding, delimiter)
    return replace(dialect, quoting=options.quoting or _find_quoting(dialect, head))


def usual_width(records: Iterable[Record]) -> int:
    widths = Counter(len(record.cells) for record in records)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _readings(dialect: Dialect, head: list[str]) -> Iterator[list[Record]]:
    """Yield the head's records with CSV quoting, up to any bad quote, and then without quoting."""
    for quoting in ("csv", "none"):
        records: list[Record] = []
        with suppress(QuoteError):
            records.extend(replace(dialect, quoting=quoting).parse(head))
        yield records


def _by_header(dialects: list[Dialect], head: list[str], names: Sequence[str]) -> str | None:
    """Return the delimiter of the first line that has all the names."""
    found = [
        (line, -len(cells), dialect.delimiter if len(cells) > 1 else ONE_COLUMN)
        for dialect in dialects
        for records in _readings(dialect, head)
        for line, cells in records
        if names and has_names(cells, names)
    ]
    return min(found)[2] if found else None


def _by_shape(dialects: list[Dialect], head: list[str]) -> str:
    """Return the delimiter that cuts the most rows into the same number of fields."""
    shares = {dialect.delimiter: _regularity(dialect, head) for dialect in dialects}
    best = [delimiter for delimiter, share in shares.items() if share == max(shares.values())]
    if shares[best[0]] == 0:
        return ONE_COLUMN
    if len(best) > 1 and best[0] != "\t":  # every text may hold a comma, but not a tab
        raise InputError(
            f'{dialects[0].path}: both "{best[0]}" and "{best[1]}" could separate its fields. '
            f"""Say which: {setting("delimiter", f'"{best[1]}"')}."""
        )
    return best[0]


def _regularity(dialect: Dialect, head: list[str]) -> float:
    """Return the share of rows with the usual number of fields, or 0 if that number is one."""
    as_csv, bare = _readings(dialect, head)
    records = as_csv if 2 * len(as_csv) > len(bare) else bare
    width = usual_width(records)
    if width < 2:
        return 0.0
    return sum(len(record.cells) == width for record in records) / len(records)


def _find_quoting(dialect: Dialect, head: list[str]) -> str:
    bare = replace(dialect, quoting="none")
    joined = None  # the first record that spans lines
    try:
        for line, cells in dialect.parse(text_lines(dialect.path, dialect.encoding)):
            if joined is None and "\n" in "".join(cells):
                joined = line
    except QuoteError:
        if _fits_without_quoting(bare, head):
            return "none"
        raise
    if joined and _fits_without_quoting(bare, head):
        raise InputError(
            f"{dialect.path}:{joined}: a quote opens here and closes on a later line, and each of "
            "these lines could also be a row of its own. If they are one row, "
            f"{setting('quoting', 'csv')}; if quotes are plain text, `quoting: none`."
        )
    return "csv"


def _fits_without_quoting(bare: Dialect, head: list[str]) -> bool:
    """Tell whether each line is a full row, and no field is quoted as a CSV writer would do it."""
    width = usual_width(bare.parse(head))
    records = bare.parse(text_lines(bare.path, bare.encoding))
    needs_quotes = '""|,' if bare.delimiter == ONE_COLUMN else '""'
    escaped = re.compile(f'"(?=.*({needs_quotes}).*.)(?:[^"]|"")*+"')
    for _, cells in dropwhile(lambda title: len(title.cells) < width, records):
        ragged = len(cells) < width or (len(cells) > width and bare.delimiter != "\t")
        all_quoted = width > 1 and all(cell[:1] == cell[-1:] == '"' for cell in cells)
        if ragged or all_quoted or any(map(escaped.fullmatch, cells)):
            return False
    return True
