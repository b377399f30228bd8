"""Turn an arm's runs into its row: choose its settings, and keep one replicate for each seed."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from orchestrator.compare.replicates import ReplicateRule, differences
from orchestrator.compare.request import Metric, Request
from orchestrator.compare.runs import Run, grouped
from orchestrator.compare.sources import SOURCE, short_name
from orchestrator.verdicts.cells import SIGNS
from orchestrator.verdicts.results import StudyResult, TrialResult
from orchestrator.wording import listed, quoted
from trainables.digests import digest
from trainables.errors import InputError

SWEEP_SETTINGS = (SOURCE, "group", "arm")  # what tells the arms of sweeps apart
Setting = tuple[tuple[str, Any], ...]  # pairs of a column and its value


@dataclass
class Arm:
    label: str
    runs: list[Run]  # those that are scored, and a sweep's search trials
    unscored: list[TrialResult] = field(default_factory=list)
    settings_tried: int = 1
    chosen: dict[str, Any] = field(default_factory=dict)  # the settings that --select chose
    spent: set[int] = field(default_factory=set)  # the seeds that it chose them on
    luck: dict[str, float] = field(default_factory=dict)  # the variance that this adds, by metric

    @property
    def seeds(self) -> set[int]:
        return {trial.seed for trial in _complete(self.runs)}

    @property
    def tried(self) -> int:
        """The number of settings that were tried, here or in a sweep's search."""
        searches = Counter((r.part, r.trial.round) for r in self.runs if r.trial.phase == "search")
        return self.settings_tried - 1 + max(searches.values(), default=1)

    def set_aside(self, seeds: Collection[int]) -> None:
        """Stop scoring these seeds. A lost run stays, since it counts against its arm."""
        aside = {t.id for t in _complete(self.runs) if t.seed in seeds}
        self.unscored += [
            replace(r.trial, params=self.chosen) for r in self.runs if r.place in aside
        ]
        self.runs = [run for run in self.runs if run.place not in aside]

    def studies(self) -> list[StudyResult]:
        parts = grouped(self.runs, lambda run: run.part)
        first, *rest = (self._study(part, runs) for part, runs in parts.items())
        return [replace(first, superseded=self.unscored), *rest]

    def duplicates(self) -> list[str]:
        """Describe each set of runs that is averaged into one replicate."""
        facts = []
        for own in grouped(self.runs, lambda run: (run.part, run.trial.seed)).values():
            if len(repeats := _complete(own)) > 1:
                what = f"seed {own[0].seed}" if own[0].seed else "a run"
                facts.append(f"{what} ({listed([trial.id for trial in repeats], most=3)})")
        return facts

    def _study(self, part: str, runs: Sequence[Run]) -> StudyResult:
        replicates: list[TrialResult] = []
        scored = (run for run in runs if run.trial.phase == "replicate")
        for own in grouped(scored, lambda run: run.trial.seed).values():
            # A lost run that was made good under the same seed leaves no gap.
            repeats = _complete(own) or [own[0].trial]
            metrics = _means(repeats) if repeats[1:] else repeats[0].metrics
            params = {**repeats[0].params, **self.chosen}
            replicates.append(
                replace(repeats[0], number=len(replicates), params=params, metrics=metrics)
            )
        # A search for each seed puts its luck into their spread. One for all of them does not.
        search = [run.trial for run in runs if run.trial.phase == "search"]
        has_luck = any(t.objective is not None for t in search) and not any(t.round for t in search)
        budget = len(search) if has_luck else 0
        return StudyResult(
            f"{self.label}/{part}", part, {}, budget, self.chosen, search, replicates
        )


def read_arm(label: str, runs: Sequence[Run], settings: Sequence[str], rule: ReplicateRule) -> Arm:
    """Return the arm that these runs make. If they have several settings, one is chosen."""

    def setting_of(run: Run) -> Setting:
        columns = SWEEP_SETTINGS if run.of_sweep else settings
        return tuple((column, run.others.get(column, "")) for column in columns)

    request, tried = rule.request, grouped(runs, setting_of)
    scored = {setting: own for setting, own in tried.items() if _complete(own)}
    columns = dict.fromkeys(column for setting in scored for column, _ in setting)
    varied = [c for c in columns if len({dict(setting).get(c) for setting in scored}) > 1]
    if len(scored) > 1 and not request.select:
        raise InputError(
            f"the runs of {quoted(label)} differ in {differences(varied, runs)}, so they are not "
            "replicates of one another. Pass --select with a validation column to choose among "
            "them, or add to --arm, --across or --where."
        )
    for own in scored.values():
        rule.check(label, own)
    winner = next(iter(scored or tried))
    arm = Arm(label, tried[winner], settings_tried=len(tried))
    if request.select and len(scored) > 1:
        winner, arm.spent, arm.luck = _select(label, tried, request.select, request)
        arm.runs = tried[winner]
        arm.chosen = {short_name(column): value for column, value in winner if column in varied}
        # If every seed is spent, one is scored all the same. A single seed gets no verdict.
        arm.set_aside(arm.spent if arm.seeds - arm.spent else arm.spent - {max(arm.seeds)})
    arm.unscored += [
        replace(run.trial, params={short_name(column): value for column, value in setting})
        for setting, own in tried.items()
        if setting != winner
        for run in own
    ]
    return arm


