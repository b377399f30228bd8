import dataclasses
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from orchestrator.cli import options

if TYPE_CHECKING:
    from orchestrator.reports.results import Results
    from orchestrator.reports.tables import Tables

logger = logging.getLogger(__name__)


def report(
    sweep_dir: options.SweepDir,
    baseline: Annotated[str | None, Option(help="Compare with this arm instead")] = None,
    to: Annotated[Path | None, Option(help="Write here, not in the sweep's folder")] = None,
    texts: Annotated[bool, Option(help="Quote the data in the error analysis")] = True,
) -> None:
    """Rebuild the tables and plots from stored results, also while the sweep runs."""
    from orchestrator.ledger.reading import read_results
    from orchestrator.reports.write import write_reports

    results = dataclasses.replace(read_results(sweep_dir, baseline), quote_texts=texts)
    folder = to or sweep_dir
    folder.mkdir(parents=True, exist_ok=True)
    print_table(results, write_reports(results, folder))
    logger.info("Report: %s", folder / "report.md")


def print_table(results: "Results", tables: "Tables") -> None:
    from rich.console import Console

    from orchestrator.reports.terminal import terminal_table

    Console(highlight=False).print(terminal_table(results, tables))
