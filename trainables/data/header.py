"""Which row of a sheet or a CSV file names the columns, if any does."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from trainables.data.cells import Record, has_names, name_key, quoted
from trainables.data.numbers import NUMBER
from trainables.data.options import setting
from trainables.errors import InputError

TITLE_ROWS = 30  # the most rows that may stand above a header that is not given by its line
TEXT_NAME = re.compile(
    r"(text|sentence|sent|question|query|utterance|review|message|comment|content|body|tweet"
    r"|document|premise|hypothesis)_?[0-9ab]?"
)
LABEL_NAME = re.compile(
    r"(gold_)?labels?|tags|categories|category|class|intent|sentiment|target|topic|is_duplicate|similarity|score"
    r"|rating|stars"
)


def find_header(
    path: Path, head: Sequence[Record], names: Sequence[str], given: bool | int | None
) -> Record | None:
    """Return the record that names the columns, or None if the first row is data.

    `head` holds the first records, and `names` the columns that are asked for by name.
    """
    if given is False:
        return None
    if given is not None and given is not True:
        return _on_line(path, head, given)
    top = _first_full(head)
    named = next((at for at, row in enumerate(head) if names and has_names(row.cells, names)), None)
    # Below the top of the table, a single name may well be a value in a row of data.
    if named is not None and (named <= top or (len(set(names)) > 1 and named <= TITLE_ROWS)):
        return head[named]
    if names or given:
        return head[top]
    is_header = _is_header(head[top:])
    if is_header is None or (is_header and _is_header(head[top + 1 :])):
        line, cells = head[top]
        doubt = ""
        if is_header:
            shown = ", ".join(map(quoted, head[top + 1].cells[:4]))
            doubt = f", since the next row ({shown}) is also unlike the rows below"
        raise InputError(
            f"{path}:{line}: cannot tell whether {', '.join(map(quoted, cells[:4]))} names the "
            f"columns{doubt}. If it does, {setting('header', 'true')}; if it is data, "
            "`header: false`; if the names are on another line, give that line's number."
        )
    return head[top] if is_header else None


def extent(cells: Sequence[str]) -> int:
    """Return the number of cells up to the last that is filled."""
    return next((at for at in range(len(cells), 0, -1) if cells[at - 1]), 0)


def _on_line(path: Path, head: Sequence[Record], line: int) -> Record:
    for record in head:
        if record.line == line:
            return record
    raise InputError(f"{path}:{line}: `header: {line}` names no row among the first {len(head)}.")


def _first_full(head: Sequence[Record]) -> int:
    """Return the index of the first record that is as wide as most, which skips any title."""
    usual = Counter(extent(record.cells) for record in head).most_common(1)[0][0]
    wide = min(2, max(sum(map(bool, record.cells)) for record in head))
    for at, (_, cells) in enumerate(head[: TITLE_ROWS + 1]):
        if extent(cells) >= usual and sum(map(bool, cells)) >= wide:
            return at
    return 0


def _is_header(records: Sequence[Record]) -> bool | None:
    """Tell whether the first record is a header. Return None if its cells disagree on that."""
    if not records:
        return None
    first = records[0].cells
    if first == [str(at) for at in range(len(first))]:  # as pandas names unnamed columns
        return True
    votes = {
        _vote(cell, [row[at] for _, row in records[1:] if at < len(row) and row[at]])
        for at, cell in enumerate(first)
        if cell
    } - {None}
    return votes.pop() if len(votes) == 1 else None


def _vote(cell: str, below: list[str]) -> bool | None:
    """Tell whether a cell looks like the name of the cells below it, or None if nothing shows."""
    if cell in below:
        return False
    if TEXT_NAME.fullmatch(name_key(cell)) or LABEL_NAME.fullmatch(name_key(cell)):
        return True
    if below and all(map(NUMBER.fullmatch, below)):
        return not NUMBER.fullmatch(cell)
    return None
