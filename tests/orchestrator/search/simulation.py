"""How often verdicts are false, and what they cost.

    python -m tests.orchestrator.search.simulation

Every search runs through the real driver, sampler and pruner, and every decision is the real
procedure's. Searches cost the most, so they are run once and shared: a simulated sweep draws its
searches from a world's pool, and gets new rows and seeds. docs/statistics.md has the results.
"""

import argparse
import functools
import json
from dataclasses import replace
from statistics import fmean, median

import numpy as np

from orchestrator.ledger.records import Effort
from orchestrator.search.procedures import procedure_for
from orchestrator.verdicts.looks import Looks
from orchestrator.verdicts.results import (
    ArmResult,
    EvaluationSet,
    Predictions,
    Results,
    StudyResult,
    TrialResult,
)
from tests.orchestrator.search import worlds
from tests.orchestrator.search.memory import Lab, spec_of

MARGIN, FIRST = 0.01, 12
USUAL, SETTLING = Looks(4, 12), Looks(4, 32, MARGIN)
ROWS = EvaluationSet("rows", "mean", None)
CASES = {  # the looks, each arm's true gain, and the share of `--sweeps` that is run
    "2 equal": (USUAL, (0, 0), 1),
    "5 equal": (USUAL, (0,) * 5, 1),
    "gap .02": (USUAL, (0, 0.02), 1),
    "settled, 2 equal": (SETTLING, (0, 0), 0.5),
    "settled, 5 equal": (SETTLING, (0,) * 5, 0.15),
    "settled, gap .01": (SETTLING, (0, MARGIN), 0.15),
    "settled, gap .02": (SETTLING, (0, 0.02), 0.15),
}


class Search:
    """One arm's search, which the driver carries on as far as any sweep asks."""

    def __init__(self, world, kind, draw):
        self.model, self.trials = worlds.model_of(world, kind, draw), []
        base = {"world": world, "kind": kind, "draw": draw}
        self.lab = Lab(spec_of(world=world, base=base, seeds=1, seed=2 * draw + kind))
        [self.study] = self.lab.sweep.layout.arms[0].studies
        self.appeal = self.lab.sweep.spaces[self.study.id].appeal

    @functools.cache  # noqa: B019
    def first(self, length):
        """Return the first trials, their winner's settings, and their cost in whole trials."""
        if len(self.trials) < length:
            efforts = {self.study.id: Effort(length, 1)}
            layout = self.lab.ledger.layout().model_copy(update={"efforts": efforts})
            self.lab.ledger.set_facts(layout=layout.model_dump())
            self.trials = self.lab.run().arms[0].studies[0].search
        trials = self.trials[:length]
        winner = max(trials, key=lambda trial: (trial.state == "complete", trial.objective))
        return trials, winner.params, sum(trial.curve[-1]["progress"] for trial in trials)


@functools.cache
def pooled_search(world, kind, draw):
    return Search(world, kind, draw)


class Arm:
    """An arm of one simulated sweep."""

    def __init__(self, name, search, gain, seed_luck, shared_rows, rng):
        self.name, self.search, self.gain, self.rng = name, search, gain, rng
        self.seed_luck, self.length, self.seeds, self.runs = seed_luck, FIRST, 4, {}
        self.rows = shared_rows + worlds.row_noise(search.model.world, worlds.OF_ARM, rng)

    def replicate(self, params, seed):
        if (key := (*params.values(), seed)) not in self.runs:
            model = self.search.model
            score, val = model.run(worlds.point_of(params), self.seed_luck[seed], self.rng)
            run = worlds.row_noise(model.world, worlds.OF_RUN, self.rng)
            bundles = score + self.gain + self.rows + run
            self.runs[key] = TrialResult(
                *("", "replicate", seed, seed, "complete", val, 0),
                metrics={"val/accuracy": val, "heldout/accuracy": bundles.mean()},
                predictions={"accuracy": Predictions(ROWS, bundles)},
            )
        return self.runs[key]

    def result(self):
        trials, winner, _ = self.search.first(self.length)
        replicates = [self.replicate(winner, seed) for seed in range(self.seeds)]
        sizes = {"seeds": self.seeds, "length": self.length, "appeal": self.search.appeal}
        study = StudyResult(self.name, "", {}, FIRST, winner, trials, replicates, **sizes)
        return ArmResult(self.name, {}, {}, [study])

    def cost(self):
        return self.search.first(self.length)[2] + len(self.runs)


def sweep(world, looks, gains, number, pool):
    """Return the verdicts, and the cost in whole trials.

    In every second sweep the kinds of arm change places."""
    rng, about = np.random.default_rng([5, number]), worlds.WORLDS[world]
    draws = rng.choice(pool, len(gains), replace=False)
    shared = rng.normal(size=looks.last), worlds.row_noise(about, worlds.SHARED, rng)
    arms = {
        str(at): Arm(
            str(at),
            pooled_search(world, (at + number) % about.kinds, int(draw)),
            gain,
            *shared,
            rng,
        )
        for at, (draw, gain) in enumerate(zip(draws, gains, strict=True))
    }
    procedure, results = procedure_for(looks), Results("", (), "0", "accuracy", looks=looks)
    while True:
        concluded = procedure.conclude(replace(results, arms=[a.result() for a in arms.values()]))
        if not (wanted := procedure.wanted(concluded)):
            verdicts = [comparison.verdict for comparison in concluded.comparisons.values()]
            return verdicts, sum(arm.cost() for arm in arms.values())
        for arm, want in ((arms[want.study], want) for want in wanted):
            arm.length, arm.seeds = max(arm.length, want.trials), max(arm.seeds, want.seeds)


def rates(world, case, sweeps, pool):
    """Return the percent of sweeps with each outcome, and the mean cost."""
    looks, gains, share = CASES[case]
    found = [sweep(world, looks, gains, number, pool) for number in range(round(share * sweeps))]

    def percent(*wanted):
        return 100 * fmean(any(v in wanted for v in verdicts) for verdicts, _ in found)

    shares = {name: percent(name) for name in ("better", "equivalent")}
    shares |= {"differs": percent("better", "worse"), "trials": fmean(c for _, c in found)}
    kinds = range(worlds.WORLDS[world].kinds)
    first = fmean(pooled_search(world, k, n).first(FIRST)[2] for k in kinds for n in range(pool))
    return shares | {"times one search and 5 seeds": shares["trials"] / len(gains) / (first + 5)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweeps", type=int, default=1000, help="for each world and case")
    parser.add_argument("--searches", type=int, default=60, help="in each kind's pool")
    parser.add_argument("--world", action="append", choices=worlds.WORLDS)
    parser.add_argument("--case", action="append", choices=CASES)
    given = parser.parse_args()
    found = {case: [] for case in given.case or CASES}
    for world in given.world or worlds.WORLDS:
        for case, own in found.items():
            own.append(rates(world, case, given.sweeps, given.searches))
            print(json.dumps({"world": world, "case": case} | own[-1]), flush=True)
        pooled_search.cache_clear()
        Search.first.cache_clear()
    for case, own in found.items():
        for name in own[0]:
            values = [each[name] for each in own]
            figures = f"mean {fmean(values):.2f}, median {median(values):.2f}"
            print(f"{case}, {name}: {figures}, from {min(values):.2f} to {max(values):.2f}")


if __name__ == "__main__":
    main()
