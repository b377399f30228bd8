"""A task's rows, split into train, val and heldout."""

import functools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from trainables.data import splits
from trainables.data.declaration import FILES
from trainables.data.kinds import ERRORS, KINDS
from trainables.data.labellings import labelling_of
from trainables.data.task_files import Rows, TaskFiles, read_files, warn_of_leaks
from trainables.data.triplets import load_triplets
from trainables.errors import InputError
from trainables.facts import Facts

__all__ = ["Columns", "Split", "Task", "load_task", "load_triplets"]

logger = logging.getLogger(__name__)

VAL_SHARE = 0.1  # of the train file
HELDOUT_SHARE = 0.2  # of the train file, when there is no other
FOLD_VAL_SHARE = 0.125  # of the other folds, so that five folds split as one file does
FEW_VAL_ROWS = 100  # with fewer, one row moves an accuracy by more than a point
MANY_UNSCORED = 0.01  # of the rows: leaving out fewer moves an accuracy by a point at most
LABEL_KEYS = ("label", "group", "separator", "decimal")

Columns = Sequence[Sequence[str]]
Caps = tuple[int | None, int | None]  # on train, and on val and heldout


@dataclass(frozen=True, eq=False)
class Split:
    texts: tuple[list[str], ...]  # one column, or two for pairs
    labels: np.ndarray  # in the form of the task's Labelling
    groups: np.ndarray | None = None  # rows with the same number are not independent

    @classmethod
    def of(cls, rows: Rows) -> "Split":
        names, groups = np.unique(rows.clusters, return_inverse=True)
        linked = len(names) < len(groups)
        return cls(tuple(rows.texts.T.tolist()), rows.labels, groups if linked else None)

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True, eq=False)
class Task:
    name: str
    kind: str
    metric: str
    class_weight: str | None
    classes: tuple[str, ...]
    scale: tuple[float, float]  # the lowest and highest label in the train file, if numbers
    train: Split
    val: Split
    heldout: Split
    facts: Facts
    text: tuple[str | int, ...] = ()  # the columns that the texts came from
    label_keys: dict[str, Any] = field(default_factory=dict)  # those that say how to read labels
    # The texts of all folds together, so that each is encoded once and not once a fold.
    pool: tuple[Columns, ...] = ()

    @property
    def pair(self) -> bool:
        return len(self.train.texts) == 2

    @property
    def scorer(self) -> str:
        return KINDS[self.kind].metrics[self.metric]

    @property
    def moments(self) -> tuple[float, float]:
        """The mean and standard deviation of the training labels, if they are numbers."""
        labels = self.train.labels
        return (0.0, 1.0) if self.classes else (float(labels.mean()), float(labels.std()) or 1.0)


def load_task(
    task: Mapping[str, Any],
    val: str = "split",
    max_train_rows: int | None = None,
    max_eval_rows: int | None = None,
    fold: tuple[int, int] | None = None,
) -> Task:
    """Read and split a task that `fetch_task` returned. The result is cached: do not change it.

    A `fold` of (2, 5) is the second of five.
    """
    try:
        files, caps = read_files(task), (max_train_rows, max_eval_rows)
        return _folds(files, fold[1], caps)[fold[0] - 1] if fold else _split(files, val, caps)
    except InputError as error:
        raise InputError(str(error), key=error.key or "tasks") from None


@functools.lru_cache(maxsize=64)
def _split(files: TaskFiles, mode: str, caps: Caps) -> Task:
    warn_of_leaks(files)
    return _task(files, *_sides(files, mode), caps)


@functools.cache
def warn_of_few_rows(name: str, val_rows: int, heldout_rows: int) -> None:
    if min(val_rows, heldout_rows) < FEW_VAL_ROWS:
        logger.warning(
            f'The task "{name}" has only {val_rows:,} rows to choose by (val) and {heldout_rows:,} '
            "to report on, so its intervals will be wide. With `folds: 5`, every row is scored."
        )


def _sides(files: TaskFiles, mode: str) -> tuple[Rows, Rows, Rows]:
    """Return train, val and heldout. What has no file of its own is cut from the train file."""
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
        train, heldout = _cut(files, train, HELDOUT_SHARE)
        _warn_of_unscored_classes(files, heldout)
        val_share /= 1 - HELDOUT_SHARE
    return *_cut(files, train, val_share), heldout


