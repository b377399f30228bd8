"""How busy one driver keeps a cluster whose trials only sleep."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from orchestrator.cluster.ray_internals import without_api_server
from orchestrator.ledger.database import Ledger

NODES, SLOTS_PER_NODE = 4, 8


def train(config: dict[str, float], seed: int) -> Iterator[dict[str, float]]:
    start = time.time()
    time.sleep(config["sleep"])
    yield {"val/overall": 0.0, "start": start, "end": time.time()}


def busy_share(sleep: float, rounds: int) -> dict[str, float]:
    """Over the whole run of trials, and from when every slot has started until the last trial
    starts. Thirty-two workers that start on one machine's cores take long about it."""
    slots = NODES * SLOTS_PER_NODE
    spec = {
        "trainable": "benchmarks.slots:train",
        "base": {"sleep": sleep},
        "seeds": slots * rounds,
    }
    Path("slots.yaml").write_text(json.dumps(spec))
    _sweep_on_fake_gpus()
    with Ledger(Path("runs/slots")) as ledger:
        spans = sorted((t.metrics["start"], t.metrics["end"]) for t in ledger.trials())

    def share(low: float, high: float) -> float:
        busy = sum(max(0.0, min(end, high) - max(start, low)) for start, end in spans)
        return busy / (slots * (high - low))

    full = next(at for at, _ in spans if sum(start <= at < end for start, end in spans) == slots)
    return {
        "whole": share(spans[0][0], max(end for _, end in spans)),
        "steady": share(full, spans[-1][0]),
    }


def _sweep_on_fake_gpus() -> None:
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as short:
        os.environ.update(
            RAY_TMPDIR=short,
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
            RAY_AUTH_MODE="token",
            RAY_AUTH_TOKEN=secrets.token_hex(32),
        )
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)
        from ray.cluster_utils import Cluster

        head: dict[str, Any] = {"num_cpus": 0, "include_dashboard": False}
        with without_api_server():
            cluster = Cluster(initialize_head=True, head_node_args=head)
        try:
            for _ in range(NODES):
                cluster.add_node(num_cpus=SLOTS_PER_NODE, num_gpus=SLOTS_PER_NODE)
            where = ["--address", cluster.address, "--storage", "storage"]
            command = [sys.executable, "-m", "orchestrator", "sweep", "slots.yaml", *where]
            subprocess.run(command, check=True)
        finally:
            cluster.shutdown()
