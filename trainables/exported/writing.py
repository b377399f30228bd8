"""Writing an export, whole or not at all."""

import json
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from trainables.errors import InputError
from trainables.exported.card import index_card, model_card
from trainables.exported.model import FORMAT_VERSION, INDEX, loading
from trainables.folders import CONTENTS, seal

HEAD_FILES = ("model.json", "heads.safetensors")


class Trained(NamedTuple):
    weights: Path  # what a trial kept
    base_model: Path  # the folder of the checkpoint that it started from
    card: Mapping[str, Any]  # sweep, arm, trial, seed, settings, scores, notices, command


def export_model(weights: Path, base_model: Path, to: Path, card: Mapping[str, Any]) -> None:
    export_models({".": Trained(weights, base_model, card)}, to)


def export_models(models: Mapping[str, Trained], to: Path) -> None:
    """Write each model into the folder that its key names inside `to`. "." is `to` itself."""
    refuse_to_overwrite(to)
    try:
        to.absolute().parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".export-", dir=to.absolute().parent) as scratch:
            draft, whole = Path(scratch, "draft"), Path(scratch, "whole")
            _write_all(models, draft)
            seal(draft, whole)
            (whole / CONTENTS).unlink()  # people edit a model card, which would break the seal
            whole.rename(to)  # fails, and replaces nothing, if files have appeared there since
    except OSError as error:
        raise InputError(f"cannot write the model to {to}: {error.strerror or error}.") from None


def refuse_to_overwrite(to: Path) -> None:
    if to.exists() and (not to.is_dir() or any(to.iterdir()) or to.samefile(Path.cwd())):
        raise InputError(f"{to} exists, and an export replaces nothing. Name a new folder.")


def _write_all(models: Mapping[str, Trained], draft: Path) -> None:
    folders = {
        task: name for name, model in models.items() for task in _write_one(model, draft / name)
    }
    index = {
        "format_version": FORMAT_VERSION,
        "tasks": folders,
        "origin": {name: model.card for name, model in models.items()},
    }
    text = json.dumps(index, indent=2, default=lambda path: path.name)
    (draft / INDEX).write_text(text, encoding="utf-8")
    if "." not in models:
        (draft / "README.md").write_text(index_card(folders), encoding="utf-8")


def _write_one(model: Trained, folder: Path) -> list[str]:
    """Write one model into `folder`, and return the names of its tasks."""
    from trainables.minbert.saved import load_model

    with loading(model.weights):
        saved = load_model(model.weights, model.base_model, "cpu")
    saved.save_encoder(folder)
    pretrained = model.card["settings"].get("model", str(model.base_model))
    adapted = saved.save_adapter(folder / "adapter", pretrained) if saved.lora else None
    for name in HEAD_FILES:
        shutil.copyfile(model.weights / name, folder / name)
    card = model_card(model.card, list(saved.tasks.values()), adapted)
    (folder / "README.md").write_text(card, encoding="utf-8")
    # safetensors makes its file private, which would keep a server's account from reading it.
    for file in folder.rglob("model.safetensors"):
        shutil.copymode(folder / "README.md", file)
    return list(saved.tasks)
