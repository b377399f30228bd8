"""Why a sweep ends early. After any of these, the same command resumes it."""


class SweepError(RuntimeError):
    """The sweep stopped before its end. `status` is the command's exit status."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


def disk_full(cause: object) -> SweepError:
    return SweepError(f"the disk is full ({cause}). Free some space and run the same command.")


def is_disk_full(error: BaseException) -> bool:
    """By the message, since torch, safetensors and SQLite each wrap it in a type of their own."""
    signs = ("No space left on device", "Disk quota exceeded", "database or disk is full")
    return any(sign in str(error) for sign in signs)
