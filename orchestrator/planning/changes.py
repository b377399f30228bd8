"""Find a spec's studies among the stored ones, and refuse what could not be compared with them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from orchestrator.ledger.database import Ledger
from orchestrator.ledger.records import Layout
from orchestrator.planning.identity import Identity
from orchestrator.planning.inputs import paths_in
from orchestrator.planning.resolution import Sweep
from orchestrator.planning.snapshots.continuing import Found, choose_snapshot, watch_outside
from orchestrator.planning.snapshots.project import Project, caches, is_in_environment
from orchestrator.planning.used_files import changed_files
from orchestrator.planning.versions import changed_inputs
from trainables.digests import digest, path_digest
from trainables.errors import InputError

_MOST_DIFFERENCES = 8
_SYSTEM = ("/proc", "/sys", "/etc", "/usr/lib", "/usr/bin", "/bin", "/dev/stdout", "/dev/stderr")


@dataclass(frozen=True)
class Continuation:
    sweep: Sweep  # with the ids that its studies have in the ledger
    accepted: list[str]  # the changes of code and files that it goes on despite
    watched: dict[str, Any]  # the fingerprints of paths outside its snapshot


def continue_stored(sweep: Sweep, ledger: Ledger, accept_changes: bool) -> Continuation:
    """Match the spec's studies with the stored ones, and choose the snapshot. Arms may be added,
    removed, moved and renamed, but a stored arm with other settings, code or data is refused."""
    if ledger.fact("series") and not sweep.is_judged:
        raise InputError(f"{sweep.folder} holds a series of judgements. Choose another --name.")
    trainable = sweep.loaded.trainable
    stored = {id_: Identity.read(i, trainable) for id_, i in ledger.fact("identities", {}).items()}
    # Trials without a score hold nothing to compare. So their code may be mended, and then the
    # sweep starts over.
    scored = {trial.study for trial in ledger.trials() if trial.objective is not None}
    found, watched = _compare_files(sweep, ledger, has_results=bool(scored))
    sweep = replace(sweep, snapshot=found.snapshot)
    changes, old_ids = [*found.code_changes, *found.data_changes], {}
    starts_over = bool(changes) and not scored and not accept_changes
    by_key = {} if starts_over else {identity.key(): id_ for id_, identity in stored.items()}
    # After an accepted change, an id is no longer the key of its identity, so it may be taken.
    sweep = sweep.with_ids(
        {key: by_key.get(key) or _free_id(key, stored) for key in sweep.identities}
    )
    if not scored:
        return Continuation(sweep, [], watched)

    for arm, old_id, new_id in _replacements(ledger.layout(), sweep, stored, scored):
        old, new = stored[old_id], sweep.identities[new_id]
        if differences := list(old.spec_differences(new)):
            raise InputError(
                f'{sweep.folder} holds trials of the arm "{arm}" that cannot be compared with '
                f"this spec's:{_listed(differences)}\nUndo the change to resume (the stored spec "
                f"is {sweep.folder / 'spec.yaml'}), or start a new sweep with --name or --out."
            )
        if old.code != new.code:  # another version is another study
            continue
        old_ids[new_id] = old_id
        changes += _input_changes(old, new, sweep)
    changes = list(dict.fromkeys(changes))
    if changes and not accept_changes:
        is_code = set(changes) <= set(found.code_changes)
        stored_code = "To go on with the code that they ran, add --stored-code. " if is_code else ""
        raise InputError(
            f"the trials in {sweep.folder} ran on other code or data:{_listed(changes)}\n"
            f"{stored_code}If the change cannot alter the scores, add --accept-changes, which the "
            "report will mention. Or else undo it, or start a new sweep with --name or --out."
        )
    return Continuation(sweep.with_ids(old_ids), changes, watched)


def project_of(sweep: Sweep) -> Project:
    trainable, probes = sweep.loaded.trainable, sweep.all_probes()
    named = [path for probe in probes for path in trainable.possible_inputs(probe)]
    named += [*sweep.loaded.watch, *(path.absolute() for path in paths_in(probes))]
    share = map(Path, sweep.loaded.spec.share)
    return Project.of(trainable, share, dict.fromkeys(named), sweep.folder)


def _compare_files(
    sweep: Sweep, ledger: Ledger, *, has_results: bool
) -> tuple[Found, dict[str, Any]]:
    """Choose the snapshot, and compare it and the watched paths with those of the last run."""
    trainable, found = sweep.loaded.trainable, Found()
    root, listed, named = trainable.folder, sweep.loaded.watch, []
    if not trainable.is_built_in:
        project = project_of(sweep)
        if sweep.working_tree:
            found = Found(sweep.snapshot, [], changed_inputs(sweep.working_tree, ledger))
        else:
            keeps_code = sweep.stored_code
            found = choose_snapshot(project, ledger, keeps_code=keeps_code, has_results=has_results)
        assert found.snapshot
        root, trees = Path(found.snapshot.root), [*map(found.snapshot.path, found.snapshot.trees)]
        shared = [*project.share, *map(found.snapshot.path, found.snapshot.shared)]
        code = [f for f in trainable.code if not _is_below(f, shared) and trainable.entry_file]
        listed = [p for p in (*listed, *code) if not _is_below(p, trees) or _is_below(p, shared)]
        others = [*trees, *shared, *caches(), *map(Path, _SYSTEM), *paths_in(sweep.all_probes())]
        named = [
            path
            for path in project.named
            if (path.is_file() or path.is_dir())
            and not (_is_below(path, others) or is_in_environment(path))
            and not _is_below(sweep.folder.resolve(), [path])
        ]
    paths, changes = watch_outside(root, listed, named, ledger)
    if not ledger.fact("watched"):  # it was stored before there were snapshots
        changes += changed_files(trainable, ledger)
    found = replace(found, data_changes=[*found.data_changes, *changes])
    return found, {"root": str(root), "paths": paths}


def _is_below(path: Path, folders: list[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)


def _free_id(key: str, stored: dict[str, Identity]) -> str:
    return _free_id(digest(key)[:12], stored) if key in stored else key


def _listed(lines: list[str]) -> str:
    rest = [f"and {len(lines) - _MOST_DIFFERENCES} more"] if len(lines) > _MOST_DIFFERENCES else []
    return "".join(f"\n  {line}" for line in [*lines[:_MOST_DIFFERENCES], *rest])


def _replacements(
    old: Layout, sweep: Sweep, stored: dict[str, Identity], scored: set[str]
) -> Iterator[tuple[str, str, str]]:
    """Yield each study that is gone, as its arm's name, its id, and the id of its successor."""
    old_studies, new = old.studies(), sweep.identities
    by_name = {(arm.label, s.part): s.id for arm in sweep.layout.arms for s in arm.studies}
    added = [id_ for id_ in new if id_ not in old_studies]
    gone = [id_ for id_ in old_studies if id_ in scored and id_ not in new]
    for old_id in gone:
        arm, study = old_studies[old_id]
        candidates = [by_name.get((arm.label, study.part))]
        if scored.isdisjoint(new):  # nothing is left of the sweep, so names are no guide
            alike = [id_ for id_ in added if not any(stored[old_id].spec_differences(new[id_]))]
            candidates += alike + (list(new) if old_id == gone[0] else [])
        if successor := next((id_ for id_ in candidates if id_ and id_ in added), None):
            added.remove(successor)
            yield arm.label, old_id, successor


def _input_changes(old: Identity, new: Identity, sweep: Sweep) -> list[str]:
    paths = [path for path in paths_in(sweep.all_probes()) if f"#{path_digest(path)}" in new.files]
    changes = [f"{p.name} has changed" for p in paths if f"#{path_digest(p)}" not in old.files]
    if old.revision != new.revision:
        changes.append(f"the trainable went from revision {old.revision} to {new.revision}")
    is_same = old.files == new.files and old.settings == new.settings  # only a range is wider
    return changes or ([] if is_same else ["the input files have changed"])
