"""The Ray Tune trainable. Each of its steps returns one reply of a trial's process.

Every worker imports this file, so it is kept apart from the driver's side and its heavy imports.
"""

import os
import time
from typing import Any

from ray import tune

from orchestrator.errors import is_disk_full
from orchestrator.execution.messages import Order, Reply
from orchestrator.execution.trial_process import TrialProcess
from orchestrator.planning.gpu_meter import GpuMeter, visible_gpus

SIGNAL_SECONDS = 0.3  # for Slurm's SIGTERM to get from one process of a job to the next


class Worker(tune.Trainable):
    """Runs one trial after another, and keeps the libraries that its fork server has loaded."""

    unstarted: Order | None

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory | None:
        """Return the trial's share. Tune also asks once with an empty config."""
        return tune.PlacementGroupFactory([config["order"].resources]) if config else None

    def setup(self, config: dict[str, Any]) -> None:
        self.process = TrialProcess()
        self.meter = GpuMeter(visible_gpus() if config["order"].setup.gpus else [])
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.process.stop()
        self.meter.take()
        self.unstarted = new_config["order"]
        return True

    def step(self) -> dict[str, Any]:
        try:
            if order := self.unstarted:
                self.unstarted = None
                os.environ.update(order.variables)
                self.process.start(order.setup, order.work)
            reply = self.process.advance()
        except OSError as error:
            reply = Reply(lost=str(error), disk_full=is_disk_full(error))
        if reply.ended and "SLURM_JOB_ID" in os.environ:
            # A preempted script may fail, or end early as if done. That must not be reported.
            time.sleep(SIGNAL_SECONDS)
        return {"reply": reply, "gpu_use": self.meter.take()}

    def end_work(self) -> None:
        self.process.stop()

    def cleanup(self) -> None:
        self.meter.close()
        self.process.close()
