"""Peer A: Hugging Face's `Trainer` under Ray Tune, each trial on its own."""

import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import Trainer, TrainerCallback, TrainingArguments, set_seed

from benchmarks import peer_model
from benchmarks.workload import propose, settings_of
from trainables.data.tasks import Task
from trainables.keys import Config, merge
from trainables.minbert.config.settings import Settings
from trainables.minbert.features.texts import load_tasks


class Watcher(TrainerCallback):
    def __init__(self, report: Callable[[dict[str, float]], None] | None = None) -> None:
        self.report = report
        self.epoch_start = self.epoch_seconds = 0.0

    def on_epoch_begin(self, *_: Any, **__: Any) -> None:
        self.epoch_start = time.perf_counter()

    def on_epoch_end(self, *_: Any, **__: Any) -> None:
        self.epoch_seconds = time.perf_counter() - self.epoch_start

    def on_step_end(self, args: Any, state: Any, control: Any, **__: Any) -> None:
        # The moments at which ours scores val, so that both prune alike.
        moments = {-(-state.max_steps // share) for share in (8, 4, 2, 1)}
        control.should_evaluate = self.report is not None and state.global_step in moments

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: Any, **__: Any) -> None:
        if self.report:
            eighths = 8 * state.global_step // state.max_steps
            self.report({"val": metrics["eval_score"], "eighths": eighths})


def build_trainer(settings: Settings, task: Task, seed: int, watcher: Watcher) -> Any:
    set_seed(seed)
    (stage,) = settings.stages
    model, tokenizer = peer_model.Classifier(settings, task), peer_model.load_tokenizer(settings)
    model.encoder.requires_grad_(stage.name != "frozen")
    if lora := getattr(stage, "lora", None):
        import peft

        config = peft.LoraConfig(
            r=lora.rank,
            lora_alpha=lora.alpha,
            lora_dropout=lora.dropout,
            target_modules=lora.targets,
        )
        model.encoder = peft.get_peft_model(model.encoder, config)
    arguments = TrainingArguments(
        num_train_epochs=stage.epochs,
        learning_rate=stage.lr,
        per_device_train_batch_size=stage.batch_size,
        per_device_eval_batch_size=64,
        warmup_steps=stage.warmup,
        weight_decay=stage.weight_decay,
        bf16=settings.precision == "bf16",
        use_cpu=True,
        seed=seed,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        remove_unused_columns=False,
        label_names=["labels"],
    )
    return Trainer(
        model,
        arguments,
        data_collator=partial(peer_model.collate, tokenizer),
        train_dataset=peer_model.tokenized(tokenizer, task.train),
        eval_dataset=peer_model.tokenized(tokenizer, task.val),
        compute_metrics=lambda out: {"score": peer_model.score(task, task.val, out.predictions)},
        callbacks=[watcher],
    )


def epoch(config: Config, data_dir: str | None, cpus: int) -> float:
    """Seconds of the last epoch."""
    torch.set_num_threads(cpus)
    settings, watcher = settings_of(config, data_dir), Watcher()
    build_trainer(settings, load_tasks(settings)[0], 0, watcher).train()
    return watcher.epoch_seconds


def _frozen_trial(_: Config, config: Config, data_dir: str | None) -> dict[str, float]:
    """Seconds per row, of a training epoch and of scoring."""
    torch.set_num_threads(1)
    settings, seconds = settings_of(config, data_dir), {}
    for task in load_tasks(settings):
        trainer = build_trainer(settings, task, 0, watcher := Watcher())
        trainer.train()
        seconds[f"{task.name} train"] = watcher.epoch_seconds / len(task.train)
        seconds[f"{task.name} score"] = trainer.evaluate()["eval_runtime"] / len(task.val)
    return seconds


def frozen_row_seconds(config: Config, data_dir: str | None, cpus: int) -> dict[str, float]:
    """From one short trial on each core, run together."""
    from orchestrator.cluster.connection import embedded_cluster

    with embedded_cluster(Path.cwd()):
        trial = partial(_frozen_trial, config=config, data_dir=data_dir)
        results = [result.metrics for result in _tune(trial, {}, num_samples=cpus)]
    keys = [key for key in results[0] if key.endswith((" train", " score"))]
    return {key: sum(result[key] for result in results) / cpus for key in keys}


def _finetuning_trial(params: Config, config: Config, data_dir: str | None) -> None:
    from ray import tune

    torch.set_num_threads(1)
    params = dict(params)
    seed = params.pop("seed", 0)
    settings = settings_of(merge(config, params), data_dir)
    (task,) = load_tasks(settings)
    trainer = build_trainer(settings, task, seed, Watcher(tune.report))
    trainer.train()
    if seed:
        rows = peer_model.tokenized(peer_model.load_tokenizer(settings), task.heldout)
        trainer.compute_metrics = None
        heldout = peer_model.score(task, task.heldout, trainer.predict(rows).predictions)
        tune.report({"val": 0, "heldout": heldout})


def _suggest(trial: Any, search: Config) -> None:
    propose(trial, search)


def finetuning_sweep(spec: Config, data_dir: str | None, cpus: int) -> dict[str, Any]:
    """A search with ASHA, then the winner on fresh seeds."""
    from ray import tune
    from ray.tune.schedulers import ASHAScheduler
    from ray.tune.search.optuna import OptunaSearch

    from orchestrator.cluster.connection import embedded_cluster

    space = partial(_suggest, search=spec["search"])
    trial = partial(_finetuning_trial, config=spec["base"], data_dir=data_dir)
    with embedded_cluster(Path.cwd()):
        start = time.perf_counter()
        searched = _tune(
            trial,
            {},
            num_samples=spec["trials"],
            max_concurrent_trials=cpus,
            metric="val",
            mode="max",
            search_alg=OptunaSearch(space, metric="val", mode="max", seed=0),
            scheduler=ASHAScheduler("eighths", max_t=8, grace_period=1, reduction_factor=2),
        )
        middle = time.perf_counter()
        winner = max(
            searched, key=lambda result: (result.metrics["eighths"], result.metrics["val"])
        )
        seeds = tune.grid_search(list(range(1, spec["seeds"] + 1)))
        replicates = _tune(trial, winner.config | {"seed": seeds})
        return {
            "search_seconds": middle - start,
            "replicate_seconds": time.perf_counter() - middle,
            "heldout": [result.metrics["heldout"] for result in replicates],
        }


def _tune(trial: Callable[..., Any], space: Config, **options: Any) -> list[Any]:
    from ray import tune

    def run(params: Config) -> Any:  # Tune inspects the signature, which a partial lacks
        return trial(params)

    os.environ["TUNE_MAX_PENDING_TRIALS_PG"] = "auto"  # Tune's own default
    results = tune.Tuner(
        run,
        param_space=space,
        tune_config=tune.TuneConfig(**options),
        run_config=tune.RunConfig(storage_path=str(Path.cwd() / "tune"), verbose=0),
    ).fit()
    if results.errors:
        raise results.errors[0]
    return list(results)
