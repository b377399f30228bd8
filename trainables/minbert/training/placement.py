"""Which device a trial's encoder runs on."""

import logging
from dataclasses import replace

from trainables.minbert.config.settings import Settings
from trainables.minbert.features import shards
from trainables.minbert.features.encoder_pass import GPU_NOTE
from trainables.minbert.training.hardware import Hardware, claim
from trainables.trial import Trial

logger = logging.getLogger(__name__)


def place(settings: Settings, trial: Trial) -> Hardware:
    """A trial that trains only heads needs no GPU of its own to read what a GPU has encoded."""
    gpu, _, fastest = trial.prepared.get(GPU_NOTE, "").rpartition(", ")
    if trial.gpus or settings.trains_encoder or settings.device in ("cpu", "mps") or not gpu:
        is_ours = settings.encoder == "minbert"  # other architectures may lack such kernels
        return claim(settings.device, settings.precision, trial, is_ours and settings.deterministic)
    hardware = Hardware("cuda", fastest if settings.precision == "auto" else settings.precision)
    if _is_cached(settings, hardware, trial):
        claim("cpu", "fp32", trial)
        trial.notes.update(device=gpu, precision=hardware.precision)
        return hardware
    logger.warning(
        "The GPU has not encoded this trial's texts, or the cache was cleared, so the CPU encodes "
        "them. To give each trial a part of the GPU, set resources: {gpu: 0.25}."
    )
    return claim("cpu", settings.precision.replace("tf32", "fp32"), trial)


def _is_cached(settings: Settings, hardware: Hardware, trial: Trial) -> bool:
    (stage,) = settings.stages
    encoding = replace(shards.Encoding.of(settings), **vars(hardware))
    depth = shards.cached_depth(settings, stage) or shards.POOLED
    return all(
        trial.shared.has(*encoding.entry(texts, depth))
        for split in shards.cached_splits(settings, stage)
        for texts in shards.cut_shards(split, on_gpu=True)
    )
