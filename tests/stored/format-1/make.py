"""Makes project.tar.xz with the code of commit 2408fbe. See README.md.

python tests/stored/format-1/make.py /tmp/project
"""

import collections
import contextlib
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import psutil
import torch
from transformers import BertConfig, BertModel

COMMIT = "2408fbe"
HERE = Path(__file__).absolute().parent
ORCHESTRATE = [sys.executable, "-m", "orchestrator"]

MINBERT = """\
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
"""
FILES = {
    "finished.yaml": MINBERT
    + """\
  frozen: {epochs: 3}
ablate: {pooling: [mean, cls]}
search: {frozen.lr: {loguniform: [1e-3, 1e-1]}}
trials: 2
""",
    "killed.yaml": MINBERT
    + """\
  frozen: {epochs: 2, lr: 0.02}
  finetune: {epochs: 3, lr: 0.002, batch_size: 8}
""",
    "interrupted.yaml": """\
trainable: descent.py:train
objective: {metric: closeness, mode: max}
max_concurrent: 1
pruner: none
base: {epochs: 5}
ablate: {start: [0.0, 0.5]}
search: {rate: {uniform: [0.05, 0.5]}}
trials: 3
seeds: 2
""",
    "descent.py": """\
import json
import os
import time

from steps import step


def train(config, seed, trial):
    first, x = 0, config["start"]
    if trial.checkpoint:
        first, x = json.loads((trial.checkpoint / "state.json").read_text())
        print(f"continuing after epoch {first}", flush=True)
    for epoch in range(first, config["epochs"]):
        time.sleep(float(os.environ.get("EPOCH_SECONDS", "0")))
        x = step(x, config["rate"], f"{seed} {epoch}")
        (trial.new_checkpoint() / "state.json").write_text(json.dumps([epoch + 1, x]))
        trial.save_predictions("closeness", [x - 0.02, x - 0.01, x])
        yield {"val/closeness": x, "heldout/closeness": x - 0.01}
""",
    "steps.py": """\
import random


def step(x, rate, seed):
    return x + rate * (1 - x) * random.Random(seed).uniform(0.5, 1)
""",
}


def make_bert(folder, sample):
    text = " ".join(file.read_text().lower() for file in sorted(sample.glob("*train.csv")))
    words = collections.Counter(re.findall(r"\b[a-z]+\b|[.,]", text)).most_common(250)
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(word for word, _ in words)]
    config = BertConfig(
        vocab_size=len(vocabulary),
        hidden_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=16,
        max_position_embeddings=32,
        initializer_range=0.2,
    )
    torch.manual_seed(0)
    BertModel(config).save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(vocabulary) + "\n")


def orchestrate(words):
    subprocess.run([*ORCHESTRATE, *words.split()], check=True)


def kill_in_last_trial(name, phase, flags=""):
    """Runs the sweep to its end for reference, then again until that trial has a checkpoint."""
    orchestrate(f"sweep {name}.yaml --out whole {flags}")
    [whole] = Path("whole").glob(f"{name}*")
    shutil.copy(whole / "trials.csv", f"expected/{whole.name}-trials.csv")
    shutil.copy(whole / "ablation.csv", f"expected/{whole.name}-ablation.csv")
    with contextlib.closing(sqlite3.connect(whole / "ledger.db")) as ledger:
        [trial] = ledger.execute("SELECT max(id) FROM trials WHERE phase = ?", [phase]).fetchone()
    checkpoints = Path("runs", whole.name, ".work", "checkpoints", str(trial))
    env = os.environ | {"EPOCH_SECONDS": "0.7", "ORCHESTRATE_CHECKPOINT_SECONDS": "0"}
    driver = psutil.Popen([*ORCHESTRATE, "sweep", f"{name}.yaml", *flags.split()], env=env)
    while not any(int(each.name) >= 3 for each in checkpoints.glob("[0-9]*")):
        assert driver.poll() is None, "the sweep ended before it could be killed"
        time.sleep(0.002)
    for process in [driver, *driver.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    driver.wait()


def anonymous(entry):
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return entry


def main(project):
    release = project / "release"
    release.mkdir(parents=True)
    code = subprocess.check_output(["git", "archive", COMMIT], cwd=HERE.parents[2])
    subprocess.run(["tar", "-x", "-C", release], input=code, check=True)
    os.environ |= {"PYTHONPATH": str(release), "ORCHESTRATE_CACHE_DIR": str(project / "cache")}
    os.chdir(project)
    for name, text in FILES.items():
        Path(name).write_text(text)
    sample = release / "trainables/data/sample"
    make_bert(Path("bert"), sample)
    Path("expected").mkdir()

    orchestrate("sweep finished.yaml --sample")
    for table in ("trials", "ablation"):
        shutil.copy(f"runs/finished-sample/{table}.csv", f"expected/finished-sample-{table}.csv")
    kill_in_last_trial("interrupted", "search")
    kill_in_last_trial("killed", "replicate", "--sample")

    orchestrate("export runs/finished-sample --to exported")
    for task, file in {"sst": "ids-sst-dev.csv", "sts": "sts-dev.csv"}.items():
        rows = (sample / file).read_text().splitlines(keepends=True)
        Path(f"{task}.csv").write_text("".join(rows[:13]))
        flags = f"--task {task} --to expected/{task}.csv" + " --probabilities" * (task == "sst")
        orchestrate(f"predict exported {task}.csv {flags}")

    # The pictures are most of the bytes, and are drawn again from the ledger.
    shutil.rmtree("runs/finished-sample/plots")
    Path("runs/finished-sample/report.html").unlink()
    with tarfile.open(HERE / "project.tar.xz", "w:xz") as archive:
        for name in [*FILES, "bert", "runs", "exported", "sst.csv", "sts.csv", "expected"]:
            archive.add(name, filter=anonymous)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
