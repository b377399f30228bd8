"""Fine-tuning on a GPU: our step, Hugging Face's, the hardware's limit, and trials an hour.

The model has bert-base's shape and random weights, and the texts have SST's lengths, so this
needs neither Ray nor a network. Speed does not depend on the values.
"""

import argparse
import gc
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from trainables.minbert.diagnosis.checks import describe
from trainables.minbert.diagnosis.random_inputs import SMALL, RandomInputs
from trainables.minbert.features.tokens import load_tokenizer, tokenize
from trainables.minbert.hardware import DTYPES, Hardware
from trainables.minbert.model import graphs
from trainables.minbert.model.bert import Shape
from trainables.minbert.training.loop import Loop
from trainables.minbert.training.stages import Training
from trainables.minbert.training.trial_model import TrialModel

BATCH = 32
SST_ROWS = 11_000  # which are split into about SST's 7,690 for training and 1,100 for val
OPTIMIZER_BYTES = 28  # a parameter: it reads four floats and writes three
FINETUNE = {"finetune.batch_size": BATCH}
OURS = "ours"
PLAIN = "ours, with no graphs, filler or determinism"
COMPILED = "Hugging Face, compiled"
LIMIT = "the limit"


def milliseconds(hardware: Hardware, step: Callable[[Any], object], items: Sequence[Any]) -> float:
    """Per item: the median of three passes, after those that capture and compile."""
    synchronize, spans = getattr(torch, hardware.device).synchronize, []
    for _ in range(graphs.CAPTURE_AT + 3):
        synchronize()
        start = time.perf_counter()
        for item in items:
            step(item)
        synchronize()
        spans.append((time.perf_counter() - start) / len(items) * 1e3)
    return statistics.median(spans[-3:])


def fresh_model(inputs: RandomInputs, side: str, settings: dict[str, Any]) -> TrialModel:
    is_plain = side == PLAIN
    model = inputs.model(settings | ({"graphs": False, "deterministic": False} if is_plain else {}))
    model.fixed_shapes &= not is_plain
    return model


def our_step(model: TrialModel, steps: int) -> float:
    loop = Loop(model, model.settings.stages[0], 0)

    def step(draws: Any) -> None:
        loop.step = 0  # or the schedule would run out
        loop.take_step(draws)

    return milliseconds(model.hardware, step, list(islice(loop.draws(), steps)))


