"""Fetching a checked config's model and data, and finding the mistakes that only they can show."""

import functools
import json
from importlib.util import find_spec
from pathlib import Path

from trainables.contract import CheckedConfig, FetchedConfig
from trainables.data.sources import fetch_task
from trainables.data.tasks import warn_of_few_rows
from trainables.errors import InputError
from trainables.keys import Config
from trainables.minbert.config import pretrained
from trainables.minbert.config.settings import POSITIVES, parse
from trainables.minbert.features.texts import contrastive_examples, load_tasks

ACTIVATIONS = ("gelu", "gelu_new", "gelu_pytorch_tanh", "relu")


def fetch(checked: CheckedConfig, data_dir: Path | None, sample: bool) -> FetchedConfig:
    tasks = [_fetch_task(json.dumps(task), data_dir, sample) for task in checked["tasks"]]
    files = pretrained.model_files(checked["model"])
    limit = _check_model(checked, files)
    length = checked["max_length"] or limit
    fetched = checked | {"model": list(files), "tasks": tasks, "max_length": length}
    if "contrastive" in checked:
        positives = _fetch_positives(checked["contrastive"]["positives"])
        fetched["contrastive"] = checked["contrastive"] | {"positives": positives}
    settings = parse(fetched)
    loaded = load_tasks(settings)
    for declared, task in zip(checked["tasks"], loaded, strict=True):
        if "train" in declared and not (settings.folds or settings.max_eval_rows):
            warn_of_few_rows(task.name, len(task.val), len(task.heldout))
    if settings.contrastive and settings.contrastive.positives != "dropout":
        contrastive_examples(settings, settings.contrastive, loaded)
    return FetchedConfig(fetched)


@functools.cache
def _fetch_task(task: str, data_dir: Path | None, sample: bool) -> Config:
    return fetch_task(json.loads(task), data_dir, sample)


def _fetch_positives(positives: str) -> str | Path:
    if positives in POSITIVES:
        return positives
    if not Path(positives).is_file():
        raise InputError(
            f"positives must be dropout, labelled or a triplet file, and {positives} is no file.",
            "contrastive.positives",
        )
    return Path(positives)


def _check_model(checked: CheckedConfig, files: list[Path]) -> int:
    """Refuse settings that do not suit the model, and return its limit on tokens."""
    name = checked["model"]
    if checked["encoder"] == "minbert" and (fault := _why_not_bert(files)):
        raise InputError(
            f'minBERT runs BERT checkpoints, and "{name}" {fault}. '
            "Set encoder: huggingface to try it with transformers' own code.",
            "model",
        )
    has_pooler = pretrained.has_pooler(files)  # also finds damaged weights
    layers, limit = pretrained.layer_count(files), pretrained.position_count(files)
    if checked["encoder"] == "huggingface":
        has_pooler, skipped, targets = _try_out(tuple(files))
        limit -= skipped
        lora = checked.get("finetune", {}).get("lora") or {}
        if lacking := [target for target in lora.get("targets", []) if target not in targets]:
            advice = f"Choose from: {', '.join(targets)}." if targets else "Fine-tune it without."
            message = f'LoRA finds no separate {lacking[0]} layer in "{name}". {advice}'
            raise InputError(message, "finetune.lora.targets")
    if checked["pooling"] == "pooler" and not has_pooler:
        raise InputError(f'"{name}" has no pretrained pooler. Use cls or mean.', "pooling")
    if (checked["max_length"] or 0) > limit:
        raise InputError(f'max_length can be at most {limit} with "{name}".', "max_length")
    if checked.get("finetune", {}).get("frozen_layers", 0) >= layers:
        raise InputError(
            f'"{name}" has {layers} layers, so frozen_layers can be at most {layers - 1}. '
            "To train the heads alone, use the frozen stage.",
            "finetune.frozen_layers",
        )
    return limit


@functools.cache
def _try_out(files: tuple[Path, ...]) -> tuple[bool, int, list[str]]:
    """Load a model with transformers. Return whether it has a pooler, how many positions it
    skips, and its targets for LoRA.

    A model that cannot be loaded then fails once, here, and not in every trial.
    """
    from trainables.minbert.features.tokens import load_tokenizer
    from trainables.minbert.model.huggingface import HuggingFaceEncoder
    from trainables.minbert.model.lora import available_targets

    names = [file.name for file in files]
    is_sentencepiece = "tokenizer.json" not in names and any(n.endswith(".model") for n in names)
    if is_sentencepiece and not find_spec("sentencepiece"):
        raise InputError(
            "This model's tokenizer needs more packages: pip install sentencepiece protobuf",
            "model",
        )
    try:
        load_tokenizer(list(files))
        encoder = HuggingFaceEncoder(list(files))
    except InputError:
        raise
    except Exception as error:  # each architecture raises its own
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"transformers cannot load {files[0].parent}: {cause}", "model") from error
    return encoder.pooler is not None, encoder.skipped_positions, available_targets(encoder)


def _why_not_bert(files: list[Path]) -> str | None:
    config = pretrained.read_config(files)
    supported = {
        "model_type": ("bert",),  # the oldest BERT checkpoints state no type
        "position_embedding_type": ("absolute",),
        "hidden_act": ACTIVATIONS,
        "is_decoder": (False,),
    }
    for key, values in supported.items():
        if config.get(key, values[0]) not in values:
            return f"has the {key} {config[key]}"
    return None
