"""One run of a program, whose output is logged and read as it comes."""

import contextlib
import json
import os
import re
import shlex
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

from trainables.chosen import UnclearScoreError, chosen_metrics
from trainables.command.arguments import arguments, fill
from trainables.command.printed import TEXTS, Given
from trainables.command.reading import Files, Reader, files_in
from trainables.errors import InputError, ProgramError, TrialLostError, describe_exit
from trainables.keys import Config
from trainables.logs.mlflow_server import OwnRuns
from trainables.logs.run import Past, log_files
from trainables.reporting.session import MESSAGES, Session

POLL_SECONDS = 0.01
LOG_POLL_SECONDS = 0.5
LOG_POLL_SHARE = 0.05  # of the time, at most, for reading logs while the program runs
NO_SCORES = "the command gave no scores."
STARTED = "$ "  # begins the line of a trial's log that shows its command


def search_path() -> str:
    """Return PATH with our own Python last, in case its environment was not activated."""
    return os.pathsep.join([os.environ.get("PATH", os.defpath), str(Path(sys.executable).parent)])


def outputs_in(log: str) -> list[str]:
    """Return the output of each run of a command in its trial's log."""
    first = re.search(rf"(?m)^{re.escape(STARTED)}\S+", log)
    return re.split(rf"(?m)^{re.escape(first[0])}.*\n", log)[1:] if first else [log]


class Run:
    """Whatever ends the trial also ends the program: see orchestrator/execution/fork_server.py."""

    def __init__(
        self, read: Mapping[str, Any], session: Session, written: Callable[[], Files]
    ) -> None:
        """`written` lists what the trial has written outside {out}."""
        self.read, self.session = read, session
        self.written = lambda: {**files_in(session.out), **written()}
        self.started = time.time()
        self.reader = Reader(read, session.metric)
        uri = os.environ.get("MLFLOW_TRACKING_URI") if self.reader.logged else None
        self.mlflow = OwnRuns(uri, session.out) if uri else None
        self.lines: list[str] = []  # that gave the objective, on val or heldout
        self.seen: set[str] = set()

    def run(self, words: Sequence[str], config: Config, seed: int) -> None:
        session = self.session
        for folder in (session.out, session.folder):
            folder.mkdir(parents=True, exist_ok=True)
        settings = str(session.folder / "config.json")
        supplied = {"seed": seed, "out": str(session.out), "config": settings}
        try:
            if self.reader.logged or self.reader.files:
                self._begin_logs()
            status = self._watch(arguments(words, config, supplied))
            if status < 0:
                raise TrialLostError(f"the command {describe_exit(status)}")
            if status:
                ending = self.reader.printed.ending()
                raise ProgramError(f"the command {describe_exit(status)}. {ending}")
            files = self._logs(growing=False) if self.reader.logged else {}
            self._report(self.reader.finish(files, lambda f: self._own(fill(f, config, supplied))))
            self._check()
        except InputError as error:  # a log that cannot be read
            raise ProgramError(str(error)) from None

    def _begin_logs(self) -> None:
        """Take over from an interrupted run, and note what the logs hold before this one."""
        history, files = self.session.history, self.written()
        history.earlier += self.reader.left_in_logs(files, history.earlier)
        past = Past([*files.values(), *log_files(Path.cwd())])
        self.reader = Reader(self.read, self.session.metric, past)

    def _watch(self, command: list[str]) -> int:
        """Run the command and report its scores as they come. Return its exit status."""
        output, messages = self.session.folder / "output", self.session.folder / MESSAGES
        messages.write_text("")
        with (
            output.open("wb") as sink,
            output.open(errors="replace", newline="") as printed,  # a line also ends at \r
            messages.open() as sent,
        ):
            print(STARTED + shlex.join(command), flush=True)
            variables = _environment(self.session)
            if self.reader.logged:
                variables.pop("WANDB_DIR", None)  # or the run's log would not be among its files
            variables |= self.mlflow.variables() if self.mlflow else {}
            program = subprocess.Popen(command, stdout=sink, stderr=sink, env=variables)
            printed_lines, sent_lines, status, due = _Lines(printed), _Lines(sent), None, 0.0
            while status is None:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    status = program.wait(POLL_SECONDS)
                lines = list(printed_lines.new(to_end=status is not None))
                sys.stdout.write("".join(lines))
                for line in lines:
                    self._report(self.reader.from_line(line))
                self._report([Given(json.loads(line), line.strip()) for line in sent_lines.new()])
                if self.reader.logged and (status or time.monotonic() > due):
                    start, given = (
                        time.monotonic(),
                        self.reader.from_growing_logs(self._logs(growing=True)),
                    )
                    took = time.monotonic() - start
                    due = start + max(LOG_POLL_SECONDS, took / LOG_POLL_SHARE)
                    self._report(given)
        return status

    def _logs(self, *, growing: bool) -> Files:
        """Return the trial's files, after fetching its MLflow runs if a score may be there."""
        if self.mlflow:
            needed = [self.reader.objective] if growing else self.reader.logged
            if self.mlflow.are_found or not self.reader.has_logged(needed, self.written(), growing):
                self.mlflow.copy(growing=growing)
        return self.written()

    def _report(self, given: Sequence[Given]) -> None:
        objective = {self.reader.objective, f"heldout/{self.session.metric}"}
        for update, line in given:
            self.seen.update(update)
            if not objective.isdisjoint(update):
                self.lines.append(line)
            self.session.report(update)

    def _own(self, name: str) -> Path:
        file = Path(name).absolute()
        is_old = file.exists() and file.stat().st_mtime < self.started - 0.01
        is_foreign = is_old and not file.is_relative_to(self.session.out)
        if is_foreign and not any(map(file.samefile, self.written().values())):
            raise ProgramError(f"the command did not write {name}, which is from an earlier run")
        return file

    def _check(self) -> None:
        """Fail the trial if a score is missing, or if its heldout score is unclear."""
        updates, metric = self.session.history.all(), self.session.metric
        seen = self.seen.union(*updates)
        for name in sorted(self.read.keys() - set(TEXTS), reverse=True):
            if seen.isdisjoint([name, f"val/{name}"]):
                raise ProgramError(self.reader.why_missing(name))
        if not seen:
            advice = "Print them as JSON lines, or say under `read` where they are."
            ending = self.reader.printed.ending()
            raise ProgramError(f"{NO_SCORES} {advice} {ending}")
        try:
            chosen_metrics(updates, metric, self.session.mode)
        except UnclearScoreError as error:
            unclear = UnclearScoreError(metric, self.lines) if self.lines else error
            raise ProgramError(str(unclear)) from None


def _environment(session: Session) -> dict[str, str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    # torchrun's usual port would be shared by all trials on a machine.
    own = {"PATH": search_path(), "MASTER_PORT": port, "PET_MASTER_PORT": port}
    inherited = {name: value for name, value in os.environ.items() if name != "RANK"}
    return {**inherited, **own, **session.as_variable()}


class _Lines:
    """The whole lines of a file that another process is writing."""

    def __init__(self, file: TextIO) -> None:
        self.file, self.start = file, ""

    def new(self, *, to_end: bool = False) -> Iterator[str]:
        while line := self.file.readline():
            self.start += line
            if line.endswith(("\n", "\r")):
                yield self.start
                self.start = ""
        if to_end and self.start:
            yield self.start + "\n"
