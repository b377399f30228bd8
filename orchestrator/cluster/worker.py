"""The Ray Tune trainable. Each of its steps is one update of the user's generator."""

import os
from typing import Any

from ray import tune

from orchestrator.errors import is_disk_full
from orchestrator.execution.messages import Reply, Work, WorkerSetup
from orchestrator.execution.trial_run import TrialRun


class Worker(tune.Trainable):
    """Reused from one trial to the next, so imports, models and tokens stay loaded."""

    packed: tuple[WorkerSetup, Work]
    run: TrialRun | None = None

    def setup(self, config: dict[str, Any]) -> None:
        self.cleanup()
        self.packed = config["packed"]
        for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS"):
            os.environ[name] = str(self.packed[0].cpus)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.setup(new_config)
        return True

    def step(self) -> dict[str, Reply]:
        try:
            self.run = self.run or TrialRun(*self.packed)
            return {"reply": self.run.advance()}
        except OSError as error:
            if not is_disk_full(error):
                raise
            return {"reply": Reply(done=True, error=str(error), disk_full=True)}

    def cleanup(self) -> None:
        if self.run:
            self.run.close()
        self.run = None
