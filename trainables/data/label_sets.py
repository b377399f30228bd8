"""Several labels to a row: from a list in one cell, or from a column for each label."""

import ast
import json
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from trainables.data.cells import Record, clean, quoted
from trainables.data.numbers import class_name, numeric_labels
from trainables.errors import InputError

SEPARATORS = (",", ";", "|")
YES = frozenset({"1", "true", "yes", "y", "x"})
NO = frozenset({"0", "false", "no", "n"})
BRACKETS = re.compile(r"\[.*\]|\{.*\}|\(.*\)", re.DOTALL)
# Quoted names or whole numbers, with the commas of JSON and Python or the spaces of numpy.
ITEM = re.compile(r"""(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|-?[0-9]++(?:\.0*)?)""")
LITERALS = re.compile(rf"\s*(?:{ITEM.pattern}(?:[\s,]++|$))*+")


def is_flat_list(cell: str) -> bool:
    return bool(BRACKETS.fullmatch(cell) and LITERALS.fullmatch(cell[1:-1]))


def split_cell(cell: str, separator: str) -> list[str]:
    """Return the labels in a cell such as `a,b`, `["a", "b"]` or `[2 5]`."""
    if is_flat_list(cell):
        names = [_literal(item) for item in ITEM.findall(cell[1:-1])]
    else:
        names = (cell[1:-1] if cell[:1] + cell[-1:] == "[]" else cell).split(separator)
    return [class_name(name) for name in map(clean, names) if name]


def label_lists(cells: Iterable[str], separator: str) -> dict[str, list[str]]:
    """Map each cell to its labels. A vector such as `[0, 1, 1]` gives the places of its ones."""
    lists = {cell: split_cell(cell, separator) for cell in cells}
    if _are_vectors(lists.values()):
        return {c: [str(at) for at, x in enumerate(row) if x == "1"] for c, row in lists.items()}
    return {cell: list(dict.fromkeys(names)) for cell, names in lists.items()}


def _are_vectors(lists: Collection[list[str]]) -> bool:
    are_flags = len(set(map(len, lists))) == 1 and set().union(*lists) <= {"0", "1"}
    return are_flags and any(len(set(names)) < len(names) for names in lists)


def _literal(item: str) -> str:
    try:
        return str(json.loads(item) if item[0] == '"' else ast.literal_eval(item))
    except (ValueError, SyntaxError):
        return item.strip("\"'")


def separators_in(cells: Iterable[str]) -> list[str]:
    """Return the usual separators that occur in the cells, outside of bracketed lists."""
    bare = [cell for cell in cells if not is_flat_list(cell)]
    return [mark for mark in SEPARATORS if any(mark in cell for cell in bare)]


def list_separator(cells: Collection[str]) -> str | None:
    """Return what joins the labels if these distinct cells look like lists, or else None.

    The name of a class may hold a comma or a space too. What marks a list is that its parts also
    occur alone, or in other combinations.
    """
    lists = list(filter(is_flat_list, cells))
    if 2 * len(lists) > len(cells) or any(cell[1] in "'\"" for cell in lists):
        return ","
    numbers = numeric_labels(cells)
    if numbers and _are_numbered_lists(numbers):
        return ","
    if numbers and any("," in number or "." in number for number in numbers):
        return None
    for mark in (*SEPARATORS, " "):
        parts = [split_cell(cell, mark) for cell in cells]
        if _are_vectors(parts):
            return mark
        alone = {names[0] for names in parts if len(names) == 1}
        joined = [frozenset(names) for names in parts if len(names) > 1]
        orders = {tuple(names) for names in parts if len(names) > 1}
        made_of_labels = sum(names <= alone for names in joined)
        recombined = len(set().union(*joined)) < len(joined) or len(set(joined)) < len(orders)
        if 2 * made_of_labels > len(joined) if mark == " " else made_of_labels or recombined:
            return mark
    return None


def _are_numbered_lists(cells: Collection[str]) -> bool:
    """Tell whether cells such as `1,2` are two labels each, and not decimal numbers."""
    pairs = [cell.split(",") for cell in cells if "," in cell]
    firsts, seconds = {cell.split(",")[0] for cell in cells}, {second for _, second in pairs}
    halves = seconds <= {"0", "5"}
    return not halves and seconds <= firsts and all(first != second for first, second in pairs)


def flag(cell: str) -> bool | None:
    """Return True if a cell says yes, False if it says no, and otherwise None."""
    word = class_name(cell).casefold()
    return True if word in YES else False if word in NO else None


def flags_as_lists(path: Path, rows: Sequence[Record], names: Sequence[str]) -> list[str]:
    """Turn rows of yes-or-no cells into JSON lists of the names that apply, or "" if unlabelled.

    An empty cell means no if the file never writes a no. Otherwise it is a missing answer.
    """
    answers = {cell: flag(cell) for _, cells in rows for cell in cells}
    ticks_only = {answers[cell] for cell in answers if cell} == {True}
    lists = []
    for line, cells in rows:
        if not any(cells) and not ticks_only:
            lists.append("")
            continue
        for name, cell in zip(names, cells, strict=True):
            if answers[cell] is None and (cell or not ticks_only):
                raise InputError(
                    f"{path}:{line}: the column {quoted(name)} holds "
                    f"{quoted(cell) if cell else 'nothing'}. Write 1 or 0 (or true or false, or "
                    "yes or no), or clear all of the row's labels to leave it out."
                )
        lists.append(json.dumps([n for n, cell in zip(names, cells, strict=True) if answers[cell]]))
    return lists
