"""Intervals and p-values that count seed noise and the finite evaluation set together.

The method and its simulation are in docs/statistics.md. Arrays may have leading dimensions, so
that the simulation runs thousands of sweeps through this very code.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import stdtrit

from trainables.data.metrics import SCORERS, centred, ratio, tally

ALPHA = 0.05
POWER = 0.8
UNLIMITED_SEEDS = 10**9
# A search's own trials give only a rough estimate of its luck, so that variance gets the t quantile
# of this many degrees of freedom. The number was chosen by simulation.
LUCK_FREEDOM = 15
# Under cross-validation a row also trains the models that score the other folds, which the spread
# of the rows does not show. Their variance is multiplied by this, as chosen by simulation.
FOLD_VARIANCE = 1.6
SMALLEST_P = 1e-16
ROUNDING = 1e-12  # a difference below this share of its scores is floating-point noise


@dataclass(frozen=True)
class Influence:
    """How the independent clusters of one evaluation set move a score."""

    values: np.ndarray  # [..., seeds, clusters]
    freedom: float
    step: float  # what one example adds to a share, such as accuracy; 0 for a continuous score


@dataclass(frozen=True)
class Measurement:
    """A score, or a weighted sum of scores, at each seed."""

    seeds: tuple[int, ...]
    scores: np.ndarray  # [..., seeds]
    influences: Mapping[Hashable, Influence] = field(default_factory=dict)  # by evaluation set


@dataclass(frozen=True)
class Estimate:
    """A mean over seeds, and the parts of its variance."""

    mean: np.ndarray
    seeds: int
    seed_variance: np.ndarray  # seen between seeds, which includes the interaction
    interaction_variance: np.ndarray  # seeds disagree on single examples
    example_variance: np.ndarray  # what no number of seeds would remove
    example_freedom: float
    luck_variance: float = 0.0  # other searches would have found other settings
    share: float = 1.0  # of the error rate, for one of several looks

    @property
    def counts_examples(self) -> bool:
        return bool(np.isfinite(self.example_freedom))

    def without_luck(self) -> "Estimate":
        """Return the estimate for the settings that the searches found."""
        return replace(self, luck_variance=0.0)

    def margin(self, alpha: float | np.ndarray = ALPHA) -> np.ndarray:
        """Return half an interval's width. Each variance gets the t quantile of its own degrees of
        freedom: pooling them, as Welch does, trusts three seeds too much when they agree."""
        # The examples are the same at every look, so they get the whole error rate.
        parts = (
            np.maximum(
                t_squared(self.seeds - 1, alpha * self.share) * self.seed_variance,
                t_squared(self.example_freedom, alpha * self.share) * self.interaction_variance,
            ),
            t_squared(self.example_freedom, alpha) * self.example_variance,
            t_squared(LUCK_FREEDOM, alpha) * self.luck_variance,
        )
        return np.sqrt(sum(parts))

    def interval(
        self, bounds: tuple[float, float] | None = None, alpha: float = ALPHA
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the interval's ends. It leans away from the nearer bound, as Wilson's does."""
        if bounds is None:
            return self.mean - self.margin(alpha), self.mean + self.margin(alpha)
        if bounds[1] == np.inf:  # an error's noise grows with its size, so it is even in logs
            factor = np.exp(np.minimum(ratio(self.margin(alpha), self.mean), 50))
            return self.mean / factor, self.mean * factor
        low, width = bounds[0], bounds[1] - bounds[0]
        share, margin = np.clip((self.mean - low) / width, 0, 1), self.margin(alpha) / width
        room = np.clip(margin, ROUNDING, 0.5)
        inside = np.clip(share, room, 1 - room)
        pull = margin**2 / (inside * (1 - inside))
        centre = (share + pull / 2) / (1 + pull)
        radius = np.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
        ends = np.clip([centre - radius, centre + radius], 0, 1) * width + low
        return np.minimum(ends[0], self.mean), np.maximum(ends[1], self.mean)

    def plain_interval(self) -> tuple[float, float]:
        """Return the 95% interval for the settings that were found, with no correction."""
        low, high = replace(self, share=1, luck_variance=0).interval()
        return float(low), float(high)

    def p_value(self) -> np.ndarray:
        """Return the two-sided level at which the interval just reaches 0."""
        if np.isnan(self.seed_variance).all():
            return np.full_like(self.mean, np.nan)
        low, high = np.full_like(self.mean, np.log(SMALLEST_P)), np.zeros_like(self.mean)
        for _ in range(32):
            middle = (low + high) / 2
            excluded = self.margin(np.exp(middle)) < np.abs(self.mean)
            low, high = np.where(excluded, low, middle), np.where(excluded, middle, high)
        return np.exp(high)

    def detectable(self, comparisons: int) -> np.ndarray:
        """Return the true difference that would get a verdict in about POWER of such sweeps."""
        return self.margin(ALPHA / comparisons) + replace(self, share=1).margin(2 * (1 - POWER))

    def with_seeds(self, seeds: int) -> "Estimate":
        """Return what to expect of another number of seeds, if the variances are as they were
        seen."""
        shrink = self.seeds / seeds
        return replace(
            self,
            seeds=seeds,
            seed_variance=self.seed_variance * shrink,
            interaction_variance=self.interaction_variance * shrink,
        )


def t_squared(freedom: float, alpha: float | np.ndarray) -> np.ndarray:
    return stdtrit(freedom, alpha / 2) ** 2


