"""A trained model on disk, and predictions from it. Nothing here unpickles.

A weights folder holds `model.json` and `heads.safetensors`. It has `encoder.safetensors` if a stage
changed the model folder's weights, and `adapter.safetensors` if LoRA was trained on top of them.
"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.torch import load_file, save
from torch import Tensor

from trainables.data.tasks import Columns
from trainables.errors import InputError, suggest
from trainables.minbert.config import pretrained
from trainables.minbert.config.settings import Lora, Settings
from trainables.minbert.features.readers import IndexedRows, Network, TokenReader
from trainables.minbert.features.texts import distinct
from trainables.minbert.features.tokens import load_tokenizer, tokenize
from trainables.minbert.hardware import Hardware, choose
from trainables.minbert.model.encoders import Encoder, own_encoder, save_pretrained
from trainables.minbert.model.heads import Heads
from trainables.minbert.model.lora import merge_adapter, save_for_peft
from trainables.minbert.model.outputs import Target

FORMAT_VERSION = 2  # 1 lacks some fields of a Target, which have defaults
DESCRIPTION = "model.json"

Weights = dict[str, dict[str, Tensor]]  # "heads" and, once trained, "encoder" and "adapter"


def save_model(
    folder: Path,
    settings: Settings,
    hardware: Hardware,
    weights: Weights,
    targets: list[Target],
    losses: dict[str, str],
) -> None:
    """Write a weights folder. `losses` holds the similarity loss that last trained each task."""
    for name, tensors in weights.items():
        # Written by Python, so that a full disk is an OSError.
        (folder / f"{name}.safetensors").write_bytes(save({k: v.cpu() for k, v in tensors.items()}))
    stages = [{"name": stage.name, **stage.as_dict()} for stage in settings.stages]
    stored = settings.general() | vars(hardware) | {"stages": stages}
    description = {
        "format_version": FORMAT_VERSION,
        "settings": {key: stored[key] for key in stored if key not in ("model", "tasks")},
        "tasks": [asdict(target) for target in targets],
        "losses": losses,
    }
    text = json.dumps(description, indent=2, default=lambda path: path.name)
    (folder / DESCRIPTION).write_text(text)


class SavedModel:
    def __init__(self, weights_folder: Path, model_folder: Path, device: str) -> None:
        description = _read_description(weights_folder)
        # A setting that is newer than the file takes its default.
        self.settings = settings = Settings.model_construct(**description["settings"])
        self.tasks = {task["name"]: _target(task) for task in description["tasks"]}
        self._losses = description["losses"]
        self._files = pretrained.model_files(str(model_folder.absolute()))
        hardware = _hardware(device, settings.precision)
        features = () if settings.pair_input == "joint" else settings.features
        hidden = pretrained.hidden_size(self._files)
        self._heads = Heads(list(self.tasks.values()), hidden, features, 0).to(hardware.device)
        self._heads.load_state_dict(load_file(weights_folder / "heads.safetensors"))
        self._folder, last = weights_folder, description["settings"]["stages"][-1]
        self._encoder = self._unmerged_encoder(hardware.device)
        self.lora: Lora | None = None  # None also for an export, whose weights are merged already
        if (adapter := weights_folder / "adapter.safetensors").exists():
            self.lora, self._adapter = Lora.model_construct(**last["lora"]), load_file(adapter)
            merge_adapter(self._encoder, self._adapter, self.lora, last["frozen_layers"])
        network = Network(hardware, settings.pooling, self._heads.query, self._encoder)
        self._network = network.for_scoring()

    def _unmerged_encoder(self, device: str) -> Encoder:
        encoder = own_encoder(self._files, self.settings.encoder, device)
        if (changed := self._folder / "encoder.safetensors").exists():
            # A trial that did not find ALBERT's pooler saved none.
            pooler = {k: v for k, v in encoder.state_dict().items() if "pooler" in k}
            encoder.load_state_dict(pooler | load_file(changed))
        return encoder

    def predict(self, task: str, columns: Columns) -> np.ndarray:
        """Return probabilities [rows, classes], or numbers [rows] on the task's scale."""
        if task not in self.tasks:
            raise InputError(f'The model has no task "{task}". {suggest(task, self.tasks)}')
        target = self.tasks[task]
        if len(columns) != 1 + target.pair or any(isinstance(column, str) for column in columns):
            expected = "two lists of texts" if target.pair else "one list of texts"
            raise InputError(f'The task "{task}" takes a list that holds {expected}.')
        if not len(columns[0]):
            return np.zeros((0, len(target.classes)) if target.classes else 0, np.float32)
        inputs = distinct(columns, self.settings.pair_input == "joint")
        tokens = tokenize(self._files, inputs.texts, self.settings.max_length, keep=False)
        rows = IndexedRows(TokenReader(tokens, self._network), inputs.rows)
        return rows.predict(self._heads.by_task[task], self._losses[task])

    def decide(self, task: str, predicted: np.ndarray) -> np.ndarray:
        """Turn what `predict` returned into answers in the form of the task's labels."""
        return self._heads.by_task[task].output.decide(predicted)

    def save_encoder(self, folder: Path) -> None:
        """Write the encoder and its tokenizer in Hugging Face's layout."""
        save_pretrained(self._encoder, self._files, Path(folder))
        load_tokenizer(self._files).save_pretrained(folder)

    def save_adapter(self, folder: Path, base_model: str) -> str:
        """Write the LoRA adapter for `peft`, and return the name of the model that it adapts.

        That is `base_model`, the pretrained one, unless an earlier stage changed the encoder.
        Then the changed encoder is written too, into `base` inside the folder.
        """
        assert self.lora
        if (self._folder / "encoder.safetensors").exists():
            save_pretrained(self._unmerged_encoder("cpu"), self._files, folder / "base")
            base_model = f"{folder.name}/base"
        save_for_peft(self._adapter, self.lora, base_model, folder)
        return base_model


def load_model(weights_folder: Path, model_folder: Path, device: str = "auto") -> SavedModel:
    """Load a trial's weights on top of the pretrained checkpoint, or on an exported encoder."""
    return SavedModel(Path(weights_folder), Path(model_folder), device)


def _read_description(folder: Path) -> dict[str, Any]:
    try:
        description = json.loads((folder / DESCRIPTION).read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{folder} holds no saved minBERT model: {error}") from None
    if description.get("format_version") not in range(1, FORMAT_VERSION + 1):
        raise InputError(f"{folder} was saved in a format that this version cannot read.")
    return description


def _target(task: dict[str, Any]) -> Target:
    tuples: dict[str, Any] = {k: tuple(v) for k, v in task.items() if isinstance(v, list)}
    return Target(**task | tuples)


def _hardware(device: str, trained_in: str) -> Hardware:
    """Choose the training's precision if it is the device's fastest, and fp32 otherwise.

    In the training's precision, a model repeats its trial's predictions exactly.
    """
    fastest = choose(device, "auto")
    return fastest if fastest.precision == trained_in else Hardware(fastest.device, "fp32")
