"""Sweeps with a known truth, through the product's own statistics.

`python -m tests.orchestrator.verdicts.simulation` prints the tables of docs/statistics.md.
"""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats
from scipy.special import ndtri

from orchestrator.verdicts.statistics import (
    ALPHA,
    Estimate,
    Measurement,
    combine,
    difference,
    estimate,
    holm,
    measure,
)
from trainables.data.metrics import SCORERS, share_of_overall

SEEDS = (3, 5, 10)
CELLS_PER_BATCH = 500_000


@dataclass(frozen=True)
class World:
    """A run's skill is its true accuracy or Pearson's r. Each example has a normal noise, of
    which a share is the arm's own, a share is the run's own, and the rest is common to all."""

    seed_spread: float  # of the skill; half of its variance is common to the arms
    arm_share: float
    run_share: float
    skill: float = 0.7
    effect: float = 0.08  # of one further arm, for the power
    arms: int = 5  # of equal skill, the baseline included
    rows: int = 300
    class_shares: tuple[float, ...] = (0.6, 0.3, 0.1)
    group_size: int = 1  # rows of a group are copies of each other
    bad_runs: float = 0.0  # this share of the runs loses 0.3 of skill


NOISES = {
    "seeds": World(seed_spread=0.04, arm_share=0.0, run_share=0.02),
    "examples": World(seed_spread=0.0, arm_share=0.3, run_share=0.02),
    "mixed": World(seed_spread=0.02, arm_share=0.15, run_share=0.15),
}
MIXED = NOISES["mixed"]
HARD_CASES = {
    "40 arms": ("accuracy", replace(MIXED, arms=40, rows=100)),
    "groups of 5 equal rows": ("accuracy", replace(MIXED, group_size=5)),
    "seeds change nothing": ("accuracy", World(0, 0.3, 0)),
    "arms differ only by seed": ("accuracy", World(0, 0, 0.3)),
    "97% right on 245 rows": ("accuracy", World(0.003, 0.15, 0.15, 0.97, 0.02, rows=245)),
    "20 rows": ("accuracy", replace(MIXED, rows=20)),
    "20 rows, r": ("pearson", replace(MIXED, rows=20)),
    "a class of about 3 rows": ("macro_f1", replace(MIXED, class_shares=(0.6, 0.39, 0.01))),
    "1 run in 10 trains badly": ("accuracy", replace(MIXED, bad_runs=0.1)),
}


def true_score(scorer, world, skill):
    """The score on unlimited examples, averaged over unlimited seeds."""
    if scorer == "overall":
        return (
            true_score("accuracy", world, skill) + (1 + true_score("pearson", world, skill)) / 2
        ) / 2
    nodes, weights = np.polynomial.hermite_e.hermegauss(15)
    skills = skill + world.seed_spread * nodes
    good, bad = (
        np.average([population_score(scorer, world, s - loss) for s in skills], weights=weights)
        for loss in (0, 0.3)
    )
    return good + world.bad_runs * (bad - good)


def population_score(scorer, world, skill):
    if scorer == "spearman":
        return 6 / np.pi * np.arcsin(skill / 2)
    true = np.array(world.class_shares)
    said = skill * true + (1 - skill) * np.roll(true, 1)  # a wrong answer is the next class
    if scorer == "macro_f1":
        return np.mean(2 * skill * true / (true + said))
    if scorer == "matthews":
        return (skill - true @ said) / np.sqrt((1 - true @ true) * (1 - said @ said))
    return skill


def draw_skills(world, sweeps, seeds, rng):
    """[sweeps, arms, seeds, 1]. The last arm has the real effect."""
    shape = (sweeps, world.arms + 1, seeds, 1)
    luck = (rng.normal(size=shape) + rng.normal(size=(sweeps, 1, seeds, 1))) / np.sqrt(2)
    skills = world.skill + world.seed_spread * luck - 0.3 * (rng.random(shape) < world.bad_runs)
    skills[:, -1] += world.effect
    return np.clip(skills, 0.001, 0.999)


def draw_task(scorer, world, skills, rng):
    sweeps, arms, seeds, _ = skills.shape
    rows = world.rows // world.group_size
    noise = (
        np.sqrt(1 - world.arm_share - world.run_share) * rng.normal(size=(sweeps, 1, 1, rows))
        + np.sqrt(world.arm_share) * rng.normal(size=(sweeps, arms, 1, rows))
        + np.sqrt(world.run_share) * rng.normal(size=(sweeps, arms, seeds, rows))
    )
    if SCORERS[scorer].of_classes:
        classes = len(world.class_shares)
        labels = rng.choice(classes, (sweeps, 1, 1, rows), p=world.class_shares)
        predictions = np.where(noise < ndtri(skills), labels, (labels + 1) % classes)
    else:
        labels = rng.normal(size=(sweeps, 1, 1, rows))
        predictions = skills * labels + np.sqrt(1 - skills**2) * noise
    groups = None
    if world.group_size > 1:
        groups = np.arange(rows).repeat(world.group_size)
        labels, predictions = labels[..., groups], predictions[..., groups]
    return measure(
        scorer, labels, predictions, range(seeds), evaluation_set=scorer, clusters=groups
    )


