"""One judgement of a change: find its stored answer, or else run it as the next of its series.

A stored answer has to come quickly, so whatever trains or draws is imported only when needed.
"""

import logging
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.judge.ruler import (
    NEW_SERIES,
    check_scoring,
    refuse_other_questions,
    refuse_unjudgeable,
    ruler_of,
    tampered,
)
from orchestrator.ledger import database
from orchestrator.ledger.database import Ledger
from orchestrator.ledger.folder import is_running
from orchestrator.ledger.series import Finding, Judgement, Ruler, Series
from orchestrator.planning import versions
from orchestrator.planning.resolution import Request, Sweep, VersionError, resolve_versions
from orchestrator.planning.snapshots.continuing import UNPROVEN, watch_outside
from orchestrator.planning.versions import Checkout, Repository
from orchestrator.spec.load import read_outline
from trainables.errors import InputError

if TYPE_CHECKING:
    from orchestrator.execution.backend import Backend
    from orchestrator.sweep import RunOptions

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Answer:
    folder: Path
    series: Series
    judgement: Judgement
    new_trials: int = 0
    is_stored: bool = False


@dataclass
class Case:
    """Two versions of a project's code, as they were when `judge` was called."""

    request: Request
    candidate: Checkout
    baseline: Checkout
    margin: float | None
    repository: Repository
    ran: set[int] = field(default_factory=set)  # the trials that have ended in this call

    @classmethod
    def of(cls, request: Request, candidate: str, against: str, margin: float | None) -> "Case":
        outline = read_outline(request.spec, request.overrides, request.name)
        refuse_other_questions(outline)
        if _holds_a_sweep(request.out.expanduser(), outline.name):
            request = replace(request, name=f"{outline.name}-series")
        repository = Repository(outline, request.out.expanduser() / (request.name or outline.name))
        baseline = repository.checkout(against)
        repository.check_protect(baseline)
        change = repository.checkout(candidate).against(baseline)
        return cls(request, change, baseline, margin, repository)

    @property
    def folder(self) -> Path:
        return self.repository.folder

    def find(self, series: Series) -> Judgement | None:
        return series.find(self.candidate.version.code, self.baseline.version.code, self.margin)

    def stored_answer(self, retry_failed: bool = False) -> Answer | None:
        """Return the answer, if the series has it and neither spec nor data has changed."""
        if not (self.folder / database.FILE).exists():
            return None
        with Ledger(self.folder) as ledger, ledger.unchanging():
            series = read_series(ledger)
            judgement, ruler = self.find(series), series.ruler
            if not (judgement and ruler and judgement.stands(retry_failed)):
                return None
            if ruler.spec != self.repository.outline.digest or self._has_other_data(ledger):
                return None
        is_refused = judgement.finding and judgement.finding.reason == "protect"
        if bool(is_refused) != bool(self._tampered(ruler)) or judgement.number > series.written:
            return None
        return self._answer(series, judgement, is_stored=True)

    def _has_other_data(self, ledger: Ledger) -> bool:
        outside = ledger.fact("watched", {}).get("paths", {})
        known = [Path(path) for path, each in outside.items() if each and each[0] != UNPROVEN]
        working = self.repository.working
        changes = watch_outside(Path(working.root), known, [], ledger)[1]
        return bool(changes or versions.changed_inputs(working, ledger))

    def _answer(self, series: Series, judgement: Judgement, *, is_stored: bool) -> Answer:
        """Return the answer under the names that the versions have now."""
        now = {"candidate": self.candidate.version, "baseline": self.baseline.version}
        return Answer(
            self.folder, series, judgement.model_copy(update=now), len(self.ran), is_stored
        )

    def _tampered(self, ruler: Ruler) -> Finding | None:
        return tampered(ruler, self.repository, baseline=self.baseline, candidate=self.candidate)

    def judge(self, options: "RunOptions", backend: "Backend") -> Answer:
        """Run what the judgement lacks, and write the series' pages. Waits for any other judgement
        of the series to end."""
        from orchestrator.judge.hearing import credit_trials
        from orchestrator.reports.series import write_series
        from orchestrator.sweep import open_folder

        if is_running(self.folder):
            logger.info("Waiting for another judgement in %s to end.", self.folder)
        with open_folder(self.folder, options.stop.check) as ledger:
            if ledger.fact("layout") and not ledger.fact("series"):
                raise InputError(f"{self.folder} holds a sweep. Choose another --name.")
            series = credit_trials(read_series(ledger), ledger)
            earlier = self.find(series)
            before = earlier and earlier.finding
            judgement = self._decide(series, ledger, options, backend)
            ledger.set_facts(series=series.model_dump())
            write_series(series, self.folder, ledger.fact("mlflow_link", ""))
            series.written = len(series.judgements)
            ledger.set_facts(series=series.model_dump())
        is_stored = judgement.finding == before and not self.ran
        return self._answer(series, judgement, is_stored=is_stored)

    def _decide(
        self, series: Series, ledger: Ledger, options: "RunOptions", backend: "Backend"
    ) -> Judgement:
        """Add the judgement to the series, unless it is there, and give it its finding."""
        from orchestrator.judge.hearing import Hearing

        ruler = series.ruler = ruler_of(series, self.repository, self.baseline, ledger)
        sweep, crash = self._resolved(series)
        judgement = self.find(series) or Judgement(
            number=len(series.judgements) + 1,
            candidate=self.candidate.version,
            baseline=self.baseline.version,
            margin=self.margin,
            started=time.time(),
            notices=versions.package_notices(self.candidate.version),
        )
        if sweep:
            check_scoring(ruler, sweep, self.folder)
            ruler.spec = self.repository.outline.digest
            series.metric, series.mode = sweep.layout.objective.metric, sweep.layout.objective.mode
        is_same = self.candidate.version.code == self.baseline.version.code
        refusal = self._tampered(ruler)
        if refusal and judgement.question:  # what it found stays in the series
            raise InputError(f"{refusal.detail} changed since the series began. {NEW_SERIES}")
        if judgement not in series.judgements:
            series.judgements.append(judgement)
        if self.candidate.diff:
            versions.write_diff(self.folder / self.candidate.version.diff, self.candidate.diff)
        series.written = min(series.written, judgement.number - 1)
        if untrained := refusal or (Finding(verdict="same-code") if is_same else crash):
            if not (judgement.question and judgement.stands(options.retry_failed)):
                judgement.finding = untrained
        else:
            assert sweep
            hearing = Hearing(series, judgement, self.candidate, ledger, self.ran)
            hearing.run(sweep, options, backend)
        return judgement

    def _resolved(self, series: Series) -> tuple[Sweep | None, Finding | None]:
        """Return the two versions as a sweep, or else the finding that one cannot be loaded."""
        assert series.ruler
        pair = [self.baseline, self.candidate]
        if self._tampered(series.ruler) or pair[0].version.code == pair[1].version.code:
            pair = pair[:1]  # the candidate is not even imported
        try:
            sweep = resolve_versions(
                self.request, self.repository, {_arm_name(series, c): c for c in pair}
            )
        except VersionError as error:
            blamed = "baseline" if error.checkout is self.baseline else "candidate"
            return None, Finding(
                verdict="crashed", reason="loading", detail=error.cause, blamed=blamed
            )
        refuse_unjudgeable(sweep)
        return replace(sweep, is_judged=True), None


def read_series(ledger: Ledger) -> Series:
    return Series.model_validate(ledger.fact("series") or {"name": ledger.folder.name})


def _holds_a_sweep(out: Path, name: str) -> bool:
    """Return whether a sweep has the folder of this name, so that the series needs another."""
    if (out / f"{name}-series" / database.FILE).exists():
        return True
    if not (out / name / database.FILE).exists():
        return False
    with Ledger(out / name) as ledger:
        return bool(ledger.fact("layout") and not ledger.fact("series"))


def _arm_name(series: Series, checkout: Checkout) -> str:
    """Return the name under which the series knows these contents, or else a new one."""
    code = checkout.version.code
    for each in series.judgements:
        if each.question and code == each.candidate.code:
            return each.question.candidate
        if each.question and code == each.baseline.code:
            return each.question.baseline
    return f"{checkout.version.ref} ({code[:7]})"
