"""Numbers as people and spreadsheets write them in a cell, with a decimal point or comma."""

import math
import re
from collections.abc import Callable, Collection, Sequence
from decimal import Decimal

from trainables.errors import InputError

NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]{1,3})?")
THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")  # 1,234 could be a thousand, or about one
# Matches 1.0, 1,0 and 1.0e+00. It does not match 01 or 1E5, which may be codes, nor 1,000.
WRITTEN_AS_FLOAT = re.compile(r"-?(0|[1-9][0-9]*)(\.0+|,00?|([.,][0-9]+)?[eE][+-][0-9]{1,2})")
# Among numbers, these words can only mean a missing value. Among words, each could be a class.
NO_NUMBER = frozenset({"na", "n/a", "#n/a", "nan", "null", "none", "-", "?"})


def parse_number(text: str) -> Decimal | None:
    """Return the number that a text spells, or None. A comma is taken for the decimal mark."""
    return Decimal(text.replace(",", ".")) if NUMBER.fullmatch(text) else None


def parse_column(
    cells: Sequence[str], decimal: str | None, refuse: Callable[[int, str], InputError]
) -> list[Decimal]:
    """Return the numbers of a column, which must all have the same decimal mark.

    Without `decimal`, the cells show the mark. `refuse` makes the error from a cell's index and
    words that complete a sentence about that cell.
    """
    commas = [at for at, cell in enumerate(cells) if "," in cell and NUMBER.fullmatch(cell)]
    if commas and not decimal and all(THOUSANDS.fullmatch(cells[at]) for at in commas):
        raise refuse(
            commas[0],
            "has a comma that could mark decimals or thousands. Remove the thousands separators, "
            'or set `decimal: ","` in the task (or pass --decimal ,).',
        )
    mark = decimal or ("," if commas else ".")
    other = "," if mark == "." else "."
    numbers = []
    for at, cell in enumerate(cells):
        if (number := parse_number(cell)) is None or not math.isfinite(number):
            raise refuse(at, "is not a plain number. Mend or clear it.")
        if other in cell:
            raise refuse(
                at,
                f'has a "{other}", but the decimal mark of this column is "{mark}". Use one mark, '
                "and no thousands separator.",
            )
        numbers.append(number)
    return numbers


def class_name(label: str) -> str:
    """Return the label, with a whole number such as 1.0 written as 1, so that both agree."""
    number = parse_number(label) if WRITTEN_AS_FLOAT.fullmatch(label) else None
    return str(int(number)) if number is not None and number == int(number) else label


def has_fraction(label: str) -> bool:
    return bool(NUMBER.fullmatch(label) and set(class_name(label)) & set(".,"))


def numeric_labels(labels: Collection[str]) -> list[str]:
    """Return the numeric labels, without any unit, if at least 80% of the labels are numeric.

    The allowance keeps one typo from turning a column of ratings into classes.
    """
    bare = (label.strip("%$€£ ") for label in labels)
    numbers = list(filter(NUMBER.fullmatch, bare))
    return numbers if len(numbers) >= 0.8 * len(labels) else []
