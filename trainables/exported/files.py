"""Predictions for a whole file, a chunk of rows at a time."""

import csv
import json
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from trainables.data.cells import quoted, spreadsheet_safe
from trainables.data.course import BUILT_IN
from trainables.data.options import check_options
from trainables.data.table import Column, Table, open_table
from trainables.errors import InputError
from trainables.exported.model import Model, chunks
from trainables.exported.scoring import Scored, answer_key
from trainables.folders import replacing

logger = logging.getLogger(__name__)

Row = Sequence[str | float]
Writer = Callable[[TextIO, list[str], Iterable[Row]], None]


def predict_file(
    model: Model | str | Path,
    file: str | Path,
    to: str | Path,
    *,
    task: str | None = None,
    text: Column | Sequence[Column] = (),
    label: Column | Sequence[Column] = (),
    scored: Callable[[Scored], object] | None = None,
    probabilities: bool = False,
    submission: bool = False,
    device: str = "auto",
    progress: Callable[[int, int], object] = lambda done, total: None,
    **reader_options: Any,
) -> int:
    """Write each row of `file` to `to`, with its prediction, and return the number of rows.

    `text` names the text columns, if they are not those that the task was trained on.
    `submission` writes the course's format instead. `to` appears whole or not at all.
    `scored` is called at the end if the file has labels, in `label` or the task's own column.
    """
    file, to = Path(file), Path(to)
    options = check_options(reader_options, [file])
    _check_request(file, to, probabilities, submission)
    if not isinstance(model, Model):
        model = Model.load(model, device)
    elif device != "auto":
        raise InputError("the model is loaded already. Give the device to Model.load.")
    target = model.task(task)
    columns = [text] if isinstance(text, str | int) else list(text or target.text)
    if len(columns) != 1 + target.pair:
        needed = "twice, for a pair" if target.pair else "once"
        raise InputError(f'for the task "{target.name}", give --text {needed}.')
    added = list(model.predict([], target.name, probabilities).columns)
    table = open_table(file, options, columns)
    indices = [_text_index(table, column) for column in columns]
    write = _submission(target.name, table) if submission else WRITERS[to.suffix.lower()]
    total = _check_rows(table, indices)
    labels = [label] if isinstance(label, str | int) else list(label)
    given = options.model_dump(exclude_none=True)
    key = answer_key(target, table, columns, labels, given) if scored else None
    if options.decimal and (key is None or target.classes):
        raise InputError("decimal has no effect here, since no number is read. Remove it.")
    if labels and not scored:
        raise InputError("label has no effect without `scored`. Remove it.")
    predictions: list[str | float] = []

    def rows() -> Iterator[Row]:
        done = 0
        for chunk in chunks(row.cells for row in table.rows()):
            texts = [[cells[at] for at in indices] for cells in chunk]
            frame = model.predict(texts, target.name, probabilities)
            predictions.extend(frame["prediction"].tolist() if key else ())
            for cells, outputs in zip(chunk, frame.to_numpy(), strict=True):
                yield [*cells, *(x if isinstance(x, str) else float(f"{x:.9g}") for x in outputs)]
            progress(done := done + len(chunk), total)

    try:
        with replacing(to) as draft, draft.open("w", encoding="utf-8", newline="") as out:
            write(out, _output_names(table.columns, added), rows())
    except OSError as error:
        raise InputError(f"cannot write {to}: {error.strerror or error}.") from None
    if key and scored:
        scored(key.against(dict(zip((row.line for row in table.rows()), predictions, strict=True))))
    return total


def _check_request(file: Path, to: Path, probabilities: bool, submission: bool) -> None:
    if to.is_dir() or not (submission or to.suffix.lower() in WRITERS):
        raise InputError(f"{to}: name an output file that ends in {', '.join(WRITERS)}.")
    if to.exists() and file.exists() and to.samefile(file):
        raise InputError(f"{to} is the input file. Name another for the predictions.")
    if submission and probabilities:
        raise InputError("a submission file has no place for probabilities.")


def _text_index(table: Table, column: Column) -> int:
    try:
        return table.index(column)
    except InputError as error:
        raise InputError(f"{error} Name the text column by --text.") from None


def _check_rows(table: Table, indices: list[int]) -> int:
    """Read and count all rows, so that a fault in the last one shows before the slow work."""
    total = empty = first_empty = 0
    for row in table.rows():
        total += 1
        if not all(table.pick(row, indices)):
            empty, first_empty = empty + 1, first_empty or row.line
    if total and empty == total:
        raise InputError(f"{table.path}: no row has a text. Name the text column by --text.")
    if empty:
        logger.warning(
            f"{table.path}: {empty:,} row(s) lack a text, from line {first_empty}. "
            "They keep their place, but their predictions mean nothing."
        )
    return total


def _output_names(columns: list[str], added: list[str]) -> list[str]:
    """Return the output's columns. An input column named like an added one gets a prefix."""
    taken, names = set(added), []
    for position, column in enumerate(columns, 1):
        name = column or f"column_{position}"
        while name in taken:
            name = f"input_{name}"
        taken.add(name)
        names.append(name)
    return names + added


def _write_delimited(out: TextIO, names: list[str], rows: Iterable[Row], delimiter: str) -> None:
    writer = csv.writer(out, delimiter=delimiter, lineterminator="\n")
    writer.writerow(map(spreadsheet_safe, names))
    writer.writerows(map(spreadsheet_safe, row) for row in rows)


def _write_json_lines(out: TextIO, names: list[str], rows: Iterable[Row]) -> None:
    for row in rows:
        out.write(json.dumps(dict(zip(names, row, strict=True)), ensure_ascii=False) + "\n")


WRITERS: dict[str, Writer] = {
    ".csv": partial(_write_delimited, delimiter=","),
    ".tsv": partial(_write_delimited, delimiter="\t"),
    ".jsonl": _write_json_lines,
}


def _submission(task: str, table: Table) -> Writer:
    if task not in BUILT_IN:
        raise InputError(f"submission files exist for {', '.join(BUILT_IN)}, not for {task}.")
    at = table.index("id")

    def write(out: TextIO, names: list[str], rows: Iterable[Row]) -> None:
        out.write(f"id \t {BUILT_IN[task].submission_column} \n")
        for row in rows:
            if not (name := str(row[at])).isalnum():
                raise InputError(f"{table.path}: the id {quoted(name)} is not one of the course's.")
            out.write(f"{name} , {row[-1]} \n")

    return write
