"""What the ledger holds of a series of judgements, as its fact "series"."""

from typing import Any, Literal

from pydantic import BaseModel

Verdict = Literal[
    "better",
    "no-worse",
    "identical",  # exactly the same scores
    "same-code",
    "no-gain",
    "worse",
    "undecided",
    "ignores-seed",
    "crashed",
    "refused",
]
PASSED, CANNOT_RUN, REFUSED, DROPPED, UNDECIDED = range(5)  # exit statuses
STATUSES: dict[Verdict, int] = {
    "better": PASSED,
    "no-worse": PASSED,
    "identical": DROPPED,
    "same-code": DROPPED,
    "no-gain": DROPPED,
    "worse": DROPPED,
    "undecided": UNDECIDED,
    "ignores-seed": UNDECIDED,
    "crashed": CANNOT_RUN,
    "refused": REFUSED,
}


class Version(BaseModel):
    """One version of a user's code."""

    ref: str  # as the user named it; "." is the working tree
    code: str  # a digest of its contents, by which its trials are found
    commit: str
    subject: str = ""  # the first line of that commit's message
    is_dirty: bool = False  # whether it differs from that commit
    changes: dict[str, tuple[int, int]] = {}  # the lines added to and removed from the baseline's
    diff: str = ""  # the file with those changes, from the sweep's folder


class Question(BaseModel):
    """All that is fixed before a judgement's trials run. Replicates are named by their numbers."""

    baseline: str  # an arm
    candidate: str
    margin: float | None  # the loss that `--no-worse` allows; None asks for a gain
    screen: list[int]  # the candidate repeats the first few of these
    known: int  # how many of them the baseline runs in any case
    fresh: list[int]  # of the confirmation, which no other judgement has used
    confirmation: int  # the place that this one would have among the series' confirmations, from 1


class Finding(BaseModel):
    """How a judgement ended. `delta` is the candidate's score minus the baseline's."""

    verdict: Verdict
    reason: str = ""  # a key of REASONS in reports/judgement.py
    detail: str = ""  # text that goes with the reason, such as an error
    blamed: str = ""  # candidate or baseline
    trial: int | None = None  # that crashed
    output: list[str] = []  # its last lines
    split: str = ""  # on which the figures were measured
    seeds: int = 0
    score: float | None = None
    baseline_score: float | None = None
    delta: float | None = None
    low: float | None = None
    high: float | None = None
    error_rate: float | None = None  # of a confirmation: the chance that it passes by luck


class Judgement(BaseModel):
    number: int  # from 1
    candidate: Version
    baseline: Version
    margin: float | None
    started: float
    question: Question | None = None  # None if nothing had to be trained
    finding: Finding | None = None  # None until it has ended
    trials: list[int] = []  # the ids of those that were run for it
    seconds: float = 0.0  # of those trials
    is_confirmed: bool = False  # whether a trial of its confirmation has started
    studies: list[str] = []  # the ids of the candidate's, and then of the baseline's
    val: float | None = None  # the candidate's mean score on val, over the seeds of this judgement
    baseline_val: float | None = None
    run_seconds: list[float] = []  # the median time of a run: the baseline's, then the candidate's
    notices: list[str] = []

    @property
    def status(self) -> int | None:
        """The exit status."""
        if not self.finding:
            return None
        is_equal = self.finding.verdict in ("identical", "same-code")
        return PASSED if is_equal and self.margin is not None else STATUSES[self.finding.verdict]

    @property
    def passed(self) -> bool:
        return self.status == PASSED

    def stands(self, retry_failed: bool) -> bool:
        """Return whether it has a finding that is not to be sought again."""
        found = self.finding
        if found and found.verdict == "crashed":
            return found.blamed == "candidate" and found.reason != "loading" and not retry_failed
        return bool(found)


class Ruler(BaseModel):
    """What a series began with, and keeps."""

    identity: dict[str, Any] = {}  # of its first study, without the code
    protect: list[str]  # from the root of the repository
    protected: dict[str, str]  # the contents of each file there
    spec: str = ""  # a digest of the spec that was last found to agree with all this


class Series(BaseModel):
    name: str
    metric: str = ""
    mode: str = ""
    ruler: Ruler | None = None
    judgements: list[Judgement] = []
    running: int = 0  # the number of the judgement that last ran trials
    written: int = 0  # the pages are up to date for so many judgements

    def find(self, candidate: str, baseline: str, margin: float | None) -> Judgement | None:
        """Return the judgement of these contents, finished or not."""
        asked = (candidate, baseline, margin)
        same = (
            j for j in self.judgements if (j.candidate.code, j.baseline.code, j.margin) == asked
        )
        return next(same, None)
