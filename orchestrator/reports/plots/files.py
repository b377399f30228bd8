"""A report's folder of plots. Drawing takes most of a report's time, so they are drawn again only
when something that they show has changed. Nothing here imports matplotlib."""

import contextlib
import hashlib
import importlib.metadata
import json
import os
import pickle
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.reports.document import SIGNATURE, Figure, Images, Plots
from orchestrator.reports.groups import Group
from orchestrator.spec.table_style import TableStyle
from orchestrator.verdicts.results import Results
from trainables.digests import digest, path_digest
from trainables.folders import replace_file

INDEX = ".drawn.json"  # what the plots were drawn from, their captions, and their files' digests
ENDINGS = {"png": ".png", "pdf": ".pdf", "narrow": ".narrow.png"}  # by field of Images
PLOT_NAME = re.compile(
    r"(group-\d+-)?(differences|across|cost|interaction|curves|settings|importance|budget"
    r"|predictions)(-\d+)?\.(png|pdf|narrow\.png)"
)
SIGNATURES = (f"Software\0{SIGNATURE}".encode(), f"/Creator ({SIGNATURE})".encode())


def update_plots(results: Results, groups: Sequence[Group], folder: Path) -> Plots:
    """Return the report's plots, and draw them into the folder unless they are there already."""
    if os.environ.get("ORCHESTRATE_NO_PLOTS", "") not in ("", "0"):
        return {}
    key = plots_key(results)
    if (stored := stored_plots(folder, key)) is not None:
        return stored
    from orchestrator.reports.plots.drawing import draw_plots

    plots = draw_plots(results, groups)
    images = image_files(plots)
    for name, image in images.items():
        replace_file(folder / name, image)
    index = {
        "key": key,
        "files": {name: path_digest(folder / name) for name in images},
        "plots": [[*place, each.name, each.caption] for place in plots for each in plots[place]],
    }
    replace_file(folder / INDEX, json.dumps(index))
    return plots


def plots_key(results: Results) -> str:
    """Hash the results, apart from what only the text shows, and the code that draws them."""
    shown = replace(results.without_links(), command="", quote_texts=True, table=TableStyle())
    code = sorted(Path(__file__).parents[2].rglob("*.py"))
    contents = hashlib.sha256(pickle.dumps(shown)).hexdigest()
    return digest([contents, code, importlib.metadata.version("matplotlib")])


def stored_plots(folder: Path, key: str) -> Plots | None:
    """Return None if they were drawn from something else, or one has been changed or deleted."""
    with contextlib.suppress(OSError, ValueError, KeyError):
        index = json.loads((folder / INDEX).read_bytes())
        files = index["files"]
        if index["key"] == key and files == {name: path_digest(folder / name) for name in files}:
            plots: Plots = {}
            for group, place, name, caption in index["plots"]:
                read = {kind: (folder / (name + end)).read_bytes() for kind, end in ENDINGS.items()}
                plots.setdefault((group, place), []).append(Figure(name, caption, Images(**read)))
            return plots
    return None


def image_files(plots: Plots) -> dict[str, bytes]:
    return {
        figure.name + ENDINGS[kind]: image
        for figures in plots.values()
        for figure in figures
        for kind, image in vars(figure.images).items()
    }


def remove_stale_plots(folder: Path, plots: Plots) -> None:
    """Delete earlier plots: files with both our name and our signature, unlike a user's copy."""
    current = image_files(plots)
    for plot in folder.iterdir():
        if plot.name not in current and PLOT_NAME.fullmatch(plot.name):
            with contextlib.suppress(FileNotFoundError):
                if any(signature in plot.read_bytes() for signature in SIGNATURES):
                    plot.unlink()
