"""Read the runs of any MLflow experiment, for `orchestrate compare`."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from mlflow import MlflowClient
from mlflow.entities import Run

from orchestrator.tracking.experiment import RESULT, all_runs
from orchestrator.tracking.problems import describe, is_file_store
from orchestrator.tracking.run_tags import VERSION_TAG
from orchestrator.tracking.store import DATABASE, sqlite_uri
from trainables.errors import InputError, suggest

USUAL_STORES = (Path("runs") / DATABASE, Path(DATABASE), Path("mlruns"))
SWEEP_TAGS = ("trial", "arm", "group", "part", "phase", "state", "seed", "round", "superseded")


def read_runs(uri: str | None, name: str, most: int) -> tuple[str, list[dict[str, str]]]:
    """Return an experiment's name, and its runs from the oldest with MLflow's export columns.

    `name` may also be the experiment's id.
    """
    uris = [uri] if uri else [_uri_of(store) for store in USUAL_STORES if store.exists()]
    known: list[str] = []
    for each in uris:
        try:
            client = _client(each)
            experiments = {e.name: e for e in client.search_experiments()}
            by_id = (e for e in experiments.values() if e.experiment_id == name)
            if found := client.get_experiment_by_name(name) or next(by_id, None):
                runs = all_runs(client, found.experiment_id, most=most)
                return found.name, [dict(_cells(run)) for run in reversed(runs)]
            known += experiments
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"MLflow cannot be read: {describe(error, each).cause}.") from None
    hint = suggest(name, known[:100]) if known else "Say where it is with --tracking-uri."
    raise InputError(f'MLflow has no experiment "{name}". {hint}')


def _uri_of(store: Path) -> str:
    return store.absolute().as_uri() if store.is_dir() else sqlite_uri(store.absolute())


def _client(uri: str) -> MlflowClient:
    """Open a store, after checking that it exists. MLflow would otherwise create it."""
    parts = urlsplit(uri)
    if is_file_store(uri) or parts.scheme == "sqlite":
        path = Path(unquote(parts.path[parts.scheme == "sqlite" :]))
        if not path.exists():
            raise InputError(f"--tracking-uri: {path} does not exist.")
        os.environ.setdefault("MLFLOW_ALLOW_FILE_STORE", "true")  # old runs are often in one
        uri = _uri_of(path)
    return MlflowClient(uri)


def _cells(run: Run) -> Iterator[tuple[str, str]]:
    yield from {"run_id": run.info.run_id, "status": run.info.status}.items()
    metrics, is_ours = run.data.metrics, VERSION_TAG in run.data.tags
    results = {key.removeprefix(RESULT): metrics[key] for key in metrics if key.startswith(RESULT)}
    if is_ours and results:  # and not the last points of its curves
        metrics = results | {"objective": metrics["objective"]}
    parts: dict[str, dict[str, Any]] = {
        "params": run.data.params,
        "metrics": metrics,
        "tags": run.data.tags,
    }
    for kind, values in parts.items():
        yield from ((f"{kind}.{key}", str(value)) for key, value in values.items())
    if is_ours:  # a param of the same name is not meant
        yield from ((key, run.data.tags.get(key, "")) for key in SWEEP_TAGS)
