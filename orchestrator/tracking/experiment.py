"""A sweep's experiment in MLflow."""

import functools
import re
import secrets
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag, ViewType

from orchestrator.ledger.database import Ledger
from orchestrator.ledger.records import TrialRecord
from orchestrator.spec.arms import value_name
from trainables.digests import digest
from trainables.updates import metrics_of

DATABASE = "mlflow.db"
ARTIFACTS = "mlartifacts"
STATUSES = {
    "running": "RUNNING",
    "interrupted": "KILLED",
    "complete": "FINISHED",
    "pruned": "KILLED",
    "invalid": "KILLED",
    "diverged": "FAILED",
    "failed": "FAILED",
}
# Limits of MLflow
MAX_KEY, MAX_VALUE, MAX_METRICS, MAX_PARAMS = 250, 5_000, 800, 50


def local_database(out: Path) -> str:
    """The URI of the embedded store, which is created if it is missing."""
    file = out.absolute() / DATABASE
    with FileLock(out / f".{DATABASE}.lock"):
        if not file.exists():
            # A kill while the schema is created would leave a database that never opens again.
            for leftover in [*out.glob(f".{DATABASE}.*.draft*"), *out.glob(f"{DATABASE}-*")]:
                leftover.unlink()
            draft = file.with_name(f".{DATABASE}.{secrets.token_hex(4)}.draft")
            MlflowClient(_sqlite_uri(draft)).search_experiments()
            draft.rename(file)
    return _sqlite_uri(file)


def _sqlite_uri(file: Path) -> str:
    return f"sqlite:///{quote(str(file))}"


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
        self._list_runs()

    def open_trials(self) -> set[int]:
        return set(self.open)

    def show(self, trial: TrialRecord, *, stopped: bool) -> None:
        state = "interrupted" if stopped and not trial.finished else trial.state
        if trial.study not in self.studies:  # of an arm that the spec no longer has
            if trial.id in self.open:
                self._set_status(trial, state if trial.finished else "interrupted")
            return
        tags = self._tags(trial, state)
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
            self.open.add(trial.id)
        elif not is_open:  # so that a crash before the end leaves a run that is seen to be stale
            self._set_status(trial, "running")
        self._log(trial, tags | {"beaker.version": version})
        self.shown[trial.id] = version
        if state != "running":
            self._set_status(trial, state)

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
        name, count = self.layout.name, 1
        while self.client.get_experiment_by_name(name):  # another sweep's, or one in the bin
            count += 1
            name = f"{self.layout.name} ({count})"
        link = f"[Open the report](/reports/{quote(self.layout.name, safe='')})"
        report = f"{link} (under `orchestrate ui`), or read report.html in the sweep's folder."
        tags = {
            "beaker.sweep": sweep_id,
            "mlflow.experimentKind": "custom_model_development",  # opens on the run table
            "mlflow.note.content": " ".join([*self.layout.notices, report]),
        }
        # A server places artifacts itself. A bare database would put them in the working folder.
        beside = (self.ledger.folder.absolute().parent / ARTIFACTS).as_uri()
        is_database = self.client.tracking_uri.startswith("sqlite:")
        return self.client.create_experiment(name, beside if is_database else None, tags)

    def _list_runs(self) -> None:
        search = functools.partial(self.client.search_runs, [self.id], run_view_type=ViewType.ALL)
        pages = [search()]
        while pages[-1].token:
            pages.append(search(page_token=pages[-1].token))
        runs = [(run.info, run.data.tags) for page in pages for run in page]
        # A slow server may have created a run whose answer never arrived. The fuller one is kept.
        runs.sort(key=lambda run: (run[0].lifecycle_stage, "beaker.version" not in run[1]))
        for info, tags in (run for run in runs if run[1].get("trial", "").isdigit()):
            trial_id, active = int(tags["trial"]), info.lifecycle_stage == "active"
            if trial_id in self.runs:
                if active:
                    self.client.delete_run(info.run_id)
                continue
            self.runs[trial_id], self.shown[trial_id] = info.run_id, tags.get("beaker.version", "")
            if not active:
                self.deleted.add(trial_id)
            elif info.status == "RUNNING":
                self.open.add(trial_id)

    def _tags(self, trial: TrialRecord, state: str) -> dict[str, str]:
        number = trial.number + 1 if trial.number >= 0 else f"seed {trial.seed}"
        arm, study = self.studies[trial.study]
        label = f"{arm.label} [{study.part}]" if study.part else arm.label
        tags = trial.notes | {
            "mlflow.runName": f"{label} / {trial.phase} {number}"[-MAX_KEY:],
            "trial": str(trial.id),
            "arm": arm.name,
            "study": study.id,
            "phase": trial.phase,
            "state": state,
            "seed": str(trial.seed),
            "error": trial.error,  # also when empty, so that a retry clears it
        }
        tags |= {"group": arm.group} if arm.group else {}
        tags |= {"notice": " ".join(self.layout.notices)} if self.layout.notices else {}
        return {_key(key): value[:MAX_VALUE] for key, value in tags.items()}

    def _log(self, trial: TrialRecord, tags: dict[str, str]) -> None:
        run_id = self.runs[trial.id]
        settings = self.studies[trial.study][1].settings | trial.params
        # Params cannot change, and paths may: so they are written once.
        first = not self.shown.get(trial.id)
        params = (
            [Param(_key(k), value_name(v)[:MAX_VALUE]) for k, v in settings.items()]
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
        updates = self.ledger.updates(trial.id)
        sent = self.sent.get(trial.id, 0)
        self.sent[trial.id] = len(updates)
        metrics = [
            Metric(_key(key), value, int(at * 1000), step)
            for step, (at, update) in enumerate(updates[sent:], sent)
            for key, value in metrics_of(update).items()
        ]
        if trial.objective is not None and trial.ended:
            metrics.append(
                Metric("objective", trial.objective, int(trial.ended * 1000), trial.steps)
            )
        return metrics


def _key(key: str) -> str:
    """Within MLflow's alphabet, and not like a path that leaves its folder."""
    allowed = re.sub(r"[^\w\-. /]|^[./]|(?<=/)[./]|/$", "_", key)
    return (
        allowed
        if allowed == key and 0 < len(key) <= MAX_KEY
        else f"{allowed[:200]}_{digest(key)[:4]}"
    )
