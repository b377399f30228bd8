"""A pretrained checkpoint's files: finding them, and what can be read from them without torch."""

import functools
import json
from collections.abc import Iterable
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from trainables.errors import InputError

HUB_SECONDS = 5
VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json", "*.model")
SMALL_FILES = (
    "config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "merges.txt",
    *VOCABULARIES,
)
# In order of preference.
WEIGHT_FORMATS = (
    ("model.safetensors",),
    ("model.safetensors.index.json", "model-*-of-*.safetensors"),
    ("pytorch_model.bin",),
)


@functools.cache
def model_files(model: str) -> list[Path]:
    """Return the files that a trial needs, from a folder, the hub's cache or the hub."""
    folder = Path(model) if Path(model).is_absolute() else _hub_folder(model)
    if not folder.is_dir():
        raise InputError(f"The model folder {folder} does not exist.", "model")
    if missing := _missing(folder):
        raise InputError(f'The model "{model}" has no {missing}.', "model")
    return folder_files(folder)


def folder_files(folder: Path) -> list[Path]:
    return [folder / name for name in _needed(file.name for file in folder.iterdir())]


def _matching(names: Iterable[str], patterns: Iterable[str]) -> list[str]:
    return sorted(name for name in names if any(fnmatch(name, pattern) for pattern in patterns))


def _needed(names: Iterable[str]) -> list[str]:
    """Select the files to use. Weights come last, so that a download with them is complete."""
    names = [name for name in names if "/" not in name]
    weights = (_matching(names, patterns) for patterns in WEIGHT_FORMATS)
    return _matching(names, SMALL_FILES) + next(filter(None, weights), [])


def _missing(folder: Path) -> str | None:
    """Name a needed file that the folder lacks, or return None if it is complete."""
    files = folder_files(folder)
    names = [file.name for file in files]
    if "config.json" not in names:
        return "config.json"
    if not _matching(names, VOCABULARIES):
        return "tokenizer (tokenizer.json or vocab.txt)"
    if not weight_files(files):
        return "weights (model.safetensors or pytorch_model.bin)"
    if "model.safetensors" not in names and _matching(names, WEIGHT_FORMATS[1]):
        index = folder / WEIGHT_FORMATS[1][0]
        listed = _read_json(index)["weight_map"].values() if index.exists() else [index.name]
        return next((name for name in listed if name not in names), None)
    return None


def _hub_folder(model: str) -> Path:
    from huggingface_hub import try_to_load_from_cache
    from huggingface_hub.errors import HFValidationError

    try:
        repository, _, revision = model.partition("@")
        cached = try_to_load_from_cache(repository, "config.json", revision=revision or None)
        if isinstance(cached, str) and not _missing(Path(cached).parent):
            return Path(cached).parent
        return _download(model)
    except HFValidationError:
        raise InputError(f'"{model}" is neither a folder nor a hub name.', "model") from None


def _download(model: str) -> Path:
    from huggingface_hub import HfApi, hf_hub_download
    from huggingface_hub.errors import GatedRepoError, HfHubHTTPError, HFValidationError

    repository, _, revision = model.partition("@")
    try:
        # The downloader retries for minutes, so one short request goes first.
        listing = HfApi().model_info(repository, revision=revision or None, timeout=HUB_SECONDS)
        names = _needed(file.rfilename for file in listing.siblings or [])
        paths = [hf_hub_download(repository, name, revision=revision or None) for name in names]
    except HFValidationError:
        raise
    except Exception as error:  # the hub's HTTP client has no common base with OSError
        if isinstance(error, GatedRepoError):
            advice = "Accept its terms on its page of the hub, then log in with `hf auth login`."
            message = f'The model "{model}" is gated. {advice}'
        elif isinstance(error, HfHubHTTPError) and error.response.status_code in (401, 403, 404):
            wanted = "model and revision" if revision else "model"
            advice = "Check the name, or log in with `hf auth login` if the model is private."
            message = f'"{model}" is not a folder, and the hub offers no such {wanted}. {advice}'
        else:
            advice = "Try again when the hub can be reached, or name a folder that holds the model."
            message = (
                f'The model "{model}" is not cached and its download failed ({error}). {advice}'
            )
        raise InputError(message, "model") from None
    if not paths:
        raise InputError(f'The hub\'s "{model}" holds no transformers checkpoint.', "model")
    return Path(paths[0]).parent


def weight_files(files: Iterable[Path]) -> list[Path]:
    return [file for file in files if file.suffix in (".safetensors", ".bin")]


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}", "model") from None


def read_config(files: list[Path]) -> dict[str, Any]:
    return _read_json(files[0].parent / "config.json")


def _size(files: list[Path], *names: str) -> int:
    """Read a size from the config, in which each architecture has its own name for it."""
    config = read_config(files)
    for name in names:
        if name in config:
            return config[name]
    raise InputError(f"This is no BERT-like text encoder: its config has no {names[0]}.", "model")


def hidden_size(files: list[Path]) -> int:
    return _size(files, "hidden_size", "dim")


def layer_count(files: list[Path]) -> int:
    return _size(files, "num_hidden_layers", "n_layers")


def position_count(files: list[Path]) -> int:
    return _size(files, "max_position_embeddings")


@functools.cache
def _weight_names(file: Path) -> list[str]:
    if file.suffix == ".bin":
        import torch

        return list(torch.load(file, map_location="meta", weights_only=True))
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(file, "numpy") as weights:
            return list(weights.keys())
    except SafetensorError as error:
        raise InputError(f"{file} is damaged ({error}). Fetch it again.", "model") from None


def has_pooler(files: list[Path]) -> bool:
    names = (name for file in weight_files(files) for name in _weight_names(file))
    return any(name.endswith("pooler.dense.weight") for name in names)
