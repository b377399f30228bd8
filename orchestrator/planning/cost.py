"""The time and disk that a sweep's missing trials will take on this machine."""

import heapq
import itertools
import operator
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any, cast

import psutil

from orchestrator.ledger import database
from orchestrator.planning.cache_size import size_limit
from orchestrator.planning.changes import continue_stored
from orchestrator.planning.gpu_meter import smallest_gpu_bytes
from orchestrator.planning.placement import Node, Share, choose_share, slots
from orchestrator.planning.progress import continued
from orchestrator.planning.resolution import Sweep
from orchestrator.search import widening
from orchestrator.search.study_state import StudyState, study_states
from orchestrator.search.time_budget import OVERHEAD_SECONDS
from orchestrator.verdicts.appeals import LONGEST
from trainables.contract import RUNGS, CostEstimate
from trainables.trial import Trial

FIXED_SECONDS = 16.0  # starting Ray and its workers, and writing the report


@dataclass(frozen=True)
class SweepCost:
    share: Share
    slots: int
    seconds: tuple[float, float]  # with the most pruning that is likely, and with the most trials
    cache_bytes: int
    folder_bytes: int
    shared: Sequence[str]
    data: Sequence[dict[str, Any]]


def stored_state(sweep: Sweep, accept_changes: bool) -> tuple[Sweep, list[StudyState]]:
    trials = []
    if (sweep.folder / database.FILE).exists():
        with database.Ledger(sweep.folder) as ledger:
            sweep, trials = continue_stored(sweep, ledger, accept_changes).sweep, ledger.trials()
            sweep = replace(sweep, layout=continued(sweep.layout, sweep.loaded.spec, ledger))
    return sweep, list(study_states(sweep.layout, trials).values())


def missing_trials(
    sweep: Sweep, studies: Sequence[StudyState]
) -> tuple[list[tuple[int, int]], list[tuple[int, int]]]:
    """Return the least and the most trials that are left, as each study's search trials and
    replicates. In the most, every range widens, every arm appeals, and all seeds are needed."""
    layout, least, most = sweep.layout, list[tuple[int, int]](), list[tuple[int, int]]()
    for state in studies:
        study, search = state.study, state.missing_search_trials()
        replicates = state.planned() - len(state.finished()) - search
        least.append((search, replicates))
        if layout.is_concluded:
            most.append(least[-1])
            continue
        longest = min(study.appeal * (LONGEST if layout.margin else 1), state.size) + study.void
        appeal = int(max(longest - state.effort.trials, 0))
        search += widening.MOST_TRIALS * len(study.limits) if state.is_searching else 0
        # An appeal may replace the winner twice, and while settling twice more.
        winners = 0 if not appeal else 4 if layout.margin else 2
        replicates += layout.most_seeds - state.effort.seeds + winners * layout.most_seeds
        most.append((search + appeal, replicates))
    return least, most


def _timed_from_trials(studies: Sequence[StudyState], tried: float | None) -> CostEstimate | None:
    """Return the times of the trials that have finished, or else of the one that was tried."""
    own = [[t.seconds for t in each.trials if t.state == "complete"] for each in studies]
    if not (known := [*itertools.chain(*own)] or ([] if tried is None else [tried])):
        return None
    seconds = [fmean(each or known) for each in own]
    return CostEstimate(
        trial_seconds=seconds,
        replicate_seconds=seconds,
        shared_seconds=0,
        shared_bytes=0,
        weights_bytes=[],
        checkpoint_bytes=[0],
        shared=[],
        data=[],
    )


def estimate(
    sweep: Sweep,
    studies: Sequence[StudyState],
    cores: int,
    memory: float | None,
    tried_seconds: float | None = None,
) -> SweepCost | None:
    """Return None if the trainable has no plan hook, and no trial of it has been timed."""
    spec, trainable = sweep.loaded.spec, sweep.loaded.trainable
    timed = None if trainable.hook("plan") else _timed_from_trials(studies, tried_seconds)
    if not timed and not trainable.hook("plan"):
        return None
    least, most = missing_trials(sweep, studies)
    missing = [search + replicates for search, replicates in least]
    gpus, memory = _gpus(), memory or psutil.virtual_memory().available * 0.7
    machine = [Node(cores, gpus, memory, smallest_gpu_bytes())]
    share = choose_share(spec, machine, sweep.needs(bool(gpus)), sum(missing))
    at_once = max(1, min(slots(share, machine), spec.max_concurrent or sum(missing)))
    if not timed:
        with tempfile.TemporaryDirectory() as scratch:
            trial = Trial(Path(scratch), "search", spec.objective.metric, cpus=share.threads)
            configs = [sweep.probes[each.study.id][0] for each in studies]
            timed = cast(CostEstimate, trainable.ask("plan", configs, trial))

    def seconds(counts: Sequence[tuple[int, int]], pruning: bool) -> float:
        durations = []
        for index, (search, replicates) in enumerate(counts):
            fraction = _pruned_fraction(search) if pruning else 1.0
            durations += [timed["trial_seconds"][index] * fraction] * search
            durations += [timed["replicate_seconds"][index]] * replicates
        busy = _makespan([each + OVERHEAD_SECONDS for each in durations], at_once)
        return FIXED_SECONDS + timed["shared_seconds"] / at_once + busy if durations else 0.0

    # At most: trials that share a stage add it only once.
    added = sum(map(operator.mul, timed.get("stage_bytes", []), missing))
    return SweepCost(
        share,
        at_once,
        (seconds(least, spec.pruner == "asha"), seconds(most, pruning=False)),
        timed["shared_bytes"] + int(min(added, size_limit())),
        sum(timed["weights_bytes"]) + at_once * max(timed["checkpoint_bytes"]),
        timed["shared"],
        timed["data"],
    )


def _pruned_fraction(trials: int) -> float:
    """Return the share of the work that is left if each rung stops half of those that reach it.
    The first two at a rung always pass."""
    alive, work, start = float(trials), 0.0, 0.0
    for rung in (*RUNGS, 1.0):
        work += alive * (rung - start)
        alive, start = min(alive, 1 + alive / 2), rung
    return work / trials if trials else 1.0


def _makespan(durations: Sequence[float], workers: int) -> float:
    ends = [0.0] * workers
    for duration in durations:
        heapq.heapreplace(ends, ends[0] + duration)
    return max(ends)


def _gpus() -> int:
    import torch

    return torch.cuda.device_count()
