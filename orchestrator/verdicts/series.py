"""Rules on one change in a series: a cheap screen on val, and then a confirmation on heldout.

Only the confirmation is a test. It has seeds that nothing was chosen on, and the confirmations of a
series share one error rate. So the screen can cost power, but cannot cause a false pass.
docs/judge.md has the method, and the simulation in which the constants were chosen.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from orchestrator.ledger.series import Finding, Judgement, Question, Verdict
from orchestrator.verdicts.appeals import Tuning, tuning_of
from orchestrator.verdicts.cells import SIGNS, Cell, learned_nothing, on_same_rows, read_cell
from orchestrator.verdicts.contrasts import LUCK_SHARE_WITH_MANY_SEEDS, paired_sum
from orchestrator.verdicts.flags import search_found_nothing
from orchestrator.verdicts.results import ArmResult, Results, TrialResult
from orchestrator.verdicts.statistics import (
    ALPHA,
    UNLIMITED_SEEDS,
    Estimate,
    is_constant,
    t_squared,
)

# After so many runs of the candidate, it is dropped if its gain is below the first figure, and goes
# on to be confirmed if it is above the second. Both are in deviations of the baseline's runs.
SCREEN = {2: (0.3, 2.0), 3: (0.5, 1.5), 4: (0.6, 1.2), 6: (0.7, 0.7)}
# The numbers of seeds at which a confirmation looks, each with its share of the error rate.
CONFIRMATION = {4: 0.05, 6: 0.15, 8: 0.2, 11: 0.2, 15: 0.15, 20: 0.1, 26: 0.08, 32: 0.07}
SEEDS_TO_AGREE = 4  # before scores count as exactly alike, or as deaf to the seed
HALF_SPENT = 5  # confirmations, after which half of the series' error rate is left


def error_rate(confirmation: int) -> float:
    """Return the error rate of a series' n-th confirmation. However many follow, they sum to 5%."""
    return ALPHA * HALF_SPENT / ((confirmation + HALF_SPENT - 1) * (confirmation + HALF_SPENT))


def looks_up_to(most: int) -> dict[int, float]:
    """Return the looks of a confirmation that has at most this many seeds, with their shares."""
    earlier = {seeds: share for seeds, share in CONFIRMATION.items() if seeds < most}
    shares = earlier | {most: CONFIRMATION.get(most, CONFIRMATION[32])}
    return {seeds: share / sum(shares.values()) for seeds, share in shares.items()}


@dataclass(frozen=True)
class Needs:
    """The trials that a ruling waits for."""

    replicates: Mapping[str, Sequence[int]] = field(default_factory=dict)  # numbers, by arm
    appeals: Mapping[str, int] = field(default_factory=dict)  # lengths of search, by study


def rule(results: Results, question: Question) -> Finding | Needs:
    """Return the finding, or what has to run first. Trials that the question does not name, and
    the order in which any ran, make no difference."""
    case = _Case(results, question)
    return case.screen() or case.confirm()


