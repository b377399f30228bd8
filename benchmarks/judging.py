"""What `orchestrate judge` adds to the time of its trials, on the example's script."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from runpy import run_path

from benchmarks.bench import ROOT
from orchestrator.ledger.database import Ledger


def time_judgements(folder: Path) -> Iterator[tuple[str, str]]:
    example = run_path(str(ROOT / "examples" / "judge" / "series.py"))
    example["make_repository"](folder)
    branches = {"other-seed": "a first change, dropped", "wider": "a gain, confirmed"}
    for change in (each for each in example["CHANGES"] if each.branch in branches):
        example["commit_on_a_branch"](folder, change)
    for branch, label in [*branches.items(), ("wider", "its stored answer")]:
        command = [sys.executable, "-m", "orchestrator", "judge", "digits.yaml", branch, "--json"]
        start = time.time()
        answer = json.loads(subprocess.run(command, cwd=folder, capture_output=True).stdout)
        whole = time.time() - start
        added = whole - _training_seconds(folder / "runs" / "digits", since=start)
        yield (
            label,
            f"{whole:.1f} s for {answer['new_trials']} trials; {added:.1f} s with none running",
        )


def _training_seconds(series: Path, since: float) -> float:
    """Return for how long at least one trial was running."""
    with Ledger(series) as ledger:
        new = [trial for trial in ledger.trials() if trial.ended and trial.started > since]
    total, reached = 0.0, since
    for start, end in sorted(((t.ended or 0) - t.seconds, t.ended or 0) for t in new):
        total, reached = total + max(end - max(start, reached), 0), max(end, reached)
    return total
