"""How often verdicts are false, from the spec to the table.

    python -m tests.orchestrator.search.simulation

Every search runs through the real driver, sampler, pruner and ledger, and every verdict comes from
the report's own code. Searches cost the most, so they are run once and shared: a simulated sweep
takes its searches from that pool, and gets new rows and seeds. docs/settling.md has the results.
"""

import argparse
import functools
import pickle
import sqlite3
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from orchestrator.execution.driver import Driver
from orchestrator.execution.messages import Reply
from orchestrator.execution.storage import LocalStorage
from orchestrator.ledger.database import Ledger
from orchestrator.ledger.migrations import migrate
from orchestrator.ledger.rounds import RoundPlan
from orchestrator.planning.resolution import Request, resolve
from orchestrator.reports.stored import results_of
from orchestrator.verdicts.ablation import compare_arms
from orchestrator.verdicts.cells import read_columns
from orchestrator.verdicts.results import EvaluationSet, Predictions, Results, TrialResult
from orchestrator.verdicts.settling import interval_level
from orchestrator.verdicts.statistics import ALPHA, difference, estimate
from tests.orchestrator.search import surface
from trainables.trial import Trial

MARGIN, ROUNDS, GAPS = 0.01, 20, (0, 0, 0.01, 0.02, 0.05)
PLAN = RoundPlan.of(MARGIN, ROUNDS)
RATE = {"loguniform": [1e-4, 1e-1]}
SHIFTED = [{"best_lr": 2e-3 * shift} for shift in (1, 4, 1.4, 2, 2.8)]
ALL_KEYS = {"lr": RATE, "warmup": {"uniform": [0, 0.2]}, "dropout": {"uniform": [0, 0.5]}}
QUESTIONS = {  # the arms, and what is searched
    "1 key": (SHIFTED, {"lr": RATE}),
    "3 keys": (SHIFTED, ALL_KEYS),
    "slow starter": ([{"best_lr": 8e-3}, {"best_lr": 8e-3, "slow": True}], {"lr": RATE}),
    "outside, widen": ([{"best_lr": 2e-3}, {"best_lr": 0.3}], {"lr": RATE | {"widen": True}}),
}
ROWS = EvaluationSet("rows", "mean", None)


class MemoryLedger(Ledger):
    def __init__(self):
        self._db = sqlite3.connect(":memory:")
        migrate(self._db, 0)


def spec_of(question, **more):
    arms, search = QUESTIONS[question]
    return {
        "trainable": f"{surface.__file__}:train",
        "objective": {"metric": "accuracy"},
        "arms": {f"arm {index}": arm | {"arm": index} for index, arm in enumerate(arms)},
        "search": search,
    } | more


def drive(sweep):
    """A whole sweep in memory. Each trial sends all of its updates at once."""
    with MemoryLedger() as ledger, tempfile.TemporaryDirectory() as scratch:
        ledger.set_facts(layout=sweep.layout.model_dump())
        folder = Path(scratch)
        driver = Driver(replace(sweep, folder=folder), ledger, LocalStorage(folder), lambda _: None)
        while work := driver.next_work():
            trial = Trial(folder, work.phase)
            updates = list(surface.train(work.config, work.seed, trial))
            driver.on_reply(work, Reply(updates, done=True, predictions=trial.predictions))
        return results_of(ledger, ledger.layout())


def searches(question, count, settling):
    """`count` times, each arm after one search, with its winner's true accuracy."""
    more = {"settle": {"margin": MARGIN}} if settling else {"seeds": 1}
    sweep, found = resolve(Request(spec_of(question, **more))), []
    if settling:  # a single look, at the end, so that no arm stops early
        sweep.layout.settle = RoundPlan(MARGIN, (min(count, ROUNDS),))
    while len(found) < count:
        spec = sweep.loaded.spec.model_copy(update={"seed": len(found)})
        results = drive(replace(sweep, loaded=replace(sweep.loaded, spec=spec)))
        found += zip(*map(winners, results.arms), strict=True)
    return found[:count]


def winners(arm):
    (study,) = arm.studies
    kept = [] if study.rounds else [replace(t, curve=(), environment={}) for t in study.search]
    bare = replace(arm, studies=[replace(study, search=kept, replicates=())])
    return [(bare, surface.skill(arm.settings | trial.params)) for trial in study.replicates]


def with_replicates(arms, skills, rows, world, settle=None):
    """`skills` is [arms, seeds]."""
    scored = []
    for index, (arm, own) in enumerate(zip(arms, skills, strict=True)):
        runs = surface.heldout(own, rows, world, index, range(len(own)))
        vals = np.random.default_rng([world, 4, index]).normal(own, surface.VAL_SD)
        replicates = [
            TrialResult(
                *("", "replicate", seed, seed, "complete", vals[seed], 0),
                metrics={"heldout/accuracy": run.mean()},
                predictions={"accuracy": Predictions(ROWS, run)},
            )
            for seed, run in enumerate(runs)
        ]
        study = replace(arm.studies[0], replicates=replicates, rounds=len(own) * bool(settle))
        scored.append(replace(arm, studies=[study]))
    return Results("", scored, arms[0].name, "accuracy", settle=settle)


def compared(results):
    return list(compare_arms(results, read_columns(results))[0].values())


def one_search(pool, world, arms, rows, seeds, gains=0):
    found, skills = zip(*pool[world % len(pool)][:arms], strict=True)
    skills = np.repeat(np.add(skills, gains)[:, None], seeds, 1)
    return compared(with_replicates(found, skills, rows, world))


