"""Our side of the rows that time less than a whole sweep."""

import time
from pathlib import Path

from benchmarks.workload import fetch, pass_flops, product_flops, settings_of
from trainables import minbert
from trainables.keys import Config
from trainables.minbert.features.texts import load_tasks
from trainables.trial import Trial


def encoder_pass(config: Config, data_dir: str | None, cpus: int) -> dict[str, float]:
    """Tokenising, encoding, pooling and writing the cache, with the model loaded."""
    trial = Trial(Path.cwd(), "prepare", cpus=cpus)
    jobs = minbert.train_jobs([fetch(config, data_dir)])
    minbert.train_prepare(jobs[0] | {"texts": jobs[0]["texts"][1:]}, trial)
    before = product_flops(config["precision"], cpus)
    start = time.perf_counter()
    for job in jobs:
        minbert.train_prepare(job, trial)
    seconds = time.perf_counter() - start
    product = (before + product_flops(config["precision"], cpus)) / 2
    return {"pass": pass_flops(config, data_dir) / seconds, "product": product}


def epoch(config: Config, data_dir: str | None, cpus: int) -> float:
    """Seconds of the last epoch's steps; the one before it warms up, as on the other sides."""
    from trainables.minbert.hardware import claim
    from trainables.minbert.training.loop import Loop
    from trainables.minbert.training.trial_model import TrialModel

    settings, trial = settings_of(config, data_dir), Trial(Path.cwd(), cpus=cpus)
    hardware = claim(settings.device, settings.precision, trial)
    model = TrialModel(settings, load_tasks(settings), hardware, trial.shared, 0)
    loop = Loop(model, settings.stages[0], 0)
    for draws in loop.draws():
        if loop.step % loop.timeline.epoch == 0:
            start = time.perf_counter()
        loop.take_step(draws)
    return time.perf_counter() - start
