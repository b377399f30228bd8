"""The ledger's tables, as the steps that lead from an empty database to the present format.

A new ledger takes the same steps as an old one. A released step never changes, and reads and
writes plain JSON, since the classes that describe records go on changing.
"""

import json
import sqlite3
from typing import Any


def _create_format_1(db: sqlite3.Connection) -> None:
    for table in (
        "facts (key TEXT PRIMARY KEY, value TEXT NOT NULL)",
        "trials (id INTEGER PRIMARY KEY, study TEXT, phase TEXT, number INTEGER, winner INTEGER, "
        "record TEXT, UNIQUE (study, phase, number, winner))",
        "reports (trial INTEGER, step INTEGER, time REAL, report TEXT, PRIMARY KEY (trial, step))",
        "examples (digest TEXT PRIMARY KEY, data BLOB)",
        "predictions (trial INTEGER, metric TEXT, examples TEXT, data BLOB, "
        "PRIMARY KEY (trial, metric))",
    ):
        db.execute(f"CREATE TABLE {table}")


def _to_format_2(db: sqlite3.Connection) -> None:
    """Trials gain a round and their environment, and identities get named fields."""
    facts = {key: json.loads(value) for key, value in db.execute("SELECT * FROM facts")}
    environment = {}
    if manifest := facts.get("manifest"):  # of the latest run, which is all that format 1 knew
        environment = manifest["packages"] | {"hardware": manifest["hardware"]}
        environment |= {"git commit": manifest["git_commit"]} if manifest["git_commit"] else {}
        changed = {
            "used_files": {"files": manifest["hashes"]["trainable"]},
            "identities": {id_: _identity_2(old) for id_, old in facts["identities"].items()},
        }
        rows = [(key, json.dumps(value)) for key, value in changed.items()]
        db.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?)", rows)
    db.execute("DELETE FROM facts WHERE key = 'manifest'")
    trials = [
        (*keys, json.dumps(json.loads(record) | {"round": 0, "environment": environment}))
        for *keys, record in db.execute("SELECT * FROM trials")
    ]
    db.execute("DROP TABLE trials")
    db.execute(
        "CREATE TABLE trials (id INTEGER PRIMARY KEY, study TEXT, round INTEGER, phase TEXT, "
        "number INTEGER, winner INTEGER, record TEXT, UNIQUE (study, round, phase, number, winner))"
    )
    db.executemany("INSERT INTO trials VALUES (?, ?, 0, ?, ?, ?, ?)", trials)
    db.execute("ALTER TABLE reports RENAME TO updates")
    db.execute("ALTER TABLE updates RENAME COLUMN report TO content")


def _identity_2(old: dict[str, Any]) -> dict[str, Any]:
    named = ("files", "seed", "objective", "sampler", "pruner", "trainable")
    new = {name: old.pop(f"({name})", None) for name in named}
    searched = [key for key in old if key.startswith("(search) ")]
    search = {key.removeprefix("(search) "): old.pop(key) for key in searched}
    fields = {"trainable": new["trainable"][0], "revision": 1, "search": search, "settings": old}
    return new | fields | {"version": 2}


MIGRATIONS = (_create_format_1, _to_format_2)
FORMAT_VERSION = len(MIGRATIONS)


def migrate(db: sqlite3.Connection, version: int) -> None:
    """In one transaction, so a crash leaves the ledger as it was."""
    with db:
        db.execute("BEGIN IMMEDIATE")
        for step in MIGRATIONS[version:]:
            step(db)
        db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
