"""All the labelled rows of a task, file by file, before any split."""

import functools
import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from trainables.data import splits
from trainables.data.cells import quoted
from trainables.data.declaration import FILES
from trainables.data.examples import LabelledRows, read_examples
from trainables.data.labellings import labelling_of
from trainables.data.numbers import class_name
from trainables.digests import digest
from trainables.errors import InputError

logger = logging.getLogger(__name__)

COPIED_SHARE = 0.05  # public data sets have a few duplicates, which the report counts


@dataclass(frozen=True, eq=False)
class Rows:
    texts: np.ndarray  # [rows, 1 or 2] of str objects
    labels: np.ndarray
    groups: np.ndarray  # of str objects, or None
    prints: np.ndarray
    clusters: np.ndarray

    @classmethod
    def of(cls, texts: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> "Rows":
        prints = splits.fingerprints(texts.T.tolist())
        return cls(texts, labels, groups, prints, splits.clusters_of(prints, groups))

    @classmethod
    def read(cls, task: Mapping[str, Any], file: LabelledRows, classes: tuple[str, ...]) -> "Rows":
        labels = labelling_of(task["kind"]).encode(task, file, classes)
        groups = [group and class_name(group) for group in file.groups]
        return cls.of(np.array(file.texts, dtype=object), labels, np.array(groups, dtype=object))

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: np.ndarray) -> "Rows":
        return Rows(*(column[rows] for column in vars(self).values()))

    def __add__(self, other: "Rows") -> "Rows":
        """Join the rows, and link duplicates and groups across the two."""
        names = ("texts", "labels", "groups")
        return Rows.of(*(np.concatenate([vars(self)[n], vars(other)[n]]) for n in names))


@dataclass(frozen=True, eq=False)
class TaskFiles:
    task: dict[str, Any]
    rows: dict[str, Rows]  # by role, for the files that have labels
    classes: tuple[str, ...]
    unlabelled: int


def read_files(task: Mapping[str, Any]) -> TaskFiles:
    """Read a task's files. The result is cached, so that each warning is given once."""
    return _read(json.dumps(task, default=str, sort_keys=True), digest(task))


@functools.lru_cache(maxsize=32)
def _read(declaration: str, _contents: str) -> TaskFiles:
    task = json.loads(declaration)
    task |= {role: Path(task[role]) for role in FILES if role in task}
    read = {role: read_examples(task, role) for role in FILES if role in task}
    files = {role: examples for role, examples in read.items() if examples}
    if "test" in read and "test" not in files:
        logger.warning(
            f'{task["test"]}: no labels in a column "{task["label"]}", so it is not scored. '
            "Give it to `orchestrate predict` after the sweep."
        )
    listed = tuple(map(class_name, task.get("classes", ())))
    classes = listed or labelling_of(task["kind"]).classes(task, files["train"])
    rows = {role: Rows.read(task, file, classes) for role, file in files.items()}
    for role, own in rows.items():
        if not np.ptp(own.labels, axis=0).any():
            advice = "" if role == "train" else f" If it stands for no label, remove `{role}:`."
            raise InputError(f"{task[role]}: every row has the same label.{advice}")
    _warn_of_lookalike_groups(list(files.values()))
    return TaskFiles(task, rows, classes, sum(file.unlabelled for file in files.values()))


def _warn_of_lookalike_groups(files: list[LabelledRows]) -> None:
    """Warn of groups that differ only in case or spaces. They stay apart, as many ids differ so."""
    first: dict[str, tuple[str, str]] = {}
    twins: dict[str, str] = {}
    for file in files:
        for line, group in zip(file.lines, file.groups, strict=True):
            if group and group not in twins:
                place = f"{file.path}:{line}"
                usual, origin = first.setdefault(splits.plain(group), (group, place))
                if usual != group:
                    twins[group] = f"{place}: the group {quoted(group)} looks like "
                    twins[group] += f"{quoted(usual)} at {origin}"
    if twins:
        logger.warning(
            f"{next(iter(twins.values()))} ({len(twins):,} such in all). They count as two, and "
            "may land on both sides of a split. If they are one, write them alike."
        )


@functools.lru_cache(maxsize=32)
def warn_of_leaks(files: TaskFiles) -> None:
    """Warn if a file that is scored shares groups, or many rows, with an earlier one."""
    roles = list(files.rows)
    for earlier, later in ((a, b) for at, b in enumerate(roles) for a in roles[:at]):
        used, scored, path = files.rows[earlier], files.rows[later], files.task[later]
        advice = "so its scores may be too high. Join the files to have them split cleanly."
        if shared := set(used.groups).intersection(scored.groups) - {None}:
            logger.warning(
                f"{path}: {len(shared):,} group(s) are also in the {earlier} file, {advice}"
            )
        if (copied := np.isin(scored.prints, used.prints)).mean() >= COPIED_SHARE:
            logger.warning(
                f"{path}: {copied.sum():,} of its {len(scored):,} rows, such as "
                f"{quoted(scored.texts[copied][0, 0])}, are also in {files.task[earlier]}, {advice}"
            )
