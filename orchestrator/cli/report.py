import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from orchestrator.cli import options

if TYPE_CHECKING:
    from orchestrator.reports.tables import Tables
    from orchestrator.verdicts.results import Results

logger = logging.getLogger(__name__)


def report(
    sweep_dir: options.SweepDir,
    baseline: Annotated[str | None, Option(help="Compare with this arm instead")] = None,
    to: Annotated[Path | None, Option(help="Write here, not in the sweep's folder")] = None,
    texts: Annotated[bool, Option(help="Quote the data in the error analysis")] = True,
    table: options.Table = None,
    overrides: options.TableOverrides = None,
) -> None:
    """Rebuild the tables and plots from stored results, also while the sweep runs."""
    from orchestrator.reports.stored import read_results
    from orchestrator.reports.write import write_reports

    results = dataclasses.replace(read_results(sweep_dir, baseline), quote_texts=texts)
    results = restyled(results, table, overrides or ())
    folder = to or sweep_dir
    folder.mkdir(parents=True, exist_ok=True)
    print_table(results, write_reports(results, folder))
    logger.info("Report: %s", folder / "report.md")


def restyled(results: "Results", file: Path | None, overrides: Sequence[str]) -> "Results":
    """With the table as the command line shapes it."""
    from orchestrator.reports.groups import split_groups
    from orchestrator.reports.paper import style_mistakes
    from orchestrator.spec.load import load_table_style
    from trainables.errors import InputError

    if not (file or overrides):
        return results
    results = dataclasses.replace(results, table=load_table_style(results.table, file, overrides))
    for mistake in style_mistakes(results, split_groups(results)):
        raise InputError(mistake)
    return results


def print_table(results: "Results", tables: "Tables") -> None:
    from rich.console import Console

    from orchestrator.reports.terminal import terminal_table

    Console(highlight=False).print(terminal_table(results))
