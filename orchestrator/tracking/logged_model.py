"""An export as an MLflow model, attached to the run of its trial."""

import contextlib
import importlib.metadata
import os
from collections.abc import Iterator
from pathlib import Path

import mlflow
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.types import ParamSchema, ParamSpec

import trainables
from orchestrator.environment import DEFAULTS
from orchestrator.ledger.database import Ledger
from orchestrator.ledger.records import TrialRecord
from orchestrator.tracking.experiment import Experiment
from orchestrator.tracking.problems import describe
from orchestrator.tracking.store import local_database
from trainables.errors import InputError
from trainables.exported import PACKAGES

# MLflow stores this script in place of a pickled object.
SCRIPT = Path(__file__).with_name("served_model.py")
PARAMS = [ParamSpec("task", "string", ""), ParamSpec("probabilities", "boolean", False)]
# A server may answer only when it has passed gigabytes of weights on to its own storage.
FOR_UPLOADS = {"MLFLOW_HTTP_REQUEST_TIMEOUT": "1800", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "5"}


def log_model(sweep_dir: Path, export: Path, trial: TrialRecord, tracking_uri: str | None) -> str:
    """Return the URI that `mlflow.pyfunc.load_model` takes."""
    try:
        uri = tracking_uri or local_database(sweep_dir.resolve().parent)
        with Ledger(sweep_dir) as ledger:
            experiment = Experiment(uri, ledger)
            experiment.refresh()
            experiment.show(trial, stopped=True)  # in case the store lacks the run
        mlflow.set_tracking_uri(uri)
        mlflow.set_experiment(experiment_id=experiment.id)
        with _patient_requests():
            return mlflow.models.Model.log(
                artifact_path=None,
                name="model",
                flavor=mlflow.pyfunc,
                run_id=experiment.runs[trial.id],
                python_model=str(SCRIPT),
                artifacts={"export": export.absolute().as_uri()},  # a bare path is read as a URI
                code_paths=[str(Path(trainables.__file__).parent)],
                pip_requirements=list(map(_pinned, PACKAGES)),
                signature=ModelSignature(params=ParamSchema(PARAMS)),
            ).model_uri
    except (MlflowException, OSError) as error:
        cause = describe(error, tracking_uri).cause
        raise InputError(
            f"the model is in {export}, but MLflow did not take it "
            f"({cause}). To try again, export to another folder."
        ) from None


@contextlib.contextmanager
def _patient_requests() -> Iterator[None]:
    """Replace our short timeout, which is meant for metrics. A user's own values stay."""
    ours = {name: DEFAULTS[name] for name in FOR_UPLOADS if os.environ.get(name) == DEFAULTS[name]}
    os.environ.update({name: FOR_UPLOADS[name] for name in ours})
    try:
        yield
    finally:
        os.environ.update(ours)


def _pinned(package: str) -> str:
    return f"{package}=={importlib.metadata.version(package).partition('+')[0]}"
