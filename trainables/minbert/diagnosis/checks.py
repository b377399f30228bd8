"""What `orchestrate doctor` prints and tries."""

import importlib.metadata
import os
import platform
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor

from trainables.keys import merge
from trainables.minbert.diagnosis.random_inputs import SMALL, RandomInputs
from trainables.minbert.hardware import choose, cuda_fault
from trainables.minbert.model.encoders import checkpoint_layout
from trainables.minbert.model.pooling import POOLINGS
from trainables.minbert.training.loop import Loop
from trainables.minbert.training.trial_model import TrialModel

# Of a relative error, by precision. On an H200, bert-base had 1e-6 in fp32, 9e-4 in fp16 and 7e-3
# in bf16.
TOLERANCES = {"fp32": 1e-4, "tf32": 1e-2, "fp16": 1e-2, "bf16": 5e-2}
NO_DROPOUT = {"dropout": 0, "encoder_dropout": 0}
TRIAL = {
    "tasks": [RandomInputs.SINGLE, RandomInputs.PAIR],
    "finetune": {"epochs": 2, "batch_size": 8, "lr": 1e-4},
}


@dataclass(frozen=True)
class Finding:
    passed: bool | None  # None: it does not apply to this device
    detail: str


def describe(device: str, precision: str) -> Iterator[tuple[str, str]]:
    """Yield facts about this machine. Raise InputError, with advice, if no trial could start."""
    yield "Python", platform.python_version()
    for package in ("torch", "transformers", "ray"):
        installed = next(iter(importlib.metadata.distributions(name=package)), None)
        yield package, installed.version if installed else "not installed"
    yield "CUDA", torch.version.cuda or "not in this build of torch"
    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        gpu = torch.cuda.get_device_properties(index)
        yield (
            f"GPU {index}",
            f"{gpu.name}, sm_{gpu.major}{gpu.minor}, {gpu.total_memory / 1e9:.0f} GB",
        )
    # A sweep would give its trials this GPU, whether or not torch can use it.
    has_card = (
        any(Path("/dev").glob("nvidia[0-9]*")) and os.environ.get("CUDA_VISIBLE_DEVICES") != ""
    )
    hardware = choose(
        "cuda" if device == "auto" and has_card and cuda_fault() else device, precision
    )
    yield "A trial gets", f"{hardware.describe()}, in {hardware.precision}"


def loss_and_gradients(model: TrialModel, stage: int = 0) -> tuple[Tensor, dict[int, Tensor]]:
    """Return the losses of a stage's first step, and its gradients by parameter index."""
    loop = Loop(model, model.settings.stages[stage], 0)
    losses = [loop.sources[source].loss(rows) for source, rows in next(loop.draws())]
    for loss in losses:
        loop.optimizer.backward(loss)
    parameters = enumerate(loop.optimizer.parameters)
    return torch.stack(losses).detach(), {n: p.grad for n, p in parameters if p.grad is not None}


