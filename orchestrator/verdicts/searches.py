"""What the search trials show: winners at an edge, the settings that matter, and the budget."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import fdtrc

from orchestrator.spec.arms import value_name
from orchestrator.spec.ranges import Range
from orchestrator.verdicts.cells import SIGNS
from orchestrator.verdicts.luck import chances_to_win, scored_trials
from orchestrator.verdicts.results import StudyResult, TrialResult
from orchestrator.verdicts.statistics import ALPHA

EDGE = 0.05  # this share of a range, at either end, is its edge
FEWEST_FOR_IMPORTANCE = 10
POINTS_OF_A_CURVE = 200

SearchedRange = Mapping[str, Any]


def edges(study: StudyResult) -> dict[str, str]:
    """Map each of the winner's settings that lies at an end of its range to "lower" or "upper"."""
    winner = study.winner or {}
    ends = {key: end_of(winner[key], study.space[key]) for key in study.space if key in winner}
    return {key: end for key, end in ends.items() if end}


def end_of(value: Any, stored: SearchedRange) -> str:
    searched = Range.read(stored)
    kind, values = searched.kind, searched.values
    if not all(is_number(entry) for entry in values):
        return ""
    low, high = min(values), max(values)
    # With two values every winner is at an end, which says nothing.
    if low == high or searched.size < 3:
        return ""
    scale = np.log if searched.is_log else float
    place = (scale(value) - scale(low)) / (scale(high) - scale(low))
    edge = 0 if kind == "choice" else EDGE
    # A range that starts at 0, as for dropout or warmup, cannot be widened there.
    if place <= edge and low != 0:
        return "lower"
    return "upper" if place >= 1 - edge else ""


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def importances(study: StudyResult, mode: str) -> dict[str, float]:
    """Return the share of the variance in the trials' ranks that each setting explains alone.

    The fit is a parabola, or for a choice a mean per value, and is adjusted so that chance gives 0
    on average. Return nothing unless some setting explains more than chance would.
    """
    trials = [trial for trial in study.search if trial.state != "failed"]
    ranks = ranks_of(trials, mode)
    if not study.space or len(trials) < FEWEST_FOR_IMPORTANCE or np.ptp(ranks) == 0:
        return {}
    shares, p_values = {}, [1.0]
    for key, searched in study.space.items():
        if not all(key in trial.params for trial in trials):
            continue
        terms = regressors([trial.params[key] for trial in trials], Range.read(searched))
        weights, _, used, _ = np.linalg.lstsq(terms, ranks)
        if 1 < used < len(trials) - 1:
            unexplained = ((ranks - terms @ weights) ** 2).sum() / (len(trials) - used)
            shares[key] = float(1 - unexplained / ranks.var(ddof=1))
            explained = (ranks.var() * len(trials) - unexplained * (len(trials) - used)) / (
                used - 1
            )
            p_values.append(fdtrc(used - 1, len(trials) - used, explained / (unexplained + 1e-12)))
    return shares if min(p_values) < ALPHA / len(study.space) else {}


def ranks_of(trials: Sequence[TrialResult], mode: str) -> np.ndarray:
    """Rank the trials, so that higher is better. A pruned trial's score is from earlier in
    training, so it is compared only with those pruned at the same update. Diverged trials come
    last."""

    def standing(trial: TrialResult) -> tuple[float, float]:
        if trial.state == "diverged" or trial.objective is None:
            return -1, 0
        reached = len(trial.curve) if trial.state == "pruned" else np.inf
        return reached, SIGNS[mode] * trial.objective

    standings = [standing(trial) for trial in trials]
    _, places, ties = np.unique(standings, axis=0, return_inverse=True, return_counts=True)
    return (np.cumsum(ties) - (ties - 1) / 2)[places]  # trials that tie share their mean rank


def regressors(values: Sequence[Any], searched: Range) -> np.ndarray:
    if searched.kind == "choice":
        names = np.array([value_name(value) for value in values])
        return np.equal.outer(names, np.unique(names)).astype(float)
    places = np.log(values) if searched.is_log else np.array(values, dtype=float)
    return np.vander((places - places.mean()) / (places.std() or 1), 3)


def expected_best(study: StudyResult, mode: str) -> dict[int, float]:
    """Return the expected best val score of 1, 2, ... trials drawn at random from those that ran
    (Dodge et al. 2019). A trial with no score used up budget, and counts as the worst."""
    scores = [trial.objective for trial in scored_trials(study)]
    if not scores:
        return {}
    ordered = np.sort(np.array(scores))[:: SIGNS[mode]]
    ordered = np.concatenate([np.full(len(study.search) - len(scores), ordered[0]), ordered])
    budgets = np.unique(np.geomspace(1, len(ordered), POINTS_OF_A_CURVE).round())
    return {int(draws): float(chances_to_win(len(ordered), draws) @ ordered) for draws in budgets}
