import logging
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from orchestrator.cli import file_options
from trainables.data.kinds import KINDS
from trainables.errors import InputError

logger = logging.getLogger(__name__)


def init(
    data_file: Annotated[
        Path | None, Argument(help="Labelled rows: CSV, TSV, JSON Lines, Parquet, xlsx")
    ] = None,
    to: Annotated[Path | None, Option(help="The spec to write; by default TASK.yaml")] = None,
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
        Path | None, Option("--from", help="A Weights & Biases sweep file, in place of data")
    ] = None,
) -> None:
    """Write a commented starter spec for a data file, or translate a W&B sweep file."""
    if from_:
        reading = [text, label, format, encoding, delimiter, quoting, header, sheet, decimal]
        if data_file or any(reading):
            raise InputError("--from takes no data file, and no flag but --to.")
        _translate(from_, to or Path("spec.yaml"))
        return
    if not data_file:
        raise InputError("give a data file, or --from with a Weights & Biases sweep file.")
    from trainables.data.guessing import task_name
    from trainables.minbert.config.starter import starter_spec

    to = to or Path(f"{task_name(data_file)}.yaml")
    _refuse_existing(to)
    spec = starter_spec(
        data_file,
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
