"""From an arm's runs to its row: the settings that are chosen, and one replicate for each seed."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from orchestrator.compare.request import Metric, Request
from orchestrator.compare.runs import Run
from orchestrator.compare.sources import SOURCE, short_name
from orchestrator.spec.arms import value_name
from orchestrator.verdicts.cells import SIGNS
from orchestrator.verdicts.results import StudyResult, TrialResult
from orchestrator.wording import counted, listed, quoted
from trainables.errors import InputError

SWEEP_SETTINGS = (SOURCE, "group", "arm")  # what tells the arms of sweeps apart
_ON_VAL = re.compile(r"(?i)(?<![a-z])(val|valid|validation|dev|eval)(?![a-z])")


@dataclass
class ChosenArm:
    studies: list[StudyResult] = field(default_factory=list)
    tried: int = 1  # settings
    chosen: dict[str, Any] = field(default_factory=dict)  # by --select
    cautions: dict[str, list[str]] = field(default_factory=dict)  # facts, by flag


def grouped(runs: Iterable[Run], key: Callable[[Run], Hashable]) -> dict[Any, list[Run]]:
    found = defaultdict(list)
    for run in runs:
        found[key(run)].append(run)
    return found


def choose(label: str, runs: Sequence[Run], settings: Sequence[str], request: Request) -> ChosenArm:
    def setting_of(run: Run) -> tuple[tuple[str, Any], ...]:
        columns = SWEEP_SETTINGS if run.of_sweep else settings
        return tuple((column, run.others.get(column, "")) for column in columns)

    arm, candidates = ChosenArm(), grouped(runs, setting_of)
    scored = {key: own for key, own in candidates.items() if _complete(own)}
    winner = next(iter(scored or candidates))
    if len(scored) > 1:
        values = {short_name(c): {dict(k).get(c): None for k in scored} for c in dict(winner)}
        differing = {name: seen for name, seen in values.items() if len(seen) > 1}
        if not request.select:
            shown = [
                f"{name} ({listed([quoted(str(value)) for value in seen], most=3)})"
                for name, seen in differing.items()
            ]
            raise InputError(
                f"the runs of {quoted(label)} differ in {listed(shown)}, so they are not "
                "replicates of one another. Pass --select with a validation column to choose "
                "among them, or add to --arm, --across or --where. If these are no settings, "
                "name those that are with --setting."
            )
        winner = _best(label, scored, request.select)
        arm.chosen = {short_name(c): value for c, value in winner if short_name(c) in differing}
    kept = candidates.pop(winner)
    rest = [_with_settings(run, key) for key, own in candidates.items() for run in own]
    for part, own in grouped(kept, lambda run: run.part).items():
        arm.studies.append(_study(f"{label}/{part}", part, own, arm))
    arm.studies[0] = replace(arm.studies[0], superseded=rest)
    searches = Counter((r.part, r.trial.round) for r in kept if r.trial.phase == "search")
    arm.tried = len(candidates) + max(searches.values(), default=1)
    arm.cautions["chosen-on-score"] = _chosen_on(request, len(scored) > 1)
    return arm


def _complete(runs: Iterable[Run]) -> list[TrialResult]:
    return [r.trial for r in runs if r.trial.state == "complete" and r.trial.phase == "replicate"]


def _best(label: str, candidates: dict[Any, list[Run]], select: Metric) -> Any:
    """By the mean over seeds. A setting that ran once is a candidate only if all did."""
    on_val = {
        key: {t.seed: t.objective for t in _complete(runs) if t.objective is not None}
        for key, runs in candidates.items()
    }
    least = min(max(map(len, on_val.values())), 2)
    if not least:
        raise InputError(f"no run of {quoted(label)} has {quoted(select.column)} to select by.")
    sign = SIGNS[select.mode or ""]
    repeated = sorted((key for key in on_val if len(on_val[key]) >= least), key=repr)
    return max(repeated, key=lambda key: sign * fmean(on_val[key].values()))


def _with_settings(run: Run, settings: Iterable[tuple[str, Any]]) -> TrialResult:
    return replace(run.trial, params={short_name(column): value for column, value in settings})


def _study(id_: str, part: str, runs: Sequence[Run], arm: ChosenArm) -> StudyResult:
    replicates: list[TrialResult] = []
    by_seed = grouped((r for r in runs if r.trial.phase == "replicate"), lambda r: r.trial.seed)
    for seed, own in by_seed.items():
        # A lost run that was made good under the same seed leaves no gap.
        repeats = _complete(own) or [own[0].trial]
        if len(repeats) > 1:
            what = f"seed {seed}" if own[0].has_seed and seed >= 0 else "a run"
            places = listed([trial.id for trial in repeats], most=3)
            arm.cautions.setdefault("duplicate-runs", []).append(f"{what} ({places})")
        params = {**repeats[0].params, **arm.chosen}
        replicates.append(replace(_averaged(repeats), number=len(replicates), params=params))
    # A search for each seed puts its luck into their spread. One for all of them does not.
    search = [run.trial for run in runs if run.trial.phase == "search"]
    has_luck = any(t.objective is not None for t in search) and not any(t.round for t in search)
    return StudyResult(id_, part, {}, len(search) * has_luck, arm.chosen, search, replicates)


def _averaged(repeats: Sequence[TrialResult]) -> TrialResult:
    keys = dict.fromkeys(key for trial in repeats for key in trial.metrics)
    means = {k: fmean(t.metrics[k] for t in repeats if k in t.metrics) for k in keys}
    return replace(repeats[0], metrics=means)


def _chosen_on(request: Request, selected: bool) -> list[str]:
    chooser = request.select.name if request.select and selected else None
    return [m.name for m in request.metrics if m.name == chooser or _ON_VAL.search(m.name)]


def unequal_tuning(arm: ChosenArm, baseline: ChosenArm) -> list[str]:
    if arm.tried == baseline.tried:
        return []
    return [f"{counted(arm.tried, 'setting')} against the baseline's {baseline.tried}"]


def settings_text(arm: ChosenArm) -> str:
    return ", ".join(f"{key}={value_name(value)}" for key, value in arm.chosen.items())
