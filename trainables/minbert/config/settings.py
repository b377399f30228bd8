"""Every setting of the trainable: its values, its default and its meaning."""
# ruff: noqa: RUF012 (pydantic copies a default that is a list)

import platform
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, model_validator

from trainables.minbert.schedules import SCHEDULES, TASK_SAMPLINGS
from trainables.validation import WHOLE, Declared, Flag, ListOf, Name, Number, one_of

# The functions behind these names need torch. A test checks that each name has its function.
POOLINGS = ("mean", "pooler", "cls", "max", "first_last", "attention")
PAIR_FEATURES = ("u", "v", "absdiff", "product", "cosine")
COSINE_LOSSES = ("cosine_mse", "cosine_embedding")  # these use no head
SIMILARITY_LOSSES = ("mse", "cross_entropy", *COSINE_LOSSES)
POSITIVES = ("dropout", "labelled")  # any other value names a triplet file
LORA_TARGETS = ("query", "key", "value", "attention_output", "intermediate", "output")

LORA_LR = 5e-4  # the default with LoRA, which barely learns at the rate of full fine-tuning
LATER: Any = None  # the default of a setting that fetching or parsing fills in


def whole(low: int, high: int = 10**9) -> Any:
    return Field(strict=True, ge=low, le=high)


def about(meaning: str) -> Any:
    return Field(description=meaning)


Count = Annotated[int, whole(1), WHOLE]
Rate = Annotated[Number, Field(ge=0, lt=1)]
Positive = Annotated[Number, Field(gt=0)]
NotNegative = Annotated[Number, Field(ge=0)]
Loss = Annotated[str, one_of(SIMILARITY_LOSSES)]

# These have a different default in each stage.
Epochs = Annotated[int, whole(1, 10_000), WHOLE, about("Passes over the training rows.")]
PeakRate = Annotated[Positive, about("The peak learning rate.")]
BatchSize = Annotated[Count, about("Rows per batch, all from one task.")]
GradNorm = Annotated[NotNegative, about("Gradients are clipped to this norm; 0 is off.")]
Warmup = Annotated[Rate, about("The share of the steps over which the rate rises.")]
Temperature = Annotated[Positive, about("The temperature of NT-Xent.")]


class Stage(Declared):
    name: ClassVar[str]
    epochs: Epochs
    lr: PeakRate
    batch_size: BatchSize = 64
    accumulation: Annotated[Count, about("Batches per optimizer step.")] = 1
    weight_decay: Annotated[NotNegative, about("Decoupled decay of weight matrices.")] = 0.01
    max_grad_norm: GradNorm = 1.0
    schedule: Annotated[str, one_of(SCHEDULES), about("The decay after the warmup.")] = "linear"
    warmup: Warmup = 0.1
    tasks: Annotated[ListOf[Name], about("The tasks that it trains on; by default all.")] = LATER

    def as_dict(self) -> dict[str, Any]:
        return {key: dict(value) if isinstance(value, Declared) else value for key, value in self}


class Contrastive(Stage):
    name = "contrastive"
    epochs: Epochs = 1
    lr: PeakRate = 3e-5
    temperature: Temperature = 0.05
    positives: Annotated[Name, about("dropout, labelled, or a triplet file.")] = "dropout"
    projection_dropout: Annotated[Rate, about("Dropout after the projection head.")] = 0.3


class Supervised(Stage):
    similarity_loss: Annotated[Loss, about("Overrides similarity_loss in this stage.")] = LATER


class Frozen(Supervised):
    name = "frozen"
    epochs: Epochs = 10
    lr: PeakRate = 1e-3
    max_grad_norm: GradNorm = 0.0
    warmup: Warmup = 0.0


class Lora(Declared):
    rank: Annotated[int, whole(1, 1024), WHOLE, about("The rank of each layer's update.")] = 8
    alpha: Annotated[Positive, about("Each update is multiplied by alpha / rank.")] = 16.0
    dropout: Annotated[Rate, about("Dropout on the input of each update.")] = 0.0
    targets: Annotated[
        ListOf[Annotated[str, one_of(LORA_TARGETS)]], about("The linear layers that get an update.")
    ] = ["query", "value"]


class Finetune(Supervised):
    name = "finetune"
    epochs: Epochs = 3
    lr: PeakRate = 2e-5
    batch_size: BatchSize = 32
    contrastive_weight: Annotated[NotNegative, about("The weight of an added NT-Xent loss.")] = 0.0
    temperature: Temperature = 0.05
    frozen_layers: Annotated[
        int, whole(0, 1000), WHOLE, about("Lowest layers that stay fixed, with the embeddings.")
    ] = 0
    lora: Lora | None = None

    @model_validator(mode="before")
    @classmethod
    def _default_rate(cls, given: Any) -> Any:
        has_lora = isinstance(given, dict) and given.get("lora") is not None
        return {"lr": LORA_LR} | given if has_lora else given


