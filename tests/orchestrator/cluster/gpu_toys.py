"""Trainables that act as if they used a GPU."""

import json
import os
import random
import time
from pathlib import Path


def note(config, event, trial, **more):
    seen = {"event": event, "share": trial.gpus, "sees": os.environ.get("CUDA_VISIBLE_DEVICES")}
    with Path(config["journal"]).open("a") as journal:
        journal.write(json.dumps(seen | more | {"pid": os.getpid()}) + "\n")


def score():
    return {"val/accuracy": random.random()}


def hungry(config, seed, trial):
    note(config, "ran", trial, size=config["size"])
    time.sleep(0.6)
    if config["size"] > trial.gpus:
        raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
    yield score()


def hungry_gpu_share(config):
    return 0.25


def hungry_gpu_memory(config):
    return 30 * 10**9


def frozen(config, seed, trial):
    """Ends only when as many have started as the node has cores."""
    note(config, "ran", trial, prepared=trial.prepared)
    while Path(config["journal"]).read_text().count('"ran"') < config["cores"]:
        time.sleep(0.1)
    yield score()


def frozen_gpu_share(config):
    return 0


def frozen_memory(config):
    return 2**20


def frozen_gpu_jobs(configs):
    return [{"gpu": 1, "journal": configs[0]["journal"]}]


def frozen_prepare(job, trial):
    note(job, "prepared", trial)
    trial.notes["encoded on"] = "the GPU"


broken_context = []


def asserting(config, seed, trial):
    """After a device-side assert, every CUDA call of the process fails."""
    note(config, "ran", trial, bad=config["bad"])
    time.sleep(0.6)
    if config["bad"] or broken_context:
        broken_context.append(True)
        raise RuntimeError("CUDA error: device-side assert triggered")
    yield score()
