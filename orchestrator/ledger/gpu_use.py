"""How busy and how full the GPUs were, and what follows from that. Pure arithmetic."""

import math
from dataclasses import dataclass, replace

USABLE_MEMORY = 0.85  # of a GPU that trials share; the rest is for peaks that nobody has seen yet
MOST_ADVISED = 4
HARDLY_BUSY = 0.01


@dataclass(frozen=True)
class GpuUse:
    """Time and peak memory of the whole device, including whatever else ran on it."""

    seconds: float = 0.0
    busy_seconds: float = 0.0  # with a kernel running
    peak_bytes: int = 0
    total_bytes: int = 0  # of the GPU that had this peak

    def __add__(self, other: "GpuUse") -> "GpuUse":
        return replace(
            max(other, self, key=lambda use: use.fullness),
            seconds=self.seconds + other.seconds,
            busy_seconds=self.busy_seconds + other.busy_seconds,
        )

    @property
    def busy(self) -> float:
        return self.busy_seconds / self.seconds if self.seconds else 0.0

    @property
    def fullness(self) -> float:
        return self.peak_bytes / self.total_bytes if self.total_bytes else 0.0

    def for_share(self, gpu: float) -> "GpuUse":
        """Scale the times to one trial's share, since each trial on a GPU reports all of it."""
        part = min(gpu, 1.0)
        return replace(self, seconds=self.seconds * part, busy_seconds=self.busy_seconds * part)


def fitting(fullness: float) -> float:
    """Return how many trials a GPU holds safely, if each fills this much of it."""
    return max(1, int(USABLE_MEMORY / fullness)) if fullness else math.inf


def gpu_share(trials: int) -> float:
    """Return 1 / trials, rounded down so that this many shares fit in one GPU."""
    return math.floor(1000 / trials) / 1000


def sharing_advice(alone: GpuUse) -> str:
    """Return advice on `resources.gpu`, if trials that each had a whole GPU left it idle."""
    if not alone.seconds:
        return ""
    if alone.busy < HARDLY_BUSY:
        return (
            "The trials hardly used their GPUs. If they need none, resources: {gpu: 0} runs one "
            "on each core."
        )
    trials = int(min(1 / alone.busy, fitting(alone.fullness), MOST_ADVISED))
    if trials < 2:
        return ""
    return (
        "Each trial had a GPU to itself, and left much of it idle. With resources: "
        f"{{gpu: {gpu_share(trials):g}}}, {trials} would share one."
    )