STAGES: dict[str, type[Stage]] = {s.name: s for s in (Contrastive, Frozen, Finetune)}  # in order


class WrittenSettings(Declared):
    """The settings as a spec gives them."""

    model: Annotated[Name, about("A hub name or a folder.")] = "google-bert/bert-base-uncased"
    encoder: Annotated[Literal["minbert", "huggingface"], about("Whose code runs it.")] = "minbert"
    tasks: Annotated[ListOf[Any], about("Built-in names, or your own.")] = ["sst", "quora", "sts"]
    val: Annotated[Literal["split", "dev"], about("dev chooses and reports on one file.")] = "split"
    folds: Annotated[
        int | None, whole(2, 20), WHOLE, about("Cross-validates, so that every row is scored.")
    ] = None
    max_train_rows: Annotated[Count | None, about("A cap per task, and on a triplet file.")] = None
    max_eval_rows: Annotated[int | None, whole(2), WHOLE, about("Caps val and heldout.")] = None
    max_length: Annotated[
        int, whole(8, 10**6), WHOLE, about("Tokens per sequence; by default the model's limit.")
    ] = LATER
    pooling: Annotated[str, one_of(POOLINGS), about("How tokens become one vector.")] = "mean"
    features: Annotated[
        ListOf[Annotated[str, one_of(PAIR_FEATURES)]], about("What a pair's head sees.")
    ] = ["u", "v", "absdiff", "product"]
    pair_input: Annotated[
        Literal["separate", "joint"], about("Encode each text, or both as one sequence.")
    ] = "separate"
    dropout: Annotated[Rate, about("Dropout before the heads.")] = 0.1
    encoder_dropout: Annotated[Rate, about("Dropout in the encoder, while it is trained.")] = 0.1
    similarity_loss: Annotated[Loss, about("The loss of similarity tasks.")] = "mse"
    task_sampling: Annotated[
        str, one_of(TASK_SAMPLINGS), about("How batches are shared among tasks.")
    ] = "proportional"
    task_weights: Annotated[dict[str, Positive], about("A factor on each task's loss.")] = {}
    multitask: Annotated[Flag, about("false trains and tunes one model per task.")] = True
    device: Annotated[Literal["auto", "cpu", "cuda", "mps"], about("Where a trial runs.")] = "auto"
    precision: Annotated[
        Literal["auto", "fp32", "tf32", "bf16", "fp16"], about("The encoder's matrix products.")
    ] = "auto"
    graphs: Annotated[Flag, about("Replay the encoder's passes as CUDA graphs.")] = True
    deterministic: Annotated[Flag, about("Use only CUDA kernels that repeat exactly.")] = True
    contrastive: Contrastive | None = None
    frozen: Frozen | None = None
    finetune: Finetune | None = None


class Settings(WrittenSettings):
    """A fetched config, as the training code reads it. A triplet file is a Path by now."""

    model: list[Path]  # type: ignore[assignment]
    fold: int | None = None  # from 1: the one that this model is scored on

    @property
    def stages(self) -> list[Stage]:
        return [stage for stage in (self.contrastive, self.frozen, self.finetune) if stage]

    @property
    def trains_encoder(self) -> bool:
        return bool(self.contrastive or self.finetune)

    @property
    def trains_pretrained_weights(self) -> bool:
        """Whether a stage changes the encoder's own weights, and not only an adapter's."""
        return bool(self.contrastive or (self.finetune and not self.finetune.lora))

    def general(self) -> dict[str, Any]:
        """Return the settings that belong to no stage."""
        return {key: value for key, value in self if key not in STAGES}


def is_mac() -> bool:
    return platform.system() == "Darwin"


def may_be_cuda(device: str) -> bool:
    """Return whether a GPU that a sweep gives to a trial with this `device` is CUDA's.

    Ray also counts Apple's GPU, which torch calls mps.
    """
    return device == "cuda" or (device == "auto" and not is_mac())


def parse(config: Mapping[str, Any]) -> Settings:
    """Build `Settings` from a checked or fetched config. Stages inherit what they leave unset."""
    names, stages = [task["name"] for task in config["tasks"]], dict[str, Any]()
    for name in STAGES.keys() & config.keys():
        own = config[name] | {"tasks": [n for n in names if n in (config[name]["tasks"] or names)]}
        if "similarity_loss" in own:
            own["similarity_loss"] = own["similarity_loss"] or config["similarity_loss"]
        if own.get("lora"):
            own["lora"] = Lora.model_construct(**own["lora"])
        stages[name] = STAGES[name].model_construct(**own)
    return Settings.model_construct(**{**config, **stages})
