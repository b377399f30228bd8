"""`orchestrate init`."""

import logging
import os
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from orchestrator.cli import file_options
from trainables.data.kinds import KINDS
from trainables.errors import InputError

logger = logging.getLogger(__name__)


def init(
    file: Annotated[
        Path | None,
        Argument(help="A Python script, or labelled rows: CSV, TSV, JSON Lines, Parquet, xlsx"),
    ] = None,
    arguments: Annotated[
        list[str] | None, Argument(help="After --: the arguments that the script is tried with")
    ] = None,
    to: Annotated[Path | None, Option(help="By default spec.yaml, or TASK.yaml for data")] = None,
    text: file_options.Text = None,
    label: file_options.Label = None,
    kind: Annotated[str | None, Option(help=f"In place of the guess: {', '.join(KINDS)}")] = None,
    format: file_options.Format = None,
    encoding: file_options.Encoding = None,
    delimiter: file_options.Delimiter = None,
    quoting: file_options.Quoting = None,
    header: file_options.Header = None,
    sheet: file_options.Sheet = None,
    decimal: file_options.Decimal = None,
    from_: Annotated[
        Path | None, Option("--from", help="A Weights & Biases sweep file to translate")
    ] = None,
) -> None:
    """Write a starter spec for a training script, a data file or a W&B sweep file."""
    is_script = file is not None and file.suffix == ".py"
    for_data = [text, label, kind, format, encoding, delimiter, quoting, header, sheet, decimal]
    if from_ and (file or any(for_data)):
        raise InputError("--from takes no other file, and no flag but --to.")
    if is_script and any(for_data):
        raise InputError("a script takes no flag but --to. Its own arguments go after --.")
    if arguments and not is_script:
        raise InputError("init takes one file. Only a Python script takes arguments after it.")
    if from_:
        _translate(from_, to or Path("spec.yaml"))
        return
    if not file:
        raise InputError("give a script, a data file, or --from with a W&B sweep file.")
    if is_script:
        _from_script(file, arguments or [], to or Path("spec.yaml"))
        return
    from trainables.data.guessing import task_name
    from trainables.minbert.config.starter import starter_spec

    to = to or Path(f"{task_name(file)}.yaml")
    _refuse_existing(to)
    spec = starter_spec(
        file,
        to,
        text=[file_options.column(word) for word in text or []],
        label=[file_options.column(word) for word in label or []],
        kind=kind,
        format=format,
        encoding=encoding,
        delimiter=delimiter,
        quoting=quoting,
        header=file_options.header(header),
        sheet=sheet,
        decimal=decimal,
    )
    _write(spec, to)


def _from_script(script: Path, arguments: list[str], to: Path) -> None:
    from orchestrator.execution.try_out import try_script
    from orchestrator.spec.from_script import starter_spec

    _refuse_existing(to)
    if not script.is_file():
        raise InputError(f"{script} does not exist.")
    words = ["python", os.path.relpath(script), *arguments]
    logger.info("Trying this once, in a copy of the project: %s", shlex.join(words))
    with try_script(words[1], arguments) as tried:
        starter = starter_spec(words, os.path.relpath(Path.cwd(), to.parent), tried)
    logger.info("%s", "\n".join(["Found:", *(f"  {line}" for line in starter.found)]))
    for note in starter.to_do:
        logger.warning("%s", note)
    _write(starter.text(), to)


def _translate(file: Path, to: Path) -> None:
    from orchestrator.spec.wandb import translate

    _refuse_existing(to)
    translation = translate(file, to)
    logger.warning("%s", "\n".join(translation.notes()))
    _write(translation.text(), to)


def _refuse_existing(to: Path) -> None:
    if to.exists():
        raise InputError(f"{to} exists, and init replaces nothing. Name a new file by --to.")


def _write(spec: str, to: Path) -> None:
    to.parent.mkdir(parents=True, exist_ok=True)
    with to.open("x", encoding="utf-8") as file:
        file.write(spec)
    logger.info("Wrote %s. Check it, then run: orchestrate sweep %s", to, shlex.quote(str(to)))
