"""Anchors with their positives and hard negatives, for contrastive learning."""

import functools
from itertools import islice
from pathlib import Path

from trainables.data.options import MAX_TASK_ROWS, Options
from trainables.data.table import open_table
from trainables.digests import path_digest
from trainables.errors import InputError

# The column names of SimCSE, of Sentence Transformers, and of NLI data. The third is optional.
LAYOUTS = (
    ("sent0", "sent1", "hard_neg"),
    ("anchor", "positive", "negative"),
    ("premise", "entailment", "contradiction"),
)


def load_triplets(path: Path) -> tuple[list[str], ...]:
    """Return anchors, positives and, if the file has them, hard negatives."""
    return _load(path, path_digest(path) if path.is_file() else "")


@functools.lru_cache(maxsize=4)
def _load(path: Path, _contents: str) -> tuple[list[str], ...]:
    for names in LAYOUTS:
        table = open_table(path, Options(), names[:2])
        if all(map(table.has, names[:2])):
            break
    else:
        headers = " or ".join(f'"{",".join(names)}"' for names in LAYOUTS)
        raise InputError(f"{path}: a triplet file needs the header {headers}.")
    indices = [table.index(name) for name in names if table.has(name)]
    rows = []
    for row in islice(table.rows(), MAX_TASK_ROWS + 1):
        rows.append(table.pick(row, indices))
        if not all(rows[-1]):
            raise InputError(f"{path}:{row.line}: a text is missing. Add it, or delete the row.")
    if not 2 <= len(rows) <= MAX_TASK_ROWS:
        raise InputError(f"{path}: a triplet file needs from 2 to {MAX_TASK_ROWS:,} rows.")
    return tuple(list(column) for column in zip(*rows, strict=True))
