"""A user's project, for the nodes that do not see the driver's disk."""

import dataclasses
import os
from collections.abc import Iterable
from pathlib import Path

from orchestrator.execution.shipping import Shipped, Shipper, receive
from orchestrator.execution.storage import SharedStorage
from trainables.digests import path_digest
from trainables.project_files import SETTINGS_SUFFIXES, SOURCE_SUFFIXES, files_below, is_installed
from trainables.trainable import Trainable

MAX_COPIED_BYTES = 2**30  # of one data file or folder; a larger one must be on the nodes already


@dataclasses.dataclass(frozen=True)
class ProjectCopy:
    base: Path  # on the driver, the folder that holds it all
    parcel: Shipped
    digests: dict[str, str]

    @classmethod
    def send(cls, trainable: Trainable, data: Iterable[Path], shipper: Shipper) -> "ProjectCopy":
        """Its source and settings files, and the `data` that lies within the project."""
        roots = [root for root in trainable.roots if not is_installed(f"{root}/")]
        files = {
            f for root in roots for f in files_below(root, SOURCE_SUFFIXES | SETTINGS_SUFFIXES)
        }
        files.update(trainable.code)
        base = Path(os.path.commonpath([trainable.folder, *trainable.roots, *files]))
        for path in (path for path in set(data) if path.is_relative_to(base)):
            own = [file for file in (path, *path.rglob("*")) if file.is_file()]
            files.update(own if sum(f.stat().st_size for f in own) <= MAX_COPIED_BYTES else [])
        named = {file.relative_to(base).as_posix(): file for file in files}
        code = {name: path_digest(file) for name, file in named.items() if file in trainable.code}
        return cls(base, Shipped(shipper.send(named), ""), code)

    def locate(self, trainable: Trainable, storage: SharedStorage) -> tuple[Trainable, Path]:
        """On a node: the trainable as it can run here, and the folder that stands for `base`. That
        is `base` itself if the node has the same code there."""
        files = {self.base / name: contents for name, contents in self.digests.items()}
        if trainable.folder.is_dir() and all(
            f.is_file() and path_digest(f) == files[f] for f in files
        ):
            return trainable, self.base
        copy = receive(self.parcel, storage)
        folder, *roots = (
            copy / p.relative_to(self.base) for p in (trainable.folder, *trainable.roots)
        )
        folder.mkdir(parents=True, exist_ok=True)
        if trainable.module and trainable.folder.is_dir():  # a function finds its data there
            folder = trainable.folder
        return dataclasses.replace(trainable, folder=folder, roots=tuple(roots)), copy
