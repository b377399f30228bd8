"""The driver asks what is wanted, hands it to the workers, and stores what comes back.

Nothing here knows of Ray.
"""

import functools
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from orchestrator.errors import SweepError, disk_full
from orchestrator.execution.messages import Reply, Work
from orchestrator.execution.retention import Retention
from orchestrator.execution.shared_work import MAX_ATTEMPTS, SharedJobs, SharedStages
from orchestrator.execution.storage import Storage
from orchestrator.execution.sweep_copies import SweepCopies
from orchestrator.ledger.database import Ledger
from orchestrator.ledger.folder import append_log
from orchestrator.ledger.records import TrialRecord
from orchestrator.planning.progress import advance
from orchestrator.planning.resolution import Sweep
from orchestrator.search import invalid_points, pruning
from orchestrator.search.sampler import Sampler
from orchestrator.search.seeds import training_seed
from orchestrator.search.study_state import Slot, StudyState, study_states, trials_done
from orchestrator.search.time_budget import TimeLeft, cut_searches
from orchestrator.search.trial_result import chosen_metrics, no_objective
from trainables.contract import State
from trainables.keys import Config
from trainables.updates import Update, divergence

HOPELESS_FAILURES = 4  # alike, with no success, and at least one in each study
HOPELESS_POINTS = 32  # in their place, where the searched settings may be to blame
MAX_ERROR_LENGTH = 1_000


@dataclass
class _Attempt:
    trial: TrialRecord
    rungs: pruning.Rungs
    updates: list[Update] = field(default_factory=list)