class _Case:
    def __init__(self, results: Results, question: Question) -> None:
        arms = {arm.name: arm for arm in results.arms}
        self.results, self.question, self.sign = results, question, SIGNS[results.mode]
        self.arms = arms[question.candidate], arms[question.baseline]

    def screen(self) -> Finding | Needs | None:
        """Return None if the change is worth confirming."""
        for seeds, (least, enough) in SCREEN.items():
            numbers = self.question.screen
            pair = self._runs(numbers[:seeds], numbers[: max(seeds, self.question.known)])
            if not isinstance(pair, tuple):
                return pair
            own, others = map(_val_scores, pair)
            shared = [number for number in own if number in others]
            if len(shared) < 2:
                continue
            if self._ignores_seed(pair[1], others):
                return Finding(verdict="ignores-seed", blamed="baseline")
            ours, theirs = (np.array([each[n] for n in shared]) for each in (own, others))
            known = np.array(list(others.values()))
            found = _screen_finding(ours, theirs, known)
            is_deaf, is_alike = (
                self._ignores_seed(pair[0], own),
                self._are_alike(pair, ours, theirs),
            )
            if (is_deaf or is_alike) and seeds < SEEDS_TO_AGREE:
                if is_deaf or self.question.margin is not None:
                    continue
            elif is_deaf:
                return Finding(verdict="ignores-seed", blamed="candidate")
            if is_alike:
                return found.model_copy(update={"verdict": "identical", "low": 0.0, "high": 0.0})
            gains, best = self.sign * (ours - theirs), self._ends(found)[1]
            if self.question.margin is not None:
                is_promising = gains.mean() > -self.question.margin or seeds == max(SCREEN)
                is_hopeless = best < -self.question.margin
            else:
                # Runs with one seed are more or less alike, so the gain is taken halfway between
                # that over the same seeds and that over all the baseline's runs.
                gain = (gains.mean() + self.sign * (ours.mean() - known.mean())) / 2
                spread, is_last = known.std(ddof=1), seeds == max(SCREEN)
                is_promising = gain > enough * spread and gains.mean() > 0
                is_promising |= is_last and all(gains > 0)
                is_hopeless = (is_last or gain <= least * spread) and not all(gains > 0)
                is_hopeless &= not is_promising
            if is_hopeless:
                verdict = "worse" if best < 0 else "no-gain"
                dropped = found.model_copy(update={"verdict": verdict})
                return self._appeals(pair[:1], gap=max(-gains.mean(), 0)) or dropped
            if is_promising:
                return self._appeals(pair, gap=0)
        return self._blame(self.arms[1], "diverged")

    def confirm(self) -> Finding | Needs:
        question, looks = self.question, looks_up_to(len(self.question.fresh))
        allowed = question.margin or 0.0
        rate = error_rate(question.confirmation) if question.margin is None else ALPHA
        for seeds, share in looks.items():
            pair = self._runs(question.fresh[:seeds], question.fresh[:seeds])
            if not isinstance(pair, tuple):
                return pair
            own, other = self._cells(pair)
            if len(other.seeds) < 2:
                continue
            if barred := self._barred(own, other):
                return barred
            ours, theirs = (self._tuning(cell, gap=0) for cell in (own, other))
            delta = replace(paired_sum(self.results, [(1, own), (-1, other)]), share=share)
            gain = self.sign * float(delta.mean)
            # Poor tuning can only lower a score, so each end has the luck of one version.
            down, up = (_reach(delta, side, rate) for side in (theirs, ours))
            low, high = sorted((self.sign * (gain - down), self.sign * (gain + up)))
            baseline_score = other.measurement.scores.mean()
            found = Finding(
                verdict="undecided",
                split=self._split(pair[1]),
                seeds=delta.seeds,
                score=baseline_score + float(delta.mean),
                baseline_score=baseline_score,
                delta=float(delta.mean),
                low=low,
                high=high,
                error_rate=rate,
            )
            if gain - down > -allowed:
                if theirs.appeals:
                    return _ended(found, "undecided", "appeal")
                return _ended(found, "better" if question.margin is None else "no-worse")
            at_last = replace(delta.with_seeds(max(looks)), share=looks[max(looks)])
            hoped = gain + allowed + math.sqrt(delta.seed_variance)
            if gain + up < -allowed and not ours.appeals:
                return _ended(found, "worse")
            if seeds == max(looks) or hoped < _reach(at_last, theirs, rate):
                return self._without_hope(found, delta, ours, theirs)
        return self._blame(self.arms[1], "diverged")

    def _without_hope(
        self, found: Finding, delta: Estimate, ours: Tuning, theirs: Tuning
    ) -> Finding:
        """Return the finding of a confirmation that more seeds would hardly make pass."""
        assert found.error_rate
        gain, allowed = self.sign * float(delta.mean), self.question.margin or 0.0
        plain = replace(delta, share=1, example_variance=np.zeros(()))
        if self.question.margin is None and gain <= _reach(plain, theirs, ALPHA / 2):
            return _ended(found, "no-gain")
        if gain < -allowed and self._ends(found)[1] < 0 and not ours.appeals:
            return _ended(found, "worse")
        at_best = delta.with_seeds(UNLIMITED_SEEDS)
        if 0 < gain + allowed < _reach(at_best, Tuning(), found.error_rate):
            return _ended(found, "undecided", "rows")
        is_luck = 0 < gain + allowed < _reach(at_best, theirs, found.error_rate)
        return _ended(found, "undecided", "search" if is_luck else "seeds")

    def _runs(
        self, own: Sequence[int], others: Sequence[int]
    ) -> tuple[ArmResult, ArmResult] | Finding | Needs:
        """Return the candidate and the baseline with only these replicates, once all have run."""
        candidate, baseline = _with_only(self.arms[0], own), _with_only(self.arms[1], others)
        for arm in (baseline, candidate):
            if any(map(search_found_nothing, arm.studies)):
                return self._blame(arm, "failed")
        for arm, numbers in ((candidate, own), (baseline, others)):
            if any(len(study.replicates) < len(numbers) for study in arm.studies):
                return Needs({candidate.name: own, baseline.name: others})
        for arm in (baseline, candidate):
            if any(trial.state == "failed" for trial in _replicates(arm)):
                return self._blame(arm, "failed")
        # Seeds at which the baseline diverges are left out, which can only flatter the baseline.
        lost = {t.number for t in _replicates(baseline) if t.state == "diverged"}
        for trial in _replicates(candidate):
            if trial.state == "diverged" and trial.number not in lost:
                found = self._blame(candidate, "diverged").model_copy(update={"verdict": "worse"})
                return self._appeals([candidate], gap=math.inf) or found
        return candidate, baseline

    def _role(self, arm: ArmResult) -> str:
        return "baseline" if arm.name == self.question.baseline else "candidate"

    def _blame(self, arm: ArmResult, state: str) -> Finding:
        """Return the finding for an arm that cannot run, with its first trial in this state."""
        trials = [*_replicates(arm), *(trial for study in arm.studies for trial in study.search)]
        trial = next((each for each in trials if each.state == state), trials[0])
        return Finding(
            verdict="crashed",
            reason="diverged" if trial.state == "diverged" else "failed",
            detail=trial.error,
            blamed=self._role(arm),
            trial=int(trial.id),
        )

    def _split(self, baseline: ArmResult) -> str:
        key = f"heldout/{self.results.metric}"
        return "heldout" if any(key in trial.metrics for trial in _replicates(baseline)) else "val"

    def _cells(self, pair: Sequence[ArmResult]) -> list[Cell]:
        return [read_cell(arm, self.results.metric, self._split(pair[-1])) for arm in pair]

    def _ignores_seed(self, arm: ArmResult, val: Mapping[int, float]) -> bool:
        if not is_constant(np.array(list(val.values()))):
            return False
        return is_constant(self._cells([arm])[0].measurement.scores)

    def _are_alike(self, pair: Sequence[ArmResult], ours: np.ndarray, theirs: np.ndarray) -> bool:
        if not np.array_equal(ours, theirs):
            return False
        own, other = self._cells(pair)
        scores = dict(zip(other.seeds, other.measurement.scores, strict=True))
        equal = [scores.get(s) == x for s, x in zip(own.seeds, own.measurement.scores, strict=True)]
        return sum(equal) == len(ours) and on_same_rows(own, other)

    def _barred(self, own: Cell, other: Cell) -> Finding | None:
        """Return a finding if the scores of a confirmation do not mean what they seem to."""
        is_other_ruler = own.mismatch > other.mismatch or not on_same_rows(own, other)
        if (
            is_other_ruler
            or set(other.seeds) - set(own.seeds)
            or bool(other.tasks) > bool(own.tasks)
        ):
            return Finding(verdict="refused", reason="scoring", blamed="candidate")
        if learned_nothing(own):
            return Finding(verdict="no-gain", reason="collapsed", blamed="candidate")
        for cell in (own, other):
            if self._ignores_seed(cell.arm, _val_scores(cell.arm)):
                return Finding(verdict="ignores-seed", blamed=self._role(cell.arm))
        if all(is_constant(cell.measurement.scores) for cell in (own, other)):
            return Finding(verdict="ignores-seed", blamed="candidate")
        return None

    def _tuning(self, cell: Cell, gap: float) -> Tuning:
        return tuning_of(self.results, self.results.metric, [(1, cell)], gap)

    def _appeals(self, arms: Sequence[ArmResult], gap: float) -> Needs | None:
        """Ask for the appeals that these arms have not had. They are behind by `gap`."""
        tuned = [arm for arm in arms if any(study.budget for study in arm.studies)]
        cells = [read_cell(arm, self.results.metric, "val") for arm in tuned]
        unheard = {id_: n for cell in cells for id_, n in self._tuning(cell, gap).unheard.items()}
        return Needs(appeals=unheard) if unheard else None

    def _ends(self, found: Finding) -> list[float]:
        """Return the least and the greatest gain that a finding's interval holds."""
        return sorted(self.sign * (end or 0.0) for end in (found.low, found.high))


