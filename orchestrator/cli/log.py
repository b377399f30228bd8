import codecs
import json
import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from orchestrator.cli import options

FOLLOW_SECONDS = 1.0


def log(
    sweep_dir: options.SweepDir,
    trial: Annotated[int, Argument(help="Its number, as in trials.csv")],
    config: Annotated[
        bool, Option("--config", help="Print only its settings, for python -m trainables")
    ] = False,
    follow: Annotated[bool, Option("--follow", help="Keep printing until the trial ends")] = False,
) -> None:
    """Show one trial's updates, output and traceback."""
    from orchestrator.ledger.database import Ledger
    from trainables.errors import InputError
    from trainables.keys import merge

    with Ledger(sweep_dir) as ledger:
        record, updates = ledger.trial(trial), ledger.updates(trial)
        studies = ledger.layout().studies()
    if config:
        if record.study not in studies:
            raise InputError(f"trial {trial} belongs to an arm that the spec no longer has.")
        print(json.dumps(merge(studies[record.study][1].written, record.params), indent=2))
        return
    arm = studies[record.study][0].label if record.study in studies else "a removed arm"
    print(f"Trial {trial} of {arm}: {record.phase}, seed {record.seed}, {record.state}")
    print(*filter(None, [record.error, f"Searched: {json.dumps(record.params)}"]), sep="\n")
    for _, update in updates:
        print(json.dumps(update))
    _print_output(sweep_dir, trial, follow)


def _print_output(sweep_dir: Path, trial: int, follow: bool) -> None:
    from orchestrator.ledger.database import Ledger
    from orchestrator.ledger.folder import is_running, log_file

    file, position = log_file(sweep_dir, trial), 0
    decode = codecs.getincrementaldecoder("utf-8")("replace").decode
    while True:
        with Ledger(sweep_dir) as ledger:
            goes_on = follow and not ledger.trial(trial).finished and is_running(sweep_dir)
        if file.exists():
            with file.open("rb") as output:
                output.seek(position)
                print(decode(output.read()), end="", flush=True)
                position = output.tell()
        if not goes_on:
            return
        time.sleep(FOLLOW_SECONDS)
