"""What a trial's copy shows of the files that the trial has read and written."""

import functools
import hashlib
import os
import re
import zipfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.execution.messages import CopyOrder, FileFacts
from orchestrator.execution.old_outputs import PERHAPS_READ, READ, UNUSED, WRITTEN, pattern
from orchestrator.execution.workplace import Workplace
from orchestrator.planning.snapshots.copy import Copy, written_files
from orchestrator.planning.snapshots.file_kinds import is_source
from orchestrator.planning.snapshots.fingerprints import contents_in
from orchestrator.planning.snapshots.names import base, is_within, lineage, parent
from orchestrator.planning.snapshots.snapshot import member_name

LARGE_BYTES = 2**20  # of a file that may be a download
_REFUSAL = re.compile(
    r"permission denied|not permitted|cannot be opened|no.new.privileges|readonly database"
    r"|unable to open database",
    re.IGNORECASE,
)


@dataclass
class Review:
    """One look at a copy. Names start at the top of the copy, but in the result at the project."""

    copy: Copy
    place: Workplace
    order: CopyOrder
    events: list[Any]  # what the trial's Pythons have noted: see trainables/redirect.py

    def while_running(self) -> FileFacts:
        return FileFacts(old=self._old_files(refused=set()))

    def when_done(self, output: str, outside: list[Path], *, has_failed: bool) -> FileFacts:
        """`output` is the end of what the trial printed, and `outside` its other folders."""
        refusals = "\n".join(line for line in output.splitlines() if _REFUSAL.search(line))
        refused = self._refused(refusals) if refusals else set()
        if self.place.protected and not refused and self._is_about_outside(refusals):
            return FileFacts(was_hindered=True)
        others = [path.name for folder in outside for path in folder.rglob("*")]
        return FileFacts(
            old=self._old_files(refused if has_failed else set()),
            refused=self._in_project(refused),
            patterns={pattern(each) for name in (*self.written, *others) for each in lineage(name)},
            folders=self._in_project(self.folders),
            large=self._large_files(),
            read=self._read_files(),
            is_redirected=any(event == "python" for event, _ in self.events),
        )

    def _refused(self, refusals: str) -> set[str]:
        """Return the data that the refusals are about. SQLite's do not name its file."""
        names = {name for name in self.copy.data if _is_named(name, refusals)}
        # A script may also have computed a path of the project's own.
        live = rf"{re.escape(self.copy.snapshot.root)}/([^.\s'\":][^\s'\":]*)"
        text = refusals.replace(str(self.copy.root), "copy")
        names |= {self.copy.prefix + name for name in re.findall(live, text)}
        databases = (
            name for name in self.copy.data if name.endswith((".db", ".sqlite", ".sqlite3"))
        )
        return names | set(filter(self.copy.was_read, databases if "database" in refusals else ()))

    def _is_about_outside(self, refusals: str) -> bool:
        """Return whether Landlock may have refused something that does no harm to the project: a
        privilege, a new entry in a folder above it, or a write to where one of its links leads."""
        text = refusals.replace(str(self.copy.root), "copy").replace(
            self.copy.snapshot.root, "project"
        )
        above = {
            str(folder).rstrip("/") for path in self.place.protected for folder in path.parents
        }
        entries = (re.findall(rf"(?<![\w./]){re.escape(a)}/[^/\s'\":]+", text) for a in above)
        is_new = any(not os.path.lexists(path) for paths in entries for path in paths)
        signs = ("not permitted", "privileges", "project/.", *self.copy.snapshot.targets)
        return is_new or any(sign in text for sign in signs)

    def _in_project(self, names: set[str]) -> set[str]:
        prefix = self.copy.prefix
        return {name.removeprefix(prefix) for name in names if name.startswith(prefix)}

    @functools.cached_property
    def written(self) -> set[str]:
        return set(written_files(self.copy.tree, self.copy.snapshot.id))

    @functools.cached_property
    def folders(self) -> set[str]:
        """The project's folders in which the trial has written, or which it has tried to make."""
        known, top = self.copy.folders, f"{self.copy.tree}/"
        made = {path.removeprefix(top) for event, path in self.events if event == "folder"}
        written_in = {next(f for f in lineage(parent(n)) if f in known) for n in self.written}
        return written_in | (made & known)

    @functools.cached_property
    def visible(self) -> set[str]:
        """The untracked files that the trial was given."""
        hidden = {self.copy.prefix + name for name in self.order.without}
        return {name for name in self.copy.untracked if not is_within(name, hidden)}

    def _old_files(self, refused: set[str]) -> dict[str, str]:
        """Return the entries that the trial should be tried without, and what it did with each."""
        copy = self.copy
        needed, named = (
            {copy.prefix + n for n in ns} for ns in (self.order.needed, self.order.named)
        )
        uses = {n: self._use(n, refused) for n in self.visible if not is_within(n, needed)}
        uses = {name: use for name, use in uses.items() if use == WRITTEN or name not in named}
        if set(uses.values()) <= {UNUSED}:
            return {}
        folders = self.folders | {parent(name) for name, use in uses.items() if use == WRITTEN}
        series = {(parent(each), pattern(each)) for name in self.written for each in lineage(name)}
        others = {*copy.files, *copy.links} - uses.keys()
        staying = {each for name in others for each in lineage(name)} if folders else set()
        code = [self.place.outputs.workdir, *filter(is_source, copy.files.keys() - copy.untracked)]
        with_code = {each for name in code for each in lineage(name)}
        by_folder: dict[str, dict[str, str]] = defaultdict(dict)
        for name, use in sorted(uses.items(), key=lambda item: item[1] == WRITTEN):
            for entry in (e for e in lineage(name) if parent(e) in folders and e not in staying):
                # Beside the code, only what the trial itself writes may be an old output.
                is_own = use == WRITTEN or (parent(entry), pattern(entry)) in series
                if is_own or parent(entry) not in with_code:
                    found = by_folder[parent(entry)]
                    found[entry] = found.get(entry, use) if use == UNUSED else use
        return {
            name.removeprefix(copy.prefix): use
            for entries in by_folder.values()
            if set(entries.values()) != {UNUSED}
            for name, use in entries.items()
        }

    @functools.cached_property
    def _replaced(self) -> dict[str, bool]:
        """The links that have made way for a file, each with whether it had been followed."""
        return {detail[0]: detail[1] for event, detail in self.events if event == "replaced"}

    def _use(self, name: str, refused: set[str]) -> str:
        """Return what the trial did with an old file. To replace one unread is not to use it."""
        copy, path = self.copy, f"{self.copy.tree}/{name}"
        was_read = self._replaced.get(path, copy.was_read(name)) or not copy.tells_reads
        if not was_read and name not in refused:
            return WRITTEN if name in self.written and self._was_added_to(name) else UNUSED
        if name in refused or name in self.written or not os.path.lexists(path):
            return WRITTEN
        return READ if copy.tells_reads else PERHAPS_READ

    def _was_added_to(self, name: str) -> bool:
        """Return whether a stored file that the trial has written still begins as it did."""
        copy = self.copy
        if not (copy.archive and name in copy.files):
            return False
        with zipfile.ZipFile(copy.archive) as zipped:
            size = zipped.getinfo(member_name(copy.files[name])).file_size
        try:
            with os.fdopen(os.open(copy.tree / name, getattr(os, "O_NOATIME", 0)), "rb") as file:
                start = hashlib.sha256(file.read(size)).hexdigest()[:32]
        except OSError:
            return True
        return size > 0 and start == contents_in(copy.snapshot.files[copy.files[name]])

    def _read_files(self) -> set[str] | None:
        """Return the files that have been read: the untracked ones, unless the order asks for all.
        Then those of earlier trials in this copy count too. None if that cannot be told."""
        copy = self.copy
        if not copy.tells_reads:
            return None
        names = {*copy.files, *copy.data} if self.order.lists_reads else self.visible
        read = {n for n in names if os.path.lexists(f"{copy.tree}/{n}") and copy.was_read(n)}
        return self._in_project(read - self.written)

    def _large_files(self) -> dict[str, tuple[int, str]]:
        """Return the size of each large file that was written, and a digest of samples of it."""
        found = {}
        for name in self._in_project(self.written):
            path = self.copy.root / name
            if not path.is_symlink() and (size := path.stat().st_size) >= LARGE_BYTES:
                with path.open("rb") as file:
                    samples = [os.pread(file.fileno(), 4096, size * n // 16) for n in range(16)]
                found[name] = size, hashlib.sha256(b"".join(samples)).hexdigest()
        return found


def _is_named(name: str, text: str) -> bool:
    own = base(name)
    return own in text and bool(re.search(rf"(?<![\w.-]){re.escape(own)}(?![\w.-])", text))
