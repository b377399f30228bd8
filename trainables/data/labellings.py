"""The forms that labels take: one class, a set of classes, or a number.

In memory they are indices of [rows], zeros and ones of [rows, classes], and floats of [rows].
"""

import json
import logging
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from trainables.data import labels as written
from trainables.data.cells import quoted
from trainables.data.examples import LabelledRows
from trainables.data.kinds import ERRORS, KINDS
from trainables.data.label_sets import SEPARATORS, label_lists, list_separator, separators_in
from trainables.data.numbers import NUMBER, class_name
from trainables.data.options import MAX_LABELS
from trainables.errors import InputError

logger = logging.getLogger(__name__)

Declaration = Mapping[str, Any]
Classes = tuple[str, ...]

NUMBER_STRATA = 10
LISTED_CLASSES = 6


class Labelling(ABC):
    @abstractmethod
    def classes(self, task: Declaration, train: LabelledRows) -> Classes:
        """Return the classes in the train file, for a task that lists none."""

    @abstractmethod
    def names(self, task: Declaration, examples: LabelledRows) -> list[str]:
        """Return the name of a class for each time that a row has it."""

    @abstractmethod
    def encode(self, task: Declaration, examples: LabelledRows, classes: Classes) -> np.ndarray: ...

    @abstractmethod
    def decode(self, labels: np.ndarray, classes: Sequence[str]) -> np.ndarray:
        """Return each row's label as a file would hold it."""

    @abstractmethod
    def strata(self, labels: np.ndarray) -> np.ndarray:
        """Return each row's stratum. A split takes the same share of every stratum."""

    @abstractmethod
    def trivial(self, labels: np.ndarray, metric: str) -> float | list[float] | None:
        """Return the best answer that ignores the text, or None if all are equally good."""

    @abstractmethod
    def describe(self, labels: np.ndarray, classes: Classes) -> str: ...

    @abstractmethod
    def promise(self, classes: Classes, scale: tuple[float, float]) -> str:
        """Describe what a model answers, for its model card."""


class OneClass(Labelling):
    def classes(self, task: Declaration, train: LabelledRows) -> Classes:
        return written.find_classes(train)

    def names(self, task: Declaration, examples: LabelledRows) -> list[str]:
        return list(map(class_name, examples.labels))

    def encode(self, task: Declaration, examples: LabelledRows, classes: Classes) -> np.ndarray:
        return np.array(written.class_indices(examples, classes), dtype=np.int64)

    def decode(self, labels: np.ndarray, classes: Sequence[str]) -> np.ndarray:
        return np.array(classes)[labels]

    def strata(self, labels: np.ndarray) -> np.ndarray:
        return labels

    def trivial(self, labels: np.ndarray, metric: str) -> int:
        return int(np.bincount(labels).argmax())

    def describe(self, labels: np.ndarray, classes: Classes) -> str:
        return _shares(np.bincount(labels, minlength=len(classes)) / len(labels), classes)

    def promise(self, classes: Classes, scale: tuple[float, float]) -> str:
        return f"one of {len(classes)} classes: {', '.join(classes)}"


