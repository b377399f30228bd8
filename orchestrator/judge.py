"""One judgement of a change: find its stored answer, or else run it as the next of its series.

A stored answer has to come quickly, so whatever trains or draws is imported only when needed.
"""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.errors import SweepError
from orchestrator.ledger import database
from orchestrator.ledger.database import Ledger
from orchestrator.ledger.folder import is_running, log_file
from orchestrator.ledger.records import ArmLayout, Layout, TrialRecord
from orchestrator.ledger.series import Finding, Judgement, Ruler, Series
from orchestrator.planning import versions
from orchestrator.planning.identity import Identity
from orchestrator.planning.resolution import Request, Sweep, VersionError, resolve_versions
from orchestrator.planning.snapshots.continuing import UNPROVEN, watch_outside
from orchestrator.planning.versions import Checkout, Repository
from orchestrator.spec.load import Outline, read_outline
from orchestrator.wording import listed
from trainables.command.program import Program
from trainables.errors import InputError
from trainables.keys import flatten

if TYPE_CHECKING:
    from orchestrator.execution.backend import Backend
    from orchestrator.sweep import RunOptions

logger = logging.getLogger(__name__)

LAST_LINES = 12  # of a crashed trial's output
# Keys that ask another question than whether one change is better.
NOT_FOR_JUDGING = ("ablate", "arms", "across", "settle", "budget", "references")
NEW_SERIES = "Undo that, or start a new series with --name."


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
        _refuse_other_questions(outline)
        if _holds_a_sweep(request.out.expanduser(), outline.name):
            request = replace(request, name=f"{outline.name}-series")
        repository = Repository(outline, request.out.expanduser() / (request.name or outline.name))
        baseline = repository.checkout(against)
        repository.check_protect(baseline)
        return cls(
            request, repository.checkout(candidate).against(baseline), baseline, margin, repository
        )

    @property
    def folder(self) -> Path:
        return self.repository.folder

    def find(self, series: Series) -> Judgement | None:
        return series.find(self.candidate.version.code, self.baseline.version.code, self.margin)

    def stored_answer(self, retry_failed: bool = False) -> Answer | None:
        """Return the answer, if the series has it and neither spec nor data has changed."""
        if not (self.folder / database.FILE).exists():
            return None
        with Ledger(self.folder) as ledger, ledger.snapshot():
            series = read_series(ledger)
            judgement, ruler = self.find(series), series.ruler
            if not (judgement and ruler and _stands(judgement, retry_failed)):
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
        """Return the refusal of a version whose protected files are not those of the series."""
        for role, checkout in (("baseline", self.baseline), ("candidate", self.candidate)):
            if names := versions.differing(ruler.protected, self.repository.protected(checkout)):
                return Finding(
                    verdict="refused", reason="protect", detail=listed(names), blamed=role
                )
        return None

    def judge(self, options: "RunOptions", backend: "Backend") -> Answer:
        """Run what the judgement lacks, and write the series' pages. Waits for any other judgement
        of the series to end."""
        from orchestrator.reports.series import write_series
        from orchestrator.sweep import open_folder

        if is_running(self.folder):
            logger.info("Waiting for another judgement in %s to end.", self.folder)
        with open_folder(self.folder, waits=True) as ledger:
            if ledger.fact("layout") and not ledger.fact("series"):
                raise InputError(f"{self.folder} holds a sweep. Choose another --name.")
            series = _caught_up(read_series(ledger), ledger)
            earlier = self.find(series)
            before = earlier and earlier.finding
            judgement = self._decide(series, ledger, options, backend)
            ledger.set_facts(series=series.model_dump())
            if self.candidate.diff:
                versions.write_diff(self.folder / self.candidate.version.diff, self.candidate.diff)
            write_series(series, self.folder, ledger.fact("mlflow_link", ""))
            series.written = len(series.judgements)
            ledger.set_facts(series=series.model_dump())
        is_stored = judgement.finding == before and not self.ran
        return self._answer(series, judgement, is_stored=is_stored)

    def _decide(
        self, series: Series, ledger: Ledger, options: "RunOptions", backend: "Backend"
    ) -> Judgement:
        """Add the judgement to the series, unless it is there, and give it its finding."""
        ruler = series.ruler = self._ruler(series, ledger)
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
            _check_scoring(ruler, sweep, self.folder)
            ruler.spec = self.repository.outline.digest
            series.metric, series.mode = sweep.layout.objective.metric, sweep.layout.objective.mode
        is_same = self.candidate.version.code == self.baseline.version.code
        refusal = self._tampered(ruler)
        if refusal and judgement.question:  # what it found stays in the series
            raise InputError(f"{refusal.detail} changed since the series began. {NEW_SERIES}")
        if judgement not in series.judgements:
            series.judgements.append(judgement)
        series.written = min(series.written, judgement.number - 1)
        if untrained := refusal or (Finding(verdict="same-code") if is_same else crash):
            if not (judgement.question and _stands(judgement, options.retry_failed)):
                judgement.finding = untrained
        else:
            assert sweep
            _Hearing(self, series, judgement, ledger).run(sweep, options, backend)
        return judgement

    def _ruler(self, series: Series, ledger: Ledger) -> Ruler:
        """Return the series' ruler. Until a trial has a score, a mistake in it can be mended."""
        protect = self.repository.protect
        if not (series.ruler and any(trial.objective is not None for trial in ledger.trials())):
            return Ruler(protect=protect, protected=self.repository.protected(self.baseline))
        if protect != series.ruler.protect:
            was, now = (f"[{', '.join(each)}]" for each in (series.ruler.protect, protect))
            raise InputError(
                f"the series in {self.folder} began with protect: {was}, and the spec now has "
                f"{now}. {NEW_SERIES}"
            )
        return series.ruler

    def _resolved(self, series: Series) -> tuple[Sweep | None, Finding | None]:
        """Return the two versions as a sweep, or else the finding that one cannot be loaded."""
        assert series.ruler
        pair = (self.baseline, self.candidate)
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
        _refuse_unjudgeable(sweep)
        return replace(sweep, is_judged=True), None


