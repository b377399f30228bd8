"""One run of a program, whose output is logged and read as it comes."""

import contextlib
import json
import os
import shlex
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

from trainables.command.arguments import arguments, fill
from trainables.command.reading import TEXTS, OutputReader, read_file
from trainables.errors import ProgramError, TrialLostError, describe_exit
from trainables.keys import Config
from trainables.reporting.session import MESSAGES, Session

POLL_SECONDS = 0.01


def search_path() -> str:
    """With our own Python last, for a sweep that was started without activating its environment."""
    return os.pathsep.join([os.environ.get("PATH", os.defpath), str(Path(sys.executable).parent)])


def run_program(
    words: Sequence[str], read: Mapping[str, Any], config: Config, seed: int, session: Session
) -> None:
    """Whatever ends the trial also ends the program: see orchestrator/execution/fork_server.py."""
    for folder in (session.out, session.folder):
        folder.mkdir(parents=True, exist_ok=True)
    settings, output, messages = (session.folder / n for n in ("config.json", "output", MESSAGES))
    settings.write_text(json.dumps(config, indent=2))
    messages.write_text("")
    supplied = {"seed": seed, "out": str(session.out), "config": str(settings)}
    reader, started = OutputReader(read), time.time()
    with (
        output.open("wb") as sink,
        output.open(errors="replace") as printed,  # which also ends a line at \r
        messages.open() as sent,
    ):
        filled = arguments(words, config, supplied)
        print("$", shlex.join(filled), flush=True)
        program = subprocess.Popen(filled, stdout=sink, stderr=sink, env=_environment(session))
        printed_lines, sent_lines, status = _Lines(printed), _Lines(sent), None
        while status is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = program.wait(POLL_SECONDS)
            lines = list(printed_lines.new(to_end=status is not None))
            sys.stdout.write("".join(lines))
            for update in (update for line in lines for update in reader.updates(line)):
                session.report(update)
            for line in sent_lines.new():
                session.report(json.loads(line))
    if status < 0:
        raise TrialLostError(f"the command {describe_exit(status)}")
    if status:
        raise ProgramError(f"the command {describe_exit(status)}. {reader.ending()}")
    files = {name: source for name, source in read.items() if name not in reader.patterns}
    results = {}
    for name, source in files.items():
        file = Path(fill(source["file"], config, supplied)).absolute()
        if (
            file.exists()
            and not file.is_relative_to(session.out)
            and file.stat().st_mtime < started - 0.01
        ):
            raise ProgramError(f"the command did not write {file}, which is from an earlier run")
        results[name] = read_file(name, file, source["key"])
    if results:
        session.report(results)
    reported = session.reported() | reader.matched
    for name in (
        name
        for name in sorted(reader.patterns.keys() - set(TEXTS))
        if not {name, f"val/{name}"} & reported
    ):
        raise ProgramError(f'the pattern of "{name}" never matched. {reader.ending()}')
    if not reported:
        advice = "Print them as JSON lines, or say under `read` where they are."
        raise ProgramError(f"the command gave no scores. {advice} {reader.ending()}")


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
            if line.endswith("\n"):
                yield self.start
                self.start = ""
        if to_end and self.start:
            yield self.start + "\n"
