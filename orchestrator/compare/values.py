"""What the text in a cell means, however a person or a spreadsheet wrote it."""

import functools
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from orchestrator.compare.sources import Row, short_name
from trainables.data.cells import quoted
from trainables.data.numbers import NO_NUMBER, THOUSANDS, parse_column, parse_number
from trainables.errors import InputError

MISSING = NO_NUMBER | {"", "–", "—"}
_NOT_FINITE = re.compile(r"[+-]?(nan|inf|infinity)")
_PADDED = re.compile(r"\d+\.\d*[1-9]0+")  # 1.10 is a number, or the version after 1.9


def tidied(cell: str) -> str:
    """Return a cell in lower case, with plain spaces, digits and signs."""
    return " ".join(unicodedata.normalize("NFKC", cell).replace("−", "-").casefold().split())


@functools.lru_cache(maxsize=2**16)
def value_of(cell: str) -> Any:
    """Return the value of a setting or a seed, so that 1.0 equals 1 and TRUE equals true."""
    text = tidied(cell)
    if text in ("true", "false"):
        return text == "true"
    number = parse_number(text)
    if number is None or THOUSANDS.fullmatch(text) or re.match(r"0\d", text):
        return cell
    return int(number) if number == int(number) and abs(number) < 2**64 else float(number)


def values_of(cells: Iterable[str]) -> dict[str, Any]:
    """Map each cell of a column to its value. Cells that may be versions stay as written."""
    distinct = set(cells)
    may_be_versions = any(map(_PADDED.fullmatch, distinct))
    return {cell: cell if may_be_versions else value_of(cell) for cell in distinct}


def scores(rows: Sequence[Row], column: str, decimal: str | None) -> list[float | None]:
    """Return each row's number in a column, or None where it has none. 85% is 0.85."""
    texts = [tidied(row.cells.get(column, "")) for row in rows]
    found: list[float | None] = [math.nan if _NOT_FINITE.fullmatch(t) else None for t in texts]
    filled = [at for at, text in enumerate(texts) if found[at] is None and text not in MISSING]

    def refuse(index: int, why: str) -> InputError:
        row, name = rows[filled[index]], quoted(short_name(column))
        return InputError(f"{row.place}: {quoted(row.cells[column])} under {name} {why}")

    points = [index for index, at in enumerate(filled) if "." in texts[at]]
    may_be_thousands = all(THOUSANDS.fullmatch(texts[filled[i]].replace(".", ",")) for i in points)
    if points and may_be_thousands and not decimal and _have_decimal_commas(rows):
        why = "may have a thousands separator, as other columns have decimal commas. Remove it."
        raise refuse(points[0], f"{why} If it is a decimal point, write the columns alike.")
    numbers = parse_column([texts[at].removesuffix("%").strip() for at in filled], decimal, refuse)
    in_percent = [texts[at].endswith("%") for at in filled]
    if any(in_percent) and not all(in_percent):
        why = "has no % sign, but others in its column do. Write them alike."
        raise refuse(in_percent.index(False), why)
    for at, number, is_percent in zip(filled, numbers, in_percent, strict=True):
        found[at] = float(number / 100 if is_percent else number)
    return found


def _have_decimal_commas(rows: Sequence[Row]) -> bool:
    return any(re.fullmatch(r"-?0,\d+", cell) for row in rows for cell in row.cells.values())
