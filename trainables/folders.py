"""Files and folders that appear whole or not at all, even if the machine loses power."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

CONTENTS = ".contents.json"
FORMAT_VERSION = 1
DRAFT = ".beaker-draft"


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft to write, and then put it in the file's place. Processes may do so at once."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.urandom(6).hex()}{DRAFT}")
    try:
        yield draft
        _flush(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def replace_file(path: Path, content: str | bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content.encode(errors="replace") if isinstance(content, str) else content)


def _flush(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


def file_sizes(folder: Path) -> dict[str, int]:
    return {
        file.relative_to(folder).as_posix(): file.stat().st_size
        for file in sorted(folder.rglob("*"))
        if file.is_file() and file.name != CONTENTS
    }


def seal(draft: Path, target: Path) -> None:
    """List the draft's files, flush them to disk, and move the draft to `target`."""
    sizes = file_sizes(draft)
    (draft / CONTENTS).write_text(json.dumps({"format_version": FORMAT_VERSION, "files": sizes}))
    for name in [*sizes, CONTENTS]:
        _flush(draft / name)
    shutil.rmtree(target, ignore_errors=True)
    target.parent.mkdir(parents=True, exist_ok=True)
    draft.rename(target)


def is_whole(folder: Path) -> bool:
    """Return whether the folder was sealed, and still has every file at its full size."""
    try:
        sizes = json.loads((folder / CONTENTS).read_text())["files"]
        return all((folder / name).stat().st_size == size for name, size in sizes.items())
    except (OSError, ValueError):
        return False


def empty_folder(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder
