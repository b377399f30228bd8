"""Training a chosen replicate again, on train and val together."""

import math
from dataclasses import replace
from pathlib import Path
from typing import NotRequired, TypedDict

import numpy as np
from safetensors.torch import load_file

from trainables.cache import Cache
from trainables.contract import FetchedConfig
from trainables.data.tasks import Split, Task
from trainables.errors import InputError
from trainables.minbert.config.settings import parse
from trainables.minbert.features.texts import load_tasks
from trainables.minbert.hardware import advice_on_memory
from trainables.minbert.training.evaluation import Evaluation
from trainables.minbert.training.loop import Loop
from trainables.minbert.training.trial_model import TrialModel, place
from trainables.trial import Trial


class Refit(TypedDict):
    epochs: int  # of the last stage
    rows: dict[str, int]  # trained on, by task
    scores: NotRequired[dict[str, float]]  # if there are rows that it was not trained on


def refit(config: FetchedConfig, seed: int, epochs: int, chosen: Path, trial: Trial) -> Refit:
    """Train again, and save the model in `trial.new_weights()`.

    `chosen` is the folder that the replicate kept. The last stage keeps its whole schedule and
    stops after `epochs`, as the chosen weights did.
    """
    settings = parse(config)
    hardware = place(settings, trial)
    tasks = [_with_more_rows(task, bool(settings.folds)) for task in load_tasks(settings)]
    # The vectors of an encoder that a stage has changed would serve no other trial.
    cache = Cache(trial.folder / "cache") if settings.contrastive else trial.shared
    with advice_on_memory():
        model = TrialModel(settings, tasks, hardware, cache, seed)
        for stage in settings.stages:
            for update in (loop := Loop(model, stage, seed)).run():
                if not math.isfinite(update["train/loss"]):
                    raise InputError("the refit diverged. Export the model without --refit.")
                if loop.is_last and update["epoch"] >= epochs:
                    break
        # Thresholds cannot be chosen on val, which is now trained on, so keep the replicate's.
        kept = load_file(chosen / "heads.safetensors")
        model.load({"heads": {name: kept[name] for name in kept if name.endswith("thresholds")}})
        heldout = Evaluation.of(model, settings.stages[-1], "heldout")
        model.save(trial.new_weights(), heldout.losses)
        done = Refit(epochs=epochs, rows={task.name: len(task.train) for task in tasks})
        if not settings.folds and settings.val != "dev":
            done["scores"] = heldout.score(heldout.predict())
    return done


def _with_more_rows(task: Task, with_heldout: bool) -> Task:
    used = [task.train, task.val, task.heldout] if with_heldout else [task.train, task.val]
    columns = zip(*(split.texts for split in used), strict=True)
    texts = tuple([text for texts in column for text in texts] for column in columns)
    train = Split(texts, np.concatenate([split.labels for split in used]))
    pool = task.pool or tuple(split.texts for split in (task.train, task.val, task.heldout))
    return replace(task, train=train, pool=pool)
