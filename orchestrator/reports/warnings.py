"""The words of each flag that verdicts/flags.py can raise."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from orchestrator.spec.arms import arm_label
from orchestrator.verdicts.ablation import Score
from orchestrator.verdicts.flags import FLAGS, Fact
from orchestrator.verdicts.results import Results
from orchestrator.wording import counted, listed, quoted, rounded_setting, shortened

MOST_CASES = 6  # in the sentence of one flag
NOUNS = {"search": "search trial"}  # a phase's trials, where its name is no noun


def subject(fact: Fact) -> str:
    return fact.subject


def for_part(fact: Fact) -> str:
    return f" for {fact.part}" if fact.part else ""


def share(fact: Fact) -> str:
    """Word a count of trials, as in "2 of 5 replicates for sst"."""
    trials = counted(fact.total, NOUNS.get(fact.subject, fact.subject))
    return f"{fact.count} of {trials}{for_part(fact)}"


def lost_trials(fact: Fact) -> str:
    """Add the error's first line and its last, which is where a script's output names the cause."""
    lines = [line.strip() for line in fact.value.splitlines()]
    error = " … ".join(lines if len(lines) < 3 else [lines[0], lines[-1]]).replace(": … ", ": ")
    return f"{share(fact)} ({shortened(error, 300)})" if error else share(fact)


def no_appeal(fact: Fact) -> str:
    needed = f" of the {fact.total:,} needed" if fact.count < fact.total else ""
    return f"{quoted(fact.subject)}{for_part(fact)} has had {counted(fact.count, 'trial')}{needed}"


def unfinished(fact: Fact) -> str:
    if fact.subject == "open":
        return f"still open after {counted(fact.count, 'seed')}"
    return share(fact)


def no_result(fact: Fact) -> str:
    return "no search trial completed" if fact.subject == "search" else "no replicate has completed"


def edge(fact: Fact) -> str:
    value, end = fact.value
    return f"{fact.subject} = {rounded_setting(value)}{for_part(fact)} at the {end} end"


def one_seed(fact: Fact) -> str:
    shared = "" if fact.total == 1 else " in common with the baseline"
    return counted(fact.count, "seed") + shared


class Words(NamedTuple):
    meaning: str
    detail: Callable[[Fact], str] = subject


WORDS = {
    "no-result": Words("There is no score", no_result),
    "collapsed": Words(
        "The model gives one answer to all or nearly all examples",
        lambda fact: f"{fact.subject} in {fact.count} of {counted(fact.total, 'seed')}",
    ),
    "untrained": Words("The part of the model that answers was never trained"),
    "diverged": Words("Replicates diverged, so the mean over the others is too good", lost_trials),
    "failed": Words("Replicates failed, and are not in the mean", lost_trials),
    "search-luck": Words("The difference is no larger than what the luck of the searches can give"),
    "no-appeal": Words(
        "There is no verdict until the arm that would lose has had its appeal, a longer search",
        no_appeal,
    ),
    "identical": Words(
        "Another arm has the same score at every seed, so there is no verdict between them. "
        "The setting in which they differ may not reach the script",
        lambda fact: f"the same as {quoted(fact.subject)}",
    ),
    "unfinished": Words("Not all trials have run, so budgets may be unequal", unfinished),
    "search-failed": Words("Search trials failed, which cost the arm some budget", lost_trials),
    "edge": Words("A winning setting is at the edge of its range; a wider one may do better", edge),
    "no-heldout": Words("Scored on the data that chose the model, so it is optimistic"),
    "shared-texts": Words(
        "Some scored rows have a text that is also in train or val",
        lambda fact: f"{fact.count:,} of {counted(fact.total, 'row')} of {fact.subject}",
    ),
    "other-rows": Words(
        "Scored on other rows than the baseline, so not compared (for data sets, use across)"
    ),
    "duplicate": Words(
        "The arm has the same settings as another, and shares its trials",
        lambda fact: f"the same as {quoted(fact.subject)}",
    ),
    "not-scored": Words(
        "Complete replicates did not report the metric",
        lambda fact: f"{fact.subject} in {fact.count} of {counted(fact.total, 'replicate')}",
    ),
    "unpaired": Words(
        "Seeds do not match the baseline's, so runs are not paired and the test is less sensitive",
        lambda fact: f"{counted(fact.count, 'seed')} in common",
    ),
    "unequal-tuning": Words(
        "More or fewer settings were tried than for the baseline, which alone can make a difference"
    ),
    "duplicate-runs": Words("Runs with the same settings and seed were averaged, and count once"),
    "chosen-on-score": Words(
        "Settings were, or by its name may have been, chosen on this score, so it is optimistic"
    ),
    "one-seed": Words("Seed noise cannot be estimated, so there is no verdict", one_seed),
    "no-spread": Words("Every seed gave the same score. Between two such arms there is no verdict"),
    "mixed-hardware": Words(
        "Trials ran on different devices or precisions, which can move a score",
        lambda fact: f"{fact.subject} {listed(fact.value)}",
    ),
    "mismatch": Words(
        "The saved predictions do not give the reported score, so only seeds are counted"
    ),
    "no-direction": Words(
        "No verdict until the spec's `metrics`, or --metric, says whether max or min is better"
    ),
}


def flag_details(score: Score) -> Iterator[tuple[str, str]]:
    """Yield each flag of a score with each of its facts, in words."""
    for flag, facts in score.facts.items():
        for fact in facts:
            yield flag, WORDS[flag].detail(fact)


def warning_sentences(scores: Iterable[Score], results: Results) -> dict[str, str]:
    """Return one sentence for each flag that was raised. Arms with the same facts share a case."""
    details: dict[str, dict[tuple[str, str], list[str]]] = {flag: {} for flag in FLAGS}
    for score in scores:
        for flag, detail in flag_details(score):
            details[flag].setdefault((score.group, score.arm), []).append(detail)
    sentences = {}
    for flag, by_arm in details.items():
        by_facts: dict[str, list[tuple[str, str]]] = {}
        for arm, facts in by_arm.items():
            by_facts.setdefault(listed(dict.fromkeys(facts)), []).append(arm)
        cases = [f"{arms_named(arms, results)}: {facts}." for facts, arms in by_facts.items()]
        if len(cases) > MOST_CASES:
            others = sum(len(arms) for arms in list(by_facts.values())[MOST_CASES - 1 :])
            cases = [*cases[: MOST_CASES - 1], f"Also {counted(others, 'other arm')}."]
        if cases:
            sentences[flag] = " ".join([f"{WORDS[flag].meaning}.", *cases])
    return sentences


def arms_named(found: Sequence[tuple[str, str]], results: Results) -> str:
    """Name pairs of a group and an arm. A whole group, or the whole sweep, is named at once."""
    if len(found) == len(results.arms) > 1:
        return "Every arm"
    sizes, counts = Counter(arm.group for arm in results.arms), Counter(g for g, _ in found)
    whole = {group for group, count in counts.items() if count == sizes[group] > 1}
    names = (f"all of {quoted(g)}" if g in whole else quoted(arm_label(g, arm)) for g, arm in found)
    return re.sub("^all", "All", listed(dict.fromkeys(names)))
