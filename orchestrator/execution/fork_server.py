"""A clean parent for trials' processes. It has the heavy libraries loaded, but no user's code.

It runs one trial process at a time. When that ends, or when the worker dies, it ends every process
that the trial has started.

Only on Linux is it safe to go on in a forked process once numpy or torch has loaded: macOS's system
libraries may crash there. So elsewhere nothing is preloaded, and each child starts Python anew.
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

PLATFORM = sys.platform
TERMINATE_SECONDS = 3.0  # between SIGTERM and SIGKILL
FAMILY_SECONDS = 0.5
_PR_SET_CHILD_SUBREAPER = 36
_START = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]);"
    "from orchestrator.execution import fork_server;"
    "getattr(fork_server, sys.argv[2])(int(sys.argv[3]), sys.argv[4])"
)


def _command(function: str, descriptor: int, platform: str) -> list[str]:
    path = json.dumps([str(Path(entry).absolute()) for entry in sys.path])
    return [sys.executable, "-u", "-c", _START, path, function, str(descriptor), platform]


class ForkServer:
    """The worker's end."""

    def __init__(self, environment: dict[str, str]) -> None:
        self.environment = environment
        self.control, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                _command("main", theirs.fileno(), PLATFORM),
                env=environment,
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # so Ctrl-C reaches only the driver
            )

    def fork(self, modules: list[str]) -> tuple[int, Connection] | None:
        """Return a new process's id and pipe, or None if `modules` have made forking unsafe."""
        ours, theirs = Pipe()
        with theirs:
            self.control.send(modules)
            reduction.send_handle(self.control, theirs.fileno(), self.process.pid)
        pid = self.control.recv()
        return (pid, ours) if pid else None

    def end_child(self, patience: float) -> int:
        """Give the child `patience` seconds to end by itself, and then end it and all that it has
        started. Return its exit status, or minus its signal."""
        self.control.send(patience)
        return self.control.recv()

    def close(self) -> None:
        self.control.close()
        self.process.wait()


def main(descriptor: int, platform: str) -> None:
    # Ray kills a dying worker's own children, so the cleaning up is left to a grandchild.
    if server := os.fork():
        os.close(descriptor)
        os.waitpid(server, 0)
        os._exit(0)
    atexit.register(_leave_at_once)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a scheduler may send it to the whole job
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    if is_linux := platform == "linux":
        # Adopt orphans, so that none escapes by leaving its session.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        importlib.import_module("orchestrator.execution.trial_run")
    if pipe := _fork_on_request(Connection(descriptor), is_linux):
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.setsid()
        if not is_linux:
            os.set_inheritable(pipe.fileno(), True)
            os.execv(sys.executable, _command("serve_afresh", pipe.fileno(), platform))
        _serve(pipe)


def serve_afresh(descriptor: int, platform: str) -> None:
    atexit.register(_leave_at_once)
    os.set_inheritable(descriptor, False)
    _serve(Connection(descriptor))


def _serve(pipe: Connection) -> None:
    from orchestrator.execution.trial_run import serve

    os.register_at_fork(after_in_child=pipe.close)  # or the worker would miss our death
    serve(pipe)


def _fork_on_request(control: Connection, is_linux: bool) -> Connection | None:
    """Return the child's pipe in each child, and None in the server once the worker is gone."""
    with contextlib.suppress(EOFError, OSError), control:
        while True:
            modules, pipe = control.recv(), Connection(reduction.recv_handle(control))
            os.set_inheritable(pipe.fileno(), False)
            if is_linux and not _preload(modules):
                control.send(0)
                return None
            if not (child := os.fork()):
                return pipe
            pipe.close()
            patience, family = 0.0, set[psutil.Process]()
            try:
                control.send(child)
                # Where orphans cannot be adopted, they are noted while they still have a parent.
                while not (is_linux or control.poll(FAMILY_SECONDS)):
                    family = {p for p in family if p.is_running()} | _descendants()
                patience = control.recv()
            finally:
                status = _end_all(child, patience, family)
            control.send(status)
    return None


def _descendants() -> set[psutil.Process]:
    return set(psutil.Process().children(recursive=True))


def _is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _preload(modules: list[str]) -> bool:
    """Import the modules, and return whether it is still safe to fork: not once CUDA has begun."""
    for name in modules:
        with contextlib.suppress(Exception):
            importlib.import_module(name)
    gc.freeze()  # or a child's collector would copy every page that holds an object
    opened = Path("/proc/self/fd").glob("*") if modules else []
    return not any(os.path.realpath(file) == "/dev/nvidia-uvm" for file in opened)


def _end_all(child: int, patience: float, family: set[psutil.Process]) -> int:
    """End the child, its descendants and the known `family`, and return the child's status."""
    statuses: dict[int, int] = {}

    def reap() -> bool:
        """Collect the children that have ended, and return whether any is left."""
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
    while reap() or any(map(_is_alive, family)):
        family |= _descendants()
        for process in family:
            with contextlib.suppress(psutil.Error):
                if time.monotonic() > deadline:
                    process.kill()
                elif process not in asked:
                    asked.add(process)
                    process.terminate()
        if time.monotonic() > deadline + 1:  # what is left is not ours to end, unless a child
            family = set()
        time.sleep(0.02)
    with contextlib.suppress(OSError):  # where orphans cannot be adopted, they are in its group
        os.killpg(child, signal.SIGKILL)
    return statuses[child]


def _leave_at_once() -> None:
    """Exit without unloading libraries, which takes longer than a small trial. This is registered
    first, so it runs after every other exit handler."""
    with contextlib.suppress(Exception):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(0)
