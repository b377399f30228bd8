"""The process in which the driver has a user's module imported and its hooks called.

The driver itself never imports a user's code, so it can work with several versions of one module.
"""

import json
import logging
import logging.handlers
import os
import pickle
import queue
import subprocess
import sys
import traceback
import weakref
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import Any

from trainables.errors import describe_exit
from trainables.redirect import Redirect, redirect_imports

_START = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]);"
    "from trainables.hook_process import serve; serve(int(sys.argv[2]))"
)


class HookProcessError(RuntimeError):
    """The process ended in the middle of a call."""


class HookProcess:
    """Starts at the first call, and ends with this object."""

    def __init__(self) -> None:
        self.redirect = Redirect({})
        self._pipe: Connection | None = None
        self._copy: object = None

    def move_to(self, redirect: Redirect, copy: object) -> None:
        """Make later calls in a copy of the project, which exists for as long as `copy` lives."""
        self.close()
        self.redirect, self._copy = redirect, copy

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Return `function(*arguments)`. Paths are led to the copy, and in the result back."""
        pipe, back = self._pipe or self._start(), self.redirect.reversed()
        try:
            pipe.send((function, self.redirect.value(arguments)))
            result, error, records = pipe.recv()
        except (EOFError, OSError):
            ending = describe_exit(self._process.wait())
            self.close()
            raise HookProcessError(f"the process that imports the trainable {ending}") from None
        except BaseException:
            self.close()  # or the next call would get this one's answer
            raise
        for record in records:
            logging.getLogger(record.name).handle(record)
        if error:
            error.args = back.value(error.args)
            raise error
        return back.value(result)

    def close(self) -> None:
        if self._pipe:
            self._end()
        self._pipe = None

    def _start(self) -> Connection:
        self._pipe, theirs = Pipe()
        path = json.dumps([os.path.abspath(entry) for entry in sys.path])  # noqa: PTH100
        folder = self.redirect.path(os.getcwd())  # noqa: PTH109
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-c", _START, path, str(theirs.fileno())],
                cwd=folder if os.path.isdir(folder) else None,  # noqa: PTH112
                stdin=subprocess.DEVNULL,
                stdout=2,  # the driver's own output may be read by a program
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # so that signals to the group reach only the driver
            )
        self._end = weakref.finalize(self, _end, self._process, self._pipe)
        self._pipe.send(self.redirect)
        return self._pipe


def _end(process: "subprocess.Popen[bytes]", pipe: Connection) -> None:
    pipe.close()
    process.kill()
    process.wait()


def serve(descriptor: int) -> None:
    """Answer calls until the driver is gone."""
    pipe = Connection(descriptor)
    os.set_inheritable(descriptor, False)
    records: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()
    ours = logging.getLogger("trainables")
    ours.addHandler(logging.handlers.QueueHandler(records))
    ours.propagate = False
    try:
        if (redirect := pipe.recv()).moves:
            redirect_imports(redirect)
        while True:
            function, arguments = pipe.recv()
            result, error = None, None
            try:
                result = function(*arguments)
            except Exception as raised:
                error = _portable(raised)
            logged = [records.get() for _ in range(records.qsize())]
            try:
                pipe.send((result, error, logged))
            except (pickle.PicklingError, TypeError, AttributeError) as unsent:
                pipe.send((None, TypeError(f"a hook must return plain data: {unsent}"), logged))
    except (EOFError, ConnectionError):
        os._exit(0)


def _portable(error: Exception) -> Exception:
    """Return the error as the nearest type that the driver can load without the user's code."""
    known = (k for k in type(error).__mro__ if k.__module__ in ("builtins", "trainables.errors"))
    kind = next(known)
    portable = error if kind is type(error) else kind(str(error))
    if key := getattr(error, "key", None):
        vars(portable)["key"] = key
    if not isinstance(error, ValueError):  # which is shown as a mistake in the spec
        portable.add_note("".join(traceback.format_exception(error)))
    return portable
