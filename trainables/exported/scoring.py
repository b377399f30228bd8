"""A labelled file's labels beside a model's predictions, in the form that the metrics take."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from trainables.data.cells import quoted
from trainables.data.examples import LabelledRows, read_examples
from trainables.data.kinds import KINDS
from trainables.data.labellings import labelling_of
from trainables.data.table import Column, Table
from trainables.data.task_files import Rows
from trainables.data.tasks import Split
from trainables.errors import InputError

if TYPE_CHECKING:
    from trainables.minbert.model.outputs import Target

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scored:
    scorer: str
    labels: np.ndarray
    predictions: np.ndarray
    clusters: np.ndarray | None  # rows with the same number are not independent


@dataclass(frozen=True)
class AnswerKey:
    task: Mapping[str, Any]
    examples: LabelledRows
    classes: tuple[str, ...]
    split: Split

    def against(self, by_line: Mapping[int, str | float]) -> Scored:
        """Pair the labels with the predictions, given as written and by line number."""
        kind, lines = self.task["kind"], self.examples.lines
        predicted = LabelledRows(self.examples.path, lines, labels=[str(by_line[n]) for n in lines])
        predictions = labelling_of(kind).encode({}, predicted, self.classes)
        scorer = KINDS[kind].metrics[self.task["metric"]]
        return Scored(scorer, self.split.labels * 1.0, predictions * 1.0, self.split.groups)


def answer_key(
    target: "Target",
    table: Table,
    text: Sequence[Column],
    label: Sequence[Column],
    options: Mapping[str, Any],
) -> AnswerKey | None:
    """Read the file's labels, or return None if it has none.

    Labels that cannot be read are an error if `label` names them, and otherwise a warning.
    """
    keys = dict(target.label_keys)
    if tuple(text) != target.text:  # the file has another layout, so positions mean nothing
        keys = {key: value for key, value in keys.items() if not _is_position(value)}
    if not table.has(keys.get("group", 0)):
        keys.pop("group", None)
    if label:
        keys["label"] = list(label) if label[1:] else label[0]
        if label[1:] and (KINDS[target.kind].labels != "sets" or len(label) != len(target.classes)):
            raise InputError("give --label once or, for a multilabel task, once for each label.")
        for column in label:
            table.index(column)
    if "label" not in keys:
        return None
    task = {**keys, **options, "kind": target.kind, "metric": target.metric, "text": list(text)}
    try:
        key = _read(task | {"test": table.path, "classes": target.classes})
        if key is None and label:
            raise InputError(f"{table.path}: no row has a label.")
        return key
    except InputError as error:
        if label:
            raise
        logger.warning(f"The predictions are not scored. {error}")
        return None


def _is_position(columns: Any) -> bool:
    return any(isinstance(c, int) for c in (columns if isinstance(columns, list) else [columns]))


def _read(task: Mapping[str, Any]) -> AnswerKey | None:
    if (examples := read_examples(task, "test")) is None:
        return None
    path: Path = examples.path
    names = dict.fromkeys(labelling_of(task["kind"]).names(task, examples))
    unknown = [name for name in names if name not in task["classes"]]
    if unknown and len(unknown) == len(names):
        raise InputError(f"{path}: the model knows none of its labels, as {quoted(unknown[0])}.")
    if unknown:
        logger.warning(
            f"{path}: {len(unknown):,} label(s) that the model does not know, such as "
            f"{quoted(unknown[0])}, count as its errors. Check their spelling."
        )
    classes = (*task["classes"], *unknown)
    return AnswerKey(task, examples, classes, Split.of(Rows.read(task, examples, classes)))
