"""A clean parent for trials' processes. It has the heavy libraries loaded, but no user's code.

It runs one trial process at a time. When that ends, or when the worker dies, it ends every process
that the trial has started.
"""

import atexit
import contextlib
import ctypes
import gc
import importlib
import json
import os
import signal
import subprocess
import sys
import time
from multiprocessing import reduction
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

import psutil

TERMINATE_SECONDS = 3.0  # between SIGTERM and SIGKILL
_PR_SET_CHILD_SUBREAPER = 36
_START = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]);"
    "from orchestrator.execution.fork_server import main; main(int(sys.argv[2]))"
)


class ForkServer:
    """The worker's end."""

    def __init__(self, environment: dict[str, str]) -> None:
        self.environment = environment
        self.control, theirs = Pipe()
        path = json.dumps([str(Path(entry).absolute()) for entry in sys.path])
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-u", "-c", _START, path, str(theirs.fileno())],
                env=environment,
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # so Ctrl-C reaches only the driver
            )

    def fork(self, modules: list[str]) -> tuple[int, Connection] | None:
        """A new process's id and pipe. None if loading `modules` has made forking unsafe."""
        ours, theirs = Pipe()
        with theirs:
            self.control.send(modules)
            reduction.send_handle(self.control, theirs.fileno(), self.process.pid)
        pid = self.control.recv()
        return (pid, ours) if pid else None

    def end_child(self, patience: float) -> int:
        """Its exit status, or minus its signal. It has `patience` seconds to end by itself."""
        self.control.send(patience)
        return self.control.recv()

    def close(self) -> None:
        self.control.close()
        self.process.wait()


def main(descriptor: int) -> None:
    # Ray kills a dying worker's own children, so the cleaning up is left to a grandchild.
    if server := os.fork():
        os.close(descriptor)
        os.waitpid(server, 0)
        os._exit(0)
    atexit.register(_leave_at_once)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a scheduler may send it to the whole job
    if sys.platform == "linux":  # adopt orphans, so that none escapes by leaving its session
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    from orchestrator.execution.trial_run import serve

    if pipe := _fork_on_request(Connection(descriptor)):
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.setsid()
        os.register_at_fork(after_in_child=pipe.close)  # or the worker would miss our death
        serve(pipe)


def _fork_on_request(control: Connection) -> Connection | None:
    """Returns its pipe in each child, and None in the server once the worker is gone."""
    with contextlib.suppress(EOFError, OSError), control:
        while True:
            modules, pipe = control.recv(), Connection(reduction.recv_handle(control))
            os.set_inheritable(pipe.fileno(), False)
            if not _preload(modules):
                control.send(0)
                return None
            if not (child := os.fork()):
                return pipe
            pipe.close()
            patience = 0.0
            try:
                control.send(child)
                patience = control.recv()
            finally:
                status = _end_all(child, patience)
            control.send(status)
    return None


def _preload(modules: list[str]) -> bool:
    for name in modules:
        with contextlib.suppress(Exception):
            importlib.import_module(name)
    gc.freeze()  # or a child's collector would copy every page that holds an object
    opened = Path("/proc/self/fd").glob("*") if modules else []
    return not any(os.path.realpath(file) == "/dev/nvidia-uvm" for file in opened)


def _end_all(child: int, patience: float) -> int:
    statuses: dict[int, int] = {}

    def reap() -> bool:
        """Whether any child is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                statuses[ended[0]] = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return False
        return True

    deadline = time.monotonic() + patience
    while reap() and child not in statuses and time.monotonic() < deadline:
        time.sleep(0.002)
    deadline, asked = time.monotonic() + TERMINATE_SECONDS, set()
    while reap():
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if time.monotonic() > deadline:
                    process.kill()
                elif process not in asked:
                    asked.add(process)
                    process.terminate()
        time.sleep(0.02)
    with contextlib.suppress(OSError):  # where orphans cannot be adopted, they are in its group
        os.killpg(child, signal.SIGKILL)
    return statuses[child]


def _leave_at_once() -> None:
    """Registered first, so it runs after every other exit handler. It skips the unloading of
    libraries, which takes longer than a small trial."""
    with contextlib.suppress(Exception):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(0)
