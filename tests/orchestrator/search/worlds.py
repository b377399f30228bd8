"""Made-up models with a known truth, as a trainable. Every searched key runs from 0 to 1.

All arms of a world reach the same accuracy at their own best settings, unless one is given a gain.
A world has two kinds of arm, and the second may be harder to tune.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

TOP, FLOOR = 0.85, 0.5
SEED_SD, VAL_SD, EARLY_SD = 0.005, 0.0033, 0.003
# The variance of one row's correctness: what all arms share, an arm's own, and a run's own.
SHARED, OF_ARM, OF_RUN = 0.10, 0.014, 0.012
BUNDLES = 250  # rows are scored in this many equal bundles, so that 20,000 cost no more than 1,000
PROGRESS = (0.125, 0.25, 0.5)
# Polynomials in the rate, epochs and batch size, and where training collapses, fitted to 1,024
# runs each of DeBERTa and DeBERTaV3 on MultiNLI (Lourie et al. 2023).
FITTED = np.array(
    [
        [194, -1408, -1049, -8489, 72, -158, -617, 279, 1, 344],
        [163, -1333, -99, -4970, 54, -125, -555, 326, -3, 302],
    ]
) * (SEED_SD / 15)
COLLAPSE = ((0.727, 0.048), (0.757, 0.019))


@dataclass(frozen=True)
class World:
    curvature: tuple[float, ...]  # the loss per squared range of each key; the first is the rate
    shift: float = 0.2  # between the two kinds' best settings
    sharper: float = 1.0  # multiplies the second kind's loss
    ridge: float = 0.0  # the best rate moves by this much of the second key
    cliff: float = math.inf  # training collapses this far above the best rate
    failures: float = 0.0  # the share of runs that lose a random amount, .05 on average
    twin: float = 0.0  # a second peak, .005 lower, lies this far along the rate
    slow: float = 0.0  # the higher its rate, the further behind the second kind is early on
    correlation: float = 0.3  # between runs with one seed
    rows: int = 20_000
    is_fitted: bool = False

    @property
    def kinds(self):
        return 2 if self.sharper != 1 or self.slow or self.is_fitted else 1


NAMED = {
    "1 key": World((0.36,), shift=0),
    "1 key, sharp": World((0.36,), sharper=4),
    "1 key, 2,000 rows": World((0.36,), rows=2_000),
    "1 key, slow starter": World((0.36,), shift=0, slow=0.9),
    "2 keys, cliff": World((0.2, 0.08), ridge=0.4, cliff=0.05),
    "2 keys, failures": World((0.36, 0.08), failures=0.1),
    "2 keys, two peaks": World((1.0, 0.08), twin=0.4),
    "3 keys": World((0.36, 0.02, 0.008), correlation=0),
    "4 keys": World((0.36, 0.12, 0.06, 0.03), ridge=0.4),
    "4 keys, sharp": World((0.36, 0.12, 0.06, 0.03), ridge=0.4, sharper=3),
    "DeBERTa": World((0.0,) * 5, is_fitted=True),
}


def random_world(number):
    rng = np.random.default_rng([9, number])

    def sometimes(low, high, otherwise=0.0):
        return rng.uniform(low, high) if rng.random() < 0.25 else otherwise

    others = np.sort(10 ** rng.uniform(-2, -0.8, rng.integers(0, 4)))[::-1]
    return World(
        (10 ** rng.uniform(-1, 0), *others),
        shift=rng.uniform(0, 0.3),
        sharper=sometimes(1.5, 4, 1.0),
        ridge=sometimes(0.1, 0.5),
        cliff=sometimes(0.05, 0.2, math.inf),
        failures=sometimes(0.02, 0.1),
        twin=sometimes(0.3, 0.45),
        slow=sometimes(0.3, 0.9),
        correlation=rng.uniform(0, 0.6),
        rows=int(rng.choice([2_000, 5_000, 20_000])),
    )


WORLDS = NAMED | {f"random {number + 1}": random_world(number) for number in range(20)}


@dataclass(frozen=True, eq=False)
class Model:
    """One arm's model: where its best settings lie, and which settings its val rows favour."""

    world: World
    kind: int
    best: np.ndarray
    tilt: np.ndarray

    def skill(self, x):
        world, off = self.world, x - self.best
        if world.is_fitted:
            return max(TOP + fitted(self.kind, *x[:3]) - fitted_top(self.kind), FLOOR)
        rate = off[0] - world.ridge * off[1:2].sum()
        loss = world.curvature[0] * rate**2 * (2 if rate > 0 else 1)
        if world.twin:
            other = rate - (world.twin if self.best[0] < 0.5 else -world.twin)
            loss = min(loss, 0.005 + 2 * world.curvature[0] * other**2)
        loss = (loss + off[1:] ** 2 @ world.curvature[1:]) * (world.sharper if self.kind else 1)
        return FLOOR if rate > world.cliff else max(TOP - loss, FLOOR)

    def run(self, x, seed_luck, rng):
        """Return a run's true accuracy and its val score. Runs with one seed share `seed_luck`."""
        world = self.world
        own = math.sqrt(1 - world.correlation) * rng.normal()
        score = self.skill(x) + SEED_SD * (math.sqrt(world.correlation) * seed_luck + own)
        score -= rng.exponential(0.05) if rng.random() < world.failures else 0
        if world.is_fitted and x[0] > rng.logistic(*COLLAPSE[self.kind]):
            score = FLOOR
        return score, score + (x - 0.5) @ self.tilt + rng.normal(0, VAL_SD)


