"""Two folders that a trial writes at any time, and finds again after an interruption."""

import time
from collections.abc import Callable
from pathlib import Path

from orchestrator.execution.messages import Work
from orchestrator.execution.storage import LocalStorage, SharedStorage, Storage
from trainables.folders import empty_folder

PUBLISH_SECONDS = 300.0


def out_name(work: Work) -> str:
    """Return the name of the work's folder in out/."""
    return f"prepare-{work.id}" if work.phase == "prepare" else str(work.id)


def folders_in(storage: Storage) -> tuple[Path, Path] | None:
    """Return the folder that holds out/, and the one for unfinished work. S3 has neither."""
    if isinstance(storage, LocalStorage):
        return storage.root.parent, storage.root
    return None if "://" in storage.uri else (Path(storage.uri), Path(storage.uri))


class OutputFolders:
    """`out` holds what the trial writes, and stays. `resume` holds the state of
    trainables.reporting, and goes when the trial ends. Neither exists until it is used. With S3,
    both lie in the trial's scratch folder, and are uploaded now and then."""

    def __init__(self, storage: Storage, work: Work, scratch: Path) -> None:
        roots = folders_in(storage)
        self.bucket = storage if isinstance(storage, SharedStorage) and not roots else None
        self.names = f"out/{out_name(work)}", f"resume/{out_name(work)}"
        self.out, self.resume = (
            root / name for root, name in zip(roots or (scratch, scratch), self.names, strict=True)
        )
        self.published = time.monotonic()

    def fetch(self) -> None:
        for name, folder in zip(self.names, (self.out, self.resume), strict=True):
            if self.bucket and self.bucket.has(name):
                self.bucket.fetch(name, empty_folder(folder))

    def publish(self, *, now: bool = False, fill: Callable[[Path], None] | None = None) -> None:
        """Upload both folders if it is time to. `fill` first brings `out` up to date."""
        if self.bucket and (now or time.monotonic() > self.published + PUBLISH_SECONDS):
            if fill:
                fill(self.out)
            for name, folder in zip(self.names, (self.out, self.resume), strict=True):
                if folder.exists():
                    try:
                        self.bucket.publish(name, folder)
                    except FileNotFoundError:  # the program is replacing a file: next time, then
                        return
            self.published = time.monotonic()
