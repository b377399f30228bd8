"""Labels as people write them, turned into class indices or similarities."""

import logging
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal

from trainables.data.cells import NUMBER, quoted
from trainables.data.examples import LabelledRows
from trainables.data.options import MAX_CLASSES
from trainables.errors import InputError, suggest

logger = logging.getLogger(__name__)

# 1.0, 1,0 and 1.0e+00, but not 01 or 1E5, which may be codes, nor 1,000.
WRITTEN_AS_FLOAT = re.compile(r"-?(0|[1-9][0-9]*)(\.0+|,00?|([.,][0-9]+)?[eE][+-][0-9]{1,2})")
THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")


def class_name(label: str) -> str:
    """One name for the whole number that one tool writes as 1 and another as 1.0."""
    if WRITTEN_AS_FLOAT.fullmatch(label) and (value := _value(label)) == int(value):
        return str(int(value))
    return label


def find_classes(train: LabelledRows) -> tuple[str, ...]:
    """The classes in `train`: numbers by value, then words by the alphabet."""
    counts = Counter(map(class_name, train.labels))
    if len(counts) < 2:
        raise InputError(f"{train.path}: every row has the label {quoted(train.labels[0])}.")
    if len(counts) > min(MAX_CLASSES, max(10, len(train.labels) / 2)):
        raise InputError(
            f"{train.path}: {len(counts):,} classes in {len(train.labels):,} rows; the limit is "
            f"{MAX_CLASSES:,}, and one per two rows. Check `label`, or, for graded scores, set "
            "`kind: similarity`."
        )
    _refuse_lookalikes(train, [name for name, _ in counts.most_common()])
    if lone := [name for name, count in counts.items() if count == 1]:
        logger.warning(
            f"{train.path}: {len(lone)} class(es) with a single row, such as {quoted(lone[0])} on "
            f"line {_line_of(train, lone[0])}. Check that it is not a slip."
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


def similarities(examples: LabelledRows, decimal: str | None) -> list[float]:
    mark = decimal or _decimal_mark(examples)
    other = "," if mark == "." else "."
    values = []
    for line, label in zip(examples.lines, examples.labels, strict=True):
        if not NUMBER.fullmatch(label) or not math.isfinite(value := float(_value(label))):
            raise InputError(
                f"{examples.path}:{line}: the similarity {quoted(label)} is not a plain number. "
                "Mend or clear it, or, if the labels are classes, set `kind: classification`."
            )
        if other in label:
            raise InputError(
                f'{examples.path}:{line}: {quoted(label)} has a "{other}", but the decimal mark of '
                f'this column is "{mark}". Use one mark, and no thousands separator.'
            )
        values.append(value)
    return values


def _decimal_mark(examples: LabelledRows) -> str:
    commas = [label for label in examples.labels if "," in label and NUMBER.fullmatch(label)]
    if commas and all(map(THOUSANDS.fullmatch, commas)):
        raise InputError(
            f"{examples.path}:{examples.lines[examples.labels.index(commas[0])]}: the comma in "
            f'{quoted(commas[0])} could mark decimals or thousands. Set `decimal: ","` in the '
            "task, or remove the thousands separators."
        )
    return "," if commas else "."


def _refuse_lookalikes(train: LabelledRows, commonest_first: list[str]) -> None:
    seen: dict[object, str] = {}
    for name in commonest_first:
        folded = unicodedata.normalize("NFKC", name).casefold().replace("_", " ").rstrip(".")
        key = _value(folded) if NUMBER.fullmatch(folded) else " ".join(folded.split())
        if (usual := seen.setdefault(key, name)) != name:
            raise InputError(
                f"{train.path}:{_line_of(train, name)}: the label {quoted(name)} looks like "
                f"{quoted(usual)} on line {_line_of(train, usual)}. Write them alike, or, if they "
                "differ, list every class under `classes` in the task."
            )


def _line_of(examples: LabelledRows, name: str) -> int:
    return examples.lines[[class_name(label) for label in examples.labels].index(name)]


def _value(number: str) -> Decimal:
    return Decimal(number.replace(",", "."))


def _number_or_last(name: str) -> Decimal:
    return _value(name) if NUMBER.fullmatch(name) else Decimal("Infinity")
