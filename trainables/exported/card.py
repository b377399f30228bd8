"""The model card: what a model predicts, how well, and where it came from."""

import json
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from trainables.data.labellings import labelling_of

if TYPE_CHECKING:
    from trainables.minbert.model.outputs import Target

USE = """\
## Use

```sh
orchestrate predict MODEL_DIR FILE --task NAME --to predictions.csv
```

```python
from trainables.exported import Model

Model.load("MODEL_DIR").predict(texts, task="NAME")  # texts, or (left, right) pairs
```

`transformers.AutoModel` and `AutoTokenizer` load the encoder alone. The heads are in
`heads.safetensors`, and their pooling and label names in `model.json`."""
ADAPTER = """\
This model was trained with LoRA, and its encoder has the adapter merged in. `adapter/` holds the
adapter alone, which `peft.PeftModel.from_pretrained` loads onto the `AutoModel` of {base}."""


def model_card(card: Mapping[str, Any], tasks: Sequence["Target"], adapted: str | None) -> str:
    """Return a model's card. `adapted` names the model that its LoRA adapter, if any, is for."""
    origin = {key: card[key] for key in ("sweep", "arm", "trial", "seed")}
    settings = json.dumps(card["settings"], indent=2, default=lambda path: path.name)
    blocks = [
        f"# {_text(card['sweep'])}: {_text(card['arm'])}",
        "A text encoder with a linear head for each task, trained by Beaker Sweeps.",
        *(f"> **Note.** {_text(notice)}" for notice in card["notices"]),
        _table(("Task", "Input", "Output", "Metric"), map(_task_row, tasks)),
        "## Scores",
        *_scores(card),
        USE,
        *([ADAPTER.format(base=_text(adapted))] if adapted else []),
        "## Origin",
        _table(tuple(map(str.capitalize, origin)), [origin.values()]),
        "The terms of the pretrained model and of the training data also apply to this model. "
        "The command and the settings were:",
        _code(card["command"]),
        "<!-- -->",  # or the two blocks would merge
        _code(settings),
    ]
    return "\n\n".join(blocks) + "\n"


def _scores(card: Mapping[str, Any]) -> list[str]:
    """Return the card's blocks of scores, each of which says which model it describes."""
    about = (
        "was chosen for its val score, which is therefore optimistic. These are the scores of one "
        "seed; the sweep's report has the mean and interval over all seeds."
    )
    settings, refit = card["settings"], card.get("refit")
    if settings.get("folds"):
        about += (
            f" It is the model of fold {settings['fold']} of {settings['folds']}, and is scored on "
            "that fold alone; the report has the cross-validated score."
        )
    if not refit:
        return [f"This replicate {about}", _score_table(card["scores"])]
    used = "all folds" if settings.get("folds") else "train and val together"
    rows = ", ".join(f"{count:,} of {_text(task)}" for task, count in refit["rows"].items())
    own = [
        "It was trained on every row that the sweep scored, so it has no score of its own. "
        "`orchestrate predict` scores it on a labelled file that it has not seen."
    ]
    if "scores" in refit:
        own = ["It was not trained on the heldout rows:", _score_table(refit["scores"])]
    return [
        "### This model",
        f"It was refitted with the settings and seed of trial {card['trial']}, on {used} (rows: "
        f"{rows}), to epoch {refit['epochs']} of the last stage.",
        *own,
        f"### Trial {card['trial']}, which is another model",
        f"That replicate had fewer rows to train on. It {about}",
        _score_table(card["scores"]),
    ]


def _score_table(scores: Mapping[str, float]) -> str:
    return _table(("Score", "Value"), ((name, f"{value:.4f}") for name, value in scores.items()))


def index_card(folders: Mapping[str, str]) -> str:
    """Return the card of an export that holds a model for each task."""
    table = _table(("Task", "Folder, with its own card"), folders.items())
    return "\n\n".join(["# One model per task", table, USE]) + "\n"


def _task_row(task: "Target") -> tuple[str, ...]:
    output = labelling_of(task.kind).promise(task.classes, task.scale)
    return task.name, "two texts" if task.pair else "one text", output, task.metric


def _table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    lines = [header, ["---"] * len(header), *(map(_text, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _text(value: object) -> str:
    """Put a user's text on one line, and escape what Markdown or HTML would act on."""
    return re.sub(r"[\\`*_\[\]<>|&~$#!]", r"\\\g<0>", " ".join(str(value).split()))


def _code(text: str) -> str:
    """Make a code block by indenting, since a user's text could close a fence."""
    return textwrap.indent("\n".join(text.splitlines()), "    ", lambda line: True)
