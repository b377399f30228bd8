"""The numbered records of text cells that every format is read into, and how to tidy a cell."""

import gzip
import json
import math
import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from trainables.data.numbers import NUMBER
from trainables.data.options import MAX_LINE_CHARACTERS, is_gzip, setting
from trainables.errors import InputError

FORMULA = re.compile(r"\s*[=+\-@].", re.DOTALL)
SURROGATE = re.compile("[\ud800-\udfff]")


class Record(NamedTuple):
    line: int  # where it starts, from 1; in a workbook or a Parquet file, its row
    cells: list[str]


class Nested(str):
    """A list, an object or bytes, as text. It can be copied, and a list can hold a row's labels."""


def spreadsheet_safe(cell: Any) -> Any:
    """Put an apostrophe before a text that a spreadsheet would otherwise run as a formula."""
    if not isinstance(cell, str):
        return cell
    # The csv module may leave a lone carriage return unquoted, where it would end the row.
    text = re.sub(r"\r\n?", "\n", cell).replace("\0", "")
    return f"'{text}" if FORMULA.match(text) and not NUMBER.fullmatch(text) else text


def clean(text: str) -> str:
    """Return a text with composed accents, plain line ends, and no NUL or surrounding space."""
    return unicodedata.normalize("NFC", text).replace("\0", "").replace("\r\n", "\n").strip()


def to_cell(value: object) -> str:
    """Return a value from JSON, Parquet or a workbook as a CSV file would hold it."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bytes):  # older writers of Parquet store their strings so
        with suppress(UnicodeError):
            return clean(value.decode())
    if isinstance(value, list | dict | bytes):
        return Nested(json.dumps(value, default=_as_text))
    return clean(str(value))


def _as_text(value: object) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else repr(value)


def name_key(name: str) -> str:
    """Return the form in which column names are compared, whatever their case and spaces."""
    return "_".join(unicodedata.normalize("NFKC", name).casefold().split())


def has_names(cells: Iterable[str], names: Iterable[str]) -> bool:
    return set(map(name_key, names)) <= set(map(name_key, cells))


def quoted(text: str) -> str:
    """Return a user's text in quotes, short and printable, for a message."""
    return json.dumps(text if len(text) <= 60 else text[:57] + "...", ensure_ascii=False)


def text_lines(path: Path, encoding: str | None, limit: int | None = None) -> Iterator[str]:
    """Yield the lines of a text or gzip file, each of at most `limit` characters."""
    limit, opener = limit or MAX_LINE_CHARACTERS, gzip.open if is_gzip(path) else open
    # Escaping the bytes that do not decode lets the message name their line.
    with opener(path, "rt", encoding=encoding or "utf-8", errors="surrogateescape") as file:
        number = 0
        try:
            for number, line in enumerate(iter(lambda: file.readline(limit + 1), "")):
                if len(line) > limit:
                    raise InputError(
                        f"{path}:{number + 1}: the line is longer than the limit of "
                        f"{limit:,} characters. Write one row per line."
                    )
                if SURROGATE.search(line):
                    raise UnicodeError
                yield line.removeprefix("\ufeff")
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"{path}: not a whole gzip file ({error}). Fetch it again.") from None
        except UnicodeError:
            raise InputError(
                f"{path}:{number + 1}: this is not {encoding or 'UTF-8'} text. Save the file as "
                f"UTF-8, or name its encoding: {setting('encoding', 'cp1252')} for Excel's plain "
                'CSV in Western Europe and the Americas, or utf-16 for its "Unicode Text".'
            ) from None
