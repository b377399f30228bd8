"""How often a table with groups holds a false verdict, and how often it finds a true one.

python -m tests.orchestrator.verdicts.group_simulation [SWEEPS]
"""

import sys
from dataclasses import replace

import numpy as np

from orchestrator.verdicts.ablation import compare_arms
from orchestrator.verdicts.cells import read_columns
from orchestrator.verdicts.results import Predictions
from tests.orchestrator.verdicts.sweeps import (
    make_examples,
    plain_arm,
    predict,
    scored_replicate,
    sweep,
    with_study,
)

SEEDS = 5
# Each arm's true gain over the baseline, by group. Then the scored rows; 0 saves no predictions.
CASES = {
    "3 groups of 2 arms, no differences": ([[0]] * 3, 0),
    "6 groups of 5 arms, no differences": ([[0] * 4] * 6, 0),
    "4 groups of 3 arms, some differ": ([[0.03, 0], [0, 0], [-0.03, 0], [0, 0.03]], 0),
    "3 groups of 3 arms, no differences, 1,000 rows": ([[0, 0]] * 3, 1000),
    "3 groups of 3 arms, some differ, 1,000 rows": ([[0.07, 0], [0, 0], [-0.07, 0]], 1000),
}


def group_of_arms(rng, gains, rows):
    """Groups differ in their level and in their noise."""
    level, noise = rng.uniform(0.6, 0.85), rng.uniform(0.002, 0.006)
    examples = replace(make_examples("t", "accuracy", 2, rows), digest=str(rng.random()))
    for name, gain in enumerate([0, *gains]):
        arm = plain_arm(str(name), level + gain + rng.normal(0, noise, SEEDS))
        if rows:
            stored = (predict(examples, level + gain, name, seed) for seed in range(SEEDS))
            trials = [
                scored_replicate(seed, {"t": Predictions(examples, values)})
                for seed, values in enumerate(stored)
            ]
            arm = with_study(arm, replicates=trials)
        yield arm


def simulate(gains, rows, sweeps, seed=0):
    """The share of tables with any false verdict, and of true differences that are found."""
    rng, false, found = np.random.default_rng(seed), [], []
    truths = [["unclear", "better", "worse"][int(np.sign(g))] for own in gains for g in own]
    for _ in range(sweeps):
        arms = [
            replace(arm, group=f"group {index}")
            for index, own in enumerate(gains)
            for arm in group_of_arms(rng, own, rows)
        ]
        verdicts = [
            comparison.verdict
            for group in sweep(*arms).groups()
            for comparison in compare_arms(group, read_columns(group)[:1])[0].values()
        ]
        pairs = list(zip(verdicts, truths, strict=True))
        false.append(any(said not in (true, "unclear") for said, true in pairs))
        found += [said == true for said, true in pairs if true != "unclear"]
    return np.mean(false), np.mean(found) if found else np.nan


if __name__ == "__main__":
    for title, case in CASES.items():
        wrong, right = simulate(*case, sweeps=int(sys.argv[1]) if sys.argv[1:] else 4000)
        print(f"{title}: false {wrong:.1%}, found {right:.1%}", flush=True)