class _Hearing:
    """The trials of one judgement."""

    def __init__(self, case: Case, series: Series, judgement: Judgement, ledger: Ledger) -> None:
        self.case, self.series, self.judgement, self.ledger = case, series, judgement, ledger

    def run(self, sweep: Sweep, options: "RunOptions", backend: "Backend") -> None:
        from orchestrator.planning.changes import continue_stored
        from orchestrator.planning.recording import record_spec
        from orchestrator.sweep import reopen_failed, run_missing

        judgement, ledger = self.judgement, self.ledger
        continuation = continue_stored(sweep, ledger, options.accept_changes)
        if judgement.question and _stands(judgement, options.retry_failed):
            return
        retries = options.retry_failed or self._baseline_crashed()
        sweep = replace(continuation.sweep, layout=self._layout(continuation.sweep))
        judgement.finding, self.series.running = None, judgement.number
        ledger.set_facts(series=self.series.model_dump())
        record_spec(replace(continuation, sweep=sweep), ledger)
        if retries:
            reopen_failed(ledger)
        logger.info('Judging "%s" against "%s".', judgement.candidate.ref, judgement.baseline.ref)
        try:
            with self._tracked(options.tracking_uri) as changed:
                run_missing(sweep, ledger, backend, options.stop, changed, options.display)
        except SweepError as error:
            if error.status != 1 or not self._never_ran(sweep.layout.active_arms):
                raise
        _caught_up(self.series, ledger)
        self._conclude()

    def _baseline_crashed(self) -> bool:
        """Return whether this baseline's last judgement ended in its own crash. A baseline that
        cannot run is mostly a fault of the machine, so its trials are tried again."""
        own = [j for j in self.series.judgements if j.baseline.code == self.judgement.baseline.code]
        found = [each.finding for each in own if each.finding and each.question]
        return any((each.verdict, each.blamed) == ("crashed", "baseline") for each in found[-1:])

    def _layout(self, sweep: Sweep) -> Layout:
        """Fix the judgement's question, and return the layout of the whole series with it."""
        from orchestrator.planning.progress import advance
        from orchestrator.search.judging import MOST_SEEDS, ask
        from orchestrator.search.study_state import study_states
        from orchestrator.search.time_budget import TimeLeft

        (baseline, candidate), trials = sweep.layout.arms, self.ledger.trials()
        names = candidate.name, baseline.name
        complete = {arm.name: _complete_numbers(arm, trials) for arm in (baseline, candidate)}
        most = sweep.layout.most_seeds if sweep.loaded.spec.seeds else MOST_SEEDS
        question = ask(self.judgement, self.series.judgements, names, complete, most)
        self.judgement.question = question
        self.judgement.studies = [
            study.id for arm in (candidate, baseline) for study in arm.studies
        ]
        earlier = self.ledger.layout().arms if self.ledger.fact("layout") else []
        arms = {arm.name: arm for arm in [*earlier, baseline, candidate]}
        update = {"arms": [*arms.values()], "question": question, "seeds": 0, "most_seeds": 0}
        command = sweep.layout.command.replace("orchestrate sweep", "orchestrate judge", 1)
        layout = sweep.layout.model_copy(update=update | {"command": command})
        # With stored trials, record_spec goes on from them.
        return (
            layout if trials else advance(layout, study_states(layout, []), self.ledger, TimeLeft())
        )

    @contextlib.contextmanager
    def _tracked(self, uri: str | None) -> Iterator[Callable[[TrialRecord], None]]:
        from orchestrator.tracking.mirror import Tracker

        def changed(trial: TrialRecord) -> None:
            self.case.ran |= {trial.id} if trial.finished else set()
            tracker.changed(trial)

        with contextlib.closing(Tracker(self.case.folder, uri)) as tracker:
            yield changed
        self.ledger.set_facts(mlflow_link=tracker.link(self.ledger))

    def _never_ran(self, arms: list[ArmLayout]) -> bool:
        """Return whether the driver has given up, since every trial of both versions failed."""
        studies = {study.id for arm in arms for study in arm.studies}
        ended = [t for t in self.ledger.trials() if t.study in studies and t.finished]
        return {t.study for t in ended} == studies and all(t.state == "failed" for t in ended)

    def _conclude(self) -> None:
        from orchestrator.planning.progress import results_of
        from orchestrator.search.study_state import study_states
        from orchestrator.verdicts.cells import val_objective
        from orchestrator.verdicts.series import rule

        judgement, ledger, layout = self.judgement, self.ledger, self.ledger.layout()
        assert layout.question
        trials = ledger.trials()
        results = results_of(layout, study_states(layout, trials), ledger, with_curves=False)
        found = rule(results, layout.question)
        if not isinstance(found, Finding):
            assert self._never_ran(layout.active_arms)
            failed = next(t for t in trials if t.study == judgement.studies[-1] and t.finished)
            blame = {"detail": failed.error, "blamed": "baseline", "trial": failed.id}
            found = Finding(verdict="crashed", reason="failed", **blame)
        if found.trial and (log := log_file(self.case.folder, found.trial)).exists():
            found.output = log.read_text(errors="replace").rstrip().splitlines()[-LAST_LINES:]
        if found.verdict == "identical" and (names := self._bypassed()):
            found = found.model_copy(update={"verdict": "undecided", "reason": "bypassed"})
            found.detail = listed(names)
        scores = {arm.name: val_objective(arm) for arm in results.arms}
        judgement.val, judgement.baseline_val = (
            scores[name] if scores[name] == scores[name] else None
            for name in (layout.question.candidate, layout.question.baseline)
        )
        judgement.finding = found
        judgement.notices = list(dict.fromkeys([*judgement.notices, *layout.notices]))

    def _bypassed(self) -> list[str]:
        read, ids = self.ledger.fact("read_files", {}), self.judgement.studies
        own = [read.get(id_) for id_ in ids[: len(ids) // 2]]
        opened = None if None in own else {name for names in own for name in names}
        return versions.bypassed(self.case.candidate, opened)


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


def _stands(judgement: Judgement, retry_failed: bool) -> bool:
    """Return whether a judgement has a finding that is not to be sought again."""
    found = judgement.finding
    if found and found.verdict == "crashed":
        return found.blamed == "candidate" and found.reason != "loading" and not retry_failed
    return bool(found)


def _caught_up(series: Series, ledger: Ledger) -> Series:
    """Credit new trials to the judgement that ran last, which may have been killed."""
    if series.running:
        judgement, trials = series.judgements[series.running - 1], ledger.trials()
        others = {id_ for each in series.judgements if each is not judgement for id_ in each.trials}
        own = [trial for trial in trials if trial.id not in others]
        judgement.trials, judgement.seconds = [t.id for t in own], sum(t.seconds for t in own)
        fresh = judgement.question.fresh if judgement.question else []
        judgement.is_confirmed = any(t.phase == "replicate" and t.number in fresh for t in trials)
    return series


def _arm_name(series: Series, checkout: Checkout) -> str:
    """Return the name under which the series knows these contents, or else a new one."""
    code = checkout.version.code
    for each in series.judgements:
        if each.question and code in (each.candidate.code, each.baseline.code):
            return (
                each.question.candidate if code == each.candidate.code else each.question.baseline
            )
    return f"{checkout.version.ref} ({code})"


def _complete_numbers(arm: ArmLayout, trials: list[TrialRecord]) -> set[int]:
    """Return the numbers of the replicates that every study has completed for its last winner."""
    found = []
    for study in arm.studies:
        own = [t for t in trials if t.study == study.id and t.phase == "replicate"]
        found.append(
            {t.number for t in own if t.winner == own[-1].winner and t.state == "complete"}
        )
    return set.intersection(*found)


def _refuse_other_questions(outline: Outline) -> None:
    for key in (key for key in NOT_FOR_JUDGING if key in outline.keys):
        message = f'judge compares two versions under one set of settings, so "{key}" has no place'
        raise outline.places.error(f"{message}. Remove it, or add --set {key}=null.", key)


def _refuse_unjudgeable(sweep: Sweep) -> None:
    from orchestrator.search.judging import SEED_LIMIT
    from orchestrator.verdicts.series import SEEDS_TO_AGREE

    spec, places, trainable = sweep.loaded.spec, sweep.loaded.places, sweep.loaded.trainable
    if spec.named_seeds or not SEEDS_TO_AGREE <= (spec.seeds or SEED_LIMIT) <= SEED_LIMIT:
        raise places.error(
            "judge draws fresh seeds itself, and `seeds` is the most that a confirmation may use. "
            f"Give a number from {SEEDS_TO_AGREE} to {SEED_LIMIT}, or leave it out.",
            "seeds",
        )
    if spec.search and not spec.appeal:
        message = "with a search, no change can pass until the baseline has had its appeal."
        raise places.error(f"{message} Remove this key.", "appeal")
    if isinstance(trainable, Program) and not trainable.takes_seed(sweep.all_probes()):
        raise places.error(
            "the command has no {seed}, so the script never gets one, and a gain could not be told "
            "from luck. Pass it on, as in --seed={seed}.",
            "command",
        )


def _check_scoring(ruler: Ruler, sweep: Sweep, folder: Path) -> None:
    """Refuse a spec that trains or scores otherwise than the one that the series began with."""
    spec = sweep.loaded.spec
    own = next(iter(sweep.identities.values()))
    # What the spec writes, since a version's hooks may fill in defaults of their own.
    written = flatten(spec.base) | {f"read {name}": source for name, source in spec.read.items()}
    now = own.model_copy(update={"settings": written, "search": {}})
    if ruler.identity and (changes := list(Identity(**ruler.identity).spec_differences(now))):
        raise InputError(
            f"the series in {folder} began with another spec:\n  "
            + "\n  ".join(changes)
            + f"\n{NEW_SERIES}"
        )
    ruler.identity = now.model_dump()
