"""What a group of arms shows: each arm's score and verdict, the best arm, and a grid's effects."""

import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace

import numpy as np

from orchestrator.spec.directions import known_range
from orchestrator.verdicts.cells import (
    SIGNS,
    Cell,
    MetricColumn,
    on_same_rows,
    read_columns,
)
from orchestrator.verdicts.comparisons import (
    Comparison,
    compare_arms,
    compare_pairs,
    deciding_column,
    margin_in,
)
from orchestrator.verdicts.effects import Effect, grid_effects
from orchestrator.verdicts.flags import FLAGS, Case, Fact, raised_flags
from orchestrator.verdicts.results import Results
from orchestrator.verdicts.statistics import UNLIMITED_SEEDS, estimate


@dataclass(frozen=True)
class Score:
    """One arm's result in one metric. It is a row of ablation.csv, as docs/reports.md describes
    it. A figure that cannot be given is NaN."""

    arm: str
    metric: str
    group: str = ""
    n_seeds: int = 0
    mean: float = math.nan
    low: float = math.nan
    high: float = math.nan
    sd: float = math.nan
    noise: str = ""  # what the intervals count: seeds, or seeds+examples
    verdict: str = "unclear"
    best: bool = False  # clearly ahead of every other arm
    delta: float = math.nan  # the arm minus the baseline
    delta_low: float = math.nan
    delta_high: float = math.nan
    p_holm: float = math.nan
    detectable: float = math.nan
    detectable_twice_seeds: float = math.nan
    detectable_any_seeds: float = math.nan
    luck: float = math.nan
    rounds: int | None = None  # while settling, the seeds behind the verdict
    stopped: str = ""
    rows_needed: float = math.nan
    facts: Mapping[str, Sequence[Fact]] = field(default_factory=dict)  # by flag

    @property
    def flags(self) -> Set[str]:
        """The names of the flags that were raised, in the order of FLAGS."""
        return self.facts.keys()


@dataclass(frozen=True)
class Conclusions:
    """All that is concluded about one group."""

    results: Results
    columns: Sequence[MetricColumn]
    scores: Mapping[str, Sequence[Score]]  # by metric, each in the order of the arms
    effects: Sequence[Effect]
    deciding: MetricColumn  # the one whose comparisons decide when to stop
    comparisons: Mapping[str, Comparison]  # of that column, by arm
    appeals: Mapping[str, int]  # that any verdict, bold or effect waits for: see `Tuning.appeals`


def conclude(results: Results) -> Conclusions:
    """Return the scores, verdicts, flags and effects of one of `Results.groups()`."""
    columns = read_columns(results)
    deciding, compared = deciding_column(results, columns), compare_arms(results, columns)
    scores, effects, waiting = {}, [], []
    for column, comparisons in zip(columns, compared, strict=True):
        own = column_scores(results, column, comparisons)
        best, leads = lead_of_best(results, column, own, margin_in(results, column, deciding))
        is_clear = all(lead.verdict == "better" for lead in leads)
        scores[column.metric] = [replace(s, best=is_clear and s.arm == best) for s in own]
        effects += grid_effects(results, column)
        waiting += [each.appeals for each in [*comparisons.values(), *leads]]
    appeals: dict[str, int] = {}
    for each in [*waiting, *(effect.appeals for effect in effects)]:
        appeals |= {id_: max(length, appeals.get(id_, 0)) for id_, length in each.items()}
    decided = next(own for own, c in zip(compared, columns, strict=True) if c is deciding)
    return Conclusions(results, columns, scores, effects, deciding, decided, appeals)


def column_scores(
    results: Results, column: MetricColumn, comparisons: Mapping[str, Comparison]
) -> list[Score]:
    scores = []
    for name, cell in column.cells.items():
        comparison = comparisons.get(name)
        score = replace(
            score_alone(cell, column.metric),
            group=results.group,
            verdict="baseline" if name == results.baseline else "unclear",
            rounds=min(len(s.replicates) for s in cell.studies) if results.settle else None,
            facts=raised_flags(Case(results, column, cell, comparison)),
        )
        scores.append(with_comparison(score, comparison) if comparison else score)
    return scores


def score_alone(cell: Cell, metric: str) -> Score:
    """Return an arm's mean and interval, before any comparison."""
    score = estimate(cell.measurement)
    low, high = np.clip(score.interval(cell.bounds), *known_range(metric, cell.measurement.scores))
    noise = "seeds+examples" if cell.measurement.influences else "seeds"
    return Score(
        cell.arm.name,
        metric,
        n_seeds=score.seeds,
        mean=float(score.mean),
        low=float(low),
        high=float(high),
        sd=float(np.std(cell.measurement.scores, ddof=1)) if score.seeds > 1 else math.nan,
        noise=noise if score.seeds > 1 else "",
    )


def with_comparison(score: Score, comparison: Comparison) -> Score:
    delta, tests = comparison.delta, comparison.tests
    score = replace(
        score,
        delta=float(delta.mean),
        delta_low=comparison.low,
        delta_high=comparison.high,
        p_holm=comparison.p,
        verdict=comparison.verdict,
        stopped=comparison.stopped,
        rounds=comparison.seeds if comparison.stopped else score.rounds,
        rows_needed=comparison.rows_needed,
        luck=math.sqrt(delta.luck_variance),
    )
    if delta.seeds < 2:
        return score
    return replace(
        score,
        detectable=float(delta.detectable(tests)),
        detectable_twice_seeds=float(delta.with_seeds(2 * delta.seeds).detectable(tests)),
        detectable_any_seeds=float(delta.with_seeds(UNLIMITED_SEEDS).detectable(tests)),
        noise=score.noise if delta.counts_examples else "seeds",
    )


def lead_of_best(
    results: Results, column: MetricColumn, scores: Sequence[Score], margin: float
) -> tuple[str | None, list[Comparison]]:
    """Return the arm that beats every other in a test of its own, or would after their appeals,
    with those comparisons. The verdicts against the baseline have to say the same."""
    sign = SIGNS[column.mode]
    scored = [score for score in scores if score.n_seeds]
    if len(scored) < 2 or not sign or any("unfinished" in score.flags for score in scores):
        return None, []
    leader, *others = sorted(scored, key=lambda score: -sign * score.mean)
    cell, rivals = column.cells[leader.arm], [column.cells[other.arm] for other in others]
    agreed = leader.verdict == "better" or all(other.verdict == "worse" for other in others)
    is_sound = not any(FLAGS[name].grave for name in leader.flags)
    if not (agreed and is_sound and all(on_same_rows(cell, rival) for rival in rivals)):
        return None, []
    leads, alone = [], replace(results, group_count=1)
    for rival in rivals:
        [lead] = compare_pairs(alone, column, [(cell, rival)], margin)
        is_within_margin = -margin < lead.low and lead.high < margin
        if is_within_margin or sign * lead.delta.mean <= 0:
            return None, []
        if lead.verdict != "better" and not lead.appeals:
            return None, []
        leads.append(lead)
    return leader.arm, leads
