"""A first guess at the task that a file holds, for a person to check."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

from trainables.data.cells import Nested, name_key, quoted
from trainables.data.declaration import RESERVED_NAMES
from trainables.data.header import LABEL_NAME, TEXT_NAME
from trainables.data.label_sets import flag, is_flat_list, list_separator
from trainables.data.labels import MOST_GRADES
from trainables.data.lines import is_fasttext, leading_labels
from trainables.data.numbers import NO_NUMBER, has_fraction, numeric_labels, parse_number
from trainables.data.options import Options, unpacked
from trainables.data.table import Column, Table, open_table
from trainables.errors import InputError

logger = logging.getLogger(__name__)

PROFILED_ROWS = 50_000  # many, since files are often sorted by label
PROFILED_CHARACTERS = 500
SIBLINGS = {"dev": ("dev", "val", "valid", "validation"), "test": ("test",)}
TRAIN = re.compile(r"(?<![a-z])train(ing)?(?![a-z])", re.IGNORECASE)
AMOUNT_NAME = re.compile(r"(^|_)(score|rating|stars|grade|price|age|count|amount|year)s?($|_)")
CLASS_NAME = re.compile(r"label|class|category|intent|topic|(^|_)(id|code|type)$")
WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|\S+")  # Chinese and Japanese have no spaces


@dataclass(frozen=True)
class Profile:
    """What the cells of one column look like."""

    column: Column
    name: str
    values: frozenset[str]
    filled: int  # rows
    variety: float  # distinct values per filled row
    words: float  # per filled row
    numeric: bool
    lists: bool

    @property
    def graded(self) -> bool:
        return any(map(has_fraction, numeric_labels(self.values)))

    @property
    def are_shares(self) -> bool:
        numbers = list(map(parse_number, self.values))
        return self.graded and all(n is not None and 0 <= n <= 1 for n in numbers)

    @property
    def is_flag(self) -> bool:
        """Whether every cell says yes or no, and at least one says yes."""
        answers = set(map(flag, self.values)) if len(self.values) < 10 else {None}
        return True in answers and None not in answers


def guess_task(
    path: Path,
    options: Options,
    text: Sequence[Column] = (),
    label: Column | Sequence[Column] | None = None,
    kind: str | None = None,
) -> dict[str, Any]:
    """Return a task's declaration. `text`, `label` and `kind` are guessed unless given."""
    given = [label] if isinstance(label, str | int) else list(label or ())
    shape = _shape(path, options)
    table = open_table(path, options.model_copy(update=shape), [*text, *given])
    profiles = _profiles(table)
    known = [profiles[table.index(column)] for column in given]
    texts = [profiles[table.index(column)] for column in text] or _texts(profiles, known)
    labels = known or _labels(path, [p for p in profiles if p not in texts], len(texts) == 2)
    if not texts or not labels:
        raise InputError(
            f"{path}: cannot tell which column holds the {'label' if texts else 'text'}. "
            "Name the columns by --text and --label."
        )
    mark = None if labels[1:] or options.decimal else list_separator(labels[0].values)
    if kind is None:
        is_multilabel = labels[1:] or mark
        kind = "multilabel" if is_multilabel else _kind(path, labels[0], len(texts) == 2)
    return {
        "name": task_name(path),
        "kind": kind,
        "train": path,
        **shape,
        **_siblings(path),
        "text": [profile.column for profile in texts],
        "label": [profile.column for profile in labels] if labels[1:] else labels[0].column,
        **({"separator": mark} if mark == " " and kind == "multilabel" else {}),
    }


def _shape(path: Path, options: Options) -> dict[str, str]:
    """Return the option that reads lines such as "1 a fine film", if the file has them."""
    is_plain = path.is_file() and unpacked(path).suffix.lower() == ".txt"
    if not is_plain or options.format or options.delimiter or is_fasttext(path, options.encoding):
        return {}
    labels = leading_labels(path, options.encoding)
    if labels and not numeric_labels(labels):
        raise InputError(
            f"{path}: its lines start with a few words, such as {quoted(labels[0])}. If these are "
            "the labels, pass --format label_text. If the file is a table, pass --format csv."
        )
    return {"format": "label_text"} if labels else {}


def _kind(path: Path, label: Profile, pair: bool) -> str:
    """Return the kind of a task with one label a row. Whole numbers may be amounts or classes."""
    many = len(label.values) > MOST_GRADES
    if not label.numeric:
        return "classification"
    if pair and (label.graded or many):
        return "similarity"
    if label.graded or (AMOUNT_NAME.search(label.name) and len(label.values) > 3):
        return "regression"
    if many and not CLASS_NAME.search(label.name):
        raise InputError(
            f"{path}: the column {quoted(str(label.column))} holds {len(label.values):,} different "
            "whole numbers. If they are amounts or grades, pass --kind regression; if they name "
            "classes, --kind classification."
        )
    return "classification"


