"""Write a sweep's reports into a folder."""

import contextlib
import re
import time
from collections.abc import Collection
from pathlib import Path

import pandas as pd

from orchestrator.reports.cells import read_columns
from orchestrator.reports.document import Figure
from orchestrator.reports.formats import html, latex, markdown
from orchestrator.reports.page import compose
from orchestrator.reports.plots.canvas import SIGNATURE
from orchestrator.reports.results import Results
from orchestrator.reports.tables import Tables, tabulate
from trainables.data.cells import spreadsheet_safe
from trainables.folders import DRAFT, replace_file

PAGES = {"report.md": markdown.render, "report.tex": latex.render, "report.html": html.render}
PLOT_NAME = re.compile(r"(differences|curves|settings|importance|budget|predictions)(-\d+)?")
ABANDONED_SECONDS = 600


def write_reports(results: Results, folder: Path) -> Tables:
    """Each file is replaced whole: the CSVs first, then the plots, then the pages with them."""
    columns = read_columns(results)
    tables = tabulate(results, columns)
    plots = folder / "plots"
    plots.mkdir(parents=True, exist_ok=True)
    replace_file(folder / "trials.csv", csv_text(tables.trials))
    replace_file(folder / "ablation.csv", csv_text(tables.ablation))
    blocks = compose(results, columns, tables)
    images = {f"{block.name}.png": block.png for block in blocks if isinstance(block, Figure)}
    for name, image in images.items():
        replace_file(plots / name, image)
    for name, render in PAGES.items():
        replace_file(folder / name, render(blocks))
    remove_stale_plots(plots, keep=images)
    for place in (folder, plots):
        remove_abandoned_drafts(place)
    return tables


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


def remove_stale_plots(folder: Path, keep: Collection[str]) -> None:
    """Ours have both our name and our signature. A user's renamed copy has only the signature."""
    for plot in folder.glob("*.png"):
        if plot.name not in keep and PLOT_NAME.fullmatch(plot.stem):
            with contextlib.suppress(FileNotFoundError):
                if f"Software\0{SIGNATURE}".encode() in plot.read_bytes():
                    plot.unlink()
