"""Peer B: scripts tuned by hand, in one process on all cores."""

import time
from functools import partial
from typing import Any

import optuna
import torch
from torch import Tensor
from transformers import get_linear_schedule_with_warmup
from transformers.trainer_pt_utils import get_length_grouped_indices

from benchmarks import peer_model
from benchmarks.workload import propose, settings_of
from trainables.data.metrics import overall
from trainables.data.tasks import Task
from trainables.keys import Config
from trainables.minbert.config.settings import Settings
from trainables.minbert.features.texts import load_tasks

SPLITS = ("train", "val", "heldout")


def _autocast(settings: Settings) -> torch.autocast:
    return torch.autocast("cpu", torch.bfloat16, enabled=settings.precision == "bf16")


def epoch(config: Config, data_dir: str | None, cpus: int) -> float:
    """Seconds of the last epoch, with batches grouped by length and a fused AdamW."""
    torch.set_num_threads(cpus)
    settings = settings_of(config, data_dir)
    (stage,), (task,) = settings.stages, load_tasks(settings)
    model, tokenizer = peer_model.Classifier(settings, task), peer_model.load_tokenizer(settings)
    rows = peer_model.tokenized(tokenizer, task.train)
    optimizer = torch.optim.AdamW(model.train().parameters(), stage.lr, fused=True)
    lengths, size = [len(row["ids"][0]) for row in rows], stage.batch_size
    for _ in range(stage.epochs):
        start = time.perf_counter()
        order = get_length_grouped_indices(lengths, size, mega_batch_mult=50)
        for first in range(0, len(order), size):
            batch = peer_model.collate(tokenizer, [rows[i] for i in order[first : first + size]])
            with _autocast(settings):
                loss = model(**batch)["loss"]
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), stage.max_grad_norm)
            optimizer.step()
            optimizer.zero_grad()
    return time.perf_counter() - start


def pooling_sweep(spec: Config, data_dir: str | None, cpus: int) -> dict[str, float]:
    """Embeddings once, then an Optuna loop with pruning per arm. Gives mean heldout scores."""
    torch.set_num_threads(cpus)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    settings = settings_of(spec["base"], data_dir)
    tasks, poolings, scores = load_tasks(settings), spec["ablate"]["pooling"], {}
    texts = {
        text for t in tasks for s in SPLITS for column in getattr(t, s).texts for text in column
    }
    numbers, vectors = _embed(settings, sorted(texts), poolings)
    for pooling in poolings:
        inputs = {
            (task.name, split): peer_model.features(
                [
                    vectors[pooling][[numbers[t] for t in column]]
                    for column in getattr(task, split).texts
                ]
            )
            for task in tasks
            for split in SPLITS
        }
        fit = partial(_fit_heads, settings, tasks, inputs)
        study = optuna.create_study(
            direction="maximize",
            sampler=optuna.samplers.TPESampler(seed=0),
            pruner=optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=2),
        )
        study.optimize(lambda t, fit=fit: fit(propose(t, spec["search"]), 0, t), spec["trials"])  # type: ignore[misc]
        heldout = [fit(study.best_params, seed + 1) for seed in range(spec["seeds"])]
        scores[pooling] = sum(heldout) / len(heldout)
    return scores


@torch.no_grad()
def _embed(
    settings: Settings, texts: list[str], poolings: list[str]
) -> tuple[dict[str, int], dict[str, Tensor]]:
    encoder, tokenizer = peer_model.load_encoder(settings), peer_model.load_tokenizer(settings)
    ids = dict(zip(texts, tokenizer(texts, truncation=True).input_ids, strict=True))
    texts = sorted(texts, key=lambda text: len(ids[text]))
    pieces: dict[str, list[Tensor]] = {pooling: [] for pooling in poolings}
    with _autocast(settings):
        for first in range(0, len(texts), 64):
            batch = {"input_ids": [ids[text] for text in texts[first : first + 64]]}
            padded = tokenizer.pad(batch, return_tensors="pt")
            output = encoder(**padded, output_hidden_states=True)
            for pooling in poolings:
                pieces[pooling].append(peer_model.pool(pooling, output, padded["attention_mask"]))
    numbers = {text: number for number, text in enumerate(texts)}
    return numbers, {pooling: torch.cat(parts) for pooling, parts in pieces.items()}


def _fit_heads(
    settings: Settings,
    tasks: list[Task],
    inputs: dict[tuple[str, str], Tensor],
    params: dict[str, float],
    seed: int,
    trial: Any = None,
) -> float:
    """The best epoch's score: on val in a search trial, else on heldout."""
    torch.manual_seed(seed)
    (stage,) = settings.stages
    widths = [inputs[task.name, "val"].shape[1] // (4 if task.pair else 1) for task in tasks]
    heads = {t: peer_model.linear_head(t, widths[0], params["dropout"]) for t in tasks}
    parameters = [parameter for head in heads.values() for parameter in head.parameters()]
    optimizer = torch.optim.AdamW(parameters, params["frozen.lr"], fused=True)
    labels = {task: peer_model.label_tensor(task.train) for task in tasks}
    steps = stage.epochs * sum(-(-len(task.train) // stage.batch_size) for task in tasks)
    schedule = get_linear_schedule_with_warmup(
        optimizer, int(params["frozen.warmup"] * steps), steps
    )

    @torch.no_grad()
    def score(split: str) -> float:
        outputs = {t: heads[t].eval()(inputs[t.name, split]).numpy() for t in tasks}
        return overall(
            (t.metric, peer_model.score(t, getattr(t, split), outputs[t])) for t in tasks
        )

    best = (-1.0, 0.0)
    for done in range(1, stage.epochs + 1):
        orders = {task: torch.randperm(len(task.train)).split(stage.batch_size) for task in tasks}
        batches = [(task, rows) for task, order in orders.items() for rows in order]
        for task, rows in (batches[index] for index in torch.randperm(len(batches))):
            outputs = heads[task].train()(inputs[task.name, "train"][rows])
            peer_model.head_loss(outputs, labels[task][rows]).backward()
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
        if (val := score("val")) > best[0]:
            best = val, val if trial else score("heldout")
        if trial:
            trial.report(val, done)
            if trial.should_prune():
                raise optuna.TrialPruned
    return best[1]
