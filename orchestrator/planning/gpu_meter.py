"""Measures GPUs through NVIDIA's management library, which needs neither torch nor a CUDA context.

A sweep runs without these figures, so any error of the library is ignored.
"""

import contextlib
import math
import os
import threading
import time
from typing import Any

import pynvml

from orchestrator.ledger.gpu_use import GpuUse

SAMPLE_SECONDS = 0.25


def visible_gpus() -> list[Any]:
    """Return handles of the GPUs that CUDA shows this process."""
    with contextlib.suppress(Exception):
        if (names := os.environ.get("CUDA_VISIBLE_DEVICES")) != "":
            pynvml.nvmlInit()
            listed = names.split(",") if names else map(str, range(pynvml.nvmlDeviceGetCount()))
            return [
                pynvml.nvmlDeviceGetHandleByIndex(int(name))
                if name.isdigit()
                else pynvml.nvmlDeviceGetHandleByUUID(name)
                for name in listed
            ]
    return []


def smallest_gpu_bytes() -> float:
    with contextlib.suppress(Exception):
        return min(pynvml.nvmlDeviceGetMemoryInfo(gpu).total for gpu in visible_gpus())
    return math.inf


class GpuMeter:
    """Samples the GPUs in a thread, since a trial may train for minutes between two updates."""

    def __init__(self, gpus: list[Any]) -> None:
        self._use, self._lock, self._closed = GpuUse(), threading.Lock(), threading.Event()
        if gpus:
            threading.Thread(target=self._sample, args=(gpus,), daemon=True).start()

    def take(self) -> GpuUse:
        """Return what was measured since the last call."""
        with self._lock:
            use, self._use = self._use, GpuUse()
        return use

    def close(self) -> None:
        self._closed.set()

    def _sample(self, gpus: list[Any]) -> None:
        now = time.monotonic()
        with contextlib.suppress(Exception):
            while not self._closed.wait(SAMPLE_SECONDS):
                before, now = now, time.monotonic()
                for gpu in gpus:
                    busy = pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu / 100
                    memory = pynvml.nvmlDeviceGetMemoryInfo(gpu)
                    seconds = now - before
                    with self._lock:
                        self._use += GpuUse(seconds, busy * seconds, memory.used, memory.total)
