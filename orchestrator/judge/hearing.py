"""The trials of one judgement: fix its question, have the driver run them, and find the answer."""

import contextlib
import logging
import math
import re
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.errors import SweepError
from orchestrator.execution.backend import Backend
from orchestrator.execution.worker_copies import COPIES
from orchestrator.ledger.database import Ledger
from orchestrator.ledger.folder import WORK, log_file
from orchestrator.ledger.records import ArmLayout, Layout, TrialRecord
from orchestrator.ledger.series import Finding, Judgement, Series
from orchestrator.planning.changes import continue_stored
from orchestrator.planning.progress import advance, results_of
from orchestrator.planning.recording import record_spec
from orchestrator.planning.resolution import Sweep
from orchestrator.planning.snapshots.copy import PARENTS, TREE
from orchestrator.planning.versions import Checkout, bypassed
from orchestrator.reports.judgement import name_of
from orchestrator.search.judging import MOST_SEEDS, ask
from orchestrator.search.study_state import study_states
from orchestrator.search.time_budget import TimeLeft
from orchestrator.sweep import RunOptions, reopen_failed, run_missing
from orchestrator.tracking.mirror import Tracker
from orchestrator.verdicts.cells import completed, val_objective
from orchestrator.verdicts.series import rule
from orchestrator.wording import listed, shortened

logger = logging.getLogger(__name__)

LAST_LINES, LONGEST_LINE = 12, 400  # of a crashed trial's output


