"""Why a sweep ends early. After any of these, the same command resumes it."""

import os
import tempfile
from pathlib import Path

try:
    import fcntl
except ImportError:  # this is the first module that any use of the package imports
    raise SystemExit("Beaker Sweeps runs on Linux and macOS. On Windows, use WSL.") from None


class SweepError(RuntimeError):
    """The sweep stopped before its end. `status` is the command's exit status."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


class StorageError(OSError):
    """--storage keeps failing. That is no fault of the trial that met it."""


def disk_full(cause: object) -> SweepError:
    return SweepError(f"the disk is full ({cause}). Free some space and run the same command.")


def is_disk_full(error: BaseException) -> bool:
    """Tell a full disk by its message, since each library wraps it in a type of its own."""
    signs = ("No space left on device", "Disk quota exceeded", "database or disk is full")
    return any(sign in str(error) for sign in signs)


def disk_trouble(folder: Path) -> str:
    """Try out locking and writing in a folder, and return what fails, if anything does.

    SQLite says only "disk I/O error", both of an exceeded quota and of a file system without locks.
    """
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            try:
                fcntl.lockf(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)
                fcntl.lockf(probe, fcntl.LOCK_UN)
                fcntl.flock(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                return (
                    f"the file system of {folder} has no file locks ({error.strerror}). Keep the "
                    "sweep on another disk, with --out, or have this one mounted with locks."
                )
            probe.write(os.urandom(1 << 20))
            os.fsync(probe.fileno())
    except OSError as error:
        if is_disk_full(error):
            return str(disk_full(f"{error.strerror} in {folder}"))
    return ""
