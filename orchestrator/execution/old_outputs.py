"""Keeps trials from resuming from what an earlier run by hand has left in the project.

A name cannot tell an old checkpoint from data, but a trial can. If it reads untracked files in a
place where it also writes, it starts again without them. If it then fails, they were its inputs. If
it makes them anew, they were old outputs, and no later trial gets them.
"""

import hashlib
import os
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from orchestrator.errors import SweepError
from orchestrator.execution.messages import CopyOrder, Reply
from orchestrator.execution.output_folders import OutputFolders
from orchestrator.execution.workplace import Workplace
from orchestrator.planning.snapshots.copy import Copy, written_files
from orchestrator.planning.snapshots.fingerprints import contents_in
from orchestrator.planning.snapshots.names import base, is_within, lineage, parent
from orchestrator.planning.snapshots.snapshot import member_name
from orchestrator.wording import listed

TAIL_BYTES = 4_000  # of a trial's output, in which a refused write is looked for
# What a trial did with an old file. Not every file system tells whether it was read.
WRITTEN, READ, PERHAPS_READ, UNUSED = "written", "read", "perhaps read", "unused"
_REFUSAL = re.compile(
    r"permission denied|not permitted|cannot be opened|no.new.privileges|readonly database", re.I
)


def pattern(name: str) -> str:
    """Return what the names of a series have in common, as of checkpoint-3 and checkpoint-60."""
    return re.sub(r"\d+(\.\d+)?", "#", base(name))


def review(
    reply: Reply,
    copy: Copy,
    place: Workplace,
    order: CopyOrder,
    output: OutputFolders,
    events: list[Any],
    said: str,
) -> None:
    """On a worker: add to the reply which old files the trial may have resumed from. `said` is the
    end of the trial's output, once it is done."""
    hidden = {copy.prefix + name for name in order.without}
    old = {name for name in copy.untracked if not is_within(name, hidden)}
    refusals = "\n".join(line for line in said.splitlines() if _REFUSAL.search(line))
    if not (old or refusals or reply.done):
        return
    written = set(written_files(copy.tree, copy.snapshot.id))
    links = (name for name in copy.links if name.removeprefix(copy.prefix) in copy.snapshot.data)
    refused = {name for name in links if _is_named(name, refusals)} if refusals else set()
    reply.refused = sorted(name.removeprefix(copy.prefix) for name in refused)
    inside = f"{copy.snapshot.root}/"
    is_inside = refused or re.search(rf"{re.escape(inside)}[^.]", refusals)
    reply.hindered = bool(place.protected and refusals and not is_inside)
    made = {path.removeprefix(f"{copy.tree}/") for event, path in events if event == "folder"}
    folders = {next(f for f in lineage(parent(n)) if f in copy.folders) for n in written}
    folders |= made & copy.folders
    if reply.done:
        _add_written(reply, copy, written, folders, output)
    old -= {copy.prefix + name for name in order.needed}
    if reply.hindered or not old:
        return
    uses = _uses(copy, old, written, refused if reply.error else set(), events)
    named = {copy.prefix + name for name in order.named}
    uses = {name: use for name, use in uses.items() if use == WRITTEN or name not in named}
    folders |= {parent(name) for name, use in uses.items() if use == WRITTEN}
    series = {(parent(each), pattern(each)) for name in written for each in lineage(name)}
    with_code = {
        f for name in copy.files.keys() - copy.untracked if _is_code(name) for f in lineage(name)
    }
    with_code |= set(lineage(place.outputs.workdir))
    staying = {f for name in {*copy.files, *copy.links} - uses.keys() for f in lineage(name)}
    by_folder: dict[str, dict[str, str]] = defaultdict(dict)
    for name, use in sorted(uses.items(), key=lambda item: item[1] == WRITTEN):
        for entry in (e for e in lineage(name) if e not in staying and parent(e) in folders):
            # Beside the code, only what the trial itself writes may be an old output.
            if (
                use == WRITTEN
                or parent(entry) not in with_code
                or (parent(entry), pattern(entry)) in series
            ):
                found = by_folder[parent(entry)]
                found[entry] = found.get(entry, use) if use == UNUSED else use
    for entries in by_folder.values():
        if set(entries.values()) != {UNUSED}:
            reply.old_files |= {n.removeprefix(copy.prefix): use for n, use in entries.items()}


def _is_code(name: str) -> bool:
    return not base(name).startswith(".") and not base(name).lower().startswith("readme")


def _is_named(name: str, text: str) -> bool:
    return base(name) in text and bool(
        re.search(rf"(?<![\w.-]){re.escape(base(name))}(?![\w.-])", text)
    )


