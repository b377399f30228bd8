"""A made-up model with a known truth, as a trainable.

Every arm reaches the same accuracy at its own best settings, unless it is given a `gain`.
"""

import math

import numpy as np

TOP = 0.85
SEED_SD = 0.005
VAL_SD = 0.006  # of a search trial's val score: its seed, and 2,000 val rows
# The variance of one row's correctness: what all arms share, an arm's own, and a run's own. Two
# runs of different arms then disagree on about 5% of the rows.
SHARED, OF_ARM, OF_RUN = 0.10, 0.014, 0.012
BUNDLES = 250  # rows are scored in this many equal bundles, so that 20,000 cost no more than 1,000
PROGRESS = (0.125, 0.25, 0.5, 1.0)


def skill(config):
    """It loses .04 per squared decade of learning rate, and twice that above the optimum."""
    off = math.log10(config.get("lr", config["best_lr"]) / config["best_lr"])
    loss = 0.04 * off**2 * (2 if off > 0 else 1)
    loss += 0.08 * (config.get("dropout", 0.1) - 0.1) ** 2
    loss += 0.2 * (config.get("warmup", 0.1) - 0.1) ** 2
    return max(TOP - loss, 0.5) + config.get("gain", 0)


def heldout(skills, rows, world, arm, seeds):
    """[runs, bundles]: each bundle's accuracy. `world` stands for the choice of the rows."""
    size = rows / BUNDLES

    def noise(variance, *keys):
        return np.random.default_rng([world, *keys]).normal(0, math.sqrt(variance / size), BUNDLES)

    runs = [noise(OF_RUN, 2, arm, seed) + seed_luck(world, arm, seed) for seed in seeds]
    return np.array(skills)[:, None] + noise(SHARED, 0) + noise(OF_ARM, 1, arm) + runs


def seed_luck(world, arm, seed):
    return np.random.default_rng([world, 3, arm, seed]).normal(0, SEED_SD)


def train(config, seed, trial):
    """In a slow starter, the higher the rate, the further behind it is early on."""
    rate, world, arm = config.get("lr", config["best_lr"]), config.get("world", 0), config["arm"]
    rng = np.random.default_rng([seed, arm, int(rate * 1e12)])
    val = skill(config) + rng.normal(0, VAL_SD)
    behind = 0.06 + 0.3 * config.get("slow", False) * max(math.log10(rate / 3e-4), 0)
    for progress in PROGRESS[:-1]:
        early = val - behind * math.exp(-5 * progress) + rng.normal(0, 0.003)
        yield {"progress": progress, "val/accuracy": early}
    last = {"progress": 1.0, "val/accuracy": val, "final": True}
    if trial.phase == "replicate":
        (bundles,) = heldout([skill(config)], config.get("rows", 20_000), world, arm, [seed])
        trial.save_predictions("accuracy", bundles)
        last["heldout/accuracy"] = float(bundles.mean())
    yield last
