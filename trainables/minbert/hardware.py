"""The device and the precision that a trial runs with."""

import ctypes
import functools
import platform
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.utils.deterministic

from trainables.cache import Cache
from trainables.errors import InputError
from trainables.minbert.config.settings import is_mac, may_be_cuda
from trainables.trial import Trial

DTYPES = {
    "fp32": torch.float32,
    "tf32": torch.float32,
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
}
BF16_GAIN = 1.5  # how much faster bf16 must measure; casts eat a smaller gain
MAX_PINNED_BYTES = 2**25


@dataclass(frozen=True)
class Hardware:
    device: str
    precision: str

    def autocast(self) -> torch.autocast:
        """Return the context in which matrix products have this precision.

        Weights are cast once per outermost context, so wrap whole passes in it.
        """
        is_reduced = DTYPES[self.precision] != torch.float32
        return torch.autocast(
            self.device, DTYPES[self.precision] if is_reduced else None, is_reduced
        )

    def tensor(self, array: np.ndarray) -> torch.Tensor:
        tensor = torch.from_numpy(array)
        if self.device == "cuda" and array.nbytes <= MAX_PINNED_BYTES:
            tensor = tensor.pin_memory()  # or the copy may wait for all that the GPU has queued
        # A copy to mps must block, or it may read the array after it is freed (pytorch#189690).
        return tensor.to(self.device, non_blocking=self.device == "cuda")

    def seed(self, seed: int) -> None:
        # torch.manual_seed visits every back end, which costs more than a step on cached features.
        torch.default_generator.manual_seed(seed)
        if self.device != "cpu":
            getattr(torch, self.device).manual_seed(seed)

    def undoing_draws(self) -> AbstractContextManager[None]:
        """Return a context that restores the random generators when it ends."""
        return torch.random.fork_rng([torch.cuda.current_device()] if self.device == "cuda" else [])

    def describe(self) -> str:
        return f"cuda ({torch.cuda.get_device_name()})" if self.device == "cuda" else self.device


def claim(device: str, precision: str, trial: Trial, deterministic: bool = False) -> Hardware:
    """Set this process up for a trial, and note what it runs on."""
    torch.set_num_threads(trial.cpus)
    _keep_freed_memory()
    # A trial that holds a GPU must not train on the CPU without a word.
    hardware = choose("cuda" if trial.gpus and may_be_cuda(device) else device, precision)
    if hardware.device == "cuda":
        torch.backends.cuda.matmul.fp32_precision = "tf32" if precision == "tf32" else "ieee"
        # The same switch as torch.use_deterministic_algorithms, which takes seconds to import.
        torch.set_deterministic_debug_mode("error" if deterministic else "default")
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    trial.notes.update(device=hardware.describe(), precision=hardware.precision)
    return hardware


@functools.cache
def cuda_fault() -> str:
    """Return why torch cannot use this machine's GPU and what to install, or "" if it can."""
    build = f"torch {torch.__version__}"
    if not (torch.version.cuda or torch.version.hip):
        return f"{build} is built without CUDA, so it cannot use a GPU. Install a CUDA build."
    try:
        torch.ones(1, device="cuda").add_(1).item()
    except RuntimeError as error:
        cause = str(error).splitlines()[0]
        if "out of memory" in cause:
            raise
        return (
            f"{build} cannot use a GPU here: {cause}. If there is one, install torch's cu126 build "
            "for an older driver or a card before the T4, or its cu130 build past the H200."
        )
    return ""


def choose(device: str, precision: str) -> Hardware:
    """Resolve `auto` in the device and the precision, and refuse what this machine lacks."""
    available = {"cuda": torch.cuda.is_available(), "mps": torch.mps.is_available(), "cpu": True}
    if device == "auto":
        device = next(name for name, is_there in available.items() if is_there)
    if device == "mps" and not available[device]:
        raise InputError(
            f"torch {torch.__version__} sees no Apple GPU. Use device: auto.", "device"
        )
    if device == "cuda" and is_mac():
        raise InputError("A Mac has no CUDA. Use device: auto, mps or cpu.", "device")
    if device == "cuda" and (fault := cuda_fault()):
        raise InputError(f"{fault} To use the CPU instead, set device: cpu.", "device")
    if precision == "auto":
        precision = _fastest_precision(device)
    if (device, precision) == ("cuda", "bf16") and not is_ampere():
        raise InputError("This GPU has no bf16. Use precision: fp16 or auto.", "precision")
    if precision == "tf32" and not (device == "cuda" and is_ampere()):
        raise InputError("tf32 needs an Ampere GPU or a later one. Use fp32 or auto.", "precision")
    return Hardware(device, precision)


@functools.cache
def is_ampere() -> bool:
    """Return whether the GPU is recent enough for bf16 and flash attention."""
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
    """Make glibc keep freed blocks, or each step would page its tensors in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # from malloc.h
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, 2**31 - 1)


def release_freed_memory(device: str) -> None:
    """Hand back the memory that this process has freed, and kept for reuse."""
    if device != "cpu":
        getattr(torch, device).empty_cache()
    elif platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def is_out_of_memory(error: BaseException | None) -> bool:
    """Return whether this error, or one that led to it, is a lack of memory."""
    if not isinstance(error, RuntimeError):
        return isinstance(error, MemoryError)
    signs = ("out of memory", "can't allocate memory", "_ALLOC_FAILED")
    return any(sign in str(error) for sign in signs) or is_out_of_memory(error.__context__)


@contextmanager
def advice_on_memory() -> Iterator[None]:
    """Turn a lack of memory into a MemoryError that names the settings to lower."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise MemoryError(
            "Out of memory. Lower batch_size (and raise accumulation to keep the step the same), "
            "lower max_length, set finetune.frozen_layers or finetune.lora, set graphs: false on a "
            "GPU, or run fewer trials at once."
        ) from error
