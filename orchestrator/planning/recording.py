"""Store what a run is about to do: in the ledger, and as spec.yaml and manifest.json."""

import json
import os
import secrets

from orchestrator.ledger.database import Ledger
from orchestrator.planning import provenance
from orchestrator.planning.changes import Continuation
from orchestrator.planning.inputs import paths_in
from orchestrator.planning.progress import continued
from orchestrator.planning.resolution import Sweep
from orchestrator.planning.used_files import UsedFiles
from trainables.digests import path_digest
from trainables.folders import replace_file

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
    # Under another name it may be a copy, which must not write to the original's runs or storage.
    is_same = ledger.fact("layout", {}).get("name") == sweep.layout.name
    ledger.set_facts(
        id=ledger.fact("id") if is_same else secrets.token_hex(8),
        layout=continued(sweep.layout, sweep.loaded.spec, ledger).model_dump()
        | {"notices": sweep.layout.notices + notices},
        identities=identities | {id_: new.model_dump() for id_, new in sweep.identities.items()},
        accepted_changes=accepted,
    )
    UsedFiles(sweep, ledger).start(forget=continuation.starts_over)
    heading = f"# Resolved from: {' '.join(sweep.layout.command.split())}\n"
    replace_file(sweep.folder / "spec.yaml", heading + sweep.loaded.as_yaml())


def write_manifest(sweep: Sweep) -> None:
    """Describes the latest run that had trials to train."""
    inputs = {str(path): path_digest(path) for path in paths_in(sweep.all_probes())}
    trainable = sweep.loaded.trainable
    code = {os.path.relpath(file, trainable.roots[0]): path_digest(file) for file in trainable.code}
    manifest = {
        "format_version": MANIFEST_VERSION,
        "name": sweep.layout.name,
        "command": sweep.layout.command,
        "sample": sweep.sample,
        "packages": provenance.versions(),
        "git_commit": provenance.git_commit(sweep.loaded.folder),
        "hardware": provenance.hardware(),
        "hashes": {"inputs": inputs, "trainable": code},
    }
    replace_file(sweep.folder / "manifest.json", json.dumps(manifest, indent=2) + "\n")
