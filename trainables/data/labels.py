"""Labels as people write them, turned into class indices or numbers."""

import logging
import unicodedata
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal

from trainables.data.cells import quoted
from trainables.data.examples import LabelledRows
from trainables.data.label_sets import list_separator
from trainables.data.numbers import (
    NUMBER,
    class_name,
    has_fraction,
    numeric_labels,
    parse_column,
    parse_number,
)
from trainables.data.options import MAX_CLASSES
from trainables.errors import InputError, suggest

logger = logging.getLogger(__name__)

MOST_GRADES = 10  # more numbers than this, with fractions among them, are no classes


def find_classes(train: LabelledRows) -> tuple[str, ...]:
    """Return the classes in `train`, after checking that its labels are classes at all."""
    counts = Counter(map(class_name, train.labels))
    if len(counts) < 2:
        raise InputError(f"{train.path}: every row has the label {quoted(train.labels[0])}.")
    _refuse_other_kinds(train)
    if len(counts) > min(MAX_CLASSES, max(10, len(train.labels) / 2)):
        raise InputError(
            f"{train.path}: {len(counts):,} classes in {len(train.labels):,} rows; the limit is "
            f"{MAX_CLASSES:,}, and one per two rows. Check `label`, or, for graded scores, set "
            "`kind: regression`."
        )
    return ordered_classes(train, counts)


def _refuse_other_kinds(train: LabelledRows) -> None:
    """Refuse labels that look like lists or like grades, or warn where that is less sure."""
    cells = dict.fromkeys(train.labels)
    way_out = "If each is a class of its own, list them all under `classes`."
    if mark := list_separator(cells):
        cell = max(cells, key=lambda cell: cell.count(mark))
        place = f"{train.path}:{train.lines[train.labels.index(cell)]}"
        spaces = ' and `separator: " "`' if mark == " " else ""
        advice = f"If a row can have several, set `kind: multilabel`{spaces}."
        if mark == " ":  # as in "science fiction", beside "science" and "fiction"
            logger.warning(f"{place}: {quoted(cell)} is taken for one class. {advice}")
        else:
            raise InputError(f"{place}: {quoted(cell)} looks like a list. {advice} {way_out}")
    if cell := next(filter(has_fraction, numeric_labels(cells)), ""):
        message = (
            f"{train.path}: its {len(cells):,} different labels, such as {quoted(cell)}, look like "
            f"grades, and classes have no order. Set `kind: regression`. {way_out}"
        )
        if len(cells) > MOST_GRADES:
            raise InputError(message)
        logger.warning(message)


def ordered_classes(train: LabelledRows, counts: Counter[str]) -> tuple[str, ...]:
    """Return the classes, numbers by value and then words, and point out likely typing errors."""
    _refuse_lookalikes(train, [name for name, _ in counts.most_common()])
    if lone := [name for name, count in counts.items() if count == 1]:
        logger.warning(
            f"{train.path}: {len(lone)} class(es) with a single row, such as {quoted(lone[0])} on "
            f"line {_line_of(train, lone[0])}. Check that it is not a typing error."
        )
    return tuple(sorted(counts, key=lambda name: (_number_or_last(name), name)))


def class_indices(examples: LabelledRows, classes: Sequence[str]) -> list[int]:
    index_of = {name: index for index, name in enumerate(classes)}
    names = [class_name(label) for label in examples.labels]
    if unseen := [name for name in dict.fromkeys(names) if name not in index_of]:
        raise InputError(
            f"{examples.path}:{_line_of(examples, unseen[0])}: the label {quoted(unseen[0])} is "
            f"not among the classes of the train file, or of the task's `classes`"
            f"{f' (nor are {len(unseen) - 1} more)' if unseen[1:] else ''}. "
            f"{suggest(unseen[0], classes[:200])} To score a class that train lacks, list every "
            "class under `classes`."
        )
    return [index_of[name] for name in names]


def numbers(examples: LabelledRows, decimal: str | None) -> list[float]:
    """Return the labels of a task whose labels are numbers."""

    def refuse(at: int, why: str) -> InputError:
        label = examples.labels[at]
        if not NUMBER.fullmatch(label):
            why += " If the labels are classes, set `kind: classification`."
        return InputError(f"{examples.path}:{examples.lines[at]}: the label {quoted(label)} {why}")

    return [float(number) for number in parse_column(examples.labels, decimal, refuse)]


def _refuse_lookalikes(train: LabelledRows, commonest_first: list[str]) -> None:
    seen: dict[object, str] = {}
    for name in commonest_first:
        folded = unicodedata.normalize("NFKC", name).casefold().replace("_", " ").rstrip(".")
        number = parse_number(folded)
        key = " ".join(folded.split()) if number is None else number
        if (usual := seen.setdefault(key, name)) != name:
            raise InputError(
                f"{train.path}:{_line_of(train, name)}: the label {quoted(name)} looks like "
                f"{quoted(usual)} on line {_line_of(train, usual)}. Write them alike, or, if they "
                "differ, list every class under `classes` in the task."
            )


def _line_of(examples: LabelledRows, name: str) -> int:
    return examples.lines[[class_name(label) for label in examples.labels].index(name)]


def _number_or_last(name: str) -> Decimal:
    number = parse_number(name)
    return Decimal("Infinity") if number is None else number
