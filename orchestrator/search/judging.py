"""Judging as a procedure: the seeds that a judgement gets, and the trials that it wants next."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from orchestrator.ledger.series import Judgement, Question
from orchestrator.search.procedures import Procedure, Want
from orchestrator.verdicts.ablation import Conclusions
from orchestrator.verdicts.cells import MetricColumn
from orchestrator.verdicts.results import Results
from orchestrator.verdicts.series import CONFIRMATION, SCREEN, SEEDS_TO_AGREE, Needs, rule

MOST_SEEDS = max(CONFIRMATION)  # of a confirmation, unless the spec gives `seeds`
# Each judgement owns a block of the replicates' numbers: first for the screen, then to confirm.
BLOCK, FOR_SCREEN, SEED_LIMIT = 1000, 100, 500
# With every second try, the baseline gets one more run, so that no luck of its first ones lasts.
ENOUGH_KNOWN, MOST_KNOWN = 12, 40


@dataclass(frozen=True)
class Judging(Procedure):
    question: Question

    def conclude(self, results: Results) -> Conclusions:
        """Return no table and no comparison: the versions' seeds are not those of a sweep."""
        column = MetricColumn(results.metric, "val", results.mode, {})
        return Conclusions(results, [], {}, [], column, {}, {})

    def narrow(self, concluded: Conclusions) -> Iterator[Want]:
        needs = rule(concluded.results, self.question)
        if not isinstance(needs, Needs):
            return
        # An appeal may replace the winner, which then has to run only the seeds that it needs.
        yield from (Want(id_, length, numbers=()) for id_, length in needs.appeals.items())
        for arm in concluded.results.arms:
            for study in arm.studies if arm.name in needs.replicates else ():
                numbers = [*(t.number for t in study.replicates), *needs.replicates[arm.name]]
                yield Want(study.id, numbers=tuple(dict.fromkeys(numbers)))


def ask(
    judgement: Judgement,
    series: Sequence[Judgement],
    arms: tuple[str, str],
    complete: Mapping[str, Collection[int]],
    most_seeds: int = MOST_SEEDS,
) -> Question:
    """Return the question of a new or unfinished judgement of the series. `arms` names the
    candidate and the baseline, and `complete` has the numbers of the replicates that each has."""
    others = [each for each in series if each.number != judgement.number]
    confirmation = 1 + sum(each.is_confirmed and each.margin is None for each in others)
    if judgement.question:  # others may have been confirmed since it was interrupted
        later = {} if judgement.is_confirmed else {"confirmation": confirmation}
        return judgement.question.model_copy(update=later)
    (candidate, baseline), first = arms, judgement.number * BLOCK
    questions = [(each, each.question) for each in others if each.question]
    fresh = list(range(first + FOR_SCREEN, first + FOR_SCREEN + most_seeds))
    for each, asked in questions:
        # Another margin is read off the same runs, so trying margins is no new roll of the dice.
        is_same_pair = (asked.candidate, asked.baseline) == arms
        if is_same_pair and judgement.margin is not None and each.margin is not None:
            return asked.model_copy(update={"margin": judgement.margin})
    # The baseline may have been kept for the luck of the runs that it was judged on.
    chosen_on = {
        number
        for each, asked in questions
        if asked.candidate == baseline
        and not (each.finding and each.finding.verdict == "identical")
        for number in (*asked.screen[: max(SCREEN)], *asked.fresh)
    }
    stored = sorted(set(complete[baseline]) - chosen_on)[-MOST_KNOWN:]
    tries = sum(asked.baseline == baseline for _, asked in questions)
    known = max(len(stored), min(SEEDS_TO_AGREE + tries // 2, ENOUGH_KNOWN))
    # Each candidate repeats other seeds than the last, so that changes are not fitted to a few.
    turn = 2 * tries % max(len(stored), 1)
    stored = sorted(stored[turn:] + stored[:turn], key=lambda n: n not in complete[candidate])
    new = range(first, first + max(known, max(SCREEN)) - len(stored))
    return Question(
        baseline=baseline,
        candidate=candidate,
        margin=judgement.margin,
        screen=[*stored, *new],
        known=known,
        fresh=fresh,
        confirmation=confirmation,
    )