def their_step(model: TrialModel, batches: list[list[int]], compiled: bool) -> float:
    """A bare loop with a fused optimizer. Compiled, it pads every batch to one width."""
    from transformers import AutoModelForSequenceClassification
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    hardware, train = model.hardware, model.tasks[0].train
    tokens = tokenize(model.settings.model, [(text,) for text in train.texts[0]], 512)
    peer = AutoModelForSequenceClassification.from_pretrained(
        model.settings.model[0].parent, num_labels=5, dtype=torch.float32
    )
    peer.to(hardware.device).train()
    optimizer = torch.optim.AdamW(peer.parameters(), 2e-5, fused=True)
    forward = torch.compile(peer, mode="reduce-overhead") if compiled else peer
    widest = -(-tokens.lengths.max() // 8) * 8

    def step(rows: list[int]) -> None:
        lengths = tokens.lengths[rows]
        mask = np.arange(widest if compiled else lengths.max()) < lengths[:, None]
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = tokens.gather(np.array(rows))[:, 0]
        on_device = map(hardware.tensor, (ids, mask.astype(np.int64), train.labels[rows]))
        with hardware.autocast():
            names = ("input_ids", "attention_mask", "labels")
            loss = forward(**dict(zip(names, on_device, strict=True))).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(peer.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return milliseconds(hardware, step, batches)


def limit(model: TrialModel, tokens: float) -> float:
    """The step's matrix products at the speed of one large product, and the optimizer's traffic
    at the speed of one large copy."""
    hardware, encoder = model.hardware, model.encoder()
    side = 8192 if hardware.device == "cuda" else 256
    square = torch.randn(side, side, device=hardware.device, dtype=DTYPES[hardware.precision])
    per_flop = milliseconds(hardware, lambda _: square @ square, range(10)) / (2 * side**3)
    source, target = torch.ones(2, side * side * 2, device=hardware.device)
    per_byte = milliseconds(hardware, lambda _: target.copy_(source), range(10)) / (
        2 * source.nbytes
    )
    sizes = {name: parameter.numel() for name, parameter in encoder.named_parameters()}
    in_layers = sum(size for name, size in sizes.items() if name.startswith("layers."))
    return 6 * in_layers * tokens * per_flop + OPTIMIZER_BYTES * sum(sizes.values()) * per_byte


def trials_an_hour(inputs: RandomInputs, side: str, trials: int) -> float:
    """Unpruned search trials of three epochs, one after another in one worker."""
    start = time.perf_counter()
    for number in range(trials):
        model = fresh_model(inputs, side, FINETUNE | {"finetune.lr": 1e-5 * (number + 1)})
        list(Training(model, 0, inputs.trial(phase="search")).run())
    return 3600 * trials / (time.perf_counter() - start)


def run(inputs: RandomInputs, steps: int, trials: int, compiles: bool) -> None:
    def show(label: str, figure: str) -> None:
        print(f"  {label:<48}{figure}", flush=True)

    def timed(label: str, measure: Callable[[], float]) -> None:
        gc.collect()
        times[label] = measure()
        show(label, f"{times[label]:.2f} ms")

    load_tokenizer(inputs.fetch(FINETUNE)["model"])  # no side pays for the imports
    # First, while this process is as a new worker: the captures count, and so does their memory.
    print(f"\nA sweep of {trials} fine-tuning trials:")
    rate = trials_an_hour(inputs, OURS, trials)
    peak = torch.cuda.max_memory_reserved() / 1e9 if torch.cuda.is_initialized() else 0.0
    show(OURS, f"{rate:.0f} trials an hour, in {peak:.1f} GB of GPU memory besides CUDA's own")
    plain_rate = trials_an_hour(inputs, PLAIN, trials)
    show(PLAIN, f"{plain_rate:.0f} trials an hour")

    model, times = inputs.model(FINETUNE), dict[str, float]()
    loop = Loop(model, model.settings.stages[0], 0)
    batches = [rows for ((_, rows),) in islice(loop.draws(), steps)]
    texts = model.tasks[0].train.texts[0]
    tokens = statistics.fmean(sum(len(texts[r].split()) + 2 for r in rows) for rows in batches)
    print(f"\nA step on {BATCH} texts, with {tokens:.0f} tokens:")
    sides: dict[str, dict[str, Any]] = {
        OURS: {},
        "ours, with deterministic: false": {"deterministic": False},
        "ours, with graphs: false": {"graphs": False},
        PLAIN: {},  # last, since it leaves determinism off for the peers
    }
    for side, change in sides.items():
        timed(side, lambda: our_step(fresh_model(inputs, side, FINETUNE | change), steps))  # noqa: B023
    timed(LIMIT, lambda: limit(model, tokens))
    timed("Hugging Face, bare loop", lambda: their_step(model, batches, False))
    if compiles:
        timed(COMPILED, lambda: their_step(model, batches, True))

    print("\nRatios:")
    show("our step's speed over the plain one's", f"{times[PLAIN] / times[OURS]:.2f}")
    if compiles:
        show("over compiled Hugging Face's", f"{times[COMPILED] / times[OURS]:.2f}")
    show("our step's time over the limit", f"{times[OURS] / times[LIMIT]:.2f}")
    show("trials an hour over the plain path's", f"{rate / plain_rate:.2f}")
    if model.graphs and model.graphs.failure:
        print(f"\nThe graphs failed, so ours ran without them: {model.graphs.failure}")


def main(words: list[str]) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks gpu", description=__doc__)
    parser.add_argument("--precision", choices=["auto", "fp32", "tf32", "bf16"], default="auto")
    parser.add_argument("--trials", type=int, default=3)
    parser.add_argument("--no-compile", action="store_true", help="skip compiled Hugging Face")
    parser.add_argument("--dry-run", action="store_true", help="a tiny model, also on a CPU")
    arguments = parser.parse_args(words)
    device = "auto" if arguments.dry_run else "cuda"
    print(*(f"{name}: {value}" for name, value in describe(device, arguments.precision)), sep="\n")
    shape, rows, steps = (SMALL, 100, 2) if arguments.dry_run else (Shape(), SST_ROWS, 40)
    with tempfile.TemporaryDirectory(prefix="benchmark") as folder:
        cpus = 1 if arguments.dry_run else min(4, os.cpu_count() or 1)
        inputs = RandomInputs(Path(folder), shape, rows, cpus, precision=arguments.precision)
        run(inputs, steps, arguments.trials, not arguments.no_compile)
