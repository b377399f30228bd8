"""The texts that a model trains on and is scored on."""

from dataclasses import dataclass
from pathlib import Path
from random import Random

import numpy as np

from trainables.data.labellings import labelling_of
from trainables.data.tasks import Columns, Task, load_task, load_triplets
from trainables.errors import InputError
from trainables.minbert.config.settings import Contrastive, Settings

Text = tuple[str, ...]  # what is encoded as one sequence: a text, or the two of a joint pair

MATCHING_CLASSES = ("1", "true", "yes", "duplicate", "paraphrase", "entailment")
MATCHING_SIMILARITY = 0.8  # 4 of 5 on STS: "mostly equivalent"


@dataclass(frozen=True)
class Inputs:
    """Rows of texts, with each distinct sequence listed once."""

    texts: list[Text]
    rows: np.ndarray  # [rows, sequences per row], indices into `texts`


def distinct(columns: Columns, joint: bool = False) -> Inputs:
    """List each distinct text once, in row order, so that fewer rows give a prefix of the list."""
    numbers: dict[Text, int] = {}
    rows = zip(*columns, strict=True)
    texts = rows if joint else ((text,) for row in rows for text in row)
    indices = [numbers.setdefault(text, len(numbers)) for text in texts]
    width = 1 if joint else len(columns)
    return Inputs(list(numbers), np.array(indices, dtype=np.int64).reshape(-1, width))


def load_tasks(settings: Settings) -> list[Task]:
    caps = settings.max_train_rows, settings.max_eval_rows
    fold = (settings.fold or 1, settings.folds) if settings.folds else None
    return [load_task(task, settings.val, *caps, fold) for task in settings.tasks]


def contrastive_examples(
    settings: Settings, stage: Contrastive, tasks: list[Task]
) -> dict[str, Columns]:
    """Map each source to its columns: anchors, positives and any hard negatives."""
    if isinstance(stage.positives, Path):
        rows = list(zip(*load_triplets(stage.positives), strict=True))
        Random(0).shuffle(rows)
        return {"triplets": list(zip(*rows[: settings.max_train_rows], strict=True))}
    tasks = [task for task in tasks if task.name in stage.tasks]
    if stage.positives == "labelled":
        return {task.name: _matching_pairs(task) for task in tasks if task.pair}
    texts = {task.name: [text for (text,) in distinct(task.train.texts).texts] for task in tasks}
    return {name: (column, column) for name, column in texts.items()}


def _matching_pairs(task: Task) -> Columns:
    if not task.classes:
        low, high = task.scale
        matches = (task.train.labels - low) / (high - low) >= MATCHING_SIMILARITY
        wanted = "in the top fifth of its scale"
    else:
        classes = [i for i, name in enumerate(task.classes) if name.lower() in MATCHING_CLASSES]
        # Among more than two numbered classes, "1" says nothing about a match.
        is_clear = len(classes) == 1 and (len(task.classes) == 2 or "1" not in task.classes)
        names = labelling_of(task.kind).decode(task.train.labels, task.classes)
        matches = np.isin(names, [task.classes[at] for at in classes if is_clear])
        wanted = f"of one clearly matching class (named one of {', '.join(MATCHING_CLASSES)})"
    if matches.sum() < 2:
        raise InputError(
            f'positives: labelled needs training pairs {wanted}, and "{task.name}" has fewer than '
            "two. Leave it out of contrastive.tasks, or give a file of pairs as positives.",
            "contrastive.positives",
        )
    return [[column[row] for row in np.flatnonzero(matches)] for column in task.train.texts]
