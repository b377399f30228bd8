"""Time `compare` on a tree of TensorBoard runs, against reading it with TensorBoard's library."""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

ARMS = 10
TAGS = ("train/loss", "val/acc", "test/acc")
READ_WITH_TENSORBOARD = """
import sys
from pathlib import Path
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
for run in Path(sys.argv[1]).glob("*/seed*"):
    EventAccumulator(str(run), size_guidance={"scalars": 0}).Reload().Scalars("test/acc")[-1]
"""


def write_tree(root: Path, runs: int, steps: int) -> None:
    luck = random.Random(0)
    for run in range(runs):
        (folder := root / f"method{run % ARMS}" / f"seed{run // ARMS}").mkdir(parents=True)
        with (folder / "events.out.tfevents.1700000000.host.1.0").open("wb") as file:
            writer = RecordWriter(file)
            writer.write(Event(wall_time=1.7e9, file_version="brain.Event:2").SerializeToString())
            for step in range(1, steps + 1):
                for tag in TAGS:
                    event = Event(wall_time=1.7e9 + step, step=step)
                    event.summary.value.add(tag=tag, simple_value=luck.gauss(0.8, 0.01))
                    writer.write(event.SerializeToString())


def seconds(*arguments: str | Path) -> float:
    start = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.logs", description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--steps", type=int, default=100, help=f"with {len(TAGS)} scalars each")
    size = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="benchmark") as scratch:
        logs, out = Path(scratch, "logs"), Path(scratch, "out")
        write_tree(logs, size.runs, size.steps)
        theirs = seconds("-c", READ_WITH_TENSORBOARD, logs)
        flags = ["--path", "{method}/seed{seed}", "--arm", "method", "--metric", "test/acc"]
        ours = seconds("-m", "orchestrator", "compare", logs, "--to", out, *flags)
    print(f"{size.runs:,} runs of {size.steps * len(TAGS):,} scalars, each side a whole process")
    print(f"  TensorBoard's EventAccumulator  {theirs:.1f} s")
    print(f"  compare, with its report        {ours:.1f} s ({ours / theirs:.2f} times)")


if __name__ == "__main__":
    main()
