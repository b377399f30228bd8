"""Running a frozen encoder once, and keeping its output in the shared cache.

A `vectors` entry holds every fixed pooling of its texts, and a `states` entry one layer's output
for all their tokens. Both hold each text's length and whether it was cut.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch

from trainables.cache import Cache
from trainables.minbert.features.shards import POOLED, Encoding, ShardJob
from trainables.minbert.features.texts import Text
from trainables.minbert.features.tokens import Tokens, tokenize
from trainables.minbert.hardware import Hardware, advice_on_memory, choose, claim
from trainables.minbert.model.batch import Batch, by_tokens
from trainables.minbert.model.encoders import Encoder, pretrained_encoder
from trainables.minbert.model.packing import packed
from trainables.minbert.model.pooling import POOLINGS, Encoded, token_mean
from trainables.trial import Trial

Arrays = dict[str, np.ndarray]
GPU_NOTE = "encoder pass"  # the GPU that ran it, and what `precision: auto` means there


def run_job(job: ShardJob, trial: Trial) -> None:
    asked = job["encoding"]
    hardware = claim(asked["device"], asked["precision"], trial)
    if hardware.device == "cuda":
        trial.notes[GPU_NOTE] = f"{hardware.describe()}, {choose('cuda', 'auto').precision}"
    encoding = Encoding(**asked | vars(hardware))
    load = functools.partial(frozen_encoder, encoding, hardware)
    with advice_on_memory():
        shard_folders(encoding, list(map(tuple, job["texts"])), job["depths"], load, trial.shared)


def frozen_encoder(encoding: Encoding, hardware: Hardware) -> Encoder:
    """Return the pretrained encoder, packed once for all of this worker's shards."""
    encoder = pretrained_encoder(encoding.model, encoding.encoder, hardware.device)
    return _packed_once(encoder, hardware)


_packed_once = functools.lru_cache(maxsize=1)(packed)


def shard_folders(
    encoding: Encoding,
    texts: list[Text],
    depths: Sequence[int],
    load: Callable[[], Encoder],
    cache: Cache,
) -> list[Path]:
    """Return one shard's cache folder for each depth, encoding the texts if one is missing."""

    @functools.cache
    def outputs() -> dict[int, Arrays]:
        tokens = tokenize(encoding.model, texts, encoding.max_length, keep=False)
        return encode(load(), tokens, depths, Hardware(encoding.device, encoding.precision))

    def write(depth: int, folder: Path) -> None:
        for name, array in outputs()[depth].items():
            np.save(folder / f"{name}.npy", array)

    return [
        cache.entry(*encoding.entry(texts, depth), functools.partial(write, depth))
        for depth in depths
    ]


@torch.no_grad()
def encode(
    encoder: Encoder, tokens: Tokens, depths: Sequence[int], hardware: Hardware
) -> dict[int, Arrays]:
    """Run the encoder over the texts, and return the arrays of each depth's cache entry."""
    pieces: dict[tuple[int, str], dict[int, np.ndarray]] = defaultdict(dict)
    encoder = packed(encoder, hardware)
    with hardware.autocast():
        for indices in by_tokens(tokens.lengths, hardware.device):
            batch = Batch(tokens.lengths[indices], hardware)
            outputs = _encode_batch(encoder, batch.flat(tokens.gather(indices)), batch, depths)
            for (depth, name), tensor in outputs.items():
                bounds = batch.offsets[1:-1] if name == "states" else len(indices)
                per_text = np.split(tensor.float().cpu().numpy(), bounds)
                pieces[depth, name].update(zip(indices, per_text, strict=True))
    entries = {depth: {"lengths": tokens.lengths, "cut": tokens.cut} for depth in depths}
    for (depth, name), by_text in pieces.items():
        entries[depth][name] = np.concatenate([by_text[index] for index in sorted(by_text)])
    return entries


def _encode_batch(
    encoder: Encoder, inputs: torch.Tensor, batch: Batch, depths: Sequence[int]
) -> dict[tuple[int, str], torch.Tensor]:
    outputs = {}
    for depth, states in enumerate(encoder(inputs, batch), 1):
        if depth == 1:
            first_mean = token_mean(states, batch)
        if depth in depths:
            outputs[depth, "states"] = states[: batch.tokens]
            outputs[depth, "first_mean"] = first_mean
        if depth == max(depths) and POOLED not in depths:
            break
    if POOLED in depths:
        encoded = Encoded(batch, states.float(), first_mean, encoder.pool)
        with torch.autocast(batch.hardware.device, enabled=False):
            for name, pooling in POOLINGS.items():
                if not pooling.learned and (name != "pooler" or encoder.pooler is not None):
                    outputs[POOLED, name] = pooling.pool(encoded)
    return outputs
