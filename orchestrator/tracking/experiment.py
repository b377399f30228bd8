"""A sweep's experiment in MLflow."""

import functools
import os
from collections.abc import Iterator, Sequence

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag, ViewType

from orchestrator.ledger.database import Ledger
from orchestrator.ledger.records import TrialRecord
from orchestrator.search.study_state import study_states
from orchestrator.spec.arms import value_name
from orchestrator.tracking.run_tags import DRAW_TAG, MAX_VALUE, VERSION_TAG, mlflow_key, run_tags
from orchestrator.tracking.store import artifact_root
from trainables.digests import digest
from trainables.updates import Update, metrics_of

RESULT = "result/"  # before the name of a score as trials.csv has it; the bare name is its curve
MAX_METRICS, MAX_PARAMS = 800, 50  # in one batch
STATUSES = {
    "running": "RUNNING",
    "interrupted": "KILLED",
    "complete": "FINISHED",
    "pruned": "KILLED",
    "diverged": "FAILED",
    "failed": "FAILED",
}
_RETIRED = [RunTag("superseded", "true"), RunTag(VERSION_TAG, "retired")]


def all_runs(
    client: MlflowClient, experiment_id: str, view: int = ViewType.ACTIVE_ONLY, most: float = 1e9
) -> list[Run]:
    """Return an experiment's runs, the newest first."""
    search = functools.partial(client.search_runs, [experiment_id], run_view_type=view)
    runs = list(page := search())
    while page.token and len(runs) < most:
        runs += (page := search(page_token=page.token))
    return runs


def find_experiment(uri: str, sweep_id: str) -> str | None:
    wanted = f"tags.`beaker.sweep` = '{sweep_id}'"
    found = MlflowClient(uri).search_experiments(filter_string=wanted)
    return found[0].experiment_id if found else None