def task_name(path: Path) -> str:
    """Return the file's name without "train", or else its folder's name."""
    for source in (TRAIN.sub("", unpacked(path).stem), path.absolute().parent.name):
        name = "-".join(re.findall(r"[^\W_]+", source)).lower()[:64]
        if re.fullmatch(r"\w[\w-]*", name) and name not in RESERVED_NAMES:
            return name
    return "task"


def _profiles(table: Table) -> list[Profile]:
    columns: list[list[str]] = [[] for _ in table.columns]
    for row in islice(table.rows(), PROFILED_ROWS):
        for values, cell in zip(columns, row.cells, strict=True):
            if cell and (not isinstance(cell, Nested) or is_flat_list(cell)):
                values.append(cell if isinstance(cell, Nested) else cell[:PROFILED_CHARACTERS])
    if not any(columns):
        raise InputError(f"{table.path}: it has a header but no rows.")
    return [_profile(table, at, values) for at, values in enumerate(columns)]


def _profile(table: Table, at: int, cells: list[str]) -> Profile:
    name = table.columns[at]
    values = frozenset(cell for cell in cells if cell.casefold() not in NO_NUMBER)
    return Profile(
        column=name if name and table.columns.count(name) == 1 else at + 1,
        name=name_key(name),
        values=values,
        filled=len(cells),
        variety=len(values) / max(len(cells), 1),
        words=fmean([len(WORD.findall(cell)) for cell in cells] or [0]),
        numeric=not values or bool(numeric_labels(values)),
        lists=any(isinstance(cell, Nested) for cell in cells),
    )


def _texts(profiles: list[Profile], labels: list[Profile]) -> list[Profile]:
    """Return the wordiest column, and a second one if the two look like the halves of a pair.

    A row without a text is left out, so a column with many empty cells is passed over.
    """
    words = [p for p in profiles if p not in labels and not p.numeric and not p.lists]
    named = [p for p in words if TEXT_NAME.fullmatch(p.name)]
    wordy = [p for p in words if p.words >= 2 and p.variety > 0.2]
    usable = _well_filled([*named, *(p for p in wordy if not LABEL_NAME.fullmatch(p.name))], 0.5)
    found = [p for p in named if p in usable] or usable
    found = sorted(found, key=lambda profile: -profile.words)[:2]
    if len(found) == 2 and found[0].words > 3 * found[1].words:
        return found[:1]
    return sorted(_well_filled(found, 0.9), key=profiles.index)


def _well_filled(profiles: list[Profile], share: float) -> list[Profile]:
    """Return the columns that are filled at least `share` as often as the fullest of them."""
    most = max((profile.filled for profile in profiles), default=0)
    return [profile for profile in profiles if profile.filled >= share * most]


def _labels(path: Path, profiles: list[Profile], pair: bool) -> list[Profile]:
    """Return the label's column, or a yes-or-no column for each label.

    A usual name counts most, then the scores of pairs, then values that repeat, then any numbers.
    """
    varied = [p for p in profiles if len(p.values) > 1]
    named = [p for p in varied if LABEL_NAME.fullmatch(p.name)]
    flags = [p for p in profiles if p.is_flag]
    repeating = _well_filled([p for p in varied if p.variety <= 0.5], 0.5)
    if not named and (shares := [p for p in varied if p.are_shares])[1:]:
        raise InputError(
            f"{path}: the columns {_listed(shares)} each hold shares from 0 to 1, and a task "
            "predicts one number. Name one by --label, and add a task to the spec for each of the "
            "others. Or round them to 0 and 1, which makes them the labels of one multilabel task."
        )
    if len(flags) > 1 and all(p in flags and not p.name.endswith("label") for p in named):
        if others := [p for p in repeating if p not in flags]:
            raise InputError(
                f"{path}: the label could be {quoted(str(others[-1].column))}, or the yes-or-no "
                f"columns {_listed(flags)}. Name it by --label, once for each column."
            )
        return flags
    choices = (
        [p for p in named if p.name.endswith(("label", "labels"))],
        [p for p in named if pair or not p.graded],
        [p for p in varied if pair and p.graded],
        repeating,
        [p for p in varied if p.numeric and (p.graded or AMOUNT_NAME.search(p.name))],
    )
    found = next(filter(None, choices), [])
    if found[1:]:
        logger.warning(f"{path}: the label could also be {_listed(found[:-1])}. See --label.")
    return found[-1:]


def _listed(profiles: list[Profile]) -> str:
    names = ", ".join(quoted(str(profile.column)) for profile in profiles[:5])
    return f"{names}, ..." if profiles[5:] else names


def _siblings(path: Path) -> dict[str, Path]:
    """Return the dev and test files, which are named like `path` with another word for "train"."""
    if not TRAIN.search(path.stem):
        return {}
    files = {file.name.lower(): file for file in path.parent.iterdir() if file.is_file()}
    return {
        role: files[name]
        for role, words in SIBLINGS.items()
        for word in reversed(words)
        if (name := (TRAIN.sub(word, path.stem) + path.suffix).lower()) in files
    }
