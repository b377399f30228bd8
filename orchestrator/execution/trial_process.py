"""Starts a trial's process, collects its replies and output, and ends it."""

import contextlib
import os
import shutil
import signal
import time
from multiprocessing.connection import Connection
from pathlib import Path

from orchestrator.environment import for_trials
from orchestrator.execution.fork_server import ForkServer
from orchestrator.execution.messages import Reply, Work, WorkerSetup
from orchestrator.execution.trial_run import STACK_SIGNAL, scratch_folder
from orchestrator.execution.worker_copies import WorkerCopies
from trainables.errors import describe_exit

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS")
GATHER_SECONDS = 0.05  # updates that come this close together reach the driver as one reply
LOG_SECONDS = 3.0  # how long output may wait for an update to travel with
CLOSE_SECONDS = 10.0  # for a trial's `finally` blocks and exit handlers
MAX_LOG_BYTES = 1_000_000  # per reply; the end is kept


class TrialProcess:
    """Runs one piece of work after another: each in a new process, or with `reuse` in the last
    one, as long as that has not failed."""

    def __init__(self) -> None:
        self.server: ForkServer | None = None
        self.child: tuple[int, Connection] | None = None
        self.folder: Path | None = None  # of the work in hand
        self.preloaded: dict[str, None] | None = {}  # None once preloading has proved unsafe
        self.copies = WorkerCopies()
        self.served: tuple[str, bool] | None = None  # the copy that the process has run in

    def start(self, setup: WorkerSetup, work: Work) -> None:
        self.stop()
        serves = (work.copy.id, work.copy.blocks_writes) if work.copy else None
        if serves != self.served:
            self._end_child(0.0)
        self.setup, self.work, self.last, self.served = setup, work, Reply(), serves
        self.folder, self.log_start = scratch_folder(setup), 0
        (self.folder / "log").touch()
        place = self.copies.lend(setup, work, self.folder) if work.copy else None
        self.replied = self.started = time.monotonic()
        environment = for_trials() | dict.fromkeys(THREAD_VARIABLES, str(setup.cpus))
        if self.server and self.server.environment != environment:
            self._end_server()
        while not self.child:
            self.server = self.server or ForkServer(environment)
            if not (child := self.server.fork(list(self.preloaded or ()))):
                self._end_server()
                self.preloaded = None
            self.child = child
        self._send((setup, work, self.folder, place))

    def advance(self) -> Reply:
        """Let the trial go on until there is something to tell."""
        assert self.child
        pipe, reply = self.child[1], Reply()
        if self.last.waits:
            self._send(True)
        limit = self.started + self.setup.seconds_for(self.work)
        due = time.monotonic() + LOG_SECONDS
        while not (reply.waits or reply.ended):
            now = time.monotonic()
            if now > limit:
                reply.add(self._time_out())
            elif now < due and pipe.poll(min(due, limit) - now):
                due = min(due, time.monotonic() + GATHER_SECONDS)
                reply.add(self._receive(pipe))
            elif now >= due:
                reply.log += self._output()
                if reply.updates or reply.log:
                    break
                due = now + LOG_SECONDS
        if self.preloaded is not None:
            self.preloaded |= dict.fromkeys(reply.libraries)
        self.last, reply.libraries = reply, []
        if reply.ended and (reply.error or reply.lost or not self.setup.reuse):
            self._end_child(CLOSE_SECONDS)
        reply.log += self._output()
        reply.seconds, self.replied = time.monotonic() - self.replied, time.monotonic()
        self.copies.review(reply)
        # The driver may start such a trial again at once, so nothing of this attempt may be left.
        if reply.is_void:
            self._halt()
        if reply.ended or reply.is_void:
            self.copies.take_back(is_done=reply.done, keeps_files=not reply.is_void)
        return reply

    def stop(self) -> None:
        """End the work in hand, and keep what it has written."""
        if self.folder is None:
            return
        self._halt()
        self.copies.take_back(is_done=False)
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder = None

    def close(self) -> None:
        self.stop()
        self._end_server()
        self.copies.close()

    def _halt(self) -> None:
        """Stop a trial that has not ended. One that is waiting for the driver gets to clean up."""
        if self.child and not self.last.ended:
            pipe, last = self.child[1], Reply()
            if self.last.waits:
                self._send(False)
                last = self._receive(pipe) if pipe.poll(CLOSE_SECONDS) else last
            if self.preloaded is not None:
                self.preloaded |= dict.fromkeys(last.libraries)
            if not (last.done and not last.error and self.setup.reuse):
                self._end_child(CLOSE_SECONDS * last.done)
        if self.last.files.old:  # a reused process may have kept what it read of them
            self._end_child(0.0)
        self.last = Reply(done=True)

    def _send(self, message: object) -> None:
        assert self.child
        with contextlib.suppress(OSError):  # if it has died, reading will show that
            self.child[1].send(message)

    def _receive(self, pipe: Connection) -> Reply:
        try:
            return pipe.recv()
        except (EOFError, OSError):
            return Reply(lost=f"its process {describe_exit(self._end_child(CLOSE_SECONDS))}")

    def _time_out(self) -> Reply:
        assert self.child
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.child[0], STACK_SIGNAL)
        self._end_child(0.2)
        seconds = self.setup.seconds_for(self.work)
        error = f"it ran past trial_time_limit ({seconds:g} s)"
        return Reply(done=True, error=error, timed_out=True)

    def _end_child(self, patience: float) -> int:
        if not (self.child and self.server):
            return 0
        self.child[1].close()
        self.child = None
        try:
            return self.server.end_child(patience)
        except (EOFError, OSError):
            self._end_server()
            return -signal.SIGKILL

    def _end_server(self) -> None:
        if self.child:
            self.child[1].close()
        if self.server:
            self.server.close()
        self.server = self.child = None

    def _output(self) -> bytes:
        assert self.folder
        with (self.folder / "log").open("rb") as log:
            log.seek(max(self.log_start, log.seek(0, os.SEEK_END) - MAX_LOG_BYTES))
            text, self.log_start = log.read(), log.tell()
        return text
