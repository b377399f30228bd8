"""The one source of truth about a sweep. Only the driver writes it, and each write is atomic."""

import contextlib
import dataclasses
import json
import sqlite3
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from orchestrator.errors import disk_trouble
from orchestrator.ledger.migrations import FORMAT_VERSION, migrate
from orchestrator.ledger.records import Layout, TrialRecord
from trainables.contract import SavedPredictions
from trainables.digests import digest
from trainables.errors import InputError
from trainables.updates import Update

FILE = "ledger.db"


class Ledger:
    """SQLite's default rollback journal is kept: WAL does not work on network file systems."""

    def __init__(self, folder: Path, *, write: bool = False) -> None:
        """Open the ledger. A writer brings an older format up to date; a reader migrates a copy."""
        self.folder = folder
        file = folder.absolute() / FILE
        if not write and not file.is_file():
            raise InputError(f"{folder} is not a sweep's folder: it has no {FILE}.")
        # Even a reader opens it for writing, to roll back what a killed driver left half done.
        uri = f"{file.as_uri()}?mode={'rwc' if write else 'rw'}"
        self._db = sqlite3.connect(uri, uri=True, timeout=120)
        if not write and self._version() < FORMAT_VERSION:
            with contextlib.closing(self._db) as stored:
                self._db = sqlite3.connect(":memory:")
                stored.backup(self._db)
        if (version := self._version()) < FORMAT_VERSION:
            migrate(self._db, version)

    def _version(self) -> int:
        try:
            [version] = self._db.execute("PRAGMA user_version").fetchone()
        except sqlite3.DatabaseError as error:
            cause = disk_trouble(self.folder) or error
            raise InputError(f"{self.folder / FILE} cannot be read: {cause}") from error
        if version > FORMAT_VERSION:
            message = f"{self.folder} was written by a newer Beaker Sweeps. Upgrade to open it."
            raise InputError(message)
        return version

    def __enter__(self) -> "Ledger":
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()

    @contextlib.contextmanager
    def unchanging(self) -> Iterator[None]:
        """Reads inside see one state of the ledger, even while the driver is at work."""
        with self._db:
            self._db.execute("BEGIN")
            yield

    def fact(self, key: str, default: Any = None) -> Any:
        row = self._db.execute("SELECT value FROM facts WHERE key = ?", (key,)).fetchone()
        return json.loads(row[0]) if row else default

    def set_facts(self, **facts: Any) -> None:
        rows = [(key, json.dumps(value)) for key, value in facts.items()]
        with self._db:
            self._db.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?)", rows)

    def layout(self) -> Layout:
        if (stored := self.fact("layout")) is None:
            raise InputError(f"the sweep in {self.folder} has not started yet.")
        return Layout.model_validate(stored)

    def trials(self) -> list[TrialRecord]:
        return [_record(*row) for row in self._db.execute("SELECT id, record FROM trials")]

    def trial(self, trial_id: int) -> TrialRecord:
        row = self._db.execute("SELECT id, record FROM trials WHERE id = ?", (trial_id,)).fetchone()
        if row is None:
            raise InputError(f"the sweep in {self.folder} has no trial {trial_id}.")
        return _record(*row)

    def last_heard(self, trial: TrialRecord) -> float:
        query = "SELECT max(time) FROM updates WHERE trial = ?"
        return self._db.execute(query, (trial.id,)).fetchone()[0] or trial.started

    def updates(self, trial_id: int, start: int = 0) -> list[tuple[float, Update]]:
        """Return a trial's updates, each with the time at which it first arrived."""
        query = "SELECT time, content FROM updates WHERE trial = ? AND step >= ? ORDER BY step"
        return [(at, json.loads(text)) for at, text in self._db.execute(query, (trial_id, start))]

    def predictions(self) -> Iterator[tuple[int, str, str, dict[str, Any]]]:
        """Yield each stored set of predictions as its trial, metric, examples' digest and data."""
        for *keys, data in self._db.execute("SELECT * FROM predictions ORDER BY rowid"):
            yield keys[0], keys[1], keys[2], _unpack(data)

    def examples(self, examples_digest: str) -> dict[str, Any]:
        query = "SELECT data FROM examples WHERE digest = ?"
        return _unpack(self._db.execute(query, (examples_digest,)).fetchone()[0])

    def add(self, trial: TrialRecord) -> None:
        row = (trial.study, trial.round, trial.phase, trial.number, trial.winner, _text(trial))
        with self._db:
            cursor = self._db.execute("INSERT INTO trials VALUES (NULL, ?, ?, ?, ?, ?, ?)", row)
        trial.id = cursor.lastrowid or 0

    def save(
        self,
        trial: TrialRecord,
        new_updates: Sequence[Update] = (),
        predictions: Mapping[str, SavedPredictions] | None = None,
    ) -> None:
        """Store the record with its latest updates, which end at `trial.steps`."""
        numbered = enumerate(new_updates, trial.steps - len(new_updates))
        with self._db:
            self._db.execute("UPDATE trials SET record = ? WHERE id = ?", (_text(trial), trial.id))
            # A repeated update keeps its first time, so that MLflow sees it as the same point.
            self._db.executemany(
                "INSERT INTO updates VALUES (?, ?, ?, ?) "
                "ON CONFLICT (trial, step) DO UPDATE SET content = excluded.content",
                [(trial.id, step, time.time(), json.dumps(update)) for step, update in numbered],
            )
            if trial.finished:
                query = "DELETE FROM updates WHERE trial = ? AND step >= ?"
                self._db.execute(query, (trial.id, trial.steps))
            for metric, saved in (predictions or {}).items():
                self._save_predictions(trial.id, metric, saved)

    def _save_predictions(self, trial_id: int, metric: str, saved: SavedPredictions) -> None:
        key = digest(saved["examples"])
        if not self._db.execute("SELECT 1 FROM examples WHERE digest = ?", (key,)).fetchone():
            self._db.execute("INSERT INTO examples VALUES (?, ?)", (key, _pack(saved["examples"])))
        own = _pack({"values": saved["values"], "facts": saved["facts"]})
        query = "INSERT OR REPLACE INTO predictions VALUES (?, ?, ?, ?)"
        self._db.execute(query, (trial_id, metric, key, own))


def _text(trial: TrialRecord) -> str:
    return json.dumps(dataclasses.asdict(trial))


def _record(trial_id: int, text: str) -> TrialRecord:
    return TrialRecord(**json.loads(text) | {"id": trial_id})


def _pack(value: object) -> bytes:
    return zlib.compress(json.dumps(value).encode())


def _unpack(data: bytes) -> dict[str, Any]:
    return json.loads(zlib.decompress(data))
