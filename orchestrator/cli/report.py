import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from orchestrator.cli import options
from orchestrator.cli.output import print_json

if TYPE_CHECKING:
    from orchestrator.verdicts.results import Results

logger = logging.getLogger(__name__)


def report(
    sweep_dir: options.SweepDir,
    baseline: Annotated[str | None, Option(help="Compare with this arm instead")] = None,
    to: Annotated[Path | None, Option(help="Write here, not in the sweep's folder")] = None,
    texts: Annotated[bool, Option(help="Quote the data in the error analysis")] = True,
    links: Annotated[bool, Option(help="Link each arm to its runs in MLflow")] = True,
    table: options.Table = None,
    overrides: options.TableOverrides = None,
    as_json: options.Json = False,
) -> None:
    """Rebuild the tables and plots from stored results, also while the sweep runs."""
    from orchestrator.reports.stored import read_results
    from orchestrator.reports.write import write_reports

    results = dataclasses.replace(read_results(sweep_dir, baseline), quote_texts=texts)
    if not links:
        results = results.without_links()
    results = restyled(results, table, overrides or ())
    folder = to or sweep_dir
    folder.mkdir(parents=True, exist_ok=True)
    write_reports(results, folder)
    print_results(results, folder, as_json)


def restyled(results: "Results", file: Path | None, overrides: Sequence[str]) -> "Results":
    """Return the results with the table style that --table and --set ask for."""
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


def print_results(results: "Results", folder: Path, as_json: bool) -> None:
    """Print the table or the JSON object, and name the report that was written into `folder`."""
    from rich.console import Console

    from orchestrator.reports.as_json import results_json
    from orchestrator.reports.groups import split_groups
    from orchestrator.reports.terminal import terminal_table

    if as_json:
        print_json(results_json(results, split_groups(results)) | {"folder": folder})
    else:
        Console(highlight=False).print(terminal_table(results))
    logger.info("Report: %s", folder / "report.md")
