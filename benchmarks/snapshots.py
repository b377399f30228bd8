"""Time what snapshots and private copies add to a sweep's start and to each trial.

The trials do nothing, and run on the serial back end, each in a process of its own. The figures are
differences from a project of one file.
"""

import argparse
import json
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from orchestrator.execution.backend import SerialBackend
from orchestrator.planning.resolution import Request, resolve
from orchestrator.sweep import RunOptions, open_sweep, run_missing

TRAIN = """
def train(config, seed):
    open("model.txt", "w").write("weights")
    yield {"val/overall": 0.5}
"""
SOURCE = "def function(value):\n    return value + 1\n\n\n" * 120  # 5 kB


@dataclass
class Times:
    start: float  # until the first trial has ended
    trial: float  # the mean of the others, with the last check of the data
    stored_bytes: int


def fill(folder: Path, name: str, count: int, text: str) -> None:
    """Write files in folders of 100. `name` has a {} for each file's number."""
    for number in range(count):
        if number % 100 == 0:
            (below := folder / str(number // 100)).mkdir(parents=True)
        (below / name.format(number)).write_text(text)


def time_sweep(project: Path, name: str, trials: int) -> Times:
    spec = project / "spec.yaml"
    spec.write_text(json.dumps({"trainable": "train.py:train", "seeds": trials}))
    began, options = time.time(), RunOptions()
    with open_sweep(resolve(Request(spec, project / "runs", name)), options) as (sweep, ledger):
        run_missing(sweep, ledger, SerialBackend(), options.stop)
        first = ledger.trials()[0].ended or 0.0
    each = (time.time() - first) / (trials - 1)
    stored = sum(file.stat().st_size for file in sweep.folder.rglob("*") if file.is_file())
    return Times(first - began, each, stored)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.snapshots", description=__doc__)
    parser.add_argument("--sources", type=int, default=2_000)
    parser.add_argument("--data", type=int, default=200_000)
    parser.add_argument("--trials", type=int, default=60)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="benchmark") as scratch:
        (project := Path(scratch, "home", "work", "project")).mkdir(parents=True)
        (project / "train.py").write_text(TRAIN)
        (project / ".gitignore").write_text("/data\n/runs\n")
        git = ["git", "-C", str(project), "-c", "user.name=a", "-c", "user.email=a@localhost"]
        subprocess.run([*git, "init", "-q"], check=True)
        time_sweep(project, "warm-up", 2)
        bare = time_sweep(project, "bare", arguments.trials)
        print(f"one file: {bare.start:.2f} s to start, {bare.trial:.3f} s a trial", flush=True)
        fill(project / "data", "{}.txt", arguments.data, "1")
        for factor, more in ((1, 1), (10, 9)):
            fill(project / f"src{factor}", "m{}.py", more * arguments.sources, SOURCE)
            subprocess.run([*git, "add", "-A"], check=True)
            subprocess.run([*git, "commit", "-qm", "More"], check=True)
            times = time_sweep(project, f"times-{factor}", arguments.trials)
            print(
                f"{factor * arguments.sources:,} source and {arguments.data:,} data files add "
                f"{times.start - bare.start:.2f} s to the start and {times.trial - bare.trial:.3f} "
                f"s to a trial; {arguments.trials} trials leave {times.stored_bytes / 1e6:.1f} MB",
                flush=True,
            )


if __name__ == "__main__":
    main()
