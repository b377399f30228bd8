"""Two folders that a trial writes at any time, and finds again after an interruption."""

import time
from pathlib import Path

from orchestrator.execution.messages import Work
from orchestrator.execution.storage import LocalStorage, SharedStorage, Storage
from trainables.folders import empty_folder

PUBLISH_SECONDS = 300.0


class OutputFolders:
    """`out` is a command's {out}, and stays. `resume` holds the state of trainables.reporting, and
    goes when the trial ends. Neither exists until it is used. S3 gets a copy now and then."""

    def __init__(self, storage: Storage, work: Work, scratch: Path) -> None:
        self.bucket: SharedStorage | None = None
        self.names = f"out/{work.id}", f"resume/{work.id}"
        if isinstance(storage, LocalStorage):
            roots = storage.root.parent, storage.root
        elif "://" not in storage.uri:
            roots = Path(storage.uri), Path(storage.uri)
        else:
            roots, self.bucket = (scratch, scratch), storage
        self.out, self.resume = (root / name for root, name in zip(roots, self.names, strict=True))
        self.published = time.monotonic()

    def fetch(self) -> None:
        for name, folder in zip(self.names, (self.out, self.resume), strict=True):
            if self.bucket and self.bucket.has(name):
                self.bucket.fetch(name, empty_folder(folder))

    def publish(self, *, now: bool = False) -> None:
        if self.bucket and (now or time.monotonic() > self.published + PUBLISH_SECONDS):
            for name, folder in zip(self.names, (self.out, self.resume), strict=True):
                if folder.exists():
                    try:
                        self.bucket.publish(name, folder)
                    except FileNotFoundError:  # the program is replacing a file: next time, then
                        return
            self.published = time.monotonic()
