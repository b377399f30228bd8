"""Ctrl-C, SIGTERM and the time limit."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator

from orchestrator.errors import SweepError

TIME_LIMIT_STATUS = 75  # EX_TEMPFAIL


class StopSignal:
    """Turns signals and the time limit into a stop between two writes to the ledger."""

    def __init__(self, time_limit: float | None = None) -> None:
        self.deadline = time.monotonic() + time_limit if time_limit else float("inf")
        self.received: int | None = None

    def check(self) -> None:
        """Raise SweepError if a signal has come or the time is up."""
        again = "Run the same command to resume."
        if self.received:
            raise SweepError(f"interrupted. {again}", 128 + self.received)
        if time.monotonic() > self.deadline:
            raise SweepError(f"the time limit is reached. {again}", TIME_LIMIT_STATUS)

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        """Within the block, note SIGINT and SIGTERM for `check` in place of their usual effect."""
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