class Experiment:
    def __init__(self, uri: str, ledger: Ledger) -> None:
        self.client, self.ledger = MlflowClient(uri), ledger
        self.layout = ledger.layout()
        self.studies = self.layout.studies()
        self.id = find_experiment(uri, ledger.fact("id")) or self._create(ledger.fact("id"))
        self.runs: dict[int, str] = {}  # by trial
        self.shown: dict[int, str] = {}  # the version of its trial that each run shows
        self.open: set[int] = set()
        self.deleted: set[int] = set()
        self.sent: dict[int, int] = {}  # updates, in this process
        self.tagged: dict[int, dict[str, str]] = {}  # the tags of open runs, from this process
        self.draws: dict[int, str] = {}  # by trial, as its run has it
        self.retired: set[int] = set()  # whose runs are tagged as superseded
        self.superseded: set[int] = set()
        self._list_runs()

    def refresh(self) -> set[int]:
        """Find out which trials are in no table any more. Return the ids of all trials."""
        trials = self.ledger.trials()
        states = study_states(self.ledger.layout(), trials).values()
        current = {trial.id for each in states for trial in [*each.search, *each.replicates]}
        if not self.layout.question:  # in a series of judgements, every run still counts
            self.superseded = {trial.id for trial in trials} - current
        return {trial.id for trial in trials}

    def show(self, trial: TrialRecord, *, stopped: bool) -> None:
        state = "interrupted" if stopped and not trial.finished else trial.state
        if trial.id in self.runs and self.draws[trial.id] != str(len(trial.rejected)):
            self._discard(trial.id)
        if trial.phase == "search" and not trial.params:  # it has no valid point
            return
        if trial.study not in self.studies:  # of an arm that the spec no longer has
            if trial.id in self.runs.keys() - self.retired - self.deleted:
                self.client.log_batch(self.runs[trial.id], tags=_RETIRED)
                self.retired.add(trial.id)
            if trial.id in self.open:
                self._set_status(trial, state if trial.finished else "interrupted")
            return
        tags = run_tags(
            trial,
            *self.studies[trial.study],
            state=state,
            superseded=trial.id in self.superseded,
            notice=" ".join(self.layout.notices),
        )
        version = digest([tags, trial.steps, trial.ended])
        is_open = trial.id in self.open
        if trial.id in self.deleted or (
            self.shown.get(trial.id) == version and is_open == (state == "running")
        ):
            return
        if trial.id not in self.runs:
            started, name = int(trial.started * 1000), tags["mlflow.runName"]
            run = self.client.create_run(self.id, started, tags, name)
            self.runs[trial.id], self.tagged[trial.id] = run.info.run_id, tags
            self.draws[trial.id] = tags[DRAW_TAG]
            self.open.add(trial.id)
        elif not is_open:  # so that a crash before the end leaves a run that is seen to be stale
            self._set_status(trial, "running")
        self._log(trial, tags | {VERSION_TAG: version})
        self.shown[trial.id] = version
        if state != "running":
            self._set_status(trial, state)

    def _discard(self, trial_id: int) -> None:
        """Delete the run of a point that proved invalid. Its params cannot be changed."""
        run_id = self.runs.pop(trial_id)
        if trial_id not in self.deleted:
            self.client.set_terminated(run_id, STATUSES["interrupted"])
            self.client.set_tag(run_id, "trial", "invalid")
            self.client.delete_run(run_id)
        for known in (self.shown, self.sent, self.tagged):
            known.pop(trial_id, None)
        self.open.discard(trial_id)

    def _set_status(self, trial: TrialRecord, state: str) -> None:
        if state == "running":
            self.client.update_run(self.runs[trial.id], STATUSES[state])
            self.open.add(trial.id)
        else:
            ended = int(trial.ended * 1000) if trial.ended else None
            self.client.set_terminated(self.runs[trial.id], STATUSES[state], ended)
            self.open.discard(trial.id)
            self.tagged.pop(trial.id, None)

    def _create(self, sweep_id: str) -> str:
        # Databricks takes only absolute names, which a sweep's own cannot be.
        asked = os.environ.get("MLFLOW_EXPERIMENT_NAME", "")
        wanted = asked if asked.startswith("/") else self.layout.name
        name, count = wanted, 1
        while self.client.get_experiment_by_name(name):  # another sweep's, or one in the bin
            count += 1
            name = f"{wanted} ({count})"
        tags = {"beaker.sweep": sweep_id, "mlflow.experimentKind": "custom_model_development"}
        # A server places artifacts itself. A bare database would put them in the working folder.
        is_database = self.client.tracking_uri.startswith("sqlite:")
        beside = artifact_root(self.ledger.folder.absolute().parent) if is_database else None
        return self.client.create_experiment(name, beside, tags)

    def _list_runs(self) -> None:
        runs = [(run.info, run.data.tags) for run in all_runs(self.client, self.id, ViewType.ALL)]
        # A slow server may have created a run whose answer never arrived. The fuller one is kept.
        runs.sort(key=lambda run: (run[0].lifecycle_stage, VERSION_TAG not in run[1]))
        for info, tags in (run for run in runs if run[1].get("trial", "").isdigit()):
            trial_id, active = int(tags["trial"]), info.lifecycle_stage == "active"
            if trial_id in self.runs:
                if active:
                    self.client.delete_run(info.run_id)
                continue
            self.runs[trial_id], self.shown[trial_id] = info.run_id, tags.get(VERSION_TAG, "")
            self.draws[trial_id] = tags.get(DRAW_TAG, "0")
            if tags.get("superseded") == "true":
                self.retired.add(trial_id)
            if not active:
                self.deleted.add(trial_id)
            elif info.status == "RUNNING":
                self.open.add(trial_id)

    def _log(self, trial: TrialRecord, tags: dict[str, str]) -> None:
        run_id = self.runs[trial.id]
        settings = self.studies[trial.study][1].settings | trial.params
        # Params cannot change, and paths may: so they are written once.
        first = not self.shown.get(trial.id)
        params = (
            [Param(mlflow_key(k), value_name(v)[:MAX_VALUE]) for k, v in settings.items()]
            if first
            else []
        )
        metrics = self._metrics(trial)
        while len(params) > MAX_PARAMS or len(metrics) > MAX_METRICS:
            self.client.log_batch(run_id, metrics[:MAX_METRICS], params[:MAX_PARAMS])
            metrics, params = metrics[MAX_METRICS:], params[MAX_PARAMS:]
        # MLflow rewrites each tag that it is sent, with queries of its own.
        known = self.tagged.get(trial.id, {})
        changed = [RunTag(key, value) for key, value in tags.items() if known.get(key) != value]
        self.client.log_batch(run_id, metrics, params, changed)
        self.tagged[trial.id] = tags

    def _metrics(self, trial: TrialRecord) -> list[Metric]:
        start = sent = self.sent.get(trial.id, 0)
        updates = self.ledger.updates(trial.id, start)
        if any(update.get("final") for _, update in updates):  # it is compared with those before
            start, updates = 0, self.ledger.updates(trial.id)
        self.sent[trial.id] = start + len(updates)
        points = curve_points([update for _, update in updates])
        metrics = [
            Metric(mlflow_key(key), value, int(updates[step - start][0] * 1000), step)
            for step, point in enumerate(points, start)
            if step >= sent
            for key, value in point.items()
        ]
        if trial.objective is not None and trial.ended:
            results = {RESULT + key: value for key, value in trial.metrics.items()}
            metrics += [
                Metric(mlflow_key(key), value, int(trial.ended * 1000), 0)
                for key, value in (results | {"objective": trial.objective}).items()
            ]
        return metrics


def curve_points(updates: Sequence[Update]) -> Iterator[dict[str, float]]:
    """Yield a point for each update. A final update that goes back to an earlier epoch is no new
    step, so only the scores that it adds, such as the held-out ones, are kept."""
    for step, update in enumerate(updates):
        point = metrics_of(update)
        if update.get("final"):
            stage = [each for each in updates[:step] if each.get("stage") == update.get("stage")]
            known = {key for each in updates[:step] for key in each}
            old = {key: value for key, value in point.items() if key in known}
            at_end = any(each.get("progress", ...) == update.get("progress") for each in stage)
            if at_end or any(old.items() <= each.items() for each in stage):
                point = {key: value for key, value in point.items() if key not in known}
        yield point