class Driver:
    def __init__(
        self,
        sweep: Sweep,
        ledger: Ledger,
        storage: Storage,
        changed: Callable[[TrialRecord], None],
        has_gpus: bool = False,
    ) -> None:
        self.sweep, self.ledger, self.changed = sweep, ledger, changed
        self.spec = sweep.loaded.spec
        self.layout = ledger.layout()
        self.studies = study_states(self.layout, ledger.trials())
        self.time_left: Callable[[], TimeLeft] = TimeLeft  # of the spec's budget
        self.copies = SweepCopies(sweep, ledger, storage)
        self.retention = Retention(sweep.folder, storage)
        self.retention.tidy(self.studies.values())
        self.samplers: dict[str, Sampler] = {}  # by study, while it searches
        self.active: dict[int, _Attempt] = {}
        self.faults: Counter[int] = Counter()
        self.failures: list[TrialRecord] = []
        self.notes: dict[str, str] = {}
        may_run = (
            id_
            for id_, each in self.studies.items()
            if not each.is_done() or each.study.appeal or self.layout.may_add_seeds(each.effort)
        )
        self.jobs = SharedJobs(sweep.jobs(may_run, has_gpus))
        self.stages = SharedStages(sweep)

    def next_work(self) -> Work | None:
        """Return None if nothing can start before something that is running has finished."""
        if not self.jobs.is_done:
            index = self.jobs.take()
            if index is None:
                return None
            return self.copies.assign(
                Work(index, "prepare", self.jobs.all[index]), self.jobs.studies[index]
            )
        while (trial := self._next_trial()) is not None:
            self.active[trial.id] = _Attempt(trial, pruning.Rungs(self.spec.objective.metric))
            if trial.phase == "search" and not trial.params:
                self._end_without_point(trial)
                continue
            try:
                config = self.sweep.config(trial.study, trial.params)
            except ValueError as error:
                self._finish(self.active[trial.id], "failed", str(error))
                continue
            self.stages.start(trial)
            self.changed(trial)
            work = Work(trial.id, trial.phase, config, trial.seed, self.jobs.notes)
            return self.copies.assign(work, trial.study)
        return None

    def outlook(self) -> tuple[int, int]:
        """Return how much work is running or could start now, and how much is known to be left."""
        jobs = len(self.jobs.all) - len(self.jobs.finished)
        ready = sum(len(study.missing()) for study in self.studies.values())
        done, planned = trials_done(self.studies.values())
        return max(jobs, ready), jobs + planned - done

    def on_reply(self, work: Work, reply: Reply) -> bool:
        """Return whether the work should go on."""
        invalid = reply.notes.pop(invalid_points.NOTE, None)
        self.notes |= reply.notes
        if reply.disk_full:
            raise disk_full(reply.error or reply.lost)
        if work.phase == "prepare":
            return self.jobs.on_reply(work.id, reply)
        attempt = self.active[work.id]
        trial = attempt.trial
        trial.seconds += reply.seconds
        trial.notes |= reply.notes
        trial.environment = reply.environment | self.copies.environment(trial.study)
        append_log(self.sweep.folder, trial.id, reply.log)
        if self.copies.must_repeat(work, reply, self.active):
            self._start_again(trial)
            return False
        if invalid is not None:
            self._reject(attempt, invalid)
            return False
        if reply.checkpointed or reply.crowded:
            self.faults[trial.id] = 0
        for count, update in enumerate(reply.updates, 1):
            self.stages.note(trial, update)
            if outcome := self._outcome(attempt, update):
                self._finish(attempt, *outcome, Reply(reply.updates[:count]))
                return False
        if reply.done:
            self._finish(attempt, "failed" if reply.error else "complete", reply.error, reply)
            return False
        if reply.updates:
            self.ledger.save(trial, reply.updates)
            self.changed(trial)
        if reply.lost:
            self.on_lost(work, reply.lost)
        return not reply.lost

    def on_lost(self, work: Work, reason: str, *, blameless: bool = False) -> None:
        """Put work whose process, worker or node died back in line, or fail it after a few tries.
        A blameless loss, as when a node is taken back, is not counted."""
        if work.phase == "prepare":
            self.jobs.lose(work.id, reason, blameless=blameless)
            return
        append_log(self.sweep.folder, work.id, f"{reason}\n".encode())
        self.faults[work.id] += 0 if blameless else 1
        if self.faults[work.id] >= MAX_ATTEMPTS:
            self._finish(self.active[work.id], "failed", f"lost {MAX_ATTEMPTS} times: {reason}")
        else:
            del self.active[work.id]
            self.stages.end(work.id)

    def _ask(self) -> None:
        """Bring the studies' efforts up to date with their results and the time that is left."""
        studies = self.studies.values()
        while not self.layout.is_concluded or not all(study.is_done() for study in studies):
            is_cut = self.layout.time_budget and cut_searches(studies, self.time_left())
            if not is_cut and (self.active or not all(study.is_done() for study in studies)):
                return
            self.layout = advance(self.layout, self.studies, self.ledger, self.time_left())
            # The stored layout may have gained notices since it was read.
            now = self.layout.model_dump(include={"efforts", "looks", "is_concluded"})
            self.ledger.set_facts(layout=self.ledger.fact("layout") | now)

    def _next_trial(self) -> TrialRecord | None:
        """Return the trial to start next, and put it in the ledger if it is new.

        Interrupted trials go first. Otherwise searches advance evenly, so that a sweep that is
        stopped early has equal budgets, and as far as possible with one trial each at a time, so
        that a proposal knows all earlier results.
        """
        self._ask()
        turns = []
        for study in self.studies.values():
            if missing := study.missing(self.active):
                started = [slot.trial for slot in study.schedule.slots if slot.trial]
                busy = sum(trial.id in self.active for trial in started)
                slot = next((slot for slot in missing if slot.trial), missing[0])
                turns.append(((not slot.trial, busy, len(started)), study, slot))
        for _, study, slot in sorted(turns, key=lambda turn: turn[0]):
            if study.study.id in self.stages.held:
                continue
            trial = slot.trial or self._new_trial(study.study.id, slot)
            if trial.phase == "search" and not trial.params:
                propose = functools.partial(self._propose, trial, study, slot)
                invalid_points.draw_valid(trial, propose, self.sweep.spaces[trial.study].config)
            if self.stages.must_wait(trial):  # for a stage that another is training
                continue
            if not slot.trial:
                self.ledger.add(trial)
                study.trials.append(trial)
            elif trial.rejected:
                self.ledger.save(trial)
            return trial
        return None

    def _new_trial(self, study_id: str, slot: Slot) -> TrialRecord:
        if slot.phase == "replicate":
            self.samplers.pop(study_id, None)
        return TrialRecord(
            study_id,
            slot.phase,
            slot.number,
            training_seed(self.spec.seed, slot.phase, slot.number),
            slot.winner.params if slot.winner and slot.phase == "replicate" else {},
            winner=slot.winner.id if slot.winner else 0,
            started=time.time(),
        )

    def _propose(self, trial: TrialRecord, study: StudyState, slot: Slot) -> Config | None:
        """Return a search trial's next point, if one is left."""
        ranges, rejections = study.schedule.ranges, len(trial.rejected)
        if trial.study not in self.samplers or self.samplers[trial.study].ranges != ranges:
            self.samplers[trial.study] = Sampler(self.spec, ranges)
        sampler = self.samplers[trial.study]
        if not (slot.winner and slot.stretch):
            peers = study.search if slot.trial else [*study.search, trial]
            return sampler.propose(slot.number, peers, rejections)
        if rejections >= invalid_points.MAX_IN_A_STRETCH:
            return None
        return sampler.propose_in(slot.stretch, slot.winner.params, slot.number, rejections)

    def _end_without_point(self, trial: TrialRecord) -> None:
        self._finish(self.active[trial.id], *invalid_points.ending(trial))
        if trial.state == "failed" and (study := self.studies[trial.study]).leader is None:
            raise SweepError(f'in "{study.name}", {trial.error}\nNarrow its search space.')

    def _reject(self, attempt: _Attempt, reason: str) -> None:
        """Draw again for a search trial that has declared its point invalid. Fail any other."""
        trial = attempt.trial
        if trial.phase != "search":
            self._finish(attempt, "failed", f"its settings are invalid: {reason}")
            return
        append_log(self.sweep.folder, trial.id, f"{trial.params} is invalid: {reason}\n".encode())
        invalid_points.reject(trial, reason)
        self._start_again(trial)

    def _start_again(self, trial: TrialRecord) -> None:
        """Put a trial back in line, with nothing of what it has done so far."""
        self.retention.release(trial, self.studies[trial.study])
        trial.rungs, trial.steps = {}, 0
        self.ledger.save(trial)
        del self.active[trial.id]
        self.stages.end(trial.id)

    def _outcome(self, attempt: _Attempt, update: Update) -> tuple[State, str] | None:
        """Return the state and the reason with which this update ends the trial, if it does."""
        trial, objective = attempt.trial, self.spec.objective
        attempt.updates.append(update)
        trial.steps = len(attempt.updates)
        rung = attempt.rungs.add(update)
        if reason := divergence(update, objective.metric):
            return "diverged", reason
        # Pruning favours settings that start fast, so the trials of an appeal run to their end.
        is_first_search = trial.number < self.studies[trial.study].study.budget and not trial.winner
        if trial.phase != "search" or not is_first_search or self.spec.pruner == "none":
            return None
        if rung is None or rung in trial.rungs:  # passed already, before an interruption
            return None
        trial.rungs[rung] = update[f"val/{objective.metric}"]
        rivals = self.studies[trial.study].search
        return ("pruned", "") if pruning.is_outranked(trial, rung, rivals, objective.mode) else None

    def _finish(
        self, attempt: _Attempt, state: State, error: str, reply: Reply | None = None
    ) -> None:
        trial, reply = attempt.trial, reply or Reply()
        study, key = self.studies[trial.study], f"val/{self.spec.objective.metric}"
        chosen = chosen_metrics(attempt.updates, self.spec.objective, pruned=state == "pruned")
        if state == "complete" and chosen is None:
            state, error = "failed", no_objective(attempt.updates, self.spec.objective)
        if chosen and state in ("complete", "pruned"):
            trial.objective, trial.metrics = chosen[key], chosen
        trial.state, trial.error, trial.ended = state, error[:MAX_ERROR_LENGTH], time.time()
        trial.steps = len(attempt.updates)
        if state == "complete" and reply.has_weights:
            self.retention.collect_weights(trial, study)
        self.ledger.save(trial, reply.updates, reply.predictions if state == "complete" else None)
        del self.active[trial.id]
        self.stages.end(trial.id)
        self.retention.release(trial, study)
        self.changed(trial)
        if state == "failed":
            self.failures.append(trial)
            self._stop_if_hopeless()

    def _stop_if_hopeless(self) -> None:
        first, studies = self.failures[0], self.studies.values()
        enough = HOPELESS_FAILURES
        if invalid_points.may_be_the_point(first):
            enough = max(enough, min(HOPELESS_POINTS, sum(each.study.budget for each in studies)))
        if (
            len(self.failures) >= enough
            and len({trial.error.partition("\n")[0] for trial in self.failures}) == 1
            and {trial.study for trial in self.failures} == self.studies.keys()
            and all(t.state in ("failed", "running") for each in studies for t in each.trials)
        ):
            raise SweepError(
                f"the first {len(self.failures)} trials all failed with\n  {first.error}\n"
                f"For the traceback: orchestrate log {self.sweep.folder} {first.id}\n"
                "When the cause is mended, run again with --retry-failed."
            )
