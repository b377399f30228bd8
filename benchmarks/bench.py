"""Run one side of a comparison in a fresh process with an empty cache, and watch its memory."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from orchestrator.ledger.database import Ledger
from orchestrator.ledger.records import TrialRecord

ROOT = Path(__file__).parents[1]
CALL = """
import json, pathlib, pkgutil, sys
result = pkgutil.resolve_name(sys.argv[1])(**json.loads(sys.argv[2]))
pathlib.Path("result.json").write_text(json.dumps(result))
"""


@dataclass
class Run:
    seconds: float  # the whole process
    memory: int  # the peak of all its processes together, with shared pages counted once
    driver_memory: int
    result: Any = None

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {gigabytes(self.memory)}"


def gigabytes(size: int) -> str:
    return f"{size / 1e9:.2f} GB"


@dataclass(frozen=True)
class Bench:
    folder: Path
    data_dir: str | None
    model: str
    small_model: str
    precision: str
    cpus: int
    scale: float

    def scaled(self, count: int) -> int:
        return max(10, round(count * self.scale))

    def config(self, **settings: Any) -> dict[str, Any]:
        return {"model": self.model, "device": "cpu", "precision": self.precision, **settings}

    def call(self, function: str, **arguments: Any) -> Run:
        """`function` is module:name, within this package."""
        folder = self._new_folder()
        run = _watch(["-c", CALL, f"benchmarks.{function}", json.dumps(arguments)], folder)
        run.result = json.loads((folder / "result.json").read_text())
        return run

    def sweep(self, spec: dict[str, Any]) -> tuple[Run, list[TrialRecord]]:
        """The whole `orchestrate sweep` command."""
        folder = self._new_folder()
        (folder / "timed.yaml").write_text(json.dumps(spec))
        data = ["--data-dir", self.data_dir] if self.data_dir else []
        run = _watch(["-m", "orchestrator", "sweep", "timed.yaml", *data], folder)
        with Ledger(folder / "runs" / "timed") as ledger:
            return run, ledger.trials()

    def _new_folder(self) -> Path:
        self.folder.mkdir(exist_ok=True)
        return Path(tempfile.mkdtemp(dir=self.folder))


def _watch(arguments: list[str], folder: Path) -> Run:
    from trainables.cache import cache_home

    # Only shared work starts cold. Downloads stay, since no side is timed on them.
    cache = folder / "cache"
    cache.mkdir()
    for kept in cache_home().glob("*"):
        if kept.name != "shared":
            (cache / kept.name).symlink_to(kept)
    own = {"PYTHONPATH": str(ROOT), "ORCHESTRATE_CACHE_DIR": str(cache), "CUDA_VISIBLE_DEVICES": ""}
    environment = {key: value for key, value in os.environ.items() if key != "RAY_ADDRESS"} | own
    run, start = Run(0, 0, 0), time.perf_counter()
    with (folder / "log").open("wb") as log:
        command = [sys.executable, *arguments]
        process = psutil.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        while True:
            try:
                status = process.wait(timeout=1)
                break
            except psutil.TimeoutExpired:
                _sample_memory(process, run)
    run.seconds = time.perf_counter() - start
    if status:
        print((folder / "log").read_text(errors="replace")[-4000:], file=sys.stderr)
        raise subprocess.CalledProcessError(status, command)
    return run


def _sample_memory(driver: psutil.Process, run: Run) -> None:
    with contextlib.suppress(psutil.Error):  # a process ended meanwhile; the next sample will do
        usages = [process.memory_full_info() for process in [driver, *driver.children(True)]]
        run.memory = max(run.memory, sum(getattr(usage, "pss", usage.rss) for usage in usages))
        run.driver_memory = max(run.driver_memory, usages[0].rss)