def relative_error(found: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    norm = torch.nn.utils.get_total_norm
    differences = [(a.float() - b.float()).norm() for a, b in zip(found, expected, strict=True)]
    return (norm(differences) / norm([tensor.float() for tensor in expected])).item()


def _within_tolerance(model: TrialModel, **errors: float) -> Finding:
    limit = TOLERANCES[model.hardware.precision]
    listed = ", ".join(f"{name} {error:.0e}" for name, error in errors.items())
    passed = all(error <= limit for error in errors.values())
    return Finding(passed, f"relative error of {listed}; at most {limit:.0e} is allowed")


def parity(inputs: RandomInputs) -> Finding:
    """Compare our encoder on the device with transformers' in fp32 on the CPU."""

    def vectors(**settings: Any) -> tuple[TrialModel, Tensor]:
        model = inputs.model({"finetune": {}} | settings)
        rows = model.rows(model.tasks[0].train.texts, model.settings.stages[0])
        found = rows.reader.read(np.arange(16)).cpu()
        (found * torch.arange(found.numel()).view_as(found).sin()).sum().backward()
        return model, found.detach()

    def gradients(module: Any) -> dict[str, Tensor]:
        return {name: p.grad for name, p in module.named_parameters() if p.grad is not None}

    reference, expected = vectors(encoder="huggingface", device="cpu", precision="fp32")
    model, found = vectors()
    ours, theirs = (
        checkpoint_layout(gradients(model.encoder())),
        gradients(reference.encoder().model),
    )
    gradient_error = relative_error([ours[name] for name in theirs], list(theirs.values()))
    return _within_tolerance(
        model, vectors=relative_error([found], [expected]), gradients=gradient_error
    )


def fixed_shapes(inputs: RandomInputs) -> Finding:
    """Compare batches with filler with batches without, for every pooling."""
    losses, gradients = [], []
    for pooling in POOLINGS:
        results = []
        for is_fixed in (True, False):
            model = inputs.model(TRIAL | NO_DROPOUT | {"pooling": pooling, "graphs": False})
            model.fixed_shapes = is_fixed
            results.append(loss_and_gradients(model))
        (loss, found), (plain_loss, expected) = results
        losses.append(relative_error([loss], [plain_loss]))
        gradients.append(relative_error([found[n] for n in expected], list(expected.values())))
    return _within_tolerance(model, loss=np.max(losses), gradients=np.max(gradients))


def graphs(inputs: RandomInputs) -> Finding:
    """Compare a trial with graphs with one without, for every pooling and for LoRA."""
    cases: dict[str, Any] = {f"pooling: {name}": {"pooling": name} for name in POOLINGS}
    cases["LoRA"] = {"finetune.lora": {}}
    replays = 0
    for case, change in cases.items():
        settings = merge(TRIAL, change | {"finetune.epochs": 1})
        probe = inputs.model(settings)
        probe.trainable_encoder(probe.settings.stages[0])
        if not probe.graphs:
            return Finding(None, "they need CUDA")
        before = probe.graphs.replays
        on, off = (
            list(inputs.train(settings | {"graphs": x}, inputs.trial())) for x in (True, False)
        )
        if probe.graphs.failure or probe.graphs.replays == before:
            return Finding(False, f"with {case}, {probe.graphs.failure or 'no graph was replayed'}")
        if on != off:
            return Finding(False, f"with {case}, {_compared(on, off)} without graphs")
        replays += probe.graphs.replays - before
    return Finding(True, f"{replays} replays; the same results without graphs")


def repeatability(inputs: RandomInputs) -> Finding:
    """Compare a trial with one of the same seed that is stopped halfway and resumed."""
    whole, stopped = list(inputs.train(TRIAL, inputs.trial())), inputs.trial()
    with mock.patch.dict(os.environ, ORCHESTRATE_CHECKPOINT_SECONDS="0"):
        again = list(islice(inputs.train(TRIAL, stopped), 3))
    again += inputs.train(TRIAL, inputs.trial(checkpoint=stopped.folder / "checkpoint"))
    return Finding(whole == again, f"{_compared(whole, again)} when run again, stopped and resumed")


def _compared(first: list[dict[str, Any]], second: list[dict[str, Any]]) -> str:
    pairs = zip(first, second, strict=True)
    gap = max(abs(a[key] - b[key]) for a, b in pairs for key in a if "/" in key)
    return "the same losses and scores" if first == second else f"results differ by {gap:.0e}"


# Each check, and the advice for when it fails.
CHECKS: dict[str, tuple[Callable[[RandomInputs], Finding], str]] = {
    "parity": (parity, "Try precision: fp32. If it fails too, use encoder: huggingface."),
    "fixed shapes": (fixed_shapes, "Use encoder: huggingface, which does not need them."),
    "graphs": (graphs, "Set graphs: false. Training is then slower, and as accurate."),
    "repeatability": (
        repeatability,
        "Tables stay valid, but a seed will not repeat exactly. Try graphs: false, then "
        "precision: fp32. If a deterministic kernel is missing, set deterministic: false.",
    ),
}


def run_checks(device: str, precision: str) -> Iterator[tuple[str, Finding, str]]:
    """Run every check, and yield its name, its finding and the advice for a failure."""
    with tempfile.TemporaryDirectory() as folder:
        inputs = RandomInputs(Path(folder), SMALL, 100, device=device, precision=precision)
        for name, (check, advice) in CHECKS.items():
            try:
                yield name, check(inputs), advice
            except Exception as error:
                yield name, Finding(False, f"{type(error).__name__}: {error}"), advice
