"""The ledger's tables, as the steps that lead from an empty database to the present format.

A new ledger takes the same steps as an old one. A released step never changes, and reads and
writes plain JSON, since the classes that describe records go on changing.
"""

import json
import shlex
import sqlite3
from itertools import pairwise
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


def _to_format_3(db: sqlite3.Connection) -> None:
    """The layout gains each study's effort and the data folder, and loses its plan of rounds."""
    if not (row := db.execute("SELECT value FROM facts WHERE key = 'layout'").fetchone()):
        return
    layout = json.loads(row[0])
    words = pairwise(shlex.split(layout["command"]))
    layout["data_dir"] = next((value for flag, value in words if flag == "--data-dir"), None)
    plan, looks, rounds = (layout.pop(key, None) or {} for key in ("settle", "looks", "rounds"))
    layout |= {"most_seeds": layout["seeds"], "is_concluded": True}
    if plan:
        studies = {study["id"]: study for arm in layout["arms"] for study in arm["studies"]}
        counts = {id_: rounds.get(id_, plan["looks"][0]) for id_ in studies}
        last = {arm: own[-1] for arm, own in looks.items() if own}
        layout |= {
            "seeds": plan["looks"][0],
            "most_seeds": plan["looks"][-1],
            "margin": plan["margin"],
            "efforts": {i: {"trials": s["budget"], "seeds": counts[i]} for i, s in studies.items()},
            "is_concluded": bool(looks)
            and all(own and own[-1]["stopped"] for own in looks.values()),
            "looks": {arm: {"seeds": look.pop("rounds")} | look for arm, look in last.items()},
            "rounds": [
                trial
                for id_, study in studies.items()
                for trial in _rounds_3(db, study, counts[id_], layout["objective"]["mode"])
            ],
        }
    db.execute("UPDATE facts SET value = ? WHERE key = 'layout'", (json.dumps(layout),))


def _rounds_3(db: sqlite3.Connection, study: dict[str, Any], count: int, mode: str) -> list[int]:
    """Return the ids of the finished trials of a study's rounds, and make the search of its first
    round that of round 0, which later runs go on from."""
    query = "SELECT id, record FROM trials WHERE study = ? ORDER BY id"
    trials = [json.loads(text) | {"id": id_} for id_, text in db.execute(query, (study["id"],))]
    search = [trial for trial in trials if trial["phase"] == "search"]
    # Round 1 had reused an ordinary search, up to its first pruned trial.
    pruned = [t["number"] for t in search if t["round"] == 0 and t["state"] == "pruned"]
    redone = {(t["number"], t["winner"]) for t in search if t["round"] == 1}
    for trial in sorted(search, key=lambda trial: trial["round"]):
        is_replaced = (trial["number"], trial["winner"]) in redone
        if trial["round"] == 1:
            trial["round"] = 0
        elif trial["round"] == 0 and (is_replaced or (pruned and trial["number"] >= min(pruned))):
            trial["round"] = -1
        update = "UPDATE trials SET round = ?, record = ? WHERE id = ?"
        db.execute(update, (trial["round"], json.dumps(trial), trial["id"]))
    kept, sign = [], -1 if mode == "max" else 1
    for number in range(count):
        own = [t for t in search if t["round"] == (number + 1 if number else 0)]
        own = [t for t in own if t["winner"] or t["number"] < study["budget"]]
        complete = [trial for trial in own if trial["state"] == "complete"]
        best = min(complete, key=lambda t: (sign * t["objective"], t["number"]), default={"id": 0})
        wanted = ("replicate", number, best["id"])
        own += [t for t in trials if (t["phase"], t["number"], t["winner"]) == wanted][-1:]
        kept += [trial["id"] for trial in own if trial["state"] != "running"]
    return kept


MIGRATIONS = (_create_format_1, _to_format_2, _to_format_3)
FORMAT_VERSION = len(MIGRATIONS)


def migrate(db: sqlite3.Connection, version: int) -> None:
    """Apply the missing steps in one transaction, so that a crash leaves the ledger as it was."""
    with db:
        db.execute("BEGIN IMMEDIATE")
        for step in MIGRATIONS[version:]:
            step(db)
        db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
