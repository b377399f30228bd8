"""`budget`: fit a sweep into a length of time, so that it ends with an answer.

Every first search gets the same number of trials. They end early enough to leave time for the
replicates, and for as many appeals as fit. What a trial costs is learnt from those that finish.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from orchestrator.ledger.records import TrialRecord
from orchestrator.search.study_state import StudyState

OVERHEAD_SECONDS = 0.15  # of each trial, in the driver and in Ray
FAIR_FIRST_SEARCH = 6  # trials that a first search keeps before time is set aside for appeals


@dataclass(frozen=True)
class TimeLeft:
    seconds: float = math.inf
    slots: int = 1  # trials that run at once


class Costs:
    """The seconds that each study's trials take. A study with none yet is given the others'."""

    def __init__(self, studies: Collection[StudyState], left: TimeLeft) -> None:
        self.studies, self.slots, self.left = studies, max(left.slots, 1), left.seconds
        self.whole, self.prunable = {}, {}
        everyone = [t.seconds for s in studies for t in s.trials if t.state == "complete"] or [0.0]
        for each in studies:
            whole = [t.seconds for t in each.trials if t.state == "complete"] or everyone
            first = [t.seconds for t in each.search if t.finished and t.number < each.study.budget]
            self.whole[each.study.id] = fmean(whole) + OVERHEAD_SECONDS
            self.prunable[each.study.id] = fmean(first or whole) + OVERHEAD_SECONDS

    def replicate(self, study: StudyState) -> float:
        """Return the seconds of a replicate. Its winner may be far slower than most trials."""
        known: Sequence[TrialRecord | None] = [*study.replicates] or [study.leader]
        seconds = [trial.seconds for trial in known if trial and trial.state == "complete"]
        return fmean(seconds) + OVERHEAD_SECONDS if seconds else self.whole[study.study.id]

    def search_trial(self, study: StudyState) -> float:
        is_first = len(study.search) < study.study.budget
        return (self.prunable if is_first else self.whole)[study.study.id]

    def spare(self, searching: Collection[StudyState]) -> float:
        """Return the seconds of work that fit beside the running trials and all replicates. The
        studies that are searching are taken to end with a new winner."""
        work, longest = 0.0, 0.0
        for each in self.studies:
            running = sum(not trial.finished for trial in each.search)
            is_new = any(each is other for other in searching)
            replicates = len(each.numbers) if is_new else len(each.missing()) * (not running)
            work += running * self.search_trial(each) / 2 + replicates * self.replicate(each)
            longest = max(longest, self.replicate(each) if replicates else 0.0)
        # The last trials leave some slots idle.
        return self.left * self.slots - work - longest * (self.slots - 1) / 2

    def for_appeals(self, spare: float) -> float:
        """Return the seconds to set aside for appeals, while the first searches run."""
        tuned = [each for each in self.studies if each.study.appeal > each.study.budget]
        if any(trial.phase == "replicate" for each in self.studies for trial in each.trials):
            return 0.0
        for each in tuned:
            missing = min(FAIR_FIRST_SEARCH, each.study.budget) - len(each.search)
            spare -= max(missing, 0) * self.search_trial(each)
        costs = [
            (each.study.appeal - len(each.search) + len(each.numbers)) * self.whole[each.study.id]
            for each in tuned
        ]
        # In each group, the arm that is ahead needs none.
        needed = len(tuned) - len({(each.arm.group, each.study.part) for each in tuned})
        one = fmean(costs) if costs else math.inf
        return one * fitting if (fitting := min(needed, spare // one)) > 0 else 0.0

    def may_search_on(self, searching: Collection[StudyState]) -> bool:
        """Return whether each of these searches can be brought one trial past the longest."""
        first = [each for each in searching if len(each.search) < each.study.budget]
        level = max((len(each.search) for each in first), default=0) + 1
        step = sum(
            self.search_trial(each) * max(min(level, each.study.budget) - len(each.search), 1)
            for each in searching
        )
        spare = self.spare(searching)
        return step <= spare - self.for_appeals(spare)


def cut_searches(studies: Collection[StudyState], left: TimeLeft) -> bool:
    """End the running searches that no more trials fit in for. Return whether any was ended."""
    searching = [s for s in studies if s.is_searching and s.effort.cut is None]
    if not searching:
        return False
    costs = Costs(studies, left)
    if costs.may_search_on(searching):
        # Half an appeal gives no verdict, so if they do not all fit, they run one at a time.
        appeals = [each for each in searching if each.effort.trials > each.study.budget]
        work = sum(each.missing_search_trials() * costs.search_trial(each) for each in appeals)
        if len(appeals) < 2 or work <= costs.spare(searching):
            return False
        searching = sorted(appeals, key=StudyState.missing_search_trials)[1:]
    first = [len(each.search) for each in searching if len(each.search) <= each.study.budget]
    for each in searching:
        each.effort = replace(each.effort, cut=max(*first, len(each.search), 1))
    return True


def resume_searches(studies: Collection[StudyState], left: TimeLeft) -> None:
    """Let the searches that were cut go on, if there is time after all. Appeals come first."""
    cut = [each for each in studies if each.schedule.is_cut]
    appeals = [each for each in cut if each.effort.trials > each.study.budget]
    costs = Costs(studies, left)
    for chosen in (appeals, *([each] for each in appeals), cut):
        if chosen and (left.seconds == math.inf or costs.may_search_on(chosen)):
            for each in chosen:
                each.effort = replace(each.effort, cut=None)
            return


def affordable_seeds(
    studies: Collection[StudyState], wanted: dict[str, int], left: TimeLeft
) -> dict[str, int]:
    """Lower the wanted numbers of seeds, by study, until their replicates fit."""
    costs, most = Costs(studies, left), max(wanted.values(), default=0)
    spare = max(costs.spare(()), 0)

    def work(most: int) -> float:
        added = ((min(wanted.get(s.study.id, 0), most) - s.effort.seeds, s) for s in studies)
        return sum(count * costs.replicate(study) for count, study in added if count > 0)

    while work(most) > spare:
        most -= 1
    return {id_: min(seeds, most) for id_, seeds in wanted.items()}
