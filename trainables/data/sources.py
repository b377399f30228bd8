"""Where a task's files come from: the spec, the data folder, the sample, the cache or the web."""

import functools
import hashlib
import http.client
import logging
import os
import urllib.request
from pathlib import Path
from typing import Any

from filelock import FileLock

from trainables.cache import cache_home
from trainables.data.course import BLOB_IDS, BUILT_IN, URL
from trainables.data.declaration import FILES
from trainables.digests import path_digest
from trainables.errors import DataUnavailableError, InputError
from trainables.folders import replace_file

logger = logging.getLogger(__name__)

SAMPLE = Path(__file__).parent / "sample"
TIMEOUT_SECONDS = 5  # of silence from the server
MAX_DOWNLOAD_BYTES = 200 * 2**20


def fetch_task(task: dict[str, Any], data_dir: Path | None, sample: bool) -> dict[str, Any]:
    """Return a checked task with the paths of its files, which are downloaded if need be."""
    if "train" in task:
        files = {role: Path(task[role]) for role in FILES if role in task}
        for role, path in files.items():
            if not os.access(path, os.R_OK) or not path.is_file():
                raise InputError(
                    f'task "{task["name"]}": cannot find or read its {role} file {path}. '
                    "A relative path starts at the spec's folder.",
                    key="tasks",
                )
        return {**task, **files}
    course = BUILT_IN[task["name"]]
    names = (course.train, course.dev)
    given = SAMPLE if sample else data_dir
    folder = _given_folder(given, names) if given else _cached_folder(names)
    files = {"train": folder / course.train, "dev": folder / course.dev}
    return {**task, **files, "text": list(course.text), "label": course.label}


def blob_id(content: bytes) -> str:
    """Return git's hash of a file, by which the course's repository lists it."""
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def _given_folder(folder: Path, names: tuple[str, ...]) -> Path:
    if missing := [name for name in names if not os.access(folder / name, os.R_OK)]:
        raise InputError(
            f"the data folder {folder} lacks {' and '.join(missing)}. Copy the course's files "
            "there, or leave out --data-dir (and ORCHESTRATE_DATA_DIR) to have them downloaded."
        )
    return folder.absolute()


def _cached_folder(names: tuple[str, ...]) -> Path:
    folder = cache_home() / "data"
    base = (os.environ.get("ORCHESTRATE_DATA_URL") or URL).rstrip("/")
    for name in names:
        try:
            if not _is_genuine(folder / name):
                _download(f"{base}/{name}", folder / name)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise DataUnavailableError(
                f"cannot download {base}/{name}: {getattr(error, 'reason', error)}. Put "
                f"{' and '.join(names)}, from the CS224N default project, into {folder}, or into "
                "a folder that you name by --data-dir. To try the sweep without them, add --sample."
            ) from None
    return folder


def _is_genuine(path: Path) -> bool:
    return path.is_file() and _blob_id_of(path, path_digest(path)) == BLOB_IDS[path.name]


@functools.cache
def _blob_id_of(path: Path, _contents: str) -> str:
    return blob_id(path.read_bytes())


def _download(url: str, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if _is_genuine(path):  # another sweep was faster
            return
        logger.info(f"Downloading {url}")
        with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response:
            content = response.read(MAX_DOWNLOAD_BYTES)
        if blob_id(content) != BLOB_IDS[path.name]:
            raise ValueError("what arrived does not have the checksum of the course's file")
        replace_file(path, content)
