"""The labelled rows of one file of a task."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trainables.data.cells import Record, clean, quoted
from trainables.data.kinds import KINDS
from trainables.data.label_sets import flags_as_lists
from trainables.data.numbers import NO_NUMBER, NUMBER, class_name
from trainables.data.options import MAX_TASK_ROWS, Options
from trainables.data.table import Column, Table, open_table
from trainables.errors import InputError

logger = logging.getLogger(__name__)

SPREADSHEET_ERROR = re.compile(r"#(N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|SPILL!|ERROR!)")
TOTAL = re.compile(r"(grand )?totals?:?|sum:?|average:?", re.IGNORECASE)


@dataclass
class LabelledRows:
    path: Path
    lines: list[int] = field(default_factory=list)
    texts: list[list[str]] = field(default_factory=list)  # [rows, 1 or 2]
    labels: list[str] = field(default_factory=list)  # as written
    groups: list[str | None] = field(default_factory=list)
    unlabelled: int = 0
    label_names: tuple[str, ...] = ()  # where each label has a column


def read_examples(task: Mapping[str, Any], role: str) -> LabelledRows | None:
    """Read the task's `train`, `dev` or `test` file. Return None for an unlabelled test file."""
    path, text, label = task[role], task["text"], task["label"]
    labels = list(label) if isinstance(label, list | tuple) else [label]
    of_sets = KINDS[task["kind"]].labels == "sets"
    options = Options(**{key: task[key] for key in Options.model_fields if key in task})
    table = open_table(path, options, [*text, *labels])
    if role == "test" and not any(map(table.has, labels)):
        table = open_table(path, options, text)
        for column in text:
            table.index(column)
        return None
    columns = [*text, *labels, *([task["group"]] if "group" in task else [])]
    indices, end = [table.index(column) for column in columns], len(text) + len(labels)
    label_indices = indices[len(text) : end]
    if len(set(indices[:end])) < len(set(indices[: len(text)])) + len(labels):
        raise InputError(f"{path}: the task's text and label must be different columns.")
    rows = _picked_rows(table, indices, len(text), lists=label_indices if of_sets else ())
    names = _label_names(table, labels) if labels[1:] else ()
    if names:
        flags = [Record(line, cells[len(text) : end]) for line, cells in rows]
        for row, cell in zip(rows, flags_as_lists(path, flags, names), strict=True):
            row.cells[len(text) : end] = [cell]
    elif of_sets:
        _read_empty_as_no_labels(path, rows, len(text))
    examples = _labelled(path, rows, len(text), task.get("classes", ()))
    if examples.lines:
        examples.label_names = names
        return examples
    if role == "test" and examples.unlabelled == len(rows) > 0:
        return None
    cause = f"no row has both a text and a label in {quoted(str(labels[0]))}"
    raise InputError(f"{path}: {cause if rows else 'it has a header but no rows'}.")


def _label_names(table: Table, columns: list[Column]) -> tuple[str, ...]:
    """Return the labels in the task's spelling, so that all its files agree."""
    names = (c if isinstance(c, str) else table.columns[c - 1] or f"column_{c}" for c in columns)
    return tuple(class_name(clean(name)) for name in names)


def _picked_rows(
    table: Table, indices: list[int], texts: int, lists: Sequence[int]
) -> list[Record]:
    rows, last = [], None
    for last in table.rows():
        rows.append(Record(last.line, table.pick(last, indices, lists)))
        if len(rows) > MAX_TASK_ROWS:
            raise InputError(
                f"{table.path}: more rows than the limit of {MAX_TASK_ROWS:,}. Take a sample."
            )
    if last and _is_total(last, [row.cells[texts] for row in rows]):
        raise InputError(f"{table.path}:{last.line}: this is a row of totals, not data. Delete it.")
    return rows


def _read_empty_as_no_labels(path: Path, rows: list[Record], at: int) -> None:
    """Turn empty labels into empty lists, unless the file writes its lists in brackets.

    Such a file would write [] for no label, so there an empty cell is an unlabelled row.
    """
    empty = [row for row in rows if not row.cells[at]]
    if empty and not all(row.cells[at][:1] in "[" for row in rows):
        logger.warning(
            f"{path}: {len(empty):,} row(s) have an empty label, from line {empty[0].line}, which "
            'is read as "no label applies". Delete those that are not labelled yet.'
        )
        for row in empty:
            row.cells[at] = "[]"


def _is_total(last: Record, labels: list[str]) -> bool:
    """Tell whether the last row is a spreadsheet's total, whose sum would become a label."""
    first_cell = next(filter(None, last.cells), "")
    return bool(TOTAL.fullmatch(first_cell) and labels[-1]) and labels.count(labels[-1]) == 1


def _labelled(path: Path, rows: list[Record], texts: int, classes: list[str]) -> LabelledRows:
    """Return the rows that have a label and every text, and warn of the others."""
    written = {row.cells[texts] for row in rows} - {"", *classes}
    marks = {label for label in written if label.casefold() in NO_NUMBER}
    others = (written - marks) | set(classes)
    missing = {"", *marks} if others and all(map(NUMBER.fullmatch, others)) else {""}
    errors = set(filter(SPREADSHEET_ERROR.fullmatch, written - missing))
    examples, no_label, no_text = LabelledRows(path), [], []
    for line, cells in rows:
        label = cells[texts]
        if label in errors:
            raise InputError(
                f"{path}:{line}: the label is the spreadsheet error {label}. Mend or clear it."
            )
        if label in missing:
            no_label.append(line)
        elif not all(cells[:texts]):
            no_text.append(line)
        else:
            examples.lines.append(line)
            examples.texts.append(cells[:texts])
            examples.labels.append(label)
            examples.groups.append(next(filter(None, cells[texts + 1 :]), None))
    examples.unlabelled = len(no_label)
    for lines, lack in ((no_label, "a label"), (no_text, "a text")):
        if lines and examples.lines:
            logger.warning(
                f"{path}: left out {len(lines):,} row(s) without {lack}, from line {lines[0]}."
            )
    return examples
