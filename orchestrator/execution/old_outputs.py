"""Keeps trials from resuming from what an earlier run by hand has left in the project.

A name cannot tell an old checkpoint from data, but a trial can. If it reads untracked files in a
place where it also writes, it starts again without them. If it then fails, they were its inputs. If
it makes them anew, they were old outputs, and no later trial gets them.
"""

import logging
import re
from dataclasses import dataclass, field, replace

from orchestrator.errors import SweepError
from orchestrator.execution.messages import CopyOrder, Reply
from orchestrator.planning.snapshots.names import base, parent
from orchestrator.wording import listed

logger = logging.getLogger(__name__)

# What a trial did with an old file. Not every file system tells whether it was read.
WRITTEN, READ, PERHAPS_READ, UNUSED = "written", "read", "perhaps read", "unused"


def pattern(name: str) -> str:
    """Return what the names of a series have in common, as of checkpoint-3 and checkpoint-60."""
    return re.sub(r"\d+(\.\d+)?", "#", base(name))


@dataclass
class OldOutputs:
    """What trials have shown about the project's untracked files."""

    hidden: list[str] = field(default_factory=list)  # old outputs, which no trial gets
    needed: list[str] = field(default_factory=list)  # inputs, though they lie among outputs
    folders: list[str] = field(default_factory=list)  # in which trials write
    # By trial: the files that it is being tried without, and those that it has been given back.
    trying: dict[str, dict[str, str]] = field(default_factory=dict)
    returned: dict[str, list[str]] = field(default_factory=dict)

    def complete(self, order: CopyOrder, trial: str) -> CopyOrder:
        """Return a snapshot's order with what this trial is to go without."""
        return replace(
            order,
            without=[*self.hidden, *self.trying.get(trial, ())],
            needed=[*self.needed, *self.returned.get(trial, ())],
            is_tried=bool(self.trying.get(trial)),
        )

    def must_repeat(self, trial: str, reply: Reply) -> bool:
        """Learn from a reply, and return whether the trial has to start again from nothing."""
        trying = self.trying.get(trial, {})
        if reply.files.misses_inputs:
            folder = parent(next(reversed(trying), ""))
            latest = [name for name in trying if parent(name) == folder]
            # What it did not write itself is the more likely to be missed, so that goes back first.
            back = [name for name in latest if trying[name] != WRITTEN] or latest
            self.trying[trial] = {name: use for name, use in trying.items() if name not in back}
            self.returned[trial] = [*self.returned.get(trial, ()), *back]
            return True
        if reply.files.old:
            known = {*self.hidden, *self.needed}
            new = {name: use for name, use in reply.files.old.items() if name not in known}
            # One folder at a time, so that a failure tells which one is needed.
            folder = parent(min(new, key=lambda name: name not in reply.files.refused, default=""))
            self.trying[trial] = trying | {n: use for n, use in new.items() if parent(n) == folder}
            return True
        if reply.done:
            trying, returned = self.trying.pop(trial, {}), self.returned.pop(trial, [])
            if not reply.error:
                self._conclude(trying, returned, reply)
        return False

    def _conclude(self, trying: dict[str, str], returned: list[str], reply: Reply) -> None:
        outputs = {
            name
            for name, use in trying.items()
            if use in (WRITTEN, PERHAPS_READ) or pattern(name) in reply.files.patterns
        }
        if unclear := [name for name, use in trying.items() if use == READ and name not in outputs]:
            raise SweepError(
                f"it is unclear whether trials should read {listed(unclear)}. They write in the "
                "same folder, and also run without it. If an earlier run has left it there, move "
                "it away. If it is an input, list it under `watch`. Then run the same command.",
                2,
            )
        if new := sorted(outputs - set(self.hidden)):
            logger.warning(
                "Trials start without %s, which an earlier run has left in the project. Your own "
                "files stay as they are.",
                listed(new),
            )
        self.hidden = sorted({*self.hidden, *outputs})
        self.needed = sorted({*self.needed, *returned} - set(self.hidden))
        self.folders = sorted({*self.folders, *reply.files.folders})