def draw(scorer, world, sweeps, seeds, rng):
    """`overall` is over two tasks, on which a run has the same luck."""
    skills = draw_skills(world, sweeps, seeds, rng)
    if scorer != "overall":
        return draw_task(scorer, world, skills, rng)
    shares = {task: share_of_overall(task) for task in ("accuracy", "pearson")}
    total = combine(
        [(w / 2, draw_task(task, world, skills, rng)) for task, (_, w) in shares.items()]
    )
    return replace(total, scores=total.scores + sum(offset / 2 for offset, _ in shares.values()))


def select(measurement, arms, seeds):
    influences = {
        key: replace(influence, values=influence.values[:, arms, :seeds])
        for key, influence in measurement.influences.items()
    }
    return Measurement(measurement.seeds[:seeds], measurement.scores[:, arms, :seeds], influences)


def p_values_that_matter(delta):
    """A p above ALPHA changes no verdict, so the search for it is saved."""
    small = np.abs(delta.mean) > delta.margin()
    parts = (delta.seed_variance, delta.interaction_variance, delta.example_variance)
    few = Estimate(
        delta.mean[small], delta.seeds, *(p[small] for p in parts), delta.example_freedom
    )
    p_values = np.ones(small.shape)
    p_values[small] = few.p_value()
    return p_values


def t_test(mean, variance, freedom):
    statistic = np.abs(mean) / np.sqrt(np.maximum(variance, 1e-30))
    return 2 * stats.t.sf(statistic, freedom)


def welch_test(delta):
    variance = delta.seed_variance + delta.example_variance + 1e-30
    shares = (delta.seed_variance / variance) ** 2, (delta.example_variance / variance) ** 2
    freedom = 1 / (shares[0] / (delta.seeds - 1) + shares[1] / delta.example_freedom + 1e-30)
    return t_test(delta.mean, variance, freedom)


def outcomes(measurement, seeds, truth, true_delta, bounds):
    """What happened in each sweep, by name."""
    others = np.arange(1, measurement.scores.shape[1])
    delta = estimate(
        difference(select(measurement, others, seeds), select(measurement, others * 0, seeds))
    )
    low, high = estimate(select(measurement, [0], seeds)).interval(bounds)
    found = {
        "covers score": (low <= truth) & (truth <= high),
        "covers difference": np.abs(delta.mean[:, -1] - true_delta) <= delta.margin()[:, -1],
    }
    tests = {
        "": p_values_that_matter(delta),
        ", t-test": t_test(delta.mean, delta.seed_variance, seeds - 1),
        ", Welch": welch_test(delta),
    }
    for name, p_values in tests.items():
        found[f"false verdict{name}"] = (holm(p_values[:, :-1]) < ALPHA).any(1)
        found[f"power{name}"] = (holm(p_values[:, 1:])[:, -1] < ALPHA) & (delta.mean[:, -1] > 0)
    return found


def simulate(scorer, world, sweeps, seed_counts=SEEDS):
    """The share of sweeps with each outcome, by number of seeds. Fewer seeds are the first ones."""
    rng = np.random.default_rng(0)
    truth = true_score(scorer, world, world.skill)
    true_delta = true_score(scorer, world, world.skill + world.effect) - truth
    bounds = (0, 1) if scorer == "overall" else SCORERS[scorer].bounds
    batch = max(CELLS_PER_BATCH // (world.arms * max(seed_counts) * world.rows), 1)
    rates = {seeds: defaultdict(float) for seeds in seed_counts}
    for start in range(0, sweeps, batch):
        measurement = draw(scorer, world, min(batch, sweeps - start), max(seed_counts), rng)
        for seeds in seed_counts:
            for name, happened in outcomes(measurement, seeds, truth, true_delta, bounds).items():
                rates[seeds][name] += happened.sum() / sweeps
    return rates


SHOWN = (
    "false verdict",
    "covers score",
    "covers difference",
    "power",
    "power, t-test",
    "false verdict, t-test",
    "false verdict, Welch",
)


def print_table(first_header, cases):
    headers = [
        "Metric",
        first_header,
        *(name.capitalize().replace("welch", "Welch") for name in SHOWN),
    ]
    print(f"| {' | '.join(headers)} |\n{'|---' * len(headers)}|")
    for scorer, name, world, sweeps in cases:
        rates = simulate(scorer, world, sweeps)
        cells = [" / ".join(f"{100 * rates[s][key]:.1f}" for s in SEEDS) for key in SHOWN]
        print(f"| {scorer} | {name} | {' | '.join(cells)} |", flush=True)
    print()


if __name__ == "__main__":
    SWEEPS = {"accuracy": 2000, "pearson": 2000, "overall": 2000}
    SWEEPS |= {"macro_f1": 1000, "matthews": 1000, "spearman": 1000}
    print_table("Noise", [(s, n, w, size) for s, size in SWEEPS.items() for n, w in NOISES.items()])
    print_table("Case", [(s, name, world, 1000) for name, (s, world) in HARD_CASES.items()])
