"""The embedded store: mlflow.db and its artifacts, beside the sweeps."""

import contextlib
import secrets
import shutil
import sqlite3
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.version import VERSION

from trainables.cache import Cache

DATABASE = "mlflow.db"
ARTIFACTS = "mlartifacts"
_ARTIFACT_COLUMNS = {
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
    "experiments": "artifact_location",
}


def local_database(out: Path) -> str:
    """Return the URI of the embedded store, which is created if it is missing."""
    file = out.absolute() / DATABASE
    with FileLock(out / f".{DATABASE}.lock"):
        if not file.exists():
            # A kill while the schema is created would leave a database that never opens again.
            for leftover in [*out.glob(f".{DATABASE}.*.draft*"), *out.glob(f"{DATABASE}-*")]:
                leftover.unlink()
            draft = file.with_name(f".{DATABASE}.{secrets.token_hex(4)}.draft")
            _create_database(draft)
            draft.rename(file)
        MlflowClient(sqlite_uri(file))  # which refuses another release's schema
        _follow_move(file)
    return sqlite_uri(file)


def _create_database(file: Path) -> None:
    """MLflow takes seconds to create its schema, so an empty database is kept in the cache."""

    def create(target: Path) -> None:
        MlflowClient(sqlite_uri(target)).search_experiments()

    try:
        cached = Cache().entry("mlflow", VERSION, lambda folder: create(folder / DATABASE))
        shutil.copyfile(cached / DATABASE, file)
    except OSError:  # the cache cannot be written
        file.unlink(missing_ok=True)
        create(file)
    # The default experiment's artifacts would go to the folder in which the schema was created.
    with contextlib.closing(sqlite3.connect(file)) as db, db:
        db.execute("UPDATE experiments SET artifact_location = ?", [artifact_root(file.parent)])


def sqlite_uri(file: Path) -> str:
    return f"sqlite:///{quote(str(file))}"


def artifact_root(out: Path) -> str:
    return (out.absolute() / ARTIFACTS).as_uri()


def _follow_move(file: Path) -> None:
    """MLflow stores absolute paths, and has no call that changes them."""
    new = artifact_root(file.parent)
    ours = (
        "SELECT DISTINCT artifact_location FROM experiments JOIN experiment_tags "
        "USING (experiment_id) WHERE key = 'beaker.sweep'"
    )
    with contextlib.closing(sqlite3.connect(file, timeout=60)) as db, db:
        for (old,) in db.execute(ours).fetchall():
            if old != new and old.endswith(f"/{ARTIFACTS}"):
                for table, column in _ARTIFACT_COLUMNS.items():
                    db.execute(
                        f"UPDATE {table} SET {column} = :new || substr({column}, :size + 1) "
                        f"WHERE substr({column}, 1, :size) = :old",
                        {"new": new, "old": old, "size": len(old)},
                    )