def in_rounds(pool, world, arms, rows, gains=0, first=None):
    drawn = [pool[n] for n in np.random.default_rng(world).choice(len(pool), ROUNDS, replace=False)]
    drawn[0] = first or drawn[0]
    skills = np.array([[skill for _, skill in each[:arms]] for each in drawn]) + gains
    return with_replicates([arm for arm, _ in pool[0][:arms]], skills.T, rows, world, PLAN)


def differs(comparisons):
    return any(each.verdict in ("better", "worse") for each in comparisons)


def settled_by_fixed_design(results):
    """For each number of rounds, the share of comparisons that one look at the end would settle."""
    base, *others = (cell.measurement for cell in read_columns(results)[0].cells.values())
    tests, shares = len(others), {}
    for rounds in range(10, ROUNDS + 1):
        first = replace(base, seeds=base.seeds[:rounds])
        deltas = [estimate(difference(other, first)) for other in others]
        shares[rounds] = np.mean(
            [
                abs(d.mean) > d.margin(ALPHA / tests)
                or abs(d.mean) + d.margin(interval_level(tests)) < MARGIN
                for d in deltas
            ]
        )
    return shares


def percent(outcomes):
    return f"{100 * np.mean(list(outcomes)):.1f}"


def show(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def equal_arms(pool, worlds):
    show("Keys, arms, rows", "Without luck, 5 / 20 seeds", "Default, 5 / 20", "Settled", "Rounds")
    for question in ("1 key", "3 keys"):
        for arms, rows in ((arms, rows) for arms in (2, 5) for rows in (1_000, 5_000, 20_000)):
            once = [
                [one_search(pool(question, False), world, arms, rows, seeds) for world in worlds]
                for seeds in (5, 20)
            ]
            rounds = [compared(in_rounds(pool(question, True), w, arms, rows)) for w in worlds]
            show(
                f"{question}, {arms}, {rows:,}",
                " / ".join(percent(any(c.p < ALPHA for c in s) for s in each) for each in once),
                " / ".join(percent(map(differs, each)) for each in once),
                percent(map(differs, rounds)),
                f"{np.mean([c.rounds for sweep in rounds for c in sweep]):.1f}",
            )


def hard_cases(pool, worlds):
    show("Case, at 20,000 rows", "Default", "Settled")
    for question in ("slow starter", "outside, widen"):
        once = (one_search(pool(question, False), world, 2, 20_000, 5) for world in worlds)
        rounds = (compared(in_rounds(pool(question, True), w, 2, 20_000)) for w in worlds)
        show(question, percent(map(differs, once)), percent(map(differs, rounds)))
    once, rounds = pool("3 keys", False), pool("3 keys", True)
    for gains in ((0, MARGIN), (0, MARGIN, -MARGIN, MARGIN, -MARGIN)):
        sweeps = (compared(in_rounds(rounds, w, len(gains), 20_000, gains)) for w in worlds)
        wrong = percent(any(c.verdict == "equivalent" for c in sweep) for sweep in sweeps)
        show(f"`equivalent` at the margin, {len(gains)} arms", "", wrong)
    # At worst, the first round repeats the search and the seed that tempted the user.
    tempted = [w for w in worlds if any(c.p < ALPHA for c in one_search(once, w, 5, 20_000, 5))]
    false = [
        differs(compared(in_rounds(rounds, w, 5, 20_000, 0, once[w % len(once)]))) for w in tempted
    ]
    show(
        f"settled only after p < .05 ({len(tempted)} sweeps), of all",
        "",
        f"{100 * sum(false) / len(worlds):.1f}",
    )
    show("... and of those that were settled", "", percent(false))


def true_gaps(pool, worlds):
    once = [one_search(pool("3 keys", False), w, 5, 20_000, 5, GAPS) for w in worlds]
    sweeps = [in_rounds(pool("3 keys", True), w, 5, 20_000, GAPS) for w in worlds]
    settled = [compared(sweep) for sweep in sweeps]
    show("True gap", "Default: a verdict", "Settled", "Rounds")
    for arm, gap in enumerate(GAPS[1:]):
        show(
            gap,
            percent(each[arm].verdict != "unclear" for each in once),
            percent(each[arm].stopped == "settled" for each in settled),
            f"{np.mean([each[arm].rounds for each in settled]):.1f}",
        )
    share = np.mean([c.stopped == "settled" for each in settled for c in each])
    used = np.mean([[*(r := [c.rounds for c in each]), max(r)] for each in settled])
    fixed = [settled_by_fixed_design(sweep) for sweep in sweeps]
    equal = next((n for n in fixed[0] if np.mean([f[n] for f in fixed]) >= share), ROUNDS)
    print(f"Settled: {share:.1%}, in {used:.1f} rounds an arm. A fixed design takes {equal}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweeps", type=int, default=1000, help="for each case")
    parser.add_argument("--searches", type=int, default=500, help="for each arm, in each pool")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the pools for another run")
    arguments = parser.parse_args()

    @functools.cache
    def pool(question, settling):
        name = f"{question} {settling} {arguments.searches}.pickle"
        if arguments.keep and (arguments.keep / name).exists():
            return pickle.loads((arguments.keep / name).read_bytes())
        found = searches(question, arguments.searches, settling)
        if arguments.keep:
            (arguments.keep / name).write_bytes(pickle.dumps(found))
        return found

    for table in (true_gaps, hard_cases, equal_arms):
        table(pool, range(arguments.sweeps))
        print()


if __name__ == "__main__":
    main()
