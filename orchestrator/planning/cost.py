"""The time and disk that a sweep's missing trials will take on this machine."""

import heapq
import operator
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import psutil

from orchestrator.ledger import database
from orchestrator.planning.cache_size import size_limit
from orchestrator.planning.changes import continue_stored
from orchestrator.planning.gpu_meter import smallest_gpu_bytes
from orchestrator.planning.placement import Node, Share, choose_share, slots
from orchestrator.planning.resolution import Sweep
from orchestrator.search import widening
from orchestrator.search.looks import with_looks
from orchestrator.search.study_state import StudyState, study_states
from trainables.contract import RUNGS, CostEstimate
from trainables.trial import Trial

# Starting Ray and its workers, and writing the report; then the driver's part in each trial.
FIXED_SECONDS = 16.0
SECONDS_PER_TRIAL = 0.15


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
            sweep = replace(sweep, layout=with_looks(sweep.layout, ledger))
    return sweep, list(study_states(sweep.layout, trials).values())


def missing_trials(
    sweep: Sweep, studies: Sequence[StudyState]
) -> tuple[list[tuple[int, int]], list[tuple[int, int]]]:
    """The least and the most that are left, as each study's search trials and replicates. The most
    has every open comparison run out of rounds, and every range widen as often as it may."""
    layout, least, most = sweep.layout, list[tuple[int, int]](), list[tuple[int, int]]()
    closed = layout.looks.keys() - set(layout.open_arms())
    any_open = layout.open_arms() or not layout.looks
    open_ids = {
        s.id for arm in layout.arms if any_open and arm.label not in closed for s in arm.studies
    }
    for study in studies:
        goes_on = layout.settle and study.study.id in open_ids
        longest = (
            replace(study, seeds=layout.settle.looks[-1]) if layout.settle and goes_on else study
        )
        widened = widening.MOST_TRIALS * len(study.study.limits)
        for counts, state, extra in ((least, study, 0), (most, longest, widened)):
            search = state.missing_search_trials()
            replicates = state.planned() - len(state.finished()) - search
            counts.append((search + extra * sum(s.searching for s in state.searches()), replicates))
    return least, most


def estimate(
    sweep: Sweep, studies: Sequence[StudyState], cores: int, memory: float | None
) -> SweepCost | None:
    """None if the trainable has no plan hook."""
    spec, trainable = sweep.loaded.spec, sweep.loaded.trainable
    if not trainable.hook("plan"):
        return None
    least, most = missing_trials(sweep, studies)
    missing = [search + replicates for search, replicates in least]
    gpus, memory = _gpus(), memory or psutil.virtual_memory().available * 0.7
    machine = [Node(cores, gpus, memory, smallest_gpu_bytes())]
    share = choose_share(spec, machine, sweep.needs(bool(gpus)), sum(missing))
    at_once = max(1, min(slots(share, machine), spec.max_concurrent or sum(missing)))
    with tempfile.TemporaryDirectory() as scratch:
        trial = Trial(Path(scratch), "search", spec.objective.metric, cpus=share.threads)
        configs = [sweep.probes[each.study.id][0] for each in studies]
        timed: CostEstimate = trainable.ask("plan", configs, trial)

    def seconds(counts: Sequence[tuple[int, int]], pruning: bool) -> float:
        durations = []
        for index, (search, replicates) in enumerate(counts):
            fraction = _pruned_fraction(search) if pruning else 1.0
            durations += [timed["trial_seconds"][index] * fraction] * search
            durations += [timed["replicate_seconds"][index]] * replicates
        busy = _makespan([each + SECONDS_PER_TRIAL for each in durations], at_once)
        return FIXED_SECONDS + timed["shared_seconds"] / at_once + busy if durations else 0.0

    # At most: trials that share a stage add it only once.
    added = sum(map(operator.mul, timed.get("stage_bytes", []), missing))
    return SweepCost(
        share,
        at_once,
        (seconds(least, spec.pruner == "asha" and not spec.settle), seconds(most, pruning=False)),
        timed["shared_bytes"] + int(min(added, size_limit())),
        sum(timed["weights_bytes"]) + at_once * max(timed["checkpoint_bytes"]),
        timed["shared"],
        timed["data"],
    )


def _pruned_fraction(trials: int) -> float:
    """The share of the work that is left if each rung stops half of those that reach it. The
    first two at a rung always pass."""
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
