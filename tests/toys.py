"""Small trainables with a known truth."""

import json
import math
import os
import random
import time
from pathlib import Path

# The careful arm is better, but only at a rate a hundred times lower than the bold arm's.
PEAKS = {"bold": (1e-1, 0.80), "careful": (1e-3, 0.90)}


def note(config, **event):
    if config.get("journal"):
        with Path(config["journal"]).open("a") as journal:
            journal.write(json.dumps(event | {"time": time.time(), "pid": os.getpid()}) + "\n")


def hill(config, seed, trial):
    """Checkpoints after each epoch, and has the faults that the config asks for."""
    best_lr, top = PEAKS[config.get("kind", "bold")]
    score = top - 0.1 * math.log10(config.get("lr", best_lr) / best_lr) ** 2
    name = [config.get("kind"), config.get("lr"), seed]
    first = int((trial.checkpoint / "epoch").read_text()) if trial.checkpoint else 0
    note(config, event="start", trial=name, epoch=first)
    try:
        for epoch in range(first, config.get("epochs", 4)):
            print(f"epoch {epoch}")
            time.sleep(config.get("sleep", 0))
            _misbehave(config.get("fault"), epoch, first)
            luck = random.Random(f"{name} {epoch}")
            loss = math.nan if config.get("fault") == "nan" and epoch == 1 else 1 / (epoch + 1)
            (trial.new_checkpoint() / "epoch").write_text(str(epoch + 1))
            yield {
                "val/accuracy": score - 0.05 * loss + luck.gauss(0, 0.003),
                "heldout/accuracy": score - 0.05 * loss + luck.gauss(0, 0.003),
                "train/loss": loss,
            }
        (trial.new_weights() / "seed").write_text(str(seed))
    finally:
        note(config, event="end", trial=name)


def _misbehave(fault, epoch, first):
    if fault == "raise":
        raise KeyError("a bug")
    if fault == "die" or (fault == "die once" and epoch == 2 and first == 0):
        os._exit(1)
    if fault == "hang":
        time.sleep(600)
    if fault == "disk" and Path("../disk-is-full").exists():
        Path("/dev/full").write_text("x")


def plain(config, seed):
    yield {"accuracy": config.get("x", 0.5) + random.random() / 100}


def silent(config, seed):
    yield from ()


def returning(config, seed):
    return None


def sleeper(config, seed):
    where = {
        "node": os.environ.get("TEST_NODE"),
        "gpu": os.environ.get("CUDA_VISIBLE_DEVICES"),
    }
    start = time.time()
    time.sleep(config["sleep"])
    note(config, event="ran", start=start, **where)
    yield {"val/accuracy": random.random()}


def hooked(config, seed, trial):
    table = trial.shared.entry("table", config["data"], _unprepared)
    values = json.loads((table / "values").read_text())
    trial.save_predictions("accuracy", [value * config["scale"] for value in values])
    score = sum(values) / len(values) * config["scale"]
    yield {"val/accuracy": score, "heldout/accuracy": score}


def _unprepared(folder):
    raise AssertionError("the prepare hook should have made this entry")


def hooked_check(config, folder):
    if config.get("scale", 1) < 0:
        error = ValueError("scale must not be negative")
        error.key = "scale"
        raise error
    return {"scale": 1} | config | {"data": str(folder / config["data"])}


def hooked_fetch(config, data_dir, sample):
    return config | {"data": Path(config["data"])}


def hooked_prepare(job, trial):
    def build(folder):
        note(job, event="prepared")
        (folder / "values").write_text(job["data"].read_text())

    trial.shared.entry("table", job["data"], build)


def hooked_paths():
    return ("data",)


def gregarious(config, seed):
    """Ends only when trials have run on as many nodes as the config asks for."""
    note(config, event="ran", node=os.environ["RAY_OVERRIDE_NODE_ID_FOR_TESTING"])
    journal = Path(config["journal"])
    while (
        len({json.loads(line)["node"] for line in journal.read_text().splitlines()})
        < config["nodes"]
    ):
        time.sleep(0.1)
    yield {"val/accuracy": random.random()}
