"""Decides what runs next, and writes what comes back to the ledger. Nothing here knows of Ray."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from orchestrator.errors import MAX_ATTEMPTS, SweepError, disk_full
from orchestrator.execution.messages import Step, Work, Workshop
from orchestrator.execution.retention import Keeper
from orchestrator.ledger.database import Ledger
from orchestrator.ledger.folder import append_log
from orchestrator.ledger.records import TrialRecord
from orchestrator.planning.resolution import Sweep
from orchestrator.search import pruning
from orchestrator.search.sampler import Proposer
from orchestrator.search.seeds import training_seed
from orchestrator.search.shared_jobs import Preparation
from orchestrator.search.study_state import Standing, standings
from trainables.digests import path_digest
from trainables.interface import Report, metrics_of
from trainables.keys import Config

HOPELESS_FAILURES = 4  # alike, with no success, and at least one in each study
MAX_ERROR_LENGTH = 1_000


@dataclass
class _Attempt:
    trial: TrialRecord
    reports: list[Report] = field(default_factory=list)


class Driver:
    def __init__(
        self,
        sweep: Sweep,
        ledger: Ledger,
        workshop: Workshop,
        ship: Callable[[Config], Config],
        changed: Callable[[TrialRecord], None],
    ) -> None:
        self.sweep, self.ledger, self.workshop = sweep, ledger, workshop
        self.ship, self.changed = ship, changed
        self.spec = sweep.loaded.spec
        self.standings = standings(sweep.layout, ledger.trials())
        self.keeper = Keeper(sweep.folder, workshop.storage)
        self.keeper.tidy(self.standings.values())
        self.proposers = {id_: Proposer(self.spec, s.space) for id_, s in sweep.studies.items()}
        self.active: dict[int, _Attempt] = {}
        self.faults: Counter[int] = Counter()
        self.failures: list[TrialRecord] = []
        self.notes: dict[str, str] = {}
        self.inputs = sweep.input_digests()
        unfinished = [id_ for id_, each in self.standings.items() if each.next_missing(())]
        configs = [probe for id_ in unfinished for probe in sweep.probes[id_]]
        self.preparation = Preparation(sweep.loaded.trainable.jobs(configs))

    def next_work(self) -> Work | None:
        """None if nothing can start before something that is running has finished."""
        self._stop_if_inputs_changed()
        if not self.preparation.is_done:
            index = self.preparation.take()
            if index is None:
                return None
            return Work(self.workshop, index, "prepare", self.ship(self.preparation.jobs[index]))
        while (trial := self._next_trial()) is not None:
            self.active[trial.id] = _Attempt(trial)
            try:
                config = self.sweep.config(trial.study, trial.params)
            except ValueError as error:  # values that are each allowed, but not together
                self._finish(self.active[trial.id], "failed", str(error))
                continue
            self.changed(trial)
            return Work(self.workshop, trial.id, trial.phase, self.ship(config), trial.seed)
        return None

    def on_step(self, work: Work, step: Step) -> bool:
        """Whether the work should go on."""
        self.notes |= step.notes
        if step.disk_full:
            raise disk_full(step.error)
        if work.phase == "prepare":
            self.preparation.finish(work.id, step)
            return False
        attempt = self.active[work.id]
        trial = attempt.trial
        trial.seconds += step.seconds
        trial.notes |= step.notes
        append_log(self.sweep.folder, trial.id, step.log)
        if step.checkpointed:
            self.faults[trial.id] = 0
        for count, report in enumerate(step.reports, 1):
            if verdict := self._judge(attempt, report):
                self._finish(attempt, *verdict, Step(step.reports[:count]))
                return False
        if step.done:
            self._finish(attempt, "failed" if step.error else "complete", step.error, step)
            return False
        self.ledger.save(trial, step.reports)
        self.changed(trial)
        return True

    def on_lost(self, work: Work, reason: str, *, retry: bool = True) -> None:
        """The worker or its node died, or was stopped for running too long."""
        if work.phase == "prepare":
            self.preparation.lose(work.id, reason)
            return
        append_log(self.sweep.folder, work.id, f"{reason}\n".encode())
        self.faults[work.id] += 1
        if not retry:
            self._finish(self.active[work.id], "failed", reason)
        elif self.faults[work.id] >= MAX_ATTEMPTS:
            self._finish(self.active[work.id], "failed", f"lost {MAX_ATTEMPTS} times: {reason}")
        else:
            del self.active[work.id]

    def _next_trial(self) -> TrialRecord | None:
        """Interrupted trials go first. Otherwise studies advance evenly, so that a sweep that is
        stopped early has equal budgets, and as far as possible with one trial each at a time, so
        that a proposal knows all earlier results."""
        busy = Counter(attempt.trial.study for attempt in self.active.values())

        def turn(standing: Standing) -> tuple[bool, int, int]:
            waiting = any(not t.finished and t.id not in self.active for t in standing.trials)
            return not waiting, busy[standing.study.id], len(standing.trials)

        for standing in sorted(self.standings.values(), key=turn):
            if missing := standing.next_missing(self.active):
                return self._record(standing, *missing)
        return None

    def _record(self, standing: Standing, phase: str, number: int) -> TrialRecord:
        peers = standing.search if phase == "search" else standing.replicates
        if interrupted := next((trial for trial in peers if trial.number == number), None):
            return interrupted
        study, winner = standing.study.id, standing.leader if phase == "replicate" else None
        seed = training_seed(self.spec.seed, phase, number)
        trial = TrialRecord(study, phase, number, seed, {}, started=time.time())
        if phase == "search":
            trial.params = self.proposers[study].propose(number, peers)
        elif winner:
            trial.params, trial.winner = winner.params, winner.id
        self.ledger.add(trial)
        standing.trials.append(trial)
        return trial

    def _judge(self, attempt: _Attempt, report: Report) -> tuple[str, str] | None:
        """The state and the reason with which this report ends the trial, if it does."""
        trial, objective = attempt.trial, self.spec.objective
        attempt.reports.append(report)
        trial.steps = len(attempt.reports)
        if reason := pruning.divergence(report):
            return "diverged", reason
        if trial.phase != "search" or self.spec.pruner == "none":
            return None
        rung = pruning.rung_reached(attempt.reports, objective)
        if rung is None or rung in trial.rungs:  # passed already, before an interruption
            return None
        trial.rungs[rung] = report[f"val/{objective.metric}"]
        rivals = self.standings[trial.study].search
        return ("pruned", "") if pruning.is_outranked(trial, rung, rivals, objective.mode) else None

    def _finish(self, attempt: _Attempt, state: str, error: str, step: Step | None = None) -> None:
        trial, step = attempt.trial, step or Step()
        standing, key = self.standings[trial.study], f"val/{self.spec.objective.metric}"
        chosen = pruning.chosen_report(
            attempt.reports, self.spec.objective, pruned=state == "pruned"
        )
        if state == "complete" and chosen is None:
            state, error = "failed", _no_objective(key, attempt.reports)
        if chosen and state in ("complete", "pruned"):
            trial.objective, trial.metrics = chosen[key], metrics_of(chosen)
        trial.state, trial.error, trial.ended = state, error[:MAX_ERROR_LENGTH], time.time()
        trial.steps = len(attempt.reports)
        if state == "complete" and step.has_weights:
            self.keeper.collect_weights(trial, standing)
        self.ledger.save(trial, step.reports, step.predictions if state == "complete" else None)
        del self.active[trial.id]
        self.keeper.release(trial, standing)
        self.changed(trial)
        if state == "failed":
            self.failures.append(trial)
            self._stop_if_hopeless()

    def _stop_if_inputs_changed(self) -> None:
        """A new worker would read the new file, and its trial be stored with the old ones."""
        for path, before in self.inputs.items():
            if not path.exists() or path_digest(path) != before:
                advice = "Undo that to resume, or start a new sweep with --name."
                raise SweepError(f"{path} changed while the sweep ran. {advice}", 2)

    def _stop_if_hopeless(self) -> None:
        first, studies = self.failures[0], self.standings.values()
        if (
            len(self.failures) >= HOPELESS_FAILURES
            and all(trial.error == first.error for trial in self.failures)
            and {trial.study for trial in self.failures} == self.standings.keys()
            and all(t.state in ("failed", "running") for each in studies for t in each.trials)
        ):
            raise SweepError(
                f"the first {len(self.failures)} trials all failed with\n  {first.error}\n"
                f"For the traceback: orchestrate log {self.sweep.folder} {first.id}\n"
                "When the cause is mended, run again with --retry-failed."
            )


def _no_objective(key: str, reports: list[Report]) -> str:
    names = sorted({name for report in reports for name in metrics_of(report)})
    if not names:
        return "it reported nothing"
    return f"it never reported {key}, only {', '.join(names)}. Set objective.metric in the spec."
