"""Inputs and shared work travel through storage, and reach each node's cache once."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.errors import StorageError
from orchestrator.execution.storage import SharedStorage
from orchestrator.planning.inputs import map_paths, paths_in
from trainables.cache import Cache
from trainables.digests import digest
from trainables.folders import file_sizes


@dataclass(frozen=True)
class Shipped:
    """Stands for a `Path` on its way to a worker."""

    parcel: str
    name: str  # within the parcel; empty for the whole


class Shipper:
    """Uploads inputs from the driver. Files of one folder go in one parcel, to stay together."""

    def __init__(self, storage: SharedStorage) -> None:
        self.storage = storage
        self.sent: set[str] = set()
        self.folders: dict[Path, Shipped] = {}  # listed and hashed once

    def send(self, files: dict[str, Path]) -> str:
        parcel = digest(files)
        if parcel not in self.sent and not self.storage.has(f"inputs/{parcel}"):
            self.storage.put(f"inputs/{parcel}", files)
        self.sent.add(parcel)
        return parcel

    def ship(self, config: Any) -> Any:
        shipped = {}
        siblings: dict[Path, dict[str, Path]] = defaultdict(dict)
        for path in paths_in(config):
            if path.is_dir() and path not in self.folders:
                self.folders[path] = Shipped(self.send({n: path / n for n in file_sizes(path)}), "")
            if path in self.folders:
                shipped[path] = self.folders[path]
            else:
                siblings[path.parent][path.name] = path
        for files in siblings.values():
            parcel = self.send(files)
            shipped |= {path: Shipped(parcel, name) for name, path in files.items()}
        return map_paths(config, shipped.__getitem__)


def receive(value: Any, storage: SharedStorage) -> Any:
    """Download each `Shipped` in `value` into this node's cache, and put its path in its place."""

    def here(shipped: Shipped) -> Path:
        def download(draft: Path) -> None:
            if not storage.fetch(f"inputs/{shipped.parcel}", draft):
                raise StorageError(f"the input {shipped.parcel} is missing from --storage")

        return Cache().entry("input", shipped.parcel, download) / shipped.name

    return map_paths(value, here, Shipped)


class ClusterCache(Cache):
    """A node's cache that takes an entry from storage if any node has made it."""

    def __init__(self, storage: SharedStorage) -> None:
        super().__init__()
        self.storage = storage

    def entry(self, kind: str, key: object, build: Callable[[Path], object]) -> Path:
        name = f"shared/{self._folder(kind, key).name}"

        def fetch_or_build(draft: Path) -> None:
            if not self.storage.fetch(name, draft):
                build(draft)

        folder = super().entry(kind, key, fetch_or_build)
        if (self.storage.uri, name) not in _published and not self.storage.has(name):
            self.storage.publish(name, folder)
        _published.add((self.storage.uri, name))
        return folder

    def has(self, kind: str, key: object) -> bool:
        return super().has(kind, key) or self.storage.has(f"shared/{self._folder(kind, key).name}")


_published: set[tuple[str, str]] = set()
