"""Series of made-up changes with a known truth, judged by the product's own procedure.

    python -m tests.orchestrator.search.series_simulation [COUNT [search]]

Gains are in deviations of the baseline's score over seeds. docs/judge.md has the results.
"""

import math
import sys
from dataclasses import dataclass, field, replace

import numpy as np

from orchestrator.ledger.series import Judgement, Version
from orchestrator.search.judging import Judging, ask
from orchestrator.verdicts.looks import Looks
from orchestrator.verdicts.results import (
    ArmResult,
    EvaluationSet,
    Predictions,
    Results,
    StudyResult,
    TrialResult,
)
from orchestrator.verdicts.series import rule
from tests.orchestrator.search.memory import Lab, spec_of
from tests.orchestrator.search.worlds import OF_ARM, OF_RUN, SEED_SD, TOP, WORLDS

BUNDLES = 100
STATUSES = {0: "pass", 4: "undecided", 3: "dropped"}
ROWS = EvaluationSet("rows", "mean", None)


@dataclass(frozen=True)
class Noise:
    correlation: float = 0.0  # between two versions' runs with one seed
    rows: int = 0  # of each split; 0 for no noise from the rows
    mode: str = "max"


@dataclass
class Code:
    name: str
    skill: float
    spread: float
    of_rows: np.ndarray  # [val and heldout, bundles]: the rows that happen to suit this version
    runs: dict = field(default_factory=dict)


def new_judgement(number, names, margin):
    candidate, baseline = (Version(ref=name, code=name, commit="") for name in names)
    margin = margin and margin * SEED_SD
    return Judgement(
        number=number, candidate=candidate, baseline=baseline, margin=margin, started=0
    )


class Series:
    """A change that passes becomes the baseline."""

    def __init__(self, seed, noise):
        self.rng, self.noise = np.random.default_rng(seed), noise
        self.judgements, self.luck, self.count = [], {}, 0
        self.baseline = self.code(0.0, 1.0)

    def code(self, skill, spread):
        self.count += 1
        return Code(str(self.count), skill, spread, self.of_rows(OF_ARM))

    def of_rows(self, variance):
        deviation = math.sqrt(variance * BUNDLES / self.noise.rows) if self.noise.rows else 0
        return deviation * self.rng.normal(size=(2, BUNDLES if self.noise.rows else 1))

    def train(self, code, number):
        noise, sign = self.noise, 1 if self.noise.mode == "max" else -1
        shared = self.luck.setdefault(number, self.rng.normal())
        luck = noise.correlation**0.5 * shared + (1 - noise.correlation) ** 0.5 * self.rng.normal()
        # A part of the deviation over seeds comes from single rows.
        deviation = math.sqrt(SEED_SD**2 - (OF_RUN / noise.rows if noise.rows else 0))
        score = TOP + sign * (SEED_SD * code.skill + deviation * code.spread * luck)
        val, heldout = score + code.of_rows + self.of_rows(OF_RUN) if noise.rows else (score, score)
        code.runs[number] = TrialResult(
            *(str(number), "replicate", number, number, "complete", float(np.mean(val)), 1.0),
            metrics={"heldout/score": float(np.mean(heldout))},
            predictions={"score": Predictions(ROWS, heldout)} if noise.rows else {},
        )

    def judge(self, gain, spread=1.0, margin=None, candidate=None):
        """Return the judgement, and the number of runs that it took."""
        pair = candidate or self.code(self.baseline.skill + gain, spread), self.baseline
        names, complete = tuple(c.name for c in pair), {code.name: code.runs for code in pair}
        judgement = new_judgement(len(self.judgements) + 1, names, margin)
        question = judgement.question = ask(judgement, self.judgements, names, complete)
        before, wanted = sum(len(code.runs) for code in pair), dict.fromkeys(names, ())
        procedure = Judging(Looks(0, 0), question)
        while wants := procedure.wanted(procedure.conclude(results := self.results(pair, wanted))):
            wanted |= {want.study: want.numbers for want in wants}
        judgement.finding = rule(results, question)
        judgement.is_confirmed = question.fresh[0] in pair[0].runs
        self.judgements.append(judgement)
        self.baseline = pair[0] if judgement.passed else self.baseline
        return judgement, sum(len(code.runs) for code in pair) - before

    def results(self, pair, wanted):
        arms = []
        for code in pair:
            for number in (n for n in wanted[code.name] if n not in code.runs):
                self.train(code, number)
            replicates = [code.runs[number] for number in wanted[code.name]]
            study = StudyResult(code.name, "", {}, 0, {}, replicates=replicates)
            arms.append(ArmResult(code.name, {}, {}, [study]))
        return Results("series", arms, pair[1].name, "score", self.noise.mode)

    def aside(self, gain, margin=None):
        """Judge a change, and leave the series as it was."""
        baseline = self.baseline
        self.baseline = replace(baseline, runs=dict(baseline.runs))
        judgement, runs = self.judge(gain, margin=margin)
        self.judgements.pop()
        self.baseline = baseline
        return judgement.passed, runs


