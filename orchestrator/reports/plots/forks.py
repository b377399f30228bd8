"""Draw plots side by side, in forks of this process.

matplotlib holds Python's interpreter lock, so threads would gain nothing, and a new Python takes
longer to import it than most plots take to draw. The standard library's pools are no use either:
their workers outlive a killed parent, and would hold the sweep's lock for good.
"""

import contextlib
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, TypeVar

MOST_FORKS = 6

T = TypeVar("T")


def side_by_side(jobs: Sequence[Callable[[], T]]) -> list[T]:
    """Return each job's result. A job that fails in a fork is run again here, and raises here."""
    done: dict[int, T] = {}
    # macOS's libraries may crash in a fork, and a lock that another thread holds is never freed.
    if sys.platform == "linux" and threading.active_count() == 1:
        count = min(len(os.sched_getaffinity(0)), len(jobs), MOST_FORKS)
        done = _in_forks(jobs, count) if count > 1 else {}
    return [done[index] if index in done else job() for index, job in enumerate(jobs)]


def _in_forks(jobs: Sequence[Callable[[], T]], count: int) -> dict[int, T]:
    forks: dict[Connection, int] = {}
    done: dict[int, T] = {}
    waiting = list(reversed(range(len(jobs))))
    try:
        with contextlib.suppress(OSError):  # a limit on processes or memory leaves fewer forks
            while len(forks) < count:
                forks |= _fork(jobs)
        busy: list[Any] = list(forks)
        while busy:
            pipe: Any = wait(busy)[0]
            try:
                done |= pipe.recv()
                pipe.send(waiting.pop())
            except (EOFError, OSError, IndexError):  # it has died, or nothing is left for it
                busy.remove(pipe)
    finally:
        for pipe, pid in forks.items():
            pipe.close()
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
    return done


def _fork(jobs: Sequence[Callable[[], object]]) -> dict[Connection, int]:
    """Start a process that runs each job that it is asked for, until its pipe closes."""
    ours, theirs = Pipe()
    # Python 3.12 warns of any thread, even the idle ones of numpy's libraries.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        pid = os.fork()
    if pid:
        theirs.close()
        return {ours: pid}
    try:
        ours.close()
        theirs.send({})
        while True:
            index = theirs.recv()
            theirs.send({index: jobs[index]()})
    finally:
        os._exit(0)