def is_constant(scores: np.ndarray) -> bool:
    """Return whether several scores are equal, up to the rounding of single precision."""
    return len(scores) > 1 and bool(np.ptp(scores) <= 1e-6 * np.abs(scores).max())


def measure(
    scorer: str,
    labels: np.ndarray,
    predictions: np.ndarray,
    seeds: Sequence[int],
    *,
    evaluation_set: Hashable,
    clusters: np.ndarray | None = None,
    cross_validated: bool = False,
) -> Measurement:
    """Score predictions of [..., seeds, examples]. Rows of one cluster count as one example."""
    scores, influences = SCORERS[scorer].compute(labels, predictions)
    values = influences() * np.sqrt(FOLD_VARIANCE if cross_validated else 1)
    size = values.shape[-1]
    count = float(size)
    if clusters is not None:
        _, indices, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
        values = tally(np.broadcast_to(indices, values.shape), len(sizes), values)
        count = size**2 / (sizes**2).sum()  # a few large clusters are worth few examples
    if values.shape[-1] < 2:
        return Measurement(tuple(seeds), scores)
    counts = SCORERS[scorer].answers in ("classes", "sets")
    counts = counts or (scorer == "mean" and bool(np.isin(predictions, (0, 1)).all()))
    values = values * np.sqrt(count / (count - 1))
    freedom = max((count - 1) * SCORERS[scorer].freedom, 1)
    influence = Influence(values, freedom, 1 / size if counts else 0)
    return Measurement(tuple(seeds), scores, {evaluation_set: influence})


def combine(terms: Sequence[tuple[float, Measurement]]) -> Measurement:
    """Return a weighted sum, paired on the seeds that all terms have. Influences on one evaluation
    set add up, so what two arms share cancels. If a term has no influences, the sum has none."""
    places = [{seed: at for at, seed in enumerate(term.seeds)} for _, term in terms]
    seeds = tuple(seed for seed in places[0] if all(seed in own for own in places))
    scores, influences = [], dict[Hashable, Influence]()
    for (weight, term), own in zip(terms, places, strict=True):
        columns = [own[seed] for seed in seeds]
        scores.append(weight * term.scores[..., columns])
        for key, influence in term.influences.items():
            values, step = weight * influence.values[..., columns, :], abs(weight) * influence.step
            if key in influences:
                values, step = values + influences[key].values, max(step, influences[key].step)
            influences[key] = Influence(values, influence.freedom, step)
    total = np.sum(scores, axis=0)
    total[np.abs(total) < ROUNDING * np.abs(scores).max(axis=0)] = 0
    return Measurement(seeds, total, influences if all(m.influences for _, m in terms) else {})


def difference(arm: Measurement, baseline: Measurement) -> Measurement:
    return combine([(1, arm), (-1, baseline)])


def estimate(measurement: Measurement) -> Estimate:
    """Estimate a mean and its variances, with seeds and examples as crossed random effects. With
    one seed, all but the mean is NaN."""
    seeds, scores = len(measurement.seeds), measurement.scores
    mean = scores.mean(-1) if seeds else np.full(scores.shape[:-1], np.nan)
    if seeds < 2:
        unknown = np.full_like(mean, np.nan)
        return Estimate(mean, seeds, unknown, unknown, unknown, np.inf)
    pairs = seeds * (seeds - 1)
    examples, interaction, unseen = np.zeros_like(mean), np.zeros_like(mean), 0.0
    for influence in measurement.influences.values():
        shared = influence.values.mean(-2, keepdims=True)
        examples = examples + (shared**2).sum((-2, -1))
        interaction = interaction + ((influence.values - shared) ** 2).sum((-2, -1)) / pairs
        # One made-up example each way, as few or no disagreements do not show that there are none.
        unseen += 2 * influence.step**2
    return Estimate(
        mean,
        seeds,
        seed_variance=(centred(scores) ** 2).sum(-1) / pairs,
        interaction_variance=interaction,
        example_variance=np.maximum(examples - interaction, 0) + unseen,
        example_freedom=min((i.freedom for i in measurement.influences.values()), default=np.inf),
    )


def estimate_unpaired(terms: Sequence[tuple[float, Measurement]]) -> Estimate:
    """Estimate a weighted sum of means over different seeds, with seed noise only. It has the
    degrees of freedom of the smallest sample, which is more cautious than Welch's test."""
    parts = [(weight, estimate(Measurement(m.seeds, m.scores))) for weight, m in terms]
    mean = np.sum([weight * part.mean for weight, part in parts], axis=0)
    variance = np.sum([weight**2 * part.seed_variance for weight, part in parts], axis=0)
    if all(is_constant(m.scores) for _, m in terms):
        variance = np.full_like(mean, np.nan)
    none = np.zeros_like(mean)
    return Estimate(mean, min(part.seeds for _, part in parts), variance, none, none, np.inf)


def unseen_failure_rate(seeds: int) -> float:
    """Return the highest rate of failures that this many runs without one do not rule out."""
    return 1 - ALPHA ** (1 / seeds)


def holm(p_values: np.ndarray) -> np.ndarray:
    """Return Holm's adjusted p-values along the last axis. A NaN is no test, and stays NaN."""
    order = p_values.argsort(-1)
    tests = np.isfinite(p_values).sum(-1, keepdims=True)
    scaled = np.take_along_axis(p_values, order, -1) * (tests - np.arange(p_values.shape[-1]))
    adjusted = np.empty_like(p_values)
    np.put_along_axis(adjusted, order, np.minimum(np.maximum.accumulate(scaled, -1), 1), -1)
    return adjusted