def keep_pairs(arms: Collection[Arm]) -> None:
    """Set aside the seeds that one arm chose on in the other arms too, if that pairs them."""
    for tuned in [arm for arm in arms if arm.spent]:
        for arm in arms:
            if arm.seeds - tuned.spent == tuned.seeds:
                arm.set_aside(tuned.spent)


def _select(
    label: str, tried: Mapping[Setting, list[Run]], select: Metric, request: Request
) -> tuple[Setting, set[int], dict[str, float]]:
    """Return the best setting on val, the seeds that chose it, and the luck of that choice.

    A run that is lucky on val is mostly lucky on test too. So the first seeds of each setting,
    fewer than half, make the choice, and only the others are scored.
    """
    on_val = {
        setting: [trial for trial in _complete(tried[setting]) if trial.objective is not None]
        for setting in sorted(tried, key=repr)
    }
    counts = {setting: len({trial.seed for trial in own}) for setting, own in on_val.items()}
    if not any(counts.values()):
        raise InputError(f"no run of {quoted(label)} has {quoted(select.column)} to select by.")
    # A setting that ran once is a candidate only if all did.
    fewest = min(max(counts.values()), 2)
    candidates = {setting: own for setting, own in on_val.items() if counts[setting] >= fewest}
    spent: set[int] = set()
    for setting in candidates if len(candidates) > 1 else ():
        seeds = _seeds_in_order(tried[setting])
        spent.update(seeds[: max((len(seeds) - 1) // 2, 1)])

    def best(seeds: Collection[int] | None) -> Setting:
        def on_seeds(setting: Setting) -> float:
            own = [t for t in candidates[setting] if seeds is None or t.seed in seeds]
            gains = [SIGNS[select.mode or ""] * (trial.objective or 0.0) for trial in own]
            return fmean(gains) if gains else -math.inf

        return max(candidates, key=on_seeds)

    winner = best(spent)
    # Whoever gave the winner many more seeds than another setting chose it on that setting's seeds.
    winners_seeds = len(_seeds_in_order(tried[winner]))
    for seeds in map(_seeds_in_order, tried.values()):
        spent.update(seeds if 3 * len(seeds) < 2 * winners_seeds else ())
    own, rival = (
        _means([trial for trial in candidates[setting] if trial.seed not in spent])
        for setting in (winner, best(None))
    )
    return winner, spent, _luck(own, rival, request.metrics)


def _luck(
    own: Mapping[str, float], rival: Mapping[str, float], metrics: Iterable[Metric]
) -> dict[str, float]:
    """Return the square of what the arm loses, in each metric, by choosing on few seeds.

    `rival` has the scores of the setting that all seeds would have chosen. This only widens the
    test, so that an arm does not lose for a near miss of its best setting.
    """
    return {
        metric.name: max(SIGNS[metric.mode or ""] * (rival[key] - own[key]), 0.0) ** 2
        for metric in metrics
        if (key := f"heldout/{metric.name}") in own and key in rival
    }


def _seeds_in_order(runs: Iterable[Run]) -> list[int]:
    """Return the replicates' seeds from the lowest, whatever the order of the rows.

    Runs without a seed are shuffled by a hash, since a file may be sorted by their scores.
    """
    places = {
        run.trial.seed: ("" if run.seed else digest(repr(run.trial.metrics)), run.trial.seed)
        for run in runs
        if run.trial.phase == "replicate"
    }
    return sorted(places, key=places.__getitem__)


def _complete(runs: Iterable[Run]) -> list[TrialResult]:
    return [r.trial for r in runs if r.trial.state == "complete" and r.trial.phase == "replicate"]


def _means(trials: Sequence[TrialResult]) -> dict[str, float]:
    keys = dict.fromkeys(key for trial in trials for key in trial.metrics)
    return {key: fmean(t.metrics[key] for t in trials if key in t.metrics) for key in keys}
