"""Optuna proposes a study's next settings. Its state is rebuilt from the ledger's trials."""

import itertools
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import optuna
from optuna import distributions, samplers
from optuna.study import StudyDirection
from optuna.trial import TrialState, create_trial

from orchestrator.ledger.records import TrialRecord
from orchestrator.search.seeds import derive_seed
from orchestrator.spec.model import Spec
from orchestrator.spec.ranges import Range, Ranges, space_size
from trainables.keys import Config

MIN_RANDOM_TRIALS = 4  # TPE's default of 10 would be nearly all of a usual budget
# Each proposal refits TPE, so it sees only so much of a long search. It imitates the best tenth
# of what it sees, and at most 25 trials: with a smaller sample it would search less well.
BEST_TRIALS, SAMPLED_TRIALS, THINNING_INTERVAL = 25, 250, 50
MAX_TPE_REJECTIONS = 20  # after so many invalid proposals, a trial draws at random


class Sampler:
    """A proposal depends on the trial's number and on the finished trials, and on nothing else.
    So a resumed sweep proposes what an uninterrupted one would have."""

    def __init__(self, spec: Spec, ranges: Ranges) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.spec, self.ranges = spec, ranges
        self.distributions = {key: _distribution(searched) for key, searched in ranges.items()}
        self.startup = max(MIN_RANDOM_TRIALS, len(ranges) + 1)
        self.grid: list[Config] = []
        self._new_study([])

    def _new_study(self, older: Sequence[TrialRecord]) -> None:
        """Of the `older` trials, it will be told only the best and an even sample."""
        is_max = self.spec.objective.mode == "max"
        direction = StudyDirection.MAXIMIZE if is_max else StudyDirection.MINIMIZE
        self.study = optuna.create_study(direction=direction, sampler=samplers.RandomSampler())
        complete = [trial for trial in older if trial.state == "complete"]
        best = sorted(complete, key=lambda trial: trial.objective or 0.0, reverse=is_max)
        sample = np.linspace(0, len(older) - 1, min(len(older), SAMPLED_TRIALS), dtype=int)
        kept = [*best[:BEST_TRIALS], *(older[index] for index in sample)]
        self.settled = {trial.id for trial in older} - {trial.id for trial in kept}
        self.thinned = len(older)

    def propose(
        self, number: int, trials: Sequence[TrialRecord], rejections: int = 0
    ) -> Config | None:
        """None once every point has been tried. `rejections` counts this trial's invalid points."""
        size, tried = space_size(self.ranges), set()
        if size < math.inf:
            tried = {
                json.dumps(p) for trial in trials for p in [trial.params, *trial.rejected] if p
            }
            if len(tried) >= size:
                return None
        points: Iterable[Config]
        if self.spec.sampler == "grid":
            turns = itertools.chain(range(number, int(size)), range(number))
            points = map(self._grid_point, turns)
        else:
            points = (self._random_point(number, draw) for draw in itertools.count(rejections))
        informed = sum(trial.finished for trial in trials) >= self.startup
        if self.spec.sampler == "tpe" and informed and rejections < MAX_TPE_REJECTIONS:
            points = itertools.chain([self._tpe_point(number, trials, rejections)], points)
        proposals = map(self._values, points)
        return next(params for params in proposals if json.dumps(params) not in tried)

    def _random_point(self, number: int, attempt: int) -> Config:
        """Each key has its own stream, so arms with different keys agree on those they share."""
        blank = create_trial(state=TrialState.RUNNING)
        return {
            key: samplers.RandomSampler(
                derive_seed(self.spec.seed, "sampler", number, key, attempt)
            ).sample_independent(self.study, blank, key, self._stratum(key, number, attempt))
            for key in self.ranges
        }

    def _stratum(self, key: str, number: int, attempt: int) -> distributions.BaseDistribution:
        """TPE's first trials each take a slice of their own of every real, stepped or log range.
        Drawn freely, so few would often all miss the good region. The slices do not depend on
        the other keys."""
        whole, searched = self.distributions[key], self.ranges[key]
        sliced = searched.size == math.inf or searched.step or searched.log
        if self.spec.sampler != "tpe" or attempt or not sliced:
            return whole
        assert isinstance(whole, distributions.FloatDistribution | distributions.IntDistribution)
        lap, turn = divmod(number, MIN_RANDOM_TRIALS)
        order = np.random.RandomState(derive_seed(self.spec.seed, "strata", key, lap))
        index = order.permutation(MIN_RANDOM_TRIALS)[turn]
        edges = (np.geomspace if whole.log else np.linspace)(
            whole.low, whole.high, MIN_RANDOM_TRIALS + 1
        )
        if isinstance(whole, distributions.IntDistribution):
            low, high = (round(edge) for edge in edges[index : index + 2])
            return distributions.IntDistribution(low, high, log=whole.log)
        return distributions.FloatDistribution(edges[index], edges[index + 1], log=whole.log)

    def _grid_point(self, number: int) -> Config:
        if not self.grid:
            axes = {key: _axis(searched) for key, searched in self.ranges.items()}
            seed = derive_seed(self.spec.seed, "sampler")
            self.study.sampler = samplers.GridSampler(axes, seed=seed)
        while len(self.grid) <= number:
            self.grid.append(self.study.ask(self.distributions).params)
        return self.grid[number]

    def _tpe_point(self, number: int, trials: Sequence[TrialRecord], rejections: int) -> Config:
        finished = sorted((t for t in trials if t.finished), key=lambda trial: trial.number)
        if (older := len(finished) - len(finished) % THINNING_INTERVAL) != self.thinned:
            self._new_study(finished[:older])
        for trial in finished:
            if trial.id not in self.settled:
                self.settled.add(trial.id)
                self.study.add_trials(self._frozen(trial))
        seed = derive_seed(self.spec.seed, "sampler", number) + rejections
        self.study.sampler = samplers.TPESampler(n_startup_trials=0, seed=seed, constant_liar=False)
        asked = self.study.ask(self.distributions)
        self.study.tell(asked, state=TrialState.FAIL)  # TPE ignores it; the real one is added later
        return asked.params

    def _frozen(self, trial: TrialRecord) -> Iterator[optuna.trial.FrozenTrial]:
        # TPE ranks pruned trials by how far they got, and last those with no value: the broken.
        # It hears of one invalid point per trial, enough to steer away from a region of them.
        for params in trial.rejected[:1]:
            yield create_trial(state=TrialState.PRUNED, **self._placed(params))
        if trial.state == "complete":
            yield create_trial(value=trial.objective, **self._placed(trial.params))
        elif trial.params:
            reached = dict(enumerate(trial.rungs.values())) if trial.state == "pruned" else {}
            placed = self._placed(trial.params)
            yield create_trial(state=TrialState.PRUNED, intermediate_values=reached, **placed)

    def _placed(self, params: Config) -> dict[str, Any]:
        point = {
            key: searched.index(params[key]) if _goes_by_index(searched) else params[key]
            for key, searched in self.ranges.items()
        }
        return {"params": point, "distributions": self.distributions}

    def _values(self, point: Config) -> Config:
        return {
            key: searched.value(point[key]) if _goes_by_index(searched) else point[key]
            for key, searched in self.ranges.items()
        }


def _goes_by_index(searched: Range) -> bool:
    """A choice may be a list or a mapping, and Optuna's own steps give 0.30000000000000004."""
    return searched.kind == "choice" or bool(searched.step)


def _distribution(searched: Range) -> distributions.BaseDistribution:
    if searched.kind == "choice":
        return distributions.CategoricalDistribution(_axis(searched))
    if searched.step:
        return distributions.IntDistribution(0, int(searched.size) - 1)
    low, high = searched.values
    if searched.kind == "int":
        return distributions.IntDistribution(low, high, log=searched.log)
    return distributions.FloatDistribution(low, high, log=searched.is_log)


def _axis(searched: Range) -> list[int]:
    first = 0 if _goes_by_index(searched) else searched.values[0]
    return list(range(first, first + int(searched.size)))
