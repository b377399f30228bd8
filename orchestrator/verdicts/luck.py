"""The luck of a search: how much a score would vary if the search were run again."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from orchestrator.verdicts.cells import SIGNS
from orchestrator.verdicts.results import Results, StudyResult, TrialResult

RIVAL_SPREADS = 3  # how far behind the winner, in seed deviations, a trial could still have won
# If settings differ as much as their scores are noisy, a score leaves this share of that variance.
NOISE_SHARE = 0.5
FEWEST_FOR_GAIN = 4


class Luck(NamedTuple):
    variance: float
    least: float  # the part that no longer search would remove
    gain: float  # how far tuning has moved the score: from the median trial to the best


def study_luck(results: Results, study: StudyResult, metric: str, score: float) -> Luck:
    """Return the variance of the winner's val score, if the trials were drawn again from those
    that ran (Dodge et al. 2019). It is infinite for one trial out of many possible ones.

    Trials that tie do not make it 0. Each ran once, so the search cannot tell apart settings that
    are closer than the noise of a val score, which the winner's replicates measure.
    """
    ranked = candidates(study, SIGNS[results.mode])
    if not ranked or (len(ranked) == 1 and study.exhaustive):
        return Luck(0.0 if study.exhaustive else math.inf, 0.0, math.inf)
    trials = [*ranked, *scored(study.replicates)]
    if all(f"val/{metric}" in trial.metrics for trial in trials):
        values = np.array([trial.metrics[f"val/{metric}"] for trial in trials])
    else:  # the metric is taken to vary by the same share as the objective does
        best = objective(ranked[-1])
        values = np.array([objective(trial) for trial in trials]) * abs(score / best if best else 1)
    values, again = values[: len(ranked)], values[len(ranked) :]
    least = NOISE_SHARE * float(np.var(again, ddof=1)) if len(again) > 1 else 0.0
    draws = float(len(ranked))
    if results.sampler == "tpe" and draws >= 4:
        # Its first trials are spread over each range, so a short search misses the good region far
        # less often than free draws would. This allowance for that was chosen by simulation.
        draws = max(draws, math.sqrt(12 * draws))
    chances = chances_to_win(len(ranked), draws)
    redrawn = float(chances @ (values - chances @ values) ** 2) if len(ranked) > 1 else math.inf
    gain = np.ptp(values[(len(values) - 1) // 2 :]) if len(values) >= FEWEST_FOR_GAIN else math.inf
    return Luck(max(redrawn, least), least, float(gain))


def chances_to_win(trials: int, draws: float) -> np.ndarray:
    """Return, for each trial from the worst to the best, its chance to be the best of `draws`."""
    return np.diff(np.linspace(0, 1, trials + 1) ** draws)


def candidates(study: StudyResult, sign: int) -> list[TrialResult]:
    """Return the trials that another search might end with, from the worst to the best."""
    ranked = sorted(scored_trials(study), key=lambda trial: sign * objective(trial))
    if not study.exhaustive or not ranked:
        return ranked
    # Every search of a whole grid tries the same points, and only noise can change its winner.
    again = [t.objective for t in study.replicates if t.objective is not None]
    reach = RIVAL_SPREADS * np.std(again, ddof=1) if len(again) > 1 else math.inf
    return [t for t in ranked if abs(objective(t) - objective(ranked[-1])) <= reach]


def scored_trials(study: StudyResult) -> list[TrialResult]:
    return scored(study.search)


def scored(trials: Sequence[TrialResult]) -> list[TrialResult]:
    finished = [trial for trial in trials if trial.state in ("complete", "pruned")]
    return [trial for trial in finished if trial.objective is not None]


def objective(trial: TrialResult) -> float:
    return trial.objective or 0.0