def _reach(delta: Estimate, tuning: Tuning, rate: float) -> float:
    """Return how far the truth may lie to one side of the mean, at this one-sided error rate."""
    luck = LUCK_SHARE_WITH_MANY_SEEDS * tuning.luck
    return float(replace(delta, luck_variance=luck).margin(2 * rate))


def _ended(found: Finding, verdict: Verdict, reason: str = "") -> Finding:
    return found.model_copy(update={"verdict": verdict, "reason": reason})


def _screen_finding(ours: np.ndarray, theirs: np.ndarray, known: np.ndarray) -> Finding:
    """Return the difference on val. Its 95% interval borrows the spread of the baseline's runs."""
    variance = known.var(ddof=1)
    variance += max(variance, ours.var(ddof=1))
    reach = math.sqrt(t_squared(len(known) - 1, ALPHA) * variance / len(ours))
    delta = float((ours - theirs).mean())
    return Finding(
        verdict="no-gain",
        split="val",
        seeds=len(ours),
        score=ours.mean(),
        baseline_score=theirs.mean(),
        delta=delta,
        low=delta - reach,
        high=delta + reach,
    )


def _with_only(arm: ArmResult, numbers: Sequence[int]) -> ArmResult:
    wanted = set(numbers)
    own = [[trial for trial in s.replicates if trial.number in wanted] for s in arm.studies]
    studies = [replace(s, replicates=each) for s, each in zip(arm.studies, own, strict=True)]
    return replace(arm, studies=studies)


