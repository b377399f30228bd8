"""A sweep's folder: its lock, and the files that the driver keeps beside the ledger."""

import contextlib
import fcntl
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from orchestrator.ledger import database
from trainables.errors import InputError

LOCK = ".lock"
WORK = ".work"  # checkpoints and scratch space of unfinished trials
WEIGHTS = "weights"


@contextlib.contextmanager
def claim(folder: Path, while_waiting: Callable[[], None] | None = None) -> Iterator[None]:
    """Be the sweep's only driver. The system frees the lock however this process ends.

    With `while_waiting`, wait for another driver to end, and call it each second. It may raise.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot create {folder}: {error.strerror}. Try another --out.") from error
    if not (folder / database.FILE).exists() and {f.name for f in folder.iterdir()} - {LOCK}:
        raise InputError(f"{folder} holds other files than a sweep's. Choose another --name.")
    lock = FileLock(folder / LOCK)
    while not lock.is_locked:
        try:
            lock.acquire(timeout=1)  # `status` takes it for a moment
        except Timeout:
            if while_waiting is None:
                advice = "Wait for it, or use another --name."
                raise InputError(f"{folder} is being run by another process. {advice}") from None
            while_waiting()
    try:
        shutil.rmtree(folder / WORK / "scratch", ignore_errors=True)
        yield
    finally:
        shutil.rmtree(folder / WORK / "scratch", ignore_errors=True)
        lock.release()


def is_running(folder: Path) -> bool:
    """Return whether a driver holds the lock. Unlike filelock, this needs no right to write."""
    try:
        with (folder / LOCK).open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def weights_folder(folder: Path, trial_id: int) -> Path:
    return folder / WEIGHTS / str(trial_id)


def log_file(folder: Path, trial_id: int) -> Path:
    return folder / "logs" / f"{trial_id}.log"


def append_log(folder: Path, trial_id: int, text: bytes) -> None:
    if text:
        log_file(folder, trial_id).parent.mkdir(exist_ok=True)
        with log_file(folder, trial_id).open("ab") as log:
            log.write(text)