@dataclass
class Hearing:
    series: Series
    judgement: Judgement
    candidate: Checkout
    ledger: Ledger
    ran: set[int]  # gets the id of each trial that ends

    def run(self, sweep: Sweep, options: RunOptions, backend: Backend) -> None:
        """Run the trials that the judgement lacks, and give it its finding."""
        judgement, ledger = self.judgement, self.ledger
        continuation = continue_stored(sweep, ledger, options.accept_changes)
        if judgement.question and judgement.stands(options.retry_failed):
            return
        retries = options.retry_failed or self._baseline_crashed()
        sweep = replace(continuation.sweep, layout=self._layout(continuation.sweep))
        judgement.finding, self.series.running = None, judgement.number
        ledger.set_facts(series=self.series.model_dump())
        record_spec(replace(continuation, sweep=sweep), ledger)
        if retries:
            reopen_failed(ledger)
        logger.info(
            "Judging %s against %s.", *map(name_of, (judgement.candidate, judgement.baseline))
        )
        try:
            with self._tracked(options.tracking_uri) as changed:
                run_missing(sweep, ledger, backend, options.stop, changed, options.display)
        except SweepError as error:
            if error.status != 1 or not self._never_ran(sweep.layout.active_arms):
                raise
        credit_trials(self.series, ledger)
        self._conclude()

    def _baseline_crashed(self) -> bool:
        """Return whether this baseline's last judgement ended in its own crash. A baseline that
        cannot run is mostly a fault of the machine, so its trials are tried again."""
        own = [j for j in self.series.judgements if j.baseline.code == self.judgement.baseline.code]
        found = [each.finding for each in own if each.finding and each.question]
        return any((each.verdict, each.blamed) == ("crashed", "baseline") for each in found[-1:])

    def _layout(self, sweep: Sweep) -> Layout:
        """Fix the judgement's question, and return the layout of the whole series with it."""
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
        if trials:  # record_spec goes on from them
            return layout
        return advance(layout, study_states(layout, []), self.ledger, TimeLeft())

    @contextlib.contextmanager
    def _tracked(self, uri: str | None) -> Iterator[Callable[[TrialRecord], None]]:
        assert self.judgement.question
        first_fresh = "replicate", self.judgement.question.fresh[0], self.judgement.studies[0]

        def changed(trial: TrialRecord) -> None:
            if (trial.phase, trial.number, trial.study) == first_fresh and trial.finished:
                logger.info("It has got through the screen. Confirming it on fresh seeds.")
            self.ran |= {trial.id} if trial.finished else set()
            tracker.changed(trial)

        with contextlib.closing(Tracker(self.ledger.folder, uri)) as tracker:
            yield changed
        self.ledger.set_facts(mlflow_link=tracker.link(self.ledger))

    def _never_ran(self, arms: list[ArmLayout]) -> bool:
        """Return whether the driver has given up, since every trial of both versions failed."""
        studies = {study.id for arm in arms for study in arm.studies}
        ended = [t for t in self.ledger.trials() if t.study in studies and t.finished]
        return {t.study for t in ended} == studies and all(t.state == "failed" for t in ended)

    def _conclude(self) -> None:
        judgement, ledger, layout = self.judgement, self.ledger, self.ledger.layout()
        assert layout.question
        trials = ledger.trials()
        results = results_of(layout, study_states(layout, trials), ledger, with_curves=False)
        found = rule(results, layout.question)
        if not isinstance(found, Finding):
            assert self._never_ran(layout.active_arms)
            failed = next(t for t in trials if t.study == judgement.studies[-1] and t.finished)
            found = Finding(verdict="crashed", reason="failed", blamed="baseline")
            found.detail, found.trial = failed.error, failed.id
        found.output = self._last_lines(found.trial) if found.trial else []
        if found.verdict == "identical" and (names := self._bypassed()):
            found = found.model_copy(update={"verdict": "undecided", "reason": "bypassed"})
            found.detail = listed(names)
        scores = {arm.name: val_objective(arm) for arm in results.arms}
        judgement.val, judgement.baseline_val = (
            None if math.isnan(scores[name]) else scores[name]
            for name in (layout.question.candidate, layout.question.baseline)
        )
        pair = sorted(results.arms, key=lambda arm: arm.name != layout.baseline)
        times = [[t.seconds for s in arm.studies for t in completed(s)] for arm in pair]
        judgement.run_seconds = [statistics.median(own) for own in times] if all(times) else []
        judgement.finding = found
        judgement.notices = list(dict.fromkeys([*judgement.notices, *layout.notices]))

    def _last_lines(self, trial: int) -> list[str]:
        """Return the end of a trial's output, with the paths in its copy as the project's own."""
        log, folder = log_file(self.ledger.folder, trial), self.ledger.folder.resolve()
        lines = log.read_text(errors="replace").rstrip().splitlines() if log.exists() else []
        root = "/".join(Path(self.candidate.snapshot.root).parts[1:][-PARENTS:])
        copy = rf"{re.escape(str(folder / WORK / COPIES))}/[^/]+/{TREE}/{re.escape(root)}/"
        return [shortened(re.sub(copy, "", line), LONGEST_LINE) for line in lines[-LAST_LINES:]]

    def _bypassed(self) -> list[str]:
        read, ids = self.ledger.fact("read_files", {}), self.judgement.studies
        own = [read.get(id_) for id_ in ids[: len(ids) // 2]]
        opened = None if None in own else {name for names in own for name in names}
        return bypassed(self.candidate, opened)


def credit_trials(series: Series, ledger: Ledger) -> Series:
    """Credit new trials to the judgement that ran last, which may have been killed."""
    if series.running:
        judgement, trials = series.judgements[series.running - 1], ledger.trials()
        others = {id_ for each in series.judgements if each is not judgement for id_ in each.trials}
        own = [trial for trial in trials if trial.id not in others]
        judgement.trials, judgement.seconds = [t.id for t in own], sum(t.seconds for t in own)
        fresh = judgement.question.fresh if judgement.question else []
        judgement.is_confirmed = any(t.phase == "replicate" and t.number in fresh for t in trials)
    return series


def _complete_numbers(arm: ArmLayout, trials: list[TrialRecord]) -> set[int]:
    """Return the numbers of the replicates that every study has completed for its last winner."""
    found = []
    for study in arm.studies:
        own = [t for t in trials if t.study == study.id and t.phase == "replicate"]
        found.append(
            {t.number for t in own if t.winner == own[-1].winner and t.state == "complete"}
        )
    return set.intersection(*found)
