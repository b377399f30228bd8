"""The commented spec that `orchestrate init` writes for a data file."""

import logging
import os
import re
import shlex
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from trainables.data.declaration import FILES, check_task
from trainables.data.guessing import guess_task
from trainables.data.kinds import KINDS, Kind
from trainables.data.labellings import labelling_of
from trainables.data.options import check_options
from trainables.data.sources import fetch_task
from trainables.data.task_files import read_files
from trainables.data.tasks import FEW_VAL_ROWS, Task, load_task, warn_of_few_rows
from trainables.errors import InputError

logger = logging.getLogger(__name__)

FOLDS = 5
MAX_ROWS = 20_000  # of a split, which keeps a first sweep to minutes on a CPU
PLAIN_WORD = re.compile(r"(?!(true|false|null|yes|no|on|off)$)[a-z][a-z0-9_./-]*", re.IGNORECASE)

TEMPLATE = """\
# Which pooling suits this task best? A first sweep, with a small frozen encoder, sized for a CPU.
#
#   orchestrate plan {spec}     shows the rows, the trials and the time to expect
#   orchestrate sweep {spec}    runs it
base:                          # held fixed
  model: sentence-transformers/all-MiniLM-L6-v2   # English; any BERT, by hub name or folder
  tasks:
    # The kind and the columns are guesses from the file. Check them.
{task}
{sizes}\
  frozen: {{epochs: 20}}         # trains a linear head on the encoder's output
  # finetune: {{epochs: 3}}      # then trains the encoder too: slower, and often better
ablate:                        # the question: each value is a row of the table
  pooling: [mean, cls, max]
search:                        # tuned for each row on its own, with the same budget
  frozen.lr: {{loguniform: [1e-3, 3e-1]}}
trials: 6                      # search trials per row; one that is about to lose gets more
seeds: 5                       # fresh reruns of each row's winner, which make the table
"""
WEIGHT_HINT = "# class_weight: balanced # makes rare classes count as much as common ones"
GROUP_HINT = "# group: COLUMN          # keeps the rows of one author or document on one side"


def starter_spec(
    data_file: Path,
    spec_path: Path,
    *,
    text: Sequence[str | int] = (),
    label: str | int | Sequence[str | int] | None = None,
    kind: str | None = None,
    **reader_options: Any,
) -> str:
    """Return the text of a spec for `data_file`, with paths that work from `spec_path`."""
    options = check_options(reader_options, [data_file])
    task = guess_task(data_file, options, text, label, kind)
    task |= {key: value for key, value in reader_options.items() if value is not None}
    checked = check_task(task, Path.cwd())
    logger.info(
        "Reading %s as %s: text in %s, labels in %s.",
        *(data_file, task["kind"], _yaml(task["text"]), _yaml(task["label"])),
    )
    folder = spec_path.absolute().parent
    task |= {role: _path_from(folder, task[role]) for role in FILES if role in task}
    try:
        remark, sizes = _sizes(fetch_task(checked, None, sample=False))
    except InputError as error:  # the user may be able to mend it in the spec, so write that
        logger.warning(f"The spec needs your attention before a sweep. {error}")
        remark, sizes = f"To be mended first: {error}", ""
    return TEMPLATE.format(
        spec=_printable(shlex.quote(str(spec_path))), task=_task_block(task, remark), sizes=sizes
    )


def _path_from(folder: Path, file: Path) -> str:
    """Return the file's path, relative to `folder` if the two are close enough to move together."""
    file = file.parent.resolve() / file.name
    if file.is_relative_to(folder.resolve().parent):
        relative = Path(os.path.relpath(file, folder.resolve())).as_posix()
        return f"./{relative}" if relative.startswith("~") else relative
    return file.as_posix()


def _task_block(task: dict[str, Any], remark: str) -> str:
    values = task | {"text": task["text"] if task["text"][1:] else task["text"][0]}
    lines = [f"{key}: {_yaml(value)}" for key, value in values.items()]
    if any(isinstance(column, int) for column in [*task["text"], task["label"]]):
        lines.append("# Numbers are the positions of columns, counted from 1.")
    lines += [f"# {line}" for line in textwrap.wrap(_printable(remark), 88)]
    lines += _hints(KINDS[task["kind"]])
    return "    - " + "\n      ".join(lines)


def _hints(kind: Kind) -> list[str]:
    default, second, *others = kind.metrics
    more = "".join(f"or {metric}, " for metric in others)
    metric = f"{f'# metric: {second}':<25}# {more}in place of {default}"
    return (
        [metric, WEIGHT_HINT, GROUP_HINT] if "class_weight" in kind.keys else [metric, GROUP_HINT]
    )


def _sizes(fetched: dict[str, Any]) -> tuple[str, str]:
    """Return a remark on the task's rows, and the lines of settings that suit their number."""
    task, files = load_task(fetched), read_files(fetched).rows
    labels = labelling_of(task.kind).describe(files["train"].labels, task.classes)
    # Someone who brings a test file means it to be the table's.
    if min(len(task.val), len(task.heldout)) < FEW_VAL_ROWS and "test" not in files:
        rows = sum(map(len, files.values()))
        with suppress(InputError):  # too few groups
            load_task(fetched, fold=(1, FOLDS))
            logger.warning(
                f"One split would leave only {len(task.val):,} rows to choose by (val) and "
                f"{len(task.heldout):,} to report on, so the spec sets `folds: {FOLDS}`."
            )
            why = f"# scores all {rows:,} rows, at {FOLDS} times the trials"
            return f"Labels: {labels}.", f"  {f'folds: {FOLDS}':<29}{why}\n" + _caps(task)
    warn_of_few_rows(task.name, len(task.val), len(task.heldout))
    return (
        f"Labels: {labels}. {len(task.train):,} rows to train on, {len(task.val):,} to choose by "
        f"(val) and {len(task.heldout):,} to report on (heldout)."
    ), _caps(task)


def _caps(task: Task) -> str:
    rows = {
        "max_train_rows": len(task.train),
        "max_eval_rows": max(len(task.val), len(task.heldout)),
    }
    caps = (f"{key}: {MAX_ROWS}" for key, count in rows.items() if count > MAX_ROWS)
    return "".join(f"  {cap:<29}# remove this to use every row\n" for cap in caps)


def _yaml(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_yaml, value))}]"
    if not isinstance(value, str):
        return str(value).lower()
    if PLAIN_WORD.fullmatch(value):
        return value
    return '"' + _printable(value.replace("\\", "\\\\").replace('"', '\\"')) + '"'


def _printable(text: str) -> str:
    """Replace line breaks and control characters by escapes that YAML understands."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
