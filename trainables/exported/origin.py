"""What a minBERT trial kept, and the pretrained model that it started from."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trainables.contract import CheckedConfig, WrittenConfig
from trainables.data.declaration import FILES
from trainables.digests import path_digest
from trainables.errors import InputError
from trainables.exported.writing import HEAD_FILES, Trained
from trainables.keys import nest
from trainables.minbert import train_check, train_fetch
from trainables.minbert.config.pretrained import model_files
from trainables.trial import Trial


def trained_model(
    weights: Path, card: Mapping[str, Any], inputs: list[str], base_model: Path | None
) -> Trained:
    """Pair a trial's weights with the pretrained model that it started from.

    The heads fit only that encoder and tokenizer, so its files must be among `inputs`, the digests
    of the trial's files.
    """
    if not all((weights / name).exists() for name in HEAD_FILES):
        raise InputError(
            f"only minBERT's models can be exported. What your trainable saved in trial "
            f"{card['trial']}, the chosen replicate, is in {weights}."
        )
    advice = "Name a folder that holds the original by --base-model."
    try:
        files = model_files(str(base_model.absolute()) if base_model else card["settings"]["model"])
    except InputError as error:
        raise InputError(f"{error} {advice}") from None
    for file in (file for file in files if f"#{path_digest(file)}" not in inputs):
        raise InputError(f"{file} is not the file that this sweep was trained on. {advice}")
    return Trained(weights, files[0].parent, card)


def refitted_model(
    chosen: Trained,
    inputs: list[str],
    epochs: int,
    scratch: Path,
    data_dir: Path | None,
    sample: bool,
) -> Trained:
    """Train the chosen model again in this process, and keep its weights inside `scratch`."""
    written = nest(chosen.card["settings"]) | {"model": str(chosen.base_model)}
    fold = {"fold": written.pop("fold")} if "fold" in written else {}
    checked = CheckedConfig(train_check(WrittenConfig(written), scratch) | fold)
    config = train_fetch(checked, data_dir, sample)
    files = [task[role] for task in config["tasks"] for role in FILES if role in task]
    for file in [*files, config.get("contrastive", {}).get("positives")]:
        if isinstance(file, Path) and f"#{path_digest(file)}" not in inputs:
            raise InputError(
                f"{file} is not the file that this sweep was trained on, and --refit needs that. "
                "Put it back or, for a built-in task, name its folder by --data-dir."
            )
    from trainables.minbert.training.refit import refit

    trial = Trial(scratch, cpus=os.cpu_count() or 1)
    done = refit(config, chosen.card["seed"], epochs, chosen.weights, trial)
    return Trained(scratch / "weights", chosen.base_model, {**chosen.card, "refit": done})
