"""Makes project.tar.xz with the code of commit dff0153. See README.md.

python tests/stored/format-2/make.py /tmp/project
"""

import contextlib
import os
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import psutil

COMMIT = "dff0153"
HERE = Path(__file__).absolute().parent
ORCHESTRATE = [sys.executable, "-m", "orchestrator"]

SETTLED = """\
trainable: hill.py:train
objective: {metric: accuracy, mode: max}
max_concurrent: 1
reuse: true
ablate: {gain: [0, 0.001, 0.05]}
search: {rate: {uniform: [0.3, 0.7]}}
trials: 4
seeds: 2
"""
FILES = {
    "minbert.yaml": """\
seeds: 2
max_concurrent: 1
resources: {cpu: 1}
base:
  model: ./bert
  tasks: [sst, sts]
  max_train_rows: 64
  max_eval_rows: 24
  device: cpu
  precision: fp32
  frozen: {epochs: 3}
ablate: {pooling: [mean, cls]}
search: {frozen.lr: {loguniform: [1e-3, 1e-1]}}
trials: 2
""",
    "command.yaml": """\
command: python script.py {args} --seed={seed}
read: {val/accuracy: 'val (\\S+)', heldout/accuracy: 'test (\\S+)'}
objective: {metric: accuracy, mode: max}
max_concurrent: 1
ablate: {gain: [0, 0.05]}
search: {rate: {uniform: [0.3, 0.7]}}
trials: 3
seeds: 2
""",
    "settled.yaml": SETTLED,
    "settling.yaml": SETTLED,
    "hill.py": """\
import os
import random
import time


def score(gain, rate, seed):
    time.sleep(float(os.environ.get("TRIAL_SECONDS", "0")))
    return 0.8 + gain - 0.2 * (rate - 0.5) ** 2 + random.Random(f"{gain} {seed}").gauss(0, 0.003)


def train(config, seed):
    final = score(config["gain"], config["rate"], seed)
    for progress in (0.25, 0.5, 1.0):
        now = final - 0.1 * (1 - progress)
        yield {"progress": progress, "val/accuracy": now, "heldout/accuracy": now - 0.01}
""",
    "script.py": """\
import argparse

from hill import score

parser = argparse.ArgumentParser()
for name, kind in (("gain", float), ("rate", float), ("seed", int)):
    parser.add_argument(f"--{name}", type=kind)
final = score(**vars(parser.parse_args()))
print("val", final)
print("test", final - 0.01)
""",
}


def orchestrate(words):
    subprocess.run([*ORCHESTRATE, *words.split()], check=True)


def keep_tables(folder, name):
    for table in ("trials", "ablation"):
        shutil.copy(f"{folder}/{table}.csv", f"expected/{name}-{table}.csv")


def kill_in_trial(name, trial, flags=""):
    """Kills the sweep once that trial has started, and keeps the tables that it has then."""

    def started():
        with contextlib.suppress(sqlite3.Error):
            uri = f"file:runs/{name}/ledger.db?mode=ro"
            with contextlib.closing(sqlite3.connect(uri, uri=True)) as ledger:
                return ledger.execute("SELECT count(*) FROM trials").fetchone()[0] >= trial
        return False

    words = [*ORCHESTRATE, "sweep", f"{name}.yaml", *flags.split()]
    driver = psutil.Popen(words, env=os.environ | {"TRIAL_SECONDS": "0.3"})
    while not started():
        assert driver.poll() is None, "the sweep ended before it could be killed"
        time.sleep(0.05)
    for process in [driver, *driver.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    driver.wait()
    orchestrate(f"report runs/{name} --to killed")
    keep_tables("killed", name)


def anonymous(entry):
    """The pictures are most of the bytes, and are drawn again from the ledger."""
    if entry.name.endswith((".png", ".pdf", ".html")):
        return None
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return entry


def main(project):
    release = project / "release"
    release.mkdir(parents=True)
    code = subprocess.check_output(["git", "archive", COMMIT], cwd=HERE.parents[2])
    subprocess.run(["tar", "-x", "-C", release], input=code, check=True)
    os.environ |= {"PYTHONPATH": str(release), "ORCHESTRATE_CACHE_DIR": str(project / "cache")}
    (project / "user" / "expected").mkdir(parents=True)
    os.chdir(project / "user")
    for name, text in FILES.items():
        Path(name).write_text(text)
    with tarfile.open(HERE.with_name("format-1") / "project.tar.xz") as archive:
        archive.extractall(members=[m for m in archive if m.name.startswith("bert")], filter="data")

    orchestrate("sweep minbert.yaml --sample")
    keep_tables("runs/minbert-sample", "minbert-sample")
    orchestrate("sweep command.yaml --out whole")
    keep_tables("whole/command", "command-whole")
    kill_in_trial("command", 5)
    orchestrate("sweep settled.yaml")
    orchestrate("sweep settled.yaml --settle 0.01")
    keep_tables("runs/settled", "settled")
    kill_in_trial("settling", 68, "--settle 0.002")

    with tarfile.open(HERE / "project.tar.xz", "w:xz") as archive:
        for name in [*FILES, "bert", "runs", "expected"]:
            archive.add(name, filter=anonymous)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
