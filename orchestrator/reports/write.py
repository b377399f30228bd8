"""Write a sweep's reports into a folder."""

import contextlib
import os
import re
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd

from orchestrator.reports.cells import read_columns
from orchestrator.reports.document import Figure
from orchestrator.reports.formats import html, latex, markdown
from orchestrator.reports.page import compose
from orchestrator.reports.plots.canvas import SIGNATURE
from orchestrator.reports.results import Results
from orchestrator.reports.tables import Tables, tabulate

PAGES = {"report.md": markdown.render, "report.tex": latex.render, "report.html": html.render}
PLOT_NAME = re.compile(r"(differences|curves|settings|importance|budget|predictions)(-\d+)?")
FORMULA = re.compile(r"\s*[=+\-@].", re.DOTALL)
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
DRAFT = ".beaker-draft"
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
        safe[name] = table[name].map(as_text)
    return safe.rename(columns=as_text).to_csv(index=False, lineterminator="\n")


def as_text(value: Any) -> Any:
    """An apostrophe keeps a spreadsheet from reading text as a formula."""
    if not isinstance(value, str):
        return value
    text = re.sub(r"\r\n?", "\n", value).replace("\0", "")
    return f"'{text}" if FORMULA.match(text) and not NUMBER.fullmatch(text) else text


def replace_file(path: Path, content: str | bytes) -> None:
    """Drafts carry the process id, as `orchestrate report` may run beside the sweep."""
    draft = path.with_name(f".{path.name}.{os.getpid()}{DRAFT}")
    try:
        with draft.open("wb") as file:
            file.write(content.encode(errors="replace") if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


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