@functools.cache
def model_of(name, kind, draw):
    world, rng = WORLDS[name], np.random.default_rng([1, kind, draw])
    keys = len(world.curvature)
    best = rng.uniform(0.3, 0.7, keys) + world.shift / 2 * rng.choice([-1, 1], keys)
    return Model(world, kind, best, rng.normal(0, 0.003, keys))


def fitted(kind, rate, epochs, batch):
    a, e, b = rate - 0.35, epochs - 0.5, batch - 0.5
    terms = (a, a**2, a**3, a**4, e, e**2, a * e, a**2 * e, b, a * b)
    return sum(weight * term for weight, term in zip(FITTED[kind], terms, strict=True))


@functools.cache
def fitted_top(kind):
    return fitted(kind, *np.mgrid[0:1:101j, 0:1:21j, 0:1:2j]).max()


def point_of(params):
    return np.array([params[key] for key in sorted(params) if key.startswith("x")])


def row_noise(world, variance, rng):
    """Return each bundle's error, for rows whose correctness has this variance."""
    return rng.normal(0, math.sqrt(variance * BUNDLES / world.rows), BUNDLES)


def train(config, seed, trial):
    kind, draw, gain = config.get("kind", 0), config["draw"], config.get("gain", 0)
    model = model_of(config.get("world", "1 key"), kind, draw)
    x = point_of(config) if "x0" in config else model.best
    rng = np.random.default_rng([2, seed, kind, draw, *(abs(x) * 1e9).astype(int)])
    score, val = np.add(model.run(x, np.random.default_rng(seed).normal(), rng), gain)
    behind = 0.06 + model.world.slow * kind * max(x[0] - model.best[0] + 0.475, 0)
    for progress in PROGRESS:
        early = val - behind * math.exp(-5 * progress) + rng.normal(0, EARLY_SD)
        yield {"progress": progress, "val/accuracy": float(early)}
    last = {"progress": 1.0, "val/accuracy": float(val), "final": True}
    if trial.phase == "replicate":
        of_arm = row_noise(model.world, OF_ARM, np.random.default_rng([3, kind, draw]))
        shared = row_noise(model.world, SHARED, np.random.default_rng(4))
        bundles = score + shared + of_arm + row_noise(model.world, OF_RUN, rng)
        trial.save_predictions("accuracy", bundles)
        last["heldout/accuracy"] = float(bundles.mean())
    yield last