class ClassSets(Labelling):
    def classes(self, task: Declaration, train: LabelledRows) -> Classes:
        if train.label_names:
            return train.label_names
        rows, mentions = self._mentions(task, train)
        counts = Counter(mentions.labels)
        if not 2 <= len(counts) <= MAX_LABELS:
            raise InputError(
                f"{train.path}: {len(counts):,} different label(s), and a multilabel task has from "
                f"2 to {MAX_LABELS:,}. Check `label` and `separator`."
            )
        if len(set(rows)) == len(rows):
            if "separator" not in task and list_separator(counts) == " ":
                raise InputError(f'{train.path}: if spaces join its labels, set `separator: " "`.')
            logger.warning(f"{train.path}: no row has two labels. Check `kind` and `separator`.")
        are_numbered = all(map(NUMBER.fullmatch, counts)) and any(map(str.isdigit, counts))
        if are_numbered and (name := next((name for name in counts if "." in name), "")):
            raise InputError(
                f"{train.path}:{mentions.lines[mentions.labels.index(name)]}: the label "
                f"{quoted(name)} may be a list that a spreadsheet turned into a number. Save "
                "the column as text, or list every label under `classes`."
            )
        return written.ordered_classes(mentions, counts)

    def names(self, task: Declaration, examples: LabelledRows) -> list[str]:
        return self._mentions(task, examples)[1].labels

    def encode(self, task: Declaration, examples: LabelledRows, classes: Classes) -> np.ndarray:
        rows, mentions = self._mentions(task, examples)
        labels = np.zeros((len(examples.lines), len(classes)), dtype=np.int8)
        labels[rows, written.class_indices(mentions, classes)] = 1
        return labels

    def _mentions(
        self, task: Declaration, examples: LabelledRows
    ) -> tuple[list[int], LabelledRows]:
        """Split the rows into one for each label. Return the indices of their origins, and them."""
        cells = dict.fromkeys(examples.labels)
        marks = [task["separator"]] if task.get("separator") else separators_in(cells) or [","]
        if len(marks) > 1:
            raise InputError(
                f'{examples.path}: both "{marks[0]}" and "{marks[1]}" could separate a row\'s '
                f'labels. Say which: set `separator: "{marks[1]}"` in the task.'
            )
        sets = label_lists(cells, marks[0])
        rows = [row for row, cell in enumerate(examples.labels) for _ in sets[cell]]
        names = [name for cell in examples.labels for name in sets[cell]]
        return rows, replace(examples, lines=[examples.lines[row] for row in rows], labels=names)

    def decode(self, labels: np.ndarray, classes: Sequence[str]) -> np.ndarray:
        """Join each row's labels by commas, or write JSON if a name would make that ambiguous."""
        plain = not any(mark in name for name in classes for mark in (*SEPARATORS, "["))
        sets = (list(compress(classes, row)) for row in labels)
        cells = [",".join(s) if plain else json.dumps(s, ensure_ascii=False) for s in sets]
        return np.array(cells, dtype=object)

    def strata(self, labels: np.ndarray) -> np.ndarray:
        """Stratify by each row's rarest label, which a split could most easily lack."""
        rarest_first = np.argsort(labels.sum(0), kind="stable")
        return np.where(labels.any(1), labels[:, rarest_first].argmax(1) + 1, 0)

    def trivial(self, labels: np.ndarray, metric: str) -> list[float]:
        shares = labels.mean(0)
        ordered = np.sort(shares)[::-1]
        micro_f1 = 2 * ordered.cumsum() / (np.arange(len(shares)) + 1 + shares.sum())
        least = ordered[micro_f1.argmax()] if metric == "micro_f1" else 0
        return (shares >= least).astype(float).tolist()

    def describe(self, labels: np.ndarray, classes: Classes) -> str:
        return f"{labels.sum(1).mean():.1f} labels a row; {_shares(labels.mean(0), classes)}"

    def promise(self, classes: Classes, scale: tuple[float, float]) -> str:
        return f"any of {len(classes)} labels: {', '.join(classes)}"


class Numbers(Labelling):
    def classes(self, task: Declaration, train: LabelledRows) -> Classes:
        return ()

    def names(self, task: Declaration, examples: LabelledRows) -> list[str]:
        return []

    def encode(self, task: Declaration, examples: LabelledRows, classes: Classes) -> np.ndarray:
        return np.array(written.numbers(examples, task.get("decimal")))

    def decode(self, labels: np.ndarray, classes: Sequence[str]) -> np.ndarray:
        return labels

    def strata(self, labels: np.ndarray) -> np.ndarray:
        edges = np.quantile(labels, np.arange(1, NUMBER_STRATA) / NUMBER_STRATA, method="lower")
        return np.searchsorted(edges, labels)

    def trivial(self, labels: np.ndarray, metric: str) -> float | None:
        if metric not in ERRORS:
            return None
        return float(np.median(labels) if metric == "mae" else labels.mean())

    def describe(self, labels: np.ndarray, classes: Classes) -> str:
        return f"{labels.min():g} to {labels.max():g}, mean {labels.mean():.2f}"

    def promise(self, classes: Classes, scale: tuple[float, float]) -> str:
        return f"a number, trained on labels from {scale[0]:g} to {scale[1]:g}"


LABELLINGS: dict[str, Labelling] = {
    "classes": OneClass(),
    "sets": ClassSets(),
    "numbers": Numbers(),
}


def labelling_of(kind: str) -> Labelling:
    return LABELLINGS[KINDS[kind].labels]


def _shares(shares: np.ndarray, classes: Classes) -> str:
    if len(shares) > LISTED_CLASSES:
        return f"{len(shares)} classes, from {shares.min():.1%} to {shares.max():.1%} each"
    return ", ".join(f"{name}: {share:.0%}" for name, share in zip(classes, shares, strict=True))
