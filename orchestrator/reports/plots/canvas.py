"""The look that all plots share, and their layout.

Panels are placed by hand, in inches: matplotlib's layout engines draw each figure twice.
"""

import io
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure as Canvas
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from orchestrator.reports.document import SIGNATURE, Images
from orchestrator.verdicts.cells import ranked_on_val
from orchestrator.verdicts.folds import fold_of
from orchestrator.verdicts.results import Results
from orchestrator.wording import shortened

WIDTH = 7.0  # inches, the text width of a two-column paper
MOST_VECTOR_POINTS = 2000  # of one line in a PDF; more become pixels, or the page is slow to open
# The palette of Okabe and Ito, which colour-blind readers can tell apart, with a darker yellow.
PALETTE = ("#222222", "#0072B2", "#E69F00", "#009E73", "#D55E00", "#56B4E9", "#CC79A7", "#A6A000")
GREY = "#C4C4C4"
NAME_LENGTH = 40
CHARACTER = 0.062  # inches
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a user's $ is a dollar sign
    "text.usetex": False,
    "font.family": "DejaVu Sans",
    "font.size": 8,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "savefig.bbox": None,
    "axes.titlesize": 8.5,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.limits": (-4, 5),
    "xtick.labelsize": 7.5,
    "ytick.labelsize": 7.5,
    "xtick.major.size": 2.5,
    "ytick.major.size": 2.5,
    "lines.linewidth": 1.2,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
}


@contextmanager
def house_style() -> Iterator[None]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", "Glyph .* missing from|Matplotlib currently does not supp"
        )
        yield


def panels(
    count: int,
    columns: int,
    height: float,
    *,
    left: float = 0.65,
    gap: float = 0.65,
    below: float = 0.45,
    legend: Mapping[str, str] | None = None,
    widest: float = 4.5,
) -> tuple[Canvas, list[Axes]]:
    """Panels of `height` inches in rows, under a legend of labels and their colours."""
    columns, above, right = min(columns, count), 0.27, 0.15
    labels = [label(text) for text in legend or {}]
    across = max(int(WIDTH / (text_width(labels) + 0.45)), 1)
    top = 0.17 * math.ceil(len(labels) / across) + 0.05 * bool(labels)
    total = top + math.ceil(count / columns) * (above + height + below)
    canvas = Canvas((WIDTH, total), dpi=200)
    width = min((WIDTH - left - right - gap * (columns - 1)) / columns, widest)
    start = left + (WIDTH - left - right - columns * width - gap * (columns - 1)) / 2
    axes = []
    for index in range(count):
        row, column = divmod(index, columns)
        x, y = start + column * (width + gap), total - top - (row + 1) * (above + height + below)
        panel = canvas.add_axes((x / WIDTH, (y + below) / total, width / WIDTH, height / total))
        panel.xaxis.set_major_locator(ticks(6))
        panel.yaxis.set_major_locator(ticks(7))
        axes.append(panel)
    if legend:
        keys = [Line2D([], [], color=colour, linewidth=3) for colour in legend.values()]
        look: dict[str, Any] = {"frameon": False, "handlelength": 1, "columnspacing": 1.4}
        canvas.legend(keys, labels, loc="upper center", ncols=across, borderaxespad=0.1, **look)
    return canvas, axes


def ticks(most: int, *, integer: bool = False) -> MaxNLocator:
    return MaxNLocator(most, steps=[1, 2, 5, 10], integer=integer)


def set_title(axes: Axes, text: str) -> None:
    """With its height given, matplotlib does not measure the whole panel to place it."""
    room = axes.get_position().width * WIDTH / (1.1 * CHARACTER)
    axes.set_title(shortened(text, max(int(room) + 2, 8)), y=1, pad=5)


def label(text: str) -> str:
    return shortened(text, NAME_LENGTH)


def text_width(labels: Sequence[str]) -> float:
    return CHARACTER * max(map(len, labels), default=0)


def images(canvas: Canvas) -> Images:
    png, pdf = io.BytesIO(), io.BytesIO()
    options = {"compress_level": 4}
    FigureCanvasAgg(canvas).print_png(png, metadata={"Software": SIGNATURE}, pil_kwargs=options)
    for line in (line for axes in canvas.axes for line in axes.lines):
        line.set_rasterized(np.size(line.get_xdata()) > MOST_VECTOR_POINTS)
    canvas.savefig(pdf, format="pdf", metadata={"Creator": SIGNATURE, "CreationDate": None})
    return Images(png.getvalue(), pdf.getvalue())


def by_prominence(results: Results) -> list[str]:
    """The baseline, then the arms in the spec's order or, if colours run out, by val score."""
    many = len({arm.name for arm in results.arms}) > len(PALETTE)
    ranked = ranked_on_val(results) if many else []
    return list(dict.fromkeys([results.baseline, *(a.name for a in [*ranked, *results.arms])]))


def arm_colours(results: Results) -> dict[str, str]:
    return dict(zip(by_prominence(results), PALETTE, strict=False))


def legend_of(colours: Mapping[str, str], drawn: Sequence[str]) -> dict[str, str]:
    legend = {arm: colour for arm, colour in colours.items() if arm in drawn}
    others = len(set(drawn) - set(legend))
    return legend | ({f"{others} more, lower on val": GREY} if others else {})


def parts_of(results: Results) -> list[str]:
    """The first fold stands for the others."""
    studies = [study for arm in results.arms for study in arm.studies]
    later = {study.part for study in studies if fold_of(study) > 1}
    return list(dict.fromkeys(study.part for study in studies if study.part not in later))


def numbered(name: str, index: int) -> str:
    return f"{name}-{index + 1}" if index else name
