"""Optuna proposes a study's next settings. Its state is rebuilt from the ledger's trials."""

import itertools
import json
import math
import random
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import optuna
from optuna import distributions, samplers
from optuna.study import StudyDirection
from optuna.trial import TrialState, create_trial

from orchestrator.ledger.records import TrialRecord
from orchestrator.search.seeds import derive_seed
from orchestrator.search.widening import Stretch
from orchestrator.spec.model import Spec
from orchestrator.spec.ranges import Range, Ranges, existing, prerequisites, space_size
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
        """Start an Optuna study that hears only the best and an even sample of the older trials."""
        is_max = self.spec.objective.mode == "max"
        direction = StudyDirection.MAXIMIZE if is_max else StudyDirection.MINIMIZE
        self.study = optuna.create_study(direction=direction, sampler=samplers.RandomSampler())
        complete = [trial for trial in older if trial.state == "complete"]
        best = sorted(complete, key=lambda trial: trial.objective or 0.0, reverse=is_max)
        sample = np.linspace(0, len(older) - 1, min(len(older), SAMPLED_TRIALS), dtype=int)
        kept = [*best[:BEST_TRIALS], *(older[index] for index in sample)]
        self.told = {trial.id for trial in older} - {trial.id for trial in kept}
        self.thinned = len(older)

    def propose(
        self, number: int, trials: Sequence[TrialRecord], rejections: int = 0
    ) -> Config | None:
        """Return a trial's settings, or None once every point has been tried. `rejections` counts
        this trial's invalid points."""
        size, tried = space_size(self.ranges), set()
        if size < math.inf or any(searched.when for searched in self.ranges.values()):
            points_tried = (p for trial in trials for p in [trial.params, *trial.rejected] if p)
            tried = {json.dumps(point, sort_keys=True) for point in points_tried}
            if len(tried) >= size:
                return None
        points: Iterable[Config]
        if self.spec.sampler == "grid":
            whole = int(math.prod(searched.size for searched in self.ranges.values()))
            turns = itertools.chain(range(number, whole), range(number))
            points = map(self._grid_point, turns)
        else:
            points = (self._random_point(number, draw) for draw in itertools.count(rejections))
        informed = sum(trial.finished for trial in trials) >= self.startup
        if self.spec.sampler == "tpe" and informed and rejections < MAX_TPE_REJECTIONS:
            points = itertools.chain([self._tpe_point(number, trials, rejections)], points)
        starts = {key: value for key, each in self.ranges.items() for value in each.start}
        given = starts if not number and not rejections else {}
        proposals = (existing(self.ranges, self._values(point) | given) for point in points)
        return next(p for p in proposals if json.dumps(p, sort_keys=True) not in tried)

    def propose_in(self, stretch: Stretch, winner: Config, number: int, rejections: int) -> Config:
        """Return the winner's settings, with one key moved into a stretch of its widened range."""
        place = random.Random(derive_seed(self.spec.seed, "widen", number) + rejections).random()
        point = self._values(self._random_point(number, rejections)) | winner
        if stretch.key not in winner:
            point |= prerequisites(self.ranges, stretch.key)
        return existing(self.ranges, point | {stretch.key: stretch.at(place)})

    def _random_point(self, number: int, attempt: int) -> Config:
        """Draw a point. Each key has its own stream, so arms agree on the keys that they share."""
        blank = create_trial(state=TrialState.RUNNING)
        return {
            key: samplers.RandomSampler(
                derive_seed(self.spec.seed, "sampler", number, key, attempt)
            ).sample_independent(self.study, blank, key, self._stratum(key, number, attempt))
            for key in self.ranges
        }

    def _stratum(self, key: str, number: int, attempt: int) -> distributions.BaseDistribution:
        """Return the slice of a range that a random trial of TPE draws from.

        Its first trials each take another slice. Drawn freely, so few would often all miss the good
        region. The slices do not depend on the other keys.
        """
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
        finished = sorted((t for t in trials if t.finished), key=lambda t: (t.number, t.winner))
        if (older := len(finished) - len(finished) % THINNING_INTERVAL) != self.thinned:
            self._new_study(finished[:older])
        for trial in finished:
            if trial.id not in self.told:
                self.told.add(trial.id)
                if all(self.ranges[key].holds(value) for key, value in trial.params.items()):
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
        own = {key: searched for key, searched in self.ranges.items() if key in params}
        point = {k: r.index(params[k]) if _goes_by_index(r) else params[k] for k, r in own.items()}
        return {"params": point, "distributions": {key: self.distributions[key] for key in own}}

    def _values(self, point: Config) -> Config:
        return {
            key: searched.value(point[key]) if _goes_by_index(searched) else point[key]
            for key, searched in self.ranges.items()
        }


def _goes_by_index(searched: Range) -> bool:
    """Return whether Optuna draws an index in place of a value. A choice may be a list or a
    mapping, and Optuna's own steps give 0.30000000000000004."""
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