def _warn_of_unscored_classes(files: TaskFiles, heldout: Rows) -> None:
    """Warn if many rows are of classes too rare to reach heldout. Those are usually the hardest."""
    if KINDS[files.task["kind"]].labels != "classes":
        return
    labels = files.rows["train"].labels
    unscored = labels[~np.isin(labels, heldout.labels)]
    if len(unscored) >= MANY_UNSCORED * len(labels):
        logger.warning(
            f"{files.task['train']}: {len(np.unique(unscored)):,} class(es), with "
            f"{len(unscored) / len(labels):.0%} of the rows, have no row to report on, so the "
            "score may be too good. With `folds: 5`, every row is scored."
        )


@functools.lru_cache(maxsize=16)
def _folds(files: TaskFiles, count: int, caps: Caps) -> list[Task]:
    """Return a task for each fold, with it as heldout, and train and val from the other folds."""
    rows = files.rows["train"] + files.rows["dev"] if "dev" in files.rows else files.rows["train"]
    if "test" in files.rows:
        logger.warning(
            f"{files.task['test']} stays sealed: folds are cut from the other files. Give it to "
            "`orchestrate predict` at the end, which prints its score."
        )
    fold_of = splits.deal(_strata(files, rows), rows.clusters, count)
    if np.bincount(fold_of, minlength=count).min() < 2:
        message = f"{files.task['train']}: too few different texts, or groups, for {count} folds."
        raise InputError(message, "folds")
    tasks = []
    for fold in range(count):
        rest = rows[fold_of != fold]
        rest = replace(rest, clusters=splits.reshuffled(rest.clusters, fold + 1))
        task = _task(files, *_cut(files, rest, FOLD_VAL_SHARE), rows[fold_of == fold], caps)
        tasks.append(replace(task, facts=task.facts | {"fold": fold + 1, "folds": count}))
    used = (s.texts for task in tasks for s in (task.heldout, task.val, task.train))
    distinct = dict.fromkeys(row for texts in used for row in zip(*texts, strict=True))
    pool = tuple(zip(*distinct, strict=True))
    return [replace(task, pool=(pool,)) for task in tasks]


def _task(files: TaskFiles, train_rows: Rows, val_rows: Rows, scored: Rows, caps: Caps) -> Task:
    task, labels = files.task, files.rows["train"].labels
    train, val = _capped(files, train_rows, caps[0]), _capped(files, val_rows, caps[1])
    heldout = val if scored is val_rows else _capped(files, scored, caps[1])
    scale = (0.0, 1.0) if files.classes else (float(labels.min()), float(labels.max()))
    facts: Facts = {
        "train_rows": len(train),
        "val_rows": len(val),
        "unlabelled_rows": files.unlabelled,
        "shared_texts": _shared_texts([train] if heldout is val else [train, val], heldout),
        "no_heldout": _shared_texts([val], heldout) == len(heldout),
    }
    trivial = labelling_of(task["kind"]).trivial(train.labels, task["metric"])
    if trivial is not None:
        facts["trivial"] = trivial
    if task["metric"] in ERRORS:
        facts["span"] = scale[1] - scale[0]
    declared = (task["name"], task["kind"], task["metric"], task["class_weight"])
    reading = tuple(task["text"]), {key: task[key] for key in LABEL_KEYS if key in task}
    return Task(*declared, files.classes, scale, train, val, heldout, facts, *reading)


def _strata(files: TaskFiles, rows: Rows) -> np.ndarray:
    return labelling_of(files.task["kind"]).strata(rows.labels)


def _capped(files: TaskFiles, rows: Rows, cap: int | None) -> Split:
    return Split.of(rows[splits.cap_order(_strata(files, rows), rows.prints)[:cap]])


def _cut(files: TaskFiles, rows: Rows, share: float) -> tuple[Rows, Rows]:
    mask = splits.cut(_strata(files, rows), rows.clusters, share)
    if (~mask).sum() < 2:
        raise InputError(
            f"{files.task['train']}: too few different texts, or groups, to set some aside for "
            "scoring. Add rows, or give dev and test files."
        )
    return rows[~mask], rows[mask]


def _shared_texts(used: list[Split], heldout: Split) -> int:
    seen = {splits.plain(text) for split in used for column in split.texts for text in column}
    rows = zip(*heldout.texts, strict=True)
    return sum(not seen.isdisjoint(map(splits.plain, row)) for row in rows)
