"""What a trainable's module may offer: `train`, and the hooks beside it.

docs/trainables.md says the same for users, who need not import any of it.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar

from trainables.contract import CheckedConfig, CostEstimate, FetchedConfig, Job, Mode, WrittenConfig
from trainables.trial import Trial

JobT = TypeVar("JobT", bound=Job)


class TrainableModule(Protocol[JobT]):
    """A module with a trainable called `train`. Every other function is an optional hook."""

    def train(self, config: FetchedConfig, seed: int, trial: Trial) -> Iterator[Any]:
        """Yields updates, each a mapping such as {"val/accuracy": 0.9}."""

    def train_check(self, config: WrittenConfig, folder: Path) -> CheckedConfig:
        """Fills in the defaults, or raises ValueError. `folder` is the spec's."""

    def train_unused(self, config: CheckedConfig) -> dict[str, str]:
        """The dotted keys that have no effect under this config, each with the reason."""

    def train_parts(self, config: CheckedConfig) -> dict[str, CheckedConfig]:
        """By name, the models of an arm that has several, each tuned on its own."""

    def train_metrics(self, config: CheckedConfig) -> Sequence[str]:
        """The names of its scores, so that a wrong objective is refused at once."""

    def train_modes(self, config: CheckedConfig) -> Mapping[str, Mode]:
        """The directions of its scores, so that a spec which says otherwise is refused."""

    def train_paths(self) -> Sequence[str]:
        """The names of the settings that hold paths."""

    def train_quick(self, config: CheckedConfig) -> dict[str, Any]:
        """The overrides for --quick."""

    def train_gpu_share(self, config: FetchedConfig) -> float:
        """The share of a GPU's time that a trial keeps busy, and so gets by default."""

    def train_gpu_memory(self, config: FetchedConfig) -> int:
        """The bytes of GPU memory that a trial needs, which bounds how many share a GPU."""

    def train_most_gpus(self) -> int:
        """How many GPUs one trial can use. A spec that asks for more is refused."""

    def train_memory(self, config: CheckedConfig) -> int:
        """The bytes of main memory that a trial needs, which bounds how many run at once."""

    def train_fetch(
        self, config: CheckedConfig, data_dir: Path | None, sample: bool
    ) -> FetchedConfig:
        """Finds or downloads the inputs. Each Path in the result is hashed, and sent to workers."""

    def train_identity(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Of a study's fixed settings, by dotted key, those that tell it from other studies.

        It leaves out what has its default, so that a new setting keeps stored sweeps resumable.
        It is also given what it returned before, and settings stored by older releases.
        """

    def train_revision(self) -> int:
        """Starts at 1, and rises when the same settings and seed would give other scores."""

    def train_jobs(self, configs: list[FetchedConfig]) -> list[JobT]:
        """Divides the shared work. By default each config is one job."""

    def train_gpu_jobs(self, configs: list[FetchedConfig]) -> list[JobT]:
        """Takes the place of `train_jobs` where there are GPUs."""

    def train_prepare(self, job: JobT, trial: Trial) -> None:
        """Does one job on a worker, before any trial, and fills `trial.shared`."""

    def train_shared_stages(self, config: FetchedConfig) -> Mapping[str, object]:
        """By name, the stages that a trial keeps in the cache, each with what decides it besides
        the seed. A trial that needs one waits, unstarted, while another is training it."""

    def train_plan(self, configs: list[FetchedConfig], trial: Trial) -> CostEstimate:
        """Measures what trials will cost. It gets one config per study."""
