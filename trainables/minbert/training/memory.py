"""The most memory that one trial holds, in a worker that may have run others before it."""

import psutil
import torch

from trainables.minbert.features.tokens import load_tokenizer
from trainables.minbert.hardware import release_freed_memory
from trainables.minbert.training.trial_model import TrialModel


class PeakMemory:
    """Measures the memory of the device that trains, from when it is created.

    On a GPU, that is all that torch reserves. On a CPU, it is the weights that the trial reads
    plus the growth of the process, which leaves out Python, its libraries and earlier trials.
    """

    def __init__(self, model: TrialModel) -> None:
        self.device, self._process = model.hardware.device, psutil.Process()
        self._trains_encoder = model.settings.trains_encoder
        weights = list(model.heads.parameters())
        if self._trains_encoder:  # load what the worker keeps now, so that all trials count alike
            weights += model.encoder().parameters()
            load_tokenizer(model.settings.model)
        release_freed_memory(self.device)
        if self.device == "cuda":
            torch.cuda.reset_peak_memory_stats()
        self._peak = sum(weight.nbytes for weight in weights)
        self._others = self._held() - self._peak if self.device == "cpu" else 0

    def _held(self) -> int:
        if self.device == "cuda":
            return torch.cuda.max_memory_reserved()
        if self.device == "mps":
            return torch.mps.driver_allocated_memory()
        usage = self._process.memory_info()
        return usage.rss - getattr(usage, "shared", 0)  # without mapped files, where that is known

    def sample(self) -> None:
        """Note what a step holds. CUDA keeps its own peak, and a head's step holds nothing."""
        if self._trains_encoder and self.device != "cuda":
            self.peak()

    def peak(self) -> int:
        self._peak = max(self._peak, self._held() - self._others)
        return self._peak
