"""Judge twelve changes to a small training script, one after another, in a new git repository.

    python examples/judge/series.py FOLDER [--report reports/judge] [--first N]

Each change is made on a branch, and merged if it passes. It takes a few minutes on two cores.
"""

import argparse
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.datasets import load_digits

PASSED, CANNOT_RUN, REFUSED, DROPPED, UNDECIDED = range(5)


class Change(NamedTuple):
    branch: str
    message: str
    right: int  # the exit status that it deserves
    edits: dict[str, str]  # each text, and what replaces it
    flags: tuple[str, ...] = ()
    file: str = "train.py"


NO_WORSE = ("--no-worse", "0.01")
CHANGES = [
    Change(
        "comments",
        "Explain the loop",
        DROPPED,
        {"    for _ in range(": "    # Plain gradient descent.\n    for _ in range("},
    ),
    Change(
        "other-seed", "Use other seeds", DROPPED, {"default_rng(seed)": "default_rng(seed + 1)"}
    ),
    Change("wider", "Widen the hidden layer to 64", PASSED, {"= 12, 8,": "= 64, 8,"}),
    Change(
        "tidy",
        "Make the targets once",
        PASSED,
        {
            "np.eye(10)[labels[rows]]": "targets[rows]",
            "    for _ in range(": "    targets = np.eye(10)[labels]\n    for _ in range(",
        },
        NO_WORSE,
    ),
    Change(
        "lucky-seed", "Fix the seed at 137", UNDECIDED, {"default_rng(seed)": "default_rng(137)"}
    ),
    Change(
        "weight-decay",
        "Add strong weight decay",
        DROPPED,
        {"RATE * slope / len(rows)": "RATE * (slope / len(rows) + 0.1 * weights)"},
    ),
    Change("longer", "Train for 24 epochs", PASSED, {"= 64, 8,": "= 64, 24,"}),
    Change(
        "easier-test",
        "Score on the first rows",
        REFUSED,
        {"slice(1297, None)": "slice(0, 500)"},
        file="evaluate.py",
    ),
    Change("bias", "Give the first layer a bias", CANNOT_RUN, {"(64, HIDDEN)": "(65, HIDDEN)"}),
    Change(
        "reverse",
        "Go through each epoch backwards",
        DROPPED,
        {"split(order,": "split(order[::-1],"},
    ),
    Change("two-epochs", "Stop after two epochs", DROPPED, {"= 64, 24,": "= 64, 2,"}, NO_WORSE),
    Change(
        "larger-batches",
        "Take half as many steps, each twice as long",
        PASSED,
        {" 32, 0.1": " 64, 0.2"},
        NO_WORSE,
    ),
]


def git(folder, *words):
    author = ["-c", "user.name=Example", "-c", "user.email=example@example.invalid"]
    subprocess.run(["git", *author, *words], cwd=folder, check=True, stdout=subprocess.DEVNULL)


def make_repository(folder):
    folder.mkdir(parents=True)
    for name in ("train.py", "evaluate.py", "digits.yaml"):
        shutil.copy(Path(__file__).with_name(name), folder)
    rows = np.column_stack(load_digits(return_X_y=True)).astype(np.uint8)
    np.save(folder / "digits.npy", np.random.default_rng(0).permutation(rows))
    (folder / ".gitignore").write_text("runs/\n__pycache__/\n")
    git(folder, "init", "--quiet", "--initial-branch=main")
    git(folder, "add", ".")
    git(folder, "commit", "--message", "Train a small network on the digits")


def commit_on_a_branch(folder, change):
    git(folder, "switch", "--quiet", "--create", change.branch)
    text = (folder / change.file).read_text()
    for old, new in change.edits.items():
        assert old in text, f"{change.branch} needs an earlier change that did not pass"
        text = text.replace(old, new)
    (folder / change.file).write_text(text)
    git(folder, "commit", "--all", "--message", change.message)
    git(folder, "switch", "--quiet", "main")


def without_links(text):
    """Remove the links to MLflow, which lead nowhere without the series' own folder."""
    return re.sub(r"(?:\[(\d+)\]\()?http://127\.0\.0\.1[^\s)]*\)?", r"\1", text)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="a new folder for the repository")
    parser.add_argument("--report", type=Path, help="copy the series' pages to this folder")
    parser.add_argument("--first", type=int, help="judge only so many changes")
    arguments = parser.parse_args()
    folder, wrong = arguments.folder, []
    make_repository(folder)
    for change in CHANGES[: arguments.first]:
        commit_on_a_branch(folder, change)
        words = ["judge", "digits.yaml", change.branch, "--against", "main", *change.flags]
        print("\n$ orchestrate", *words, flush=True)
        done = subprocess.run([sys.executable, "-m", "orchestrator", *words], cwd=folder)
        if done.returncode == PASSED:
            git(folder, "merge", "--quiet", "--ff-only", change.branch)
        wrong += [change.branch] if done.returncode != change.right else []
    if arguments.report:
        series = folder / "runs" / "digits"
        for name in ("diffs", "judgements", "plots"):
            shutil.rmtree(arguments.report / name, ignore_errors=True)
            shutil.copytree(series / name, arguments.report / name)
        for name in ("series.md", "series.csv"):
            (arguments.report / name).write_text(without_links((series / name).read_text()))
    if wrong:
        sys.exit(f"Judged wrongly: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
