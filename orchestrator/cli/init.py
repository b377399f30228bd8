import logging
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from orchestrator.cli import file_options
from trainables.errors import InputError

logger = logging.getLogger(__name__)


def init(
    data_file: Annotated[Path, Argument(help="Labelled rows: CSV, TSV, JSON Lines, Parquet, xlsx")],
    to: Annotated[Path | None, Option(help="The spec to write; by default TASK.yaml")] = None,
    text: file_options.Text = None,
    label: Annotated[str | None, Option(metavar="COLUMN", help="The column to predict")] = None,
    format: file_options.Format = None,
    encoding: file_options.Encoding = None,
    delimiter: file_options.Delimiter = None,
    quoting: file_options.Quoting = None,
    header: file_options.Header = None,
    sheet: file_options.Sheet = None,
    decimal: file_options.Decimal = None,
) -> None:
    """Write a commented starter spec for a data file."""
    from trainables.data.guessing import task_name
    from trainables.minbert.config.starter import starter_spec

    to = to or Path(f"{task_name(data_file)}.yaml")
    if to.exists():
        raise InputError(f"{to} exists, and init replaces nothing. Name a new file by --to.")
    spec = starter_spec(
        data_file,
        to,
        text=[file_options.column(word) for word in text or []],
        label=None if label is None else file_options.column(label),
        format=format,
        encoding=encoding,
        delimiter=delimiter,
        quoting=quoting,
        header=file_options.header(header),
        sheet=sheet,
        decimal=decimal,
    )
    to.parent.mkdir(parents=True, exist_ok=True)
    with to.open("x", encoding="utf-8") as file:
        file.write(spec)
    logger.info("Wrote %s. Check it, then run: orchestrate sweep %s", to, shlex.quote(str(to)))
