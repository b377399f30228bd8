"""What a minBERT trial kept, and the pretrained model that it started from."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trainables.digests import path_digest
from trainables.errors import InputError
from trainables.exported.writing import HEAD_FILES, Trained
from trainables.minbert.config.pretrained import model_files


def trained_model(
    weights: Path, card: Mapping[str, Any], inputs: list[str], base_model: Path | None
) -> Trained:
    """`inputs` are the digests of the trial's files: heads fit only that encoder and tokenizer."""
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