def _add_written(
    reply: Reply, copy: Copy, written: set[str], folders: set[str], output: OutputFolders
) -> None:
    elsewhere = (path.name for top in (output.out, output.resume) for path in top.rglob("*"))
    reply.patterns = {pattern(each) for name in (*written, *elsewhere) for each in lineage(name)}
    reply.folders = {f.removeprefix(copy.prefix) for f in folders if f.startswith(copy.prefix)}
    reply.large_files = _large_files(copy, written)


LARGE_BYTES = 2**20


def _large_files(copy: Copy, written: Iterable[str]) -> dict[str, tuple[int, str]]:
    """Return the size of each large file, with a digest of samples of it."""
    found = {}
    for name in (name for name in written if not (copy.tree / name).is_symlink()):
        if (size := (copy.tree / name).stat().st_size) >= LARGE_BYTES:
            with (copy.tree / name).open("rb") as file:
                samples = [os.pread(file.fileno(), 4096, size * n // 16) for n in range(16)]
            found[name.removeprefix(copy.prefix)] = (
                size,
                hashlib.sha256(b"".join(samples)).hexdigest(),
            )
    return found


def _uses(
    copy: Copy, old: set[str], written: set[str], refused: set[str], events: list[Any]
) -> dict[str, str]:
    """Return what the trial did with each old file. To replace one unread is not to use it."""
    tells_reads = copy.tells_reads
    replaced = {detail[0]: detail[1] for event, detail in events if event == "replaced"}
    uses = {}
    for name in old:
        was_read = replaced.get(f"{copy.tree}/{name}", copy.was_read(name)) or not tells_reads
        if name in refused or not os.path.lexists(copy.tree / name):
            uses[name] = WRITTEN
        elif name in written:
            uses[name] = WRITTEN if was_read or _was_added_to(copy, name) else UNUSED
        else:
            uses[name] = UNUSED if not was_read else READ if tells_reads else PERHAPS_READ
    return uses


def _was_added_to(copy: Copy, name: str) -> bool:
    """Return whether a stored file that the trial has written still begins as it did."""
    if name not in copy.files:
        return False
    assert copy.archive
    with zipfile.ZipFile(copy.archive) as zipped:
        size = zipped.getinfo(member_name(copy.files[name])).file_size
    try:
        with os.fdopen(os.open(copy.tree / name, getattr(os, "O_NOATIME", 0)), "rb") as file:
            start = hashlib.sha256(file.read(size)).hexdigest()[:32]
    except OSError:
        return True
    return size > 0 and start == contents_in(copy.snapshot.files[copy.files[name]])


@dataclass
class OldOutputs:
    """On the driver: what trials have shown about the project's untracked files."""

    hidden: list[str] = field(default_factory=list)  # old outputs, which no trial gets
    needed: list[str] = field(default_factory=list)  # inputs, though they lie among outputs
    folders: list[str] = field(default_factory=list)  # in which trials write
    # By trial: the files that it is being tried without, and those that it has been given back.
    trying: dict[str, dict[str, str]] = field(default_factory=dict)
    returned: dict[str, list[str]] = field(default_factory=dict)

    def order(self, trial: str) -> dict[str, Any]:
        """Return the fields of a trial's CopyOrder."""
        without = [*self.hidden, *self.trying.get(trial, ())]
        return {"without": without, "needed": [*self.needed, *self.returned.get(trial, ())]}

    def must_repeat(self, trial: str, reply: Reply) -> bool:
        """Learn from a reply, and return whether the trial has to start again from nothing."""
        trying = self.trying.get(trial, {})
        if reply.old_files:
            known = {*self.hidden, *self.needed}
            self.trying[trial] = trying | {
                n: u for n, u in reply.old_files.items() if n not in known
            }
            return True
        if not reply.done:
            return False
        if reply.error and trying and not reply.timed_out:
            # What it did not write itself is the more likely to be missed, so that goes back first.
            back = [name for name, use in trying.items() if use != WRITTEN] or list(trying)
            self.trying[trial] = {name: use for name, use in trying.items() if name not in back}
            self.returned[trial] = [*self.returned.get(trial, ()), *back]
            return True
        trying, returned = self.trying.pop(trial, {}), self.returned.pop(trial, [])
        if not reply.error:
            self._conclude(trying, returned, reply)
        return False

    def _conclude(self, trying: dict[str, str], returned: list[str], reply: Reply) -> None:
        outputs = {
            name
            for name, use in trying.items()
            if use in (WRITTEN, PERHAPS_READ) or pattern(name) in reply.patterns
        }
        if unclear := [name for name, use in trying.items() if use == READ and name not in outputs]:
            raise SweepError(
                f"trials read {listed(unclear)} if it is there, run without it, and write in "
                "its folder. If it is left from an earlier run, move it away. If trials should "
                "read it, list it under `watch`. Then run the same command.",
                2,
            )
        self.hidden = sorted({*self.hidden, *outputs})
        self.needed = sorted({*self.needed, *returned} - set(self.hidden))
        self.folders = sorted({*self.folders, *reply.folders})
