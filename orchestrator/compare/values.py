"""What the text in a cell means, however a person or a spreadsheet wrote it."""

import math
import re
import unicodedata
from decimal import Decimal
from typing import Any

from orchestrator.compare.sources import Source, short_name
from trainables.data.cells import quoted
from trainables.data.numbers import NUMBER
from trainables.errors import InputError

MISSING = {"", "-", "–", "—", "n/a", "na", "#n/a", "null", "none"}
_NOT_FINITE = re.compile(r"[+-]?(nan|inf|infinity)")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def _tidied(cell: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", cell).replace("−", "-").casefold().split())


def value_of(cell: str) -> Any:
    """Of a setting or a seed: 1.0 is 1, and TRUE is true."""
    text = _tidied(cell)
    if text in ("true", "false"):
        return text == "true"
    if not NUMBER.fullmatch(text) or _THOUSANDS.fullmatch(text) or re.match(r"0\d", text):
        return cell
    number = Decimal(text.replace(",", "."))
    return int(number) if number == int(number) and abs(number) < 2**64 else float(number)


def refuse_lookalikes(column: str, cells: list[tuple[str, str]]) -> None:
    """Two spellings of one name would split an arm in two. `cells` are places and texts."""
    seen: dict[str, tuple[str, str]] = {}
    for place, cell in cells:
        if isinstance(value_of(cell), str):
            first_place, first = seen.setdefault(_tidied(cell), (place, cell))
            if first != cell:
                raise InputError(
                    f"{place}: the {column} {quoted(cell)} looks like {quoted(first)} at "
                    f"{first_place}. Write them alike, or more unlike."
                )


def scores(source: Source, column: str, decimal: str | None) -> list[float | None]:
    """One per row, and None where there is none. 85% is 0.85."""
    texts = [_tidied(row.cells.get(column, "")) for row in source.rows]
    numbers = {at: text.removesuffix("%").strip() for at, text in enumerate(texts)}
    numbers = {at: text for at, text in numbers.items() if NUMBER.fullmatch(text)}

    def refuse(at: int, why: str) -> InputError:
        row, name = source.rows[at], quoted(short_name(column))
        return InputError(f"{row.place}: {quoted(row.cells[column])} under {name} {why}")

    commas = [at for at, text in numbers.items() if "," in text]
    if commas and not decimal and all(_THOUSANDS.fullmatch(numbers[at]) for at in commas):
        why = "has a comma that could mark decimals or thousands. Pass --decimal , or remove it."
        raise refuse(commas[0], why)
    mark = decimal or ("," if commas else ".")
    in_percent = any(texts[at].endswith("%") for at in numbers)
    found: list[float | None] = []
    for at, text in enumerate(texts):
        if text in MISSING or _NOT_FINITE.fullmatch(text):
            found.append(None if text in MISSING else math.nan)
            continue
        if at not in numbers:
            raise refuse(at, "is not a plain number. Mend or clear it.")
        if ",.".replace(mark, "") in text:
            raise refuse(at, f'lacks the decimal mark of its column, "{mark}". Use one mark.')
        if in_percent and not text.endswith("%"):
            raise refuse(at, "has no % sign, but others in its column do. Write them alike.")
        found.append(float(Decimal(numbers[at].replace(",", ".")).scaleb(-2 * in_percent)))
    return found
