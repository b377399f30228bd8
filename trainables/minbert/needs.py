"""What a trial needs of a GPU, estimated without torch."""

from statistics import fmean

from trainables.minbert.config import pretrained
from trainables.minbert.config.settings import Contrastive, Finetune, Settings, Stage, may_be_cuda
from trainables.minbert.features.shards import characters
from trainables.minbert.features.texts import load_tasks

CONTEXT_BYTES = 2**30  # CUDA's own, with its libraries' working memory
SCORING_BYTES = 32_768 * 40  # per hidden unit: one layer's activations for a batch of val
ACTIVATION_BYTES = 60  # per token, layer and hidden unit, in half precision
CHARACTERS_PER_TOKEN = 4
BUSY_PARAMETERS = 40e6  # in the layers; with fewer, the GPU mostly waits for Python


def _layer_parameters(settings: Settings) -> int:
    return 12 * pretrained.layer_count(settings.model) * pretrained.hidden_size(settings.model) ** 2


def _has_graphs(settings: Settings) -> bool:
    return settings.graphs and settings.encoder == "minbert" and settings.trains_encoder


def gpu_share(settings: Settings) -> float:
    """Return the share of a GPU's time that one trial keeps busy."""
    if not may_be_cuda(settings.device) or not settings.trains_encoder:
        return 0
    return 1 if _has_graphs(settings) and _layer_parameters(settings) >= BUSY_PARAMETERS else 0.25


def gpu_memory(settings: Settings) -> int:
    """Estimate the bytes of GPU memory that one trial needs."""
    hidden, layers = pretrained.hidden_size(settings.model), pretrained.layer_count(settings.model)
    words = pretrained.read_config(settings.model).get("vocab_size", 30522)
    weights = 4 * (_layer_parameters(settings) + words * hidden)
    # The pretrained and the trained weights, their casts, gradients, and two moments.
    # LoRA has only the pretrained weights, their casts, and the graphs' copy of both.
    copies = 6 if settings.trains_pretrained_weights else 3 if settings.trains_encoder else 1
    tokens = max(_batch_tokens(settings, stage) for stage in settings.stages)
    if _has_graphs(settings):
        # Each pass of a step has a pool, with casts, gradients and activations that ordinary
        # passes cannot reuse, and a second copy of the gradients outside it.
        twice = any(isinstance(s, Finetune) and s.contrastive_weight for s in settings.stages)
        if settings.trains_pretrained_weights:
            copies += 6 if twice else 3
        tokens *= 2
    activations = (tokens * layers * ACTIVATION_BYTES + SCORING_BYTES) * hidden
    factor = 2 if settings.precision in ("fp32", "tf32") else 1
    return int(CONTEXT_BYTES + copies * weights + factor * activations)


def _batch_tokens(settings: Settings, stage: Stage) -> float:
    """Estimate the tokens in a long batch of the task with the longest rows."""
    if not isinstance(stage, Contrastive | Finetune):
        return 0
    most = 0.0
    for task in load_tasks(settings):
        lengths = [characters((text,)) / CHARACTERS_PER_TOKEN for text in task.train.texts[0]]
        # transformers pads every text to the batch's longest.
        length = 1.5 * fmean(lengths) if settings.encoder == "minbert" else max(lengths)
        texts = (
            3 if isinstance(stage, Contrastive) else 1 + task.pair + bool(stage.contrastive_weight)
        )
        most = max(most, stage.batch_size * texts * min(length, settings.max_length))
    return most
