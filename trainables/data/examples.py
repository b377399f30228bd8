"""The labelled rows of one file of a task."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trainables.data.cells import NUMBER, Record, quoted
from trainables.data.options import MAX_TASK_ROWS, Options
from trainables.data.table import Table, open_table
from trainables.errors import InputError

logger = logging.getLogger(__name__)

# Among numbers these can only mean "no label". Among words, each could be a class.
NO_NUMBER = frozenset({"na", "n/a", "#n/a", "nan", "null", "none", "-", "?"})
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


def read_examples(task: Mapping[str, Any], role: str) -> LabelledRows | None:
    """The task's `train`, `dev` or `test` file. None for a test file without labels."""
    path, text, label = task[role], task["text"], task["label"]
    options = Options(**{key: task[key] for key in Options.model_fields if key in task})
    table = open_table(path, options, [*text, label])
    if role == "test" and not table.has(label):
        table = open_table(path, options, text)
        for column in text:
            table.index(column)
        return None
    columns = [*text, label, *([task["group"]] if "group" in task else [])]
    rows = _picked_rows(table, [table.index(column) for column in columns], len(text))
    examples = _labelled(path, rows, len(text), task.get("classes", ()))
    if examples.lines:
        return examples
    if role == "test" and examples.unlabelled == len(rows) > 0:
        return None
    cause = f"no row has both a text and a label in {quoted(str(label))}"
    raise InputError(f"{path}: {cause if rows else 'it has a header but no rows'}.")


def _picked_rows(table: Table, indices: list[int], texts: int) -> list[Record]:
    if len(set(indices[: texts + 1])) <= texts:
        raise InputError(f"{table.path}: the task's text and label must be different columns.")
    rows, last = [], None
    for last in table.rows():
        rows.append(Record(last.line, table.pick(last, indices)))
        if len(rows) > MAX_TASK_ROWS:
            raise InputError(
                f"{table.path}: more rows than the limit of {MAX_TASK_ROWS:,}. Take a sample."
            )
    if last and _is_total(last, [row.cells[texts] for row in rows]):
        raise InputError(f"{table.path}:{last.line}: this is a row of totals, not data. Delete it.")
    return rows


def _is_total(last: Record, labels: list[str]) -> bool:
    """Whether the last row would bring a sum in as a class or a similarity."""
    first_cell = next(filter(None, last.cells), "")
    return bool(TOTAL.fullmatch(first_cell) and labels[-1]) and labels.count(labels[-1]) == 1


def _labelled(path: Path, rows: list[Record], texts: int, classes: list[str]) -> LabelledRows:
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
