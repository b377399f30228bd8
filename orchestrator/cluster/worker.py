"""The Ray Tune trainable. Each of its steps is one report of the user's generator."""

import os
from typing import Any

from ray import tune

from orchestrator.execution.messages import Step, Work, is_disk_full
from orchestrator.execution.trial_run import Execution


class Worker(tune.Trainable):
    """Reused from one trial to the next, so imports, models and tokens stay loaded."""

    work: Work
    execution: Execution | None = None

    def setup(self, config: dict[str, Any]) -> None:
        self.cleanup()
        self.work = config["work"]
        for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS"):
            os.environ[name] = str(self.work.workshop.cpus)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.setup(new_config)
        return True

    def step(self) -> dict[str, Step]:
        try:
            self.execution = self.execution or Execution(self.work)
            return {"step": self.execution.step()}
        except OSError as error:
            if not is_disk_full(error):
                raise
            return {"step": Step(done=True, error=str(error), disk_full=True)}

    def cleanup(self) -> None:
        if self.execution:
            self.execution.close()
        self.execution = None
