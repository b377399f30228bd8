"""How often copies of one real model get a verdict.

    python -m tests.orchestrator.search.copies DATA OUT

The copies differ only in where their range of learning rates lies, and each range holds the best
rate. So every verdict is false. docs/statistics.md has the results.
"""

import argparse
from pathlib import Path

import orchestrator
from orchestrator.execution.backend import SerialBackend
from orchestrator.planning.resolution import Request, resolve
from orchestrator.sweep import RunOptions, open_sweep, run_missing
from orchestrator.verdicts.statistics import ALPHA

SPEC = {
    "base": {
        "model": "google/bert_uncased_L-2_H-128_A-2",
        "tasks": ["quora"],
        "max_train_rows": 1000,
        "max_eval_rows": 5000,
        "frozen": {"epochs": 5, "batch_size": 64, "schedule": "linear"},
    },
    "arms": {
        f"x{shift}": {"search": {"frozen.lr": {"loguniform": [1e-4 * shift, 1e-1 * shift]}}}
        for shift in (1, 4)
    },
    "search": {"frozen.warmup": {"uniform": [0, 0.2]}, "dropout": {"uniform": [0, 0.5]}},
}


def differences(data, out, seed):
    request, options = Request(SPEC | {"seed": seed}, out, f"copies-{seed}", data), RunOptions()
    with open_sweep(resolve(request), options) as (sweep, ledger):
        run_missing(sweep, ledger, SerialBackend(), options.stop)
    return orchestrator.load(sweep.folder).ablation.query("metric == 'quora' and p_holm == p_holm")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with the course's files")
    parser.add_argument("out", type=Path, help="a folder for the sweeps")
    parser.add_argument("--sweeps", type=int, default=20)
    arguments = parser.parse_args()
    significant = verdicts = 0
    for seed in range(arguments.sweeps):
        rows = differences(arguments.data, arguments.out, seed)
        significant += (rows.p_holm < ALPHA).any()
        verdicts += (rows.verdict != "unclear").any()
        print(seed, rows.p_holm.round(3).tolist(), rows.verdict.tolist(), flush=True)
    print(f"Of {arguments.sweeps} sweeps, {significant} have p < .05 and {verdicts} a verdict.")


if __name__ == "__main__":
    main()
