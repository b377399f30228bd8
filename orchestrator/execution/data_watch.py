"""Stops a sweep when something changes that its trials read in place.

The trials that may have seen the change are noted. They start again in the next run, unless that
run accepts the change.
"""

import os
import time
from collections.abc import Collection
from pathlib import Path

from orchestrator.errors import SweepError
from orchestrator.execution.messages import InSnapshot, Reply
from orchestrator.ledger.database import Ledger
from orchestrator.planning.inputs import paths_in
from orchestrator.planning.resolution import Sweep
from orchestrator.planning.snapshots.continuing import UNPROVEN
from orchestrator.planning.snapshots.fingerprints import contents_in, times, times_in
from orchestrator.planning.snapshots.names import is_within
from orchestrator.planning.snapshots.snapshot import UNWATCHED, Snapshot
from trainables.digests import path_digest

CHECK_SHARE = 0.02  # of the time, that may go to checking
CHECK_SECONDS = 2.0  # between checks, unless a trial ends


def own_input(path: Path, snapshot: Snapshot | None) -> Path | InSnapshot:
    """Mark an input of a fetch hook if the snapshot holds it, so that it is read from the copy."""
    name = os.path.relpath(path.resolve(), snapshot.root) if snapshot else ""
    return InSnapshot(name) if snapshot and name in snapshot.files else path


class DataWatch:
    def __init__(self, sweep: Sweep, ledger: Ledger) -> None:
        self.ledger, self.snapshot = ledger, sweep.snapshot
        self.outside = ledger.fact("watched", {"paths": {}})
        inputs = paths_in(sweep.all_probes())
        self.inputs = {str(p): times(p) for p in inputs if own_input(p, sweep.snapshot) == p}
        self.unchecked: set[int] = set()  # the trials that have run since the last check
        self.started, self.last = time.time(), time.monotonic()
        # The seconds that a check takes. A folder of many files has only just been checked.
        data = map(sweep.snapshot.path, sweep.snapshot.data) if sweep.snapshot else ()
        self.cost = 1.0 if any(path.is_dir() for path in data) else 0.0

    def is_due(self, reply: Reply) -> bool:
        """Return whether to check now. That is so at each trial's end, if checks are cheap."""
        if reply.done and any(each.startswith(UNPROVEN) for each in self.outside["paths"].values()):
            return True
        wait = self.cost / CHECK_SHARE if self.cost > 0.01 else 0.0
        return time.monotonic() >= self.last + max(wait, 0.0 if reply.done else CHECK_SECONDS)

    def check(self, hidden: Collection[str], *, after_result: bool = False) -> None:
        """`hidden` names the project's files that no trial gets."""
        start, outside = time.monotonic(), self.outside["paths"]
        if after_result:
            self._tell_inputs_from_outputs()
        expected = self.inputs | {p: f for p, f in outside.items() if not f.startswith(UNPROVEN)}
        if snapshot := self.snapshot:
            hidden = set(hidden)
            data = (
                (name, each) for name, each in snapshot.data.items() if not is_within(name, hidden)
            )
            expected |= {f"{snapshot.root}/{name}": fingerprint for name, fingerprint in data}
        for path, before in expected.items():
            if before and times(path) != times_in(before):
                raise self._stop(
                    f"{path} changed while the sweep ran. Undo that to resume, go on with "
                    "--accept-changes, or start a new sweep with --name. If it is meant to change, "
                    "list it under `share`."
                )
        self.last = time.monotonic()
        self.cost = self.last - start

    def _tell_inputs_from_outputs(self) -> None:
        """Stop watching what a setting names outside the project, if a trial has changed it."""
        outside = self.outside["paths"]
        for path, marked in list(outside.items()):
            if marked.startswith(UNPROVEN):
                before = marked.removeprefix(UNPROVEN)
                outside[path] = before if times(path) == times_in(before) else UNWATCHED
                self.ledger.set_facts(watched=self.outside)

    def check_code(self, snapshot: Snapshot) -> None:
        """Stop unless the project's Python files have been the snapshot's throughout this run."""
        for name in (name for name in snapshot.files if name.endswith(".py")):
            file = snapshot.path(name)
            if file.is_symlink():
                continue
            is_kept = file.exists() and file.stat().st_mtime <= self.started
            if not (is_kept and path_digest(file) == contents_in(snapshot.files[name])):
                raise self._stop(
                    f"{file} is not as in the snapshot, and trials may have imported it, since the "
                    "project is installed in editable mode. Their imports cannot be led to the "
                    "snapshot if the command replaces PYTHONPATH, or runs Python with -I or -E. "
                    "Undo the change to resume, or write PYTHONPATH=...:$PYTHONPATH."
                )

    def _stop(self, message: str) -> SweepError:
        self.ledger.set_facts(disturbed_trials=sorted(self.unchecked))
        return SweepError(message, 2)
