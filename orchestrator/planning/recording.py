"""Store what a run is about to do: in the ledger, and as spec.yaml and manifest.json."""

import json
import os
import secrets
from dataclasses import replace
from pathlib import Path

from orchestrator.ledger.database import Ledger
from orchestrator.planning import provenance
from orchestrator.planning.changes import Continuation
from orchestrator.planning.inputs import paths_in
from orchestrator.planning.progress import continued
from orchestrator.planning.resolution import Sweep
from orchestrator.planning.snapshots import git
from orchestrator.planning.snapshots.copy import run_hooks_from
from orchestrator.planning.snapshots.project import project_root
from orchestrator.planning.snapshots.snapshot import store
from orchestrator.planning.versions import write_diff
from trainables.digests import path_digest
from trainables.folders import replace_file

MANIFEST = "manifest.json"
MANIFEST_VERSION = 1


def record_spec(continuation: Continuation, ledger: Ledger) -> None:
    sweep, identities = continuation.sweep, ledger.fact("identities", {})
    accepted = ledger.fact("accepted_changes", [])
    if changes := continuation.accepted:
        last = max(trial.id for trial in ledger.trials())
        accepted.append({"after_trial": last, "changes": changes, "identities": identities})
    notices = [
        f"After trial {each['after_trial']}, {'; '.join(each['changes'])}. The sweep went on with "
        "--accept-changes, so trials before and after may not be comparable."
        for each in accepted
    ]
    for snapshot in filter(None, [sweep.snapshot, *sweep.snapshots.values()]):
        store(snapshot, sweep.folder)
    for name, diff in sweep.diffs.items():
        write_diff(sweep.folder / name, diff)
    where = {"sweep_folder": str(sweep.folder.resolve())}
    disturbed = [] if changes else ledger.fact("disturbed_trials", [])
    for trial in (ledger.trial(id_) for id_ in disturbed):  # their data changed as they ran
        trial = replace(trial, objective=None, metrics={}, rungs={}, steps=0)
        ledger.save(replace(trial, state="running", error="", ended=None))
    # Under another name it may be a copy, which must not write to the original's runs or storage.
    is_same = ledger.fact("layout", {}).get("name") == sweep.layout.name
    ledger.set_facts(
        id=ledger.fact("id") if is_same else secrets.token_hex(8),
        layout=continued(sweep.layout, sweep.loaded.spec, ledger).model_dump()
        | {"notices": sweep.layout.notices + notices},
        identities=identities | {id_: new.model_dump() for id_, new in sweep.identities.items()},
        accepted_changes=accepted,
        snapshot=sweep.snapshot and sweep.snapshot.as_json() | where,
        working_tree=sweep.working_tree and sweep.working_tree.as_json(),
        watched=continuation.watched,
        disturbed_trials=disturbed,
        stopped="",
    )
    for path in (Path(name) for name in sweep.loaded.spec.share if not Path(name).suffix):
        if not path.exists():  # or a script could not make it through the link in its copy
            path.mkdir(parents=True)
    if sweep.snapshot and not sweep.working_tree:  # each version is in its copy already
        run_hooks_from(
            sweep.snapshot, sweep.snapshot.archive(sweep.folder.absolute()), sweep.loaded.trainable
        )
    heading = f"# Resolved from: {' '.join(sweep.layout.command.split())}\n"
    replace_file(sweep.folder / "spec.yaml", heading + sweep.loaded.as_yaml())


def write_manifest(sweep: Sweep) -> None:
    """Describe this run, which has trials to train."""
    inputs = {str(path): path_digest(path) for path in paths_in(sweep.all_probes())}
    snapshot = sweep.snapshot
    manifest = {
        "format_version": MANIFEST_VERSION,
        "name": sweep.layout.name,
        "command": sweep.layout.command,
        "sample": sweep.sample,
        "packages": {} if snapshot else provenance.versions(),  # see record_packages
        "snapshot": snapshot and snapshot.id,
        "git_commit": commit_name(sweep) or None,
        "hardware": provenance.hardware(),
        "hashes": {"inputs": inputs, "trainable": _code_hashes(sweep)},
    }
    replace_file(sweep.folder / MANIFEST, json.dumps(manifest, indent=2) + "\n")


def _code_hashes(sweep: Sweep) -> dict[str, str]:
    trainable = sweep.loaded.trainable
    files = (file for file in trainable.code if file.exists() and not sweep.stored_code)
    return {os.path.relpath(file, trainable.roots[0]): path_digest(file) for file in files}


def commit_name(sweep: Sweep, study_id: str | None = None) -> str:
    """Return the commit of a study's code, or for minBERT that of the spec's folder, if any."""
    commit, is_dirty = "", False
    if snapshot := sweep.snapshot_of(study_id):
        commit, is_dirty = snapshot.commit, snapshot.is_dirty
    elif sweep.loaded.trainable.is_built_in:
        commit, _, is_dirty = git.head(project_root(sweep.loaded.folder))
    return commit[:12] + ("-dirty" if commit and is_dirty else "")


def record_packages(sweep_folder: Path, environment: dict[str, str]) -> None:
    """Put the versions that a trial of a user's code has run with into the manifest."""
    manifest = json.loads((sweep_folder / MANIFEST).read_text())
    manifest["packages"] = {name: each for name, each in environment.items() if name != "hardware"}
    replace_file(sweep_folder / MANIFEST, json.dumps(manifest, indent=2) + "\n")
