"""The comparisons. Each yields labelled figures; a ratio above 1 beside "as fast" favours us."""

import math
import statistics
from collections.abc import Callable, Iterator
from typing import Any

from ruamel.yaml import YAML

from benchmarks import workload
from benchmarks.bench import ROOT, Bench, gigabytes
from benchmarks.judging import time_judgements
from orchestrator.ledger.records import TrialRecord
from trainables.minbert.features.texts import load_tasks

Figures = Iterator[tuple[str, object]]


def _pooling_spec(bench: Bench, rows: int) -> dict[str, Any]:
    spec = YAML(typ="safe", pure=True).load(ROOT / "search_spaces" / "pooling.yaml")
    del spec["offline"]
    spec["appeal"] = False  # the peers run none
    spec["base"] |= bench.config(max_train_rows=rows, max_eval_rows=rows // 2)
    return spec


def _heldout(trials: list[TrialRecord]) -> list[float]:
    return [trial.metrics["heldout/overall"] for trial in trials if trial.phase == "replicate"]


def pooling(bench: Bench) -> Figures:
    """pooling.yaml from cold, on 1,000 training rows a task; whole commands."""
    spec = _pooling_spec(bench, bench.scaled(1000))
    where = {"data_dir": bench.data_dir, "cpus": bench.cpus}
    flops = workload.pass_flops(spec["base"], bench.data_dir)
    ours, trials = bench.sweep(spec)
    yield "ours", f"{ours}; mean score {statistics.mean(_heldout(trials)):.3f}"
    limit = flops / workload.product_flops(bench.precision, bench.cpus)
    b = bench.call("peer_b:pooling_sweep", spec=spec, **where)
    yield "peer B", f"{b}; mean score {statistics.mean(b.result.values()):.3f}"
    short = spec["base"] | {"max_train_rows": 128, "max_eval_rows": 64, "pooling": "mean"}
    short["frozen"] = short["frozen"] | {"epochs": 1}
    a = bench.call("peer_a:frozen_row_seconds", config=short, **where)
    a_seconds = _scale_peer_a(bench, spec, a.result)
    yield "peer A, unpruned, scaled up from 128 rows", f"{a_seconds:.0f} s, {gigabytes(a.memory)}"
    yield "the limit", f"{limit:.1f} s"
    yield "as fast as peer A", f"{a_seconds / ours.seconds:.0f}x"
    yield "time over peer B's", f"{ours.seconds / b.seconds:.2f}x"
    yield "time over the limit", f"{ours.seconds / limit:.2f}x"


def _scale_peer_a(bench: Bench, spec: dict[str, Any], row: dict[str, float]) -> float:
    """Training and scoring alone, with one trial on each core and no time to start them."""
    settings = workload.settings_of(spec["base"], bench.data_dir)
    tasks = load_tasks(settings)
    epoch = sum(
        len(t.train) * row[f"{t.name} train"] + len(t.val) * row[f"{t.name} score"] for t in tasks
    )
    heldout = sum(len(task.heldout) * row[f"{task.name} score"] for task in tasks)
    arm = (spec["trials"] + spec["seeds"]) * settings.stages[0].epochs * epoch
    return len(spec["ablate"]["pooling"]) * (arm + spec["seeds"] * heldout) / bench.cpus


def encoder(bench: Bench) -> Figures:
    """The encoder pass alone, on 400 training rows of each task."""
    config = _pooling_spec(bench, bench.scaled(400))["base"]
    run = bench.call("ours:encoder_pass", config=config, data_dir=bench.data_dir, cpus=bench.cpus)
    yield "ours", f"{run.result['pass'] / 1e9:.0f} useful GFLOPS, {gigabytes(run.memory)}"
    yield "a bare matrix product", f"{run.result['product'] / 1e9:.0f} GFLOPS"
    yield "share of its speed", f"{run.result['pass'] / run.result['product']:.0%}"


def epoch(bench: Bench) -> Figures:
    """The second of two fine-tuning epochs at batch 32, on 512 rows of SST."""
    stage = {"epochs": 2, "batch_size": 32}
    config = bench.config(tasks=["sst"], max_train_rows=bench.scaled(512), finetune=stage)
    seconds = {}
    for side, module in {"ours": "ours", "peer A": "peer_a", "peer B": "peer_b"}.items():
        run = bench.call(f"{module}:epoch", config=config, data_dir=bench.data_dir, cpus=bench.cpus)
        seconds[side] = run.result
        yield side, f"{run.result:.1f} s, {gigabytes(run.memory)}"
    for peer in ("peer A", "peer B"):
        yield f"as fast as {peer}", f"{seconds[peer] / seconds['ours']:.2f}x"


def lora(bench: Bench) -> Figures:
    """The second of two LoRA epochs at rank 8 and batch 32, on 128 rows of SST."""
    runs = {}
    for side, module, adapter in [
        ("ours", "ours", {"rank": 8}),
        ("ours, full fine-tuning", "ours", None),
        ("peft under the Trainer", "peer_a", {"rank": 8}),
    ]:
        stage = {"epochs": 2, "batch_size": 32, "lora": adapter}
        config = bench.config(tasks=["sst"], max_train_rows=bench.scaled(128), finetune=stage)
        run = bench.call(f"{module}:epoch", config=config, data_dir=bench.data_dir, cpus=bench.cpus)
        runs[side] = run
        yield side, f"{run.result:.1f} s, {gigabytes(run.memory)}"
    ours, full, peft = runs.values()
    yield "as fast as peft under the Trainer", f"{peft.result / ours.result:.2f}x"
    yield "time over our full fine-tuning's", f"{ours.result / full.result:.2f}x"
    yield "memory over our full fine-tuning's", f"{ours.memory / full.memory:.2f}x"


def finetuning(bench: Bench) -> Figures:
    """16 fine-tuning trials and 2 replicates of the small model, on 1,500 rows of SST."""
    caps = {"max_train_rows": bench.scaled(1500), "max_eval_rows": bench.scaled(200)}
    stage = {"epochs": 1, "batch_size": 32}
    spec: dict[str, Any] = {
        "base": bench.config(model=bench.small_model, tasks=["sst"], finetune=stage, **caps),
        "search": {"finetune.lr": {"loguniform": [1e-5, 1e-3]}, "dropout": {"uniform": [0, 0.3]}},
        "trials": 16,
        "seeds": 2,
    }
    workload.fetch(spec["base"], bench.data_dir)  # so that no side is timed on the download
    ours, trials = bench.sweep(spec)
    yield "ours", f"{ours}; heldout {', '.join(f'{score:.3f}' for score in _heldout(trials))}"
    a = bench.call("peer_a:finetuning_sweep", spec=spec, data_dir=bench.data_dir, cpus=bench.cpus)
    yield "peer A with ASHA", f"{a}; heldout {', '.join(f'{s:.3f}' for s in a.result['heldout'])}"
    rounds = math.ceil(spec["trials"] / bench.cpus) / math.ceil(spec["seeds"] / bench.cpus)
    unpruned = a.seconds - a.result["search_seconds"] + rounds * a.result["replicate_seconds"]
    yield "peer A unpruned, scaled from its replicates", f"{unpruned:.0f} s"
    yield "as fast as peer A unpruned", f"{unpruned / ours.seconds:.2f}x"
    yield "as fast as peer A with ASHA", f"{a.seconds / ours.seconds:.2f}x"


def orchestration(bench: Bench) -> Figures:
    """1,000 empty trials with MLflow on, and a tenth as many; whole commands."""
    count = bench.scaled(1000)
    spec = {"trainable": "benchmarks.empty:train", "search": {"x": {"uniform": [0, 1]}}, "seeds": 1}
    many, trials = bench.sweep(spec | {"trials": count})
    yield f"{count} trials", f"{many}; {many.seconds / count:.3f} s a trial"
    # Between ends of trials, so that the workers' start does not flatter the first tenth.
    ends, tenth = sorted(trial.ended or 0 for trial in trials), count // 10
    spans = [ends[start + tenth] - ends[start] for start in range(0, 10 * tenth, tenth)]
    yield "seconds for each tenth", " ".join(f"{span:.1f}" for span in spans)
    yield "the last tenth's time over the first's", f"{spans[-1] / spans[0]:.2f}x"
    few, _ = bench.sweep(spec | {"trials": tenth})
    yield f"{tenth} trials", few
    yield "time for ten times the trials", f"{many.seconds / few.seconds:.2f}x"
    yield "each further trial", f"{(many.seconds - few.seconds) / (count - tenth):.3f} s"


def processes(bench: Bench) -> Figures:
    """Empty trials, one at a time, each in a process of its own; and a trial of many updates."""
    count, updates = bench.scaled(100), bench.scaled(20_000)
    spec = {"trainable": "benchmarks.empty:train", "seeds": count, "max_concurrent": 1}
    for label, base in (("an empty trial", {}), ("one that imports torch", {"torch": True})):
        _, trials = bench.sweep(spec | {"base": base | {"x": 0}})
        # The first trial imports torch, and the second waits for the fork server to do so.
        ends = [trial.ended or 0 for trial in trials]
        each, start = (ends[-1] - ends[1]) / (count - 2), ends[1] - trials[0].started
        yield label, f"{each:.3f} s, after {start:.1f} s for the first two"
    one, _ = bench.sweep(spec | {"seeds": 1, "base": {"x": 0}})
    many, [trial] = bench.sweep(spec | {"seeds": 1, "base": {"x": 0, "updates": updates}})
    yield f"each of {updates:,} updates, in the trial", f"{1000 * trial.seconds / updates:.3f} ms"
    yield "with MLflow and the report", f"{1000 * (many.seconds - one.seconds) / updates:.3f} ms"


def rows(bench: Bench) -> Figures:
    """A frozen sweep of the small model on 500 and on 5,000 rows a task; whole commands."""
    runs = []
    for count in (bench.scaled(500), 10 * bench.scaled(500)):
        spec = _pooling_spec(bench, count)
        spec |= {"trials": 2, "seeds": 1}
        spec["base"] |= {"model": bench.small_model, "max_eval_rows": count // 10 + 2}
        workload.fetch(spec["base"], bench.data_dir)
        run, _ = bench.sweep(spec)
        runs.append(run)
        yield f"{count} rows", f"{run}; the driver {gigabytes(run.driver_memory)}"
    yield "time for ten times the rows", f"{runs[1].seconds / runs[0].seconds:.2f}x"
    yield "the driver's memory", f"{runs[1].driver_memory / runs[0].driver_memory:.2f}x"


def slots(bench: Bench) -> Figures:
    """32 faked GPUs on 4 local nodes, with trials that sleep for 10 seconds."""
    run = bench.call("slots:busy_share", sleep=10, rounds=max(4, round(16 * bench.scale)))
    yield "busy, once every worker has started", f"{run.result['steady']:.1%}"
    yield "busy, from the first trial to the last", f"{run.result['whole']:.1%}"


def judge(bench: Bench) -> Figures:
    """Judgements of changes to a small real script; whole commands."""
    yield from time_judgements(bench.folder)


ROWS: dict[str, Callable[[Bench], Figures]] = {
    row.__name__: row
    for row in (
        pooling,
        encoder,
        epoch,
        lora,
        finetuning,
        orchestration,
        processes,
        rows,
        slots,
        judge,
    )
}
