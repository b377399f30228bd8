"""An exported model, loaded. Loading reads JSON and safetensors, and unpickles nothing."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from safetensors import SafetensorError

from trainables.data.cells import SURROGATE, clean
from trainables.data.labellings import labelling_of
from trainables.data.options import MAX_FIELD_CHARACTERS
from trainables.errors import InputError, suggest
from trainables.minbert.config.settings import WrittenSettings
from trainables.validation import validated

if TYPE_CHECKING:
    from trainables.minbert.model.outputs import Target
    from trainables.minbert.saved import SavedModel

FORMAT_VERSION = 1
INDEX = "export.json"
CHUNK_ROWS = 2048
CHUNK_CHARACTERS = 2_000_000


class Model:
    def __init__(self, by_task: dict[str, "SavedModel"]) -> None:
        self._by_task = by_task
        self.tasks: dict[str, Target] = {name: by_task[name].tasks[name] for name in by_task}

    @classmethod
    def load(cls, folder: str | Path, device: str = "auto") -> "Model":
        """Load the folder that `orchestrate export` wrote. `device` is auto, cpu, cuda or mps."""
        validated(WrittenSettings, {"device": device}, "setting")
        folders = _task_folders(Path(folder))
        from trainables.minbert.saved import load_model

        with loading(Path(folder)):
            models = {part: load_model(part, part, device) for part in set(folders.values())}
            return cls({task: models[part] for task, part in folders.items()})

    def task(self, name: str | None = None) -> "Target":
        """Return the task of that name, or the model's only one."""
        if name is None and len(self.tasks) > 1:
            raise InputError(f"the model has the tasks {', '.join(self.tasks)}. Name one (--task).")
        if name is not None and name not in self.tasks:
            raise InputError(f'the model has no task "{name}". {suggest(name, self.tasks)}')
        return self.tasks[name or next(iter(self.tasks))]

    def predict(
        self, texts: Iterable[Any], task: str | None = None, probabilities: bool = False
    ) -> pd.DataFrame:
        """Return a row for each text or (left, right) pair. A Series or DataFrame keeps its index.

        `prediction` holds the name of a class, the names that apply joined by commas, or a number.
        With `probabilities`, a column `probability_<class>` follows for each class.
        """
        target = self.task(task)
        if probabilities and not target.classes:
            raise InputError(
                f'"{target.name}" is a {target.kind} task, which has no probabilities.'
            )
        rows = _checked_rows(texts, 1 + target.pair)
        parts = [self._outputs(target, chunk) for chunk in chunks(rows)]
        outputs = np.concatenate(parts) if parts else self._outputs(target, [])
        index = texts.index if isinstance(texts, pd.Series | pd.DataFrame) else None
        if not target.classes:
            return pd.DataFrame({"prediction": outputs}, index)
        answers = self._by_task[target.name].decide(target.name, outputs)
        columns = {"prediction": labelling_of(target.kind).decode(answers, target.classes)}
        if probabilities:
            columns |= {
                f"probability_{name}": outputs[:, at] for at, name in enumerate(target.classes)
            }
        return pd.DataFrame(columns, index)

    def _outputs(self, target: "Target", rows: list[Sequence[str]]) -> np.ndarray:
        columns = tuple([row[at] for row in rows] for at in range(1 + target.pair))
        return self._by_task[target.name].predict(target.name, columns)


def chunks(rows: Iterable[Sequence[str]]) -> Iterator[list[Sequence[str]]]:
    """Yield consecutive lists of rows, each small enough to encode at once."""
    chunk: list[Sequence[str]] = []
    characters = 0
    for row in rows:
        chunk.append(row)
        characters += sum(map(len, row))
        if len(chunk) == CHUNK_ROWS or characters >= CHUNK_CHARACTERS:
            yield chunk
            chunk, characters = [], 0
    if chunk:
        yield chunk


@contextmanager
def loading(folder: Path) -> Iterator[None]:
    """Turn the errors that libraries raise on a damaged file into an InputError."""
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, KeyError, RuntimeError, SafetensorError) as error:
        raise InputError(f"cannot load the model in {folder}: {error}") from error


def _task_folders(folder: Path) -> dict[str, Path]:
    if not (folder / INDEX).is_file():
        raise InputError(
            f"{folder} is not an exported model: it has no {INDEX}. "
            "`orchestrate export SWEEP_DIR --to MODEL_DIR` makes one."
        )
    with loading(folder):
        index = json.loads((folder / INDEX).read_bytes())
        if index["format_version"] != FORMAT_VERSION:
            raise InputError(f"{folder} was exported by a newer Beaker Sweeps. Upgrade to load it.")
        folders = {task: folder / name for task, name in index["tasks"].items()}
    for part in folders.values():
        if not (part / "model.safetensors").is_file():  # the loader's next choice is a pickle
            raise InputError(f"{part} lacks model.safetensors. Copy or export the model again.")
    return folders


def _checked_rows(texts: Iterable[Any], width: int) -> list[Sequence[str]]:
    if isinstance(texts, str):
        raise InputError("predict takes a list of texts. Put a single text in brackets.")
    items = texts.itertuples(index=False) if isinstance(texts, pd.DataFrame) else texts
    rows: list[Sequence[str]] = []
    for at, item in enumerate(items):
        row = list(item) if isinstance(item, list | tuple | np.ndarray) else [item]
        if len(row) != width or not all(isinstance(text, str) for text in row):
            expected = "a pair of strings" if width == 2 else "one string"
            raise InputError(f"row {at} should be {expected}, not {item!r:.80}.")
        if any(len(text) > MAX_FIELD_CHARACTERS or SURROGATE.search(text) for text in row):
            raise InputError(
                f"row {at} is not valid Unicode of at most {MAX_FIELD_CHARACTERS:,} characters."
            )
        rows.append([clean(text) for text in row])  # as the training files were
    return rows
