"""Write a sweep's reports into a folder."""

import contextlib
import logging
import time
from pathlib import Path

import pandas as pd

from orchestrator.reports.document import Block, Heading, Link, PageTable, section
from orchestrator.reports.formats import html, latex, latex_table, markdown
from orchestrator.reports.groups import split_groups
from orchestrator.reports.naming import with_keys
from orchestrator.reports.page import details, front_page
from orchestrator.reports.paper import paper_table, style_mistakes
from orchestrator.reports.plots.files import remove_stale_plots, update_plots
from orchestrator.reports.tables import Tables, build_tables
from orchestrator.reports.winners import winners_yaml
from orchestrator.verdicts.results import Results
from orchestrator.wording import listed
from trainables.data.cells import spreadsheet_safe
from trainables.folders import DRAFT, replace_file

logger = logging.getLogger(__name__)

ABANDONED_SECONDS = 600


def write_reports(results: Results, folder: Path) -> Tables:
    """Write the CSV files, then the plots, then the pages. Each file is replaced in one step."""
    groups, plots_folder = split_groups(results), folder / "plots"
    tables = build_tables(results, groups)
    plots_folder.mkdir(parents=True, exist_ok=True)
    replace_file(folder / "trials.csv", csv_text(tables.trials))
    replace_file(folder / "ablation.csv", csv_text(tables.ablation))
    if not results.sources:
        replace_file(folder / "winners.yaml", winners_yaml(results))
    named = with_keys(results, groups)
    plots = update_plots(*named, plots_folder)
    front, rest = front_page(*named, plots), details(*named, plots)
    for mistake in style_mistakes(results, groups):
        logger.warning(mistake)
    for name, text in pages(results, front, rest, paper_table(results, groups)).items():
        replace_file(folder / name, text)
    remove_stale_plots(plots_folder, plots)
    for place in (folder, plots_folder):
        remove_abandoned_drafts(place)
    return tables


def pages(
    results: Results, front: list[Block], rest: list[Block], table: PageTable
) -> dict[str, str]:
    """Return each page by its file name. Only Markdown has the details in a second file."""
    titles = [block.text for block in rest if isinstance(block, Heading) and block.level == 2]
    titles = ["each group", *titles[len(results.groups()) :]] if results.arms[0].group else titles
    more = Link("details.md", f"{listed(titles, most=12) or 'nothing yet'}.")
    back = Link("report.md", "the findings and the table.")
    whole = [*front, *section("Details", rest, level=1)]
    return {
        "table.md": markdown.render([table]),
        "table.tex": latex_table.render(table, results.name),
        "details.md": markdown.render([Heading(f"{results.name}: details", level=1), back, *rest]),
        "report.md": markdown.render([*front, more]),
        "report.tex": latex.render(whole),
        "report.html": html.render(whole),
    }


def csv_text(table: pd.DataFrame) -> str:
    safe = table.copy()
    for name in table.select_dtypes(exclude=["number", "bool"]):
        safe[name] = table[name].map(spreadsheet_safe)
    return safe.rename(columns=spreadsheet_safe).to_csv(index=False, lineterminator="\n")


def remove_abandoned_drafts(folder: Path) -> None:
    for draft in folder.glob(f".*{DRAFT}"):
        with contextlib.suppress(FileNotFoundError):
            if time.time() - draft.stat().st_mtime > ABANDONED_SECONDS:
                draft.unlink()
