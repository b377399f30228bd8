"""The `orchestrate` command."""

import atexit
import gc
import io
import logging
import os
import signal
import sys
from typing import Annotated, NoReturn

import typer

from orchestrator.cli import (
    cache,
    compare,
    doctor,
    init,
    judge,
    log,
    models,
    plan,
    report,
    specs,
    status,
    submit,
    sweep,
    ui,
)
from orchestrator.environment import set_defaults
from orchestrator.errors import SweepError
from trainables.errors import InputError

app = typer.Typer(
    help="Does this change to my model help, or was it luck?",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
app.command()(init.init)
app.command()(sweep.sweep)
app.command()(submit.submit)
app.command()(submit.cancel)
app.command()(judge.judge)
app.command()(plan.plan)
app.command()(report.report)
app.command()(compare.compare)
app.command()(status.status)
app.command()(log.log)
app.command()(ui.ui)
app.command()(specs.specs)
app.command()(specs.schema)
app.command()(cache.cache)
app.command()(doctor.doctor)
app.command()(models.export)
app.command()(models.predict)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"orchestrate {version('beaker-sweeps')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version"),
    ] = False,
) -> None:
    pass


class _Messages(logging.Handler):
    """Prints a warning once, though each arm that reads the same data may raise it."""

    def __init__(self) -> None:
        super().__init__()
        self.warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        from orchestrator.cli.progress import console

        if record.levelno == logging.WARNING:
            if record.getMessage() in self.warned:
                return
            self.warned.add(record.getMessage())
        console.print(record.getMessage(), style="yellow" if record.levelno > logging.INFO else "")


def _fail(error: Exception, status: int) -> NoReturn:
    print(f"{'stopped' if isinstance(error, SweepError) else 'error'}: {error}", file=sys.stderr)
    sys.exit(status)


def main() -> None:
    set_defaults()
    # The libraries' imports make millions of objects that stay. Searching them for garbage, as
    # they are made and again at the end, takes a fifth of a short command's time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # not every terminal has the table's signs
    signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
    for name in ("orchestrator", "trainables"):
        logger = logging.getLogger(name)
        logger.setLevel(logging.INFO)
        logger.addHandler(_Messages())
        logger.propagate = False
    try:
        app(prog_name="orchestrate")
    except InputError as error:
        _fail(error, 2)
    except SweepError as error:
        _fail(error, error.status)
    except OSError as error:
        _fail(error, 2 if error.filename else 1)