def _replicates(arm: ArmResult) -> Iterator[TrialResult]:
    return (trial for study in arm.studies for trial in study.replicates)


def _val_scores(arm: ArmResult) -> dict[int, float]:
    """Return the objective of each replicate that every study has completed, by its number."""
    found: dict[int, list[float]] = {}
    for trial in _replicates(arm):
        if trial.state == "complete" and trial.objective is not None:
            found.setdefault(trial.number, []).append(trial.objective)
    parts = len(arm.studies)
    return {n: sum(found[n]) / parts for n in sorted(found) if len(found[n]) == parts}


@dataclass(frozen=True)
class Standing:
    """What a series has used up, as of one of its judgements."""

    heldout_looks: int
    error_rate_spent: float
    # What the `--no-worse` passes that lead to this version have lost since the last gain: as
    # measured, and at most by their intervals. A negative loss is a gain.
    no_worse_passes: int
    lost: float
    lost_at_most: float


def standing(judgements: Sequence[Judgement], sign: int) -> Standing:
    """Return the standing after the last of these judgements."""
    confirmed = [each for each in judgements if each.is_confirmed]
    tests = sum(each.margin is None for each in confirmed)
    looks = sum(not each.finding or each.finding.split != "val" for each in confirmed)
    last = judgements[-1]
    code, passes = (last.candidate if last.passed else last.baseline).code, []
    for each in reversed(judgements):
        if each.passed and each.finding and each.candidate.code == code != each.baseline.code:
            if each.margin is None:
                break
            code = each.baseline.code
            passes.append(each.finding)
    return Standing(
        looks,
        ALPHA * tests / (tests + HALF_SPENT),
        len(passes),
        sum(-sign * (each.delta or 0.0) for each in passes),
        sum(max(-sign * (each.low or 0.0), -sign * (each.high or 0.0)) for each in passes),
    )
