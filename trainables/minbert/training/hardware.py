"""The device and the precision that a trial runs with."""

import ctypes
import functools
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from trainables.cache import Cache
from trainables.errors import InputError
from trainables.trial import Trial

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
BF16_GAIN = 1.5  # how much faster bf16 must measure; casts eat a smaller gain


@dataclass(frozen=True)
class Hardware:
    device: str
    precision: str

    def autocast(self) -> torch.autocast:
        """Weights are cast once per outermost context, so wrap whole passes in it."""
        is_reduced = self.precision != "fp32"
        return torch.autocast(
            self.device, DTYPES[self.precision] if is_reduced else None, is_reduced
        )

    def tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self.device, non_blocking=True)

    def seed(self, seed: int) -> None:
        # torch.manual_seed visits every back end, which costs more than a step on cached features.
        torch.default_generator.manual_seed(seed)
        if self.device != "cpu":
            getattr(torch, self.device).manual_seed(seed)


def claim(device: str, precision: str, trial: Trial) -> Hardware:
    """Set this process up for a trial, and note what it runs on."""
    torch.set_num_threads(trial.cpus)
    _keep_freed_memory()
    hardware = choose(device, precision)
    if hardware.device == "cuda":
        torch.backends.cuda.matmul.fp32_precision = "tf32"
    name = (
        f"cuda ({torch.cuda.get_device_name()})" if hardware.device == "cuda" else hardware.device
    )
    trial.notes.update(device=name, precision=hardware.precision)
    return hardware


def choose(device: str, precision: str) -> Hardware:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.mps.is_available(), "cpu": True}
    if device == "auto":
        device = next(name for name, is_there in available.items() if is_there)
    if not available[device]:
        raise InputError(
            f"device: {device} was asked for, but torch {torch.__version__} sees no such device "
            "here. Use device: auto, or install a torch that is built for your GPU.",
            "device",
        )
    if precision == "auto":
        precision = _fastest_precision(device)
    if (device, precision) == ("cuda", "bf16") and not is_ampere():
        raise InputError("This GPU has no bf16. Use precision: fp16 or auto.", "precision")
    return Hardware(device, precision)


@functools.cache
def is_ampere() -> bool:
    """Whether the GPU is recent enough for bf16 and flash attention."""
    return torch.cuda.get_device_capability()[0] >= 8


def _fastest_precision(device: str) -> str:
    if device == "cuda":
        return "bf16" if is_ampere() else "fp16"
    cpu = torch.cpu.get_capabilities()
    if device != "cpu" or not any(has for name, has in cpu.items() if "bf16" in name):
        return "fp32"

    def measure(folder: Path) -> None:
        is_faster = _product_seconds("fp32") > BF16_GAIN * _product_seconds("bf16")
        (folder / "choice").write_text("bf16" if is_faster else "fp32")

    # Remembered, because a second measurement might fall the other way and change the scores.
    machine = {"cpu": dict(cpu), "torch": torch.__version__}
    return (Cache().entry("precision", machine, measure) / "choice").read_text()


def _product_seconds(precision: str) -> float:
    states, weight = (torch.ones(rows, 768, dtype=DTYPES[precision]) for rows in (512, 3072))
    times = []
    for _ in range(8):
        start = time.perf_counter()
        torch.nn.functional.linear(states, weight)
        times.append(time.perf_counter() - start)
    return min(times)


@functools.cache
def _keep_freed_memory() -> None:
    """glibc hands large blocks back at once, so each step would fault its tensors in afresh."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # from malloc.h
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, 2**31 - 1)


@contextmanager
def advice_on_memory() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        signs = ("out of memory", "can't allocate memory")
        if not isinstance(error, MemoryError) and not any(sign in str(error) for sign in signs):
            raise
        raise MemoryError(
            "Out of memory. Lower batch_size (and raise accumulation to keep the step the same), "
            "lower max_length, set finetune.frozen_layers, or run fewer trials at once."
        ) from error
