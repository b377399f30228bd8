"""A task's rows, read and split into train, val and heldout."""

import functools
import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from trainables.data import splits
from trainables.data.declaration import FILES
from trainables.data.examples import LabelledRows, read_examples
from trainables.data.labels import class_indices, class_name, find_classes, similarities
from trainables.data.triplets import load_triplets
from trainables.digests import digest
from trainables.errors import InputError
from trainables.facts import Facts

__all__ = ["Split", "Task", "load_task", "load_triplets"]

logger = logging.getLogger(__name__)

VAL_SHARE = 0.1  # of the train file
HELDOUT_SHARE = 0.2  # of the train file, when there is no other


@dataclass(frozen=True, eq=False)
class Split:
    texts: tuple[list[str], ...]  # one column, or two for pairs
    labels: np.ndarray  # indices into the task's classes, or similarities on the file's scale
    groups: np.ndarray | None = None  # rows with the same number are not independent

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True, eq=False)
class Task:
    name: str
    kind: str
    metric: str
    class_weight: str | None
    classes: tuple[str, ...]
    scale: tuple[float, float]  # the lowest and highest similarity in the train file
    train: Split
    val: Split
    heldout: Split
    facts: Facts
    text: tuple[str | int, ...] = ()  # the columns that the texts came from

    @property
    def pair(self) -> bool:
        return len(self.train.texts) == 2


@dataclass(frozen=True, eq=False)
class _Rows:
    """Some rows of one file."""

    texts: np.ndarray  # [rows, 1 or 2] of str objects
    labels: np.ndarray
    prints: np.ndarray
    clusters: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "_Rows":
        return _Rows(self.texts[rows], self.labels[rows], self.prints[rows], self.clusters[rows])

    def cut(self, share: float) -> tuple["_Rows", "_Rows"]:
        mask = splits.cut(splits.strata_of(self.labels), self.clusters, share)
        return self[~mask], self[mask]

    def capped(self, cap: int | None) -> Split:
        rows = self[splits.cap_order(splits.strata_of(self.labels), self.prints)[:cap]]
        names, groups = np.unique(rows.clusters, return_inverse=True)
        linked = len(names) < len(groups)
        return Split(tuple(rows.texts.T.tolist()), rows.labels, groups if linked else None)


@dataclass(frozen=True, eq=False)
class _Files:
    task: dict[str, Any]
    rows: dict[str, _Rows]  # by role, for the files that have labels
    classes: tuple[str, ...]
    unlabelled: int


def load_task(
    task: Mapping[str, Any],
    val: str = "split",
    max_train_rows: int | None = None,
    max_eval_rows: int | None = None,
) -> Task:
    """`task` is what `fetch_task` returned. The result is shared, and must not be changed."""
    try:
        files = _read(json.dumps(task, default=str, sort_keys=True), digest(task))
        return _split(files, val, max_train_rows, max_eval_rows)
    except InputError as error:
        raise InputError(str(error), key=error.key or "tasks") from None


@functools.lru_cache(maxsize=32)
def _read(declaration: str, _contents: str) -> _Files:
    task = json.loads(declaration)
    task |= {role: Path(task[role]) for role in FILES if role in task}
    read = {role: read_examples(task, role) for role in FILES if role in task}
    files = {role: examples for role, examples in read.items() if examples}
    if "test" in read and "test" not in files:
        logger.warning(
            f'{task["test"]}: no labels in a column "{task["label"]}", so it is not scored. '
            "Give it to `orchestrate predict` after the sweep."
        )
    _warn_of_divided_groups(files)
    classes: tuple[str, ...] = ()
    if task["kind"] == "classification":
        classes = tuple(map(class_name, task.get("classes", ()))) or find_classes(files["train"])
    rows = {role: _rows(file, classes, task.get("decimal")) for role, file in files.items()}
    for role in (role for role in rows if np.ptp(rows[role].labels) == 0):
        advice = "" if role == "train" else f" If it stands for no label, remove `{role}:`."
        raise InputError(f"{task[role]}: every row has the same label.{advice}")
    return _Files(task, rows, classes, sum(file.unlabelled for file in files.values()))


def _rows(examples: LabelledRows, classes: tuple[str, ...], decimal: str | None) -> _Rows:
    texts = np.array(examples.texts, dtype=object)
    if classes:
        labels = np.array(class_indices(examples, classes), dtype=np.int64)
    else:
        labels = np.array(similarities(examples, decimal))
    prints = splits.fingerprints(texts.T.tolist())
    groups = [group and class_name(group) for group in examples.groups]
    return _Rows(texts, labels, prints, splits.clusters_of(prints, groups))


def _warn_of_divided_groups(files: dict[str, LabelledRows]) -> None:
    trained = set(files["train"].groups) - {None}
    for role, examples in files.items():
        if role != "train" and (shared := trained.intersection(examples.groups)):
            logger.warning(
                f"{examples.path}: {len(shared):,} group(s) are also in the train file, so its "
                "scores may be too high. Join the files to have them split by group."
            )


@functools.lru_cache(maxsize=64)
def _split(files: _Files, mode: str, max_train_rows: int | None, max_eval_rows: int | None) -> Task:
    task, labels = files.task, files.rows["train"].labels
    train_rows, val_rows, heldout_rows = _sides(files, mode)
    train, val = train_rows.capped(max_train_rows), val_rows.capped(max_eval_rows)
    heldout = val if heldout_rows is val_rows else heldout_rows.capped(max_eval_rows)
    facts: Facts = {
        "train_rows": len(train),
        "val_rows": len(val),
        "unlabelled_rows": files.unlabelled,
        "shared_texts": _shared_texts([train] if heldout is val else [train, val], heldout),
        "no_heldout": _shared_texts([val], heldout) == len(heldout),
    }
    if files.classes:
        facts["trivial"] = int(np.bincount(train.labels).argmax())
    scale = (0.0, 1.0) if files.classes else (float(labels.min()), float(labels.max()))
    declared = (task["name"], task["kind"], task["metric"], task["class_weight"])
    return Task(*declared, files.classes, scale, train, val, heldout, facts, tuple(task["text"]))


def _sides(files: _Files, mode: str) -> tuple[_Rows, _Rows, _Rows]:
    """Train, val and heldout. What the user's files do not give is cut from the train file."""
    train, dev, test = (files.rows.get(role) for role in FILES)
    assert train is not None
    if mode == "dev":
        if dev is None:
            raise InputError(f'`val: dev` needs a dev file in task "{files.task["name"]}".', "val")
        if test:
            logger.warning(f"{files.task['test']} is not scored, as `val: dev` reports on dev.")
        return train, dev, dev
    if dev and test:
        return train, dev, test
    heldout, val_share = dev or test, VAL_SHARE
    if heldout is None:
        train, heldout = _cut(train, HELDOUT_SHARE, files.task["train"])
        val_share /= 1 - HELDOUT_SHARE
    return *_cut(train, val_share, files.task["train"]), heldout


def _cut(rows: _Rows, share: float, path: Path) -> tuple[_Rows, _Rows]:
    kept, taken = rows.cut(share)
    if len(kept.labels) < 2:
        raise InputError(
            f"{path}: too few different texts, or groups, to set some aside for scoring. "
            "Add rows, or give dev and test files."
        )
    return kept, taken


def _shared_texts(used: list[Split], heldout: Split) -> int:
    seen = {splits.plain(text) for split in used for column in split.texts for text in column}
    rows = zip(*heldout.texts, strict=True)
    return sum(not seen.isdisjoint(map(splits.plain, row)) for row in rows)