def useless(series, count, spread=1.0, gains_every=0):
    """Return whether any of so many useless changes passes, and their mean number of runs."""
    outcomes = []
    for at in range(count):
        if gains_every and at % gains_every == 0:
            series.judge(2.0)
        judgement, runs = series.judge(0.0, spread)
        outcomes.append((judgement.passed, runs))
    return any(passed for passed, _ in outcomes), np.mean([runs for _, runs in outcomes])


def one_world(seed, noise):
    """Return whether each case passed, and its runs."""
    series = Series([seed, 0], noise)
    first = useless(series, 25)
    found = {f"gain of {gain}, after 25 useless": series.aside(gain) for gain in (1, 2, 4)}
    second = useless(series, 25)
    found["any of 50 useless"] = first[0] or second[0], (first[1] + second[1]) / 2
    found["the same, twice as noisy"] = useless(Series([seed, 1], noise), 50, spread=2)
    found["the same, among 5 gains of 2"] = useless(Series([seed, 2], noise), 50, gains_every=10)
    series = Series([seed, 3], noise)
    found["gain of 2, as the first try"] = series.aside(2)
    for name, loss in (("a loss of 2", 2), ("no loss", 0)):
        found[f"--no-worse 2, {name}"] = series.aside(-loss, margin=2)
    return found


def with_a_search(seed, world, gain, margin):
    """Judge a change whose best settings lie elsewhere, through the driver. Return its status and
    its trials."""
    spec = spec_of(0, gain * SEED_SD, world=world, seed=seed)
    for at, arm in enumerate(spec["arms"].values()):
        arm |= {"draw": 2 * seed + at, "kind": at % WORLDS[world].kinds}
    lab, judgement = Lab(spec), new_judgement(1, ("b", "a"), margin)
    question = ask(judgement, [], ("b", "a"), {"a": (), "b": ()})
    lab.ledger.set_facts(
        layout=lab.ledger.fact("layout") | {"question": question.model_dump(), "seeds": 0}
    )
    judgement.finding = rule(lab.run(), question)
    return judgement.status, len(lab.ledger.trials())


def searches(count):
    cases = {"no gain": (0, None), "no gain, --no-worse 4": (0, 4), "a gain of 4": (4, None)}
    for world in ("1 key", "1 key, sharp", "2 keys, cliff"):
        print(f"{world}, {count} judgements")
        for case, asked in cases.items():
            statuses, trials = np.transpose([with_a_search(s, world, *asked) for s in range(count)])
            shares = ", ".join(f"{np.mean(statuses == s):.0%} {n}" for s, n in STATUSES.items())
            print(f"  {case:<24}{shares} ({trials.mean():.0f} trials)", flush=True)


def main():
    count = int(sys.argv[1]) if sys.argv[1:] else 1000
    if "search" in sys.argv:
        return searches(count)
    for noise in (Noise(), Noise(0.6), Noise(0.3, rows=2000)):
        worlds = [one_world(seed, noise) for seed in range(count)]
        print(f"{noise}, {count} series")
        for case in worlds[0]:
            passed, runs = np.mean([world[case] for world in worlds], axis=0)
            print(f"  {case:<34}{passed:7.1%} ({runs:.1f} runs)", flush=True)
    return None


if __name__ == "__main__":
    main()
