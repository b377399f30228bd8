"""Where workers and the driver hand folders to each other: a path, or an S3 URI."""

import contextlib
import functools
import json
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, Concatenate, ParamSpec, TypeVar
from urllib.parse import quote

from pyarrow import fs

from orchestrator.errors import StorageError, is_disk_full
from orchestrator.wording import without_credentials
from trainables.folders import CONTENTS, empty_folder, file_sizes, is_whole, replacing, seal

P = ParamSpec("P")
T = TypeVar("T")
Method = Callable[Concatenate["SharedStorage", P], T]


class LocalStorage:
    """A folder on the disk that holds the sweep. Handing over is a rename."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def hand_in(self, name: str, folder: Path) -> None:
        seal(folder, self.root / name)

    def fetch(self, name: str, target: Path) -> bool:
        """Fill the empty folder `target`, if there is a whole folder of that name."""
        if found := is_whole(self.root / name):
            link_tree(self.root / name, target)
        return found

    def names(self, parent: str) -> list[str]:
        return [folder.name for folder in (self.root / parent).glob("*")]

    def delete(self, name: str) -> None:
        shutil.rmtree(self.root / name, ignore_errors=True)


def _retried(method: Method[P, T]) -> Method[P, T]:
    """Retry a method when the storage fails. The final error leaves out the credentials."""

    @functools.wraps(method)
    def with_retries(storage: "SharedStorage", /, *arguments: P.args, **named: P.kwargs) -> T:
        waits = list(storage.waits)
        while True:
            try:
                return method(storage, *arguments, **named)
            except (OSError, ValueError) as error:
                if is_disk_full(error) or isinstance(error, StorageError):
                    raise
                if not waits:
                    cause = str(error).replace(_escaped(storage.uri), str(storage))
                    raise StorageError(f"--storage {storage} failed: {cause}") from None
            time.sleep(waits.pop(0))

    return with_retries


@dataclass(frozen=True, repr=False)
class SharedStorage:
    """A place that every node reaches. S3 cannot rename, so a folder counts as whole once its
    list of contents, which is written last, is there."""

    uri: str
    waits: tuple[float, ...] = (1, 4, 15)  # seconds before each further attempt

    def __repr__(self) -> str:
        return without_credentials(self.uri)

    def within(self, name: str) -> "SharedStorage":
        uri = _escaped(self.uri)
        place, mark, query = uri.partition("?") if "://" in uri else (uri, "", "")
        return replace(self, uri=f"{place.rstrip('/')}/{name}{mark}{query}")

    def _open(self, name: str) -> tuple[fs.FileSystem, str]:
        if "://" not in self.uri:
            return fs.LocalFileSystem(), f"{self.uri}/{name}"
        filesystem, root = _filesystem(_escaped(self.uri))
        return filesystem, f"{root}/{name}"

    @_retried
    def has(self, name: str) -> bool:
        filesystem, path = self._open(name)
        return filesystem.get_file_info(f"{path}/{CONTENTS}").is_file

    @_retried
    def put(self, name: str, files: dict[str, Path]) -> None:
        filesystem, path = self._open(name)
        for relative, file in files.items():
            with file.open("rb") as source, _writing(filesystem, f"{path}/{relative}") as sink:
                shutil.copyfileobj(source, sink, 1 << 23)
        sizes = {relative: file.stat().st_size for relative, file in files.items()}
        with _writing(filesystem, f"{path}/{CONTENTS}") as sink:
            sink.write(json.dumps({"files": sizes}).encode())

    def publish(self, name: str, folder: Path) -> None:
        self.put(name, {relative: folder / relative for relative in file_sizes(folder)})

    def hand_in(self, name: str, folder: Path) -> None:
        self.delete(name)
        self.publish(name, folder)
        shutil.rmtree(folder)

    @_retried
    def fetch(self, name: str, target: Path) -> bool:
        if not self.has(name):
            return False
        filesystem, path = self._open(name)
        with filesystem.open_input_stream(f"{path}/{CONTENTS}", compression=None) as stream:
            sizes = json.loads(stream.read())["files"]
        for relative in sizes:
            (target / relative).parent.mkdir(parents=True, exist_ok=True)
            source = filesystem.open_input_stream(f"{path}/{relative}", compression=None)
            with source, (target / relative).open("wb") as sink:
                shutil.copyfileobj(source, sink, 1 << 23)
        if file_sizes(target) == sizes:
            return True
        empty_folder(target)
        return False

    @_retried
    def names(self, parent: str) -> list[str]:
        filesystem, path = self._open(parent)
        listing = filesystem.get_file_info(fs.FileSelector(path, allow_not_found=True))
        return [info.base_name for info in listing]

    @_retried
    def delete(self, name: str) -> None:
        filesystem, path = self._open(name)
        if filesystem.get_file_info(path).type == fs.FileType.Directory:
            with contextlib.suppress(FileNotFoundError):
                filesystem.delete_dir(path)


Storage = LocalStorage | SharedStorage

_filesystem = functools.cache(fs.FileSystem.from_uri)


@contextlib.contextmanager
def _writing(filesystem: fs.FileSystem, path: str) -> Iterator[BinaryIO]:
    """Open a file so that it appears whole, even if two nodes write it at once."""
    if not isinstance(filesystem, fs.LocalFileSystem):
        with filesystem.open_output_stream(path, compression=None) as sink:
            yield sink
        return
    with replacing(Path(path)) as draft, draft.open("wb") as file:
        yield file


def link_tree(source: Path, target: Path) -> None:
    shutil.copytree(source, target, copy_function=_link, dirs_exist_ok=True)


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # some file systems have no hard links
        shutil.copy(source, target)


def _escaped(uri: str) -> str:
    """Percent-encode the secret key in an S3 URI, since people paste it with its slashes."""
    if not (parts := re.fullmatch(r"(s3://[^/:@]+:)(.*)(@[^@]*)", uri)):
        return uri
    return parts[1] + quote(parts[2], safe="%") + parts[3]
