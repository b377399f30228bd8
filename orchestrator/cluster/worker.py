"""The Ray Tune trainable. Each of its steps is one reply of a trial's process."""

import os
from typing import Any

from ray import tune

from orchestrator.errors import is_disk_full
from orchestrator.execution.messages import Reply, Work, WorkerSetup
from orchestrator.execution.trial_process import TrialProcess


class Worker(tune.Trainable):
    """Reused from one trial to the next, with the libraries that its fork server has loaded."""

    unstarted: tuple[WorkerSetup, Work] | None

    def setup(self, config: dict[str, Any]) -> None:
        self.process = TrialProcess()
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.process.stop()
        self.unstarted = new_config["packed"]
        for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS"):
            os.environ[name] = str(new_config["packed"][0].cpus)
        return True

    def step(self) -> dict[str, Reply]:
        try:
            if packed := self.unstarted:
                self.unstarted = None
                self.process.start(*packed)
            return {"reply": self.process.advance()}
        except OSError as error:
            return {"reply": Reply(lost=str(error), disk_full=is_disk_full(error))}

    def cleanup(self) -> None:
        self.process.close()
