"""The ways in which a sweep ends early. After any of them, the same command resumes it."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator

MAX_ATTEMPTS = 3  # at one piece of work whose worker keeps dying, without a new checkpoint
TIME_LIMIT_STATUS = 75  # EX_TEMPFAIL


class SweepError(RuntimeError):
    """The sweep stopped before its end. `status` is the command's exit status."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


def disk_full(cause: object) -> SweepError:
    return SweepError(f"the disk is full ({cause}). Free some space and run the same command.")


class Alarm:
    """Turns signals and the time limit into a stop at a moment when the ledger is at rest."""

    def __init__(self, time_limit: float | None) -> None:
        self.deadline = time.monotonic() + time_limit if time_limit else float("inf")
        self.received: int | None = None

    def check(self) -> None:
        again = "Run the same command to resume."
        if self.received:
            raise SweepError(f"interrupted. {again}", 128 + self.received)
        if time.monotonic() > self.deadline:
            raise SweepError(f"the time limit is reached. {again}", TIME_LIMIT_STATUS)

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        """Ray sets a handler of its own as it starts, so this is entered again afterwards."""
        in_main_thread = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
        earlier = {number: signal.signal(number, self._receive) for number in numbers}
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)

    def _receive(self, number: int, _frame: object) -> None:
        if self.received == number == signal.SIGINT:  # a second Ctrl-C does not wait
            raise KeyboardInterrupt
        self.received = number
