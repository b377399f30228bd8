"""The look that all plots share, and their layout.

Panels are placed by hand, in inches: matplotlib's layout engines draw each figure twice.
"""

import io
import math
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, MaxNLocator

from orchestrator.reports.document import SIGNATURE, Images
from orchestrator.verdicts.cells import ranked_on_val
from orchestrator.verdicts.folds import fold_of
from orchestrator.verdicts.results import Results
from orchestrator.wording import shortened

WIDTH = 7.0  # inches, the text width of a two-column paper
NARROW = 3.5  # inches; across a phone's screen, 8 points are then 11 pixels
NARROW_NAME_LENGTH = 24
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


@dataclass(frozen=True)
class Layout:
    """Where a figure's panels go. Lengths are in inches."""

    width: float  # of the figure
    columns: int
    height: float  # of a panel
    widest: float  # a panel is no wider
    left: float
    gap: float
    below: float


class Canvas(Figure):
    """A figure whose panels stand in rows, under a legend of labels and their colours."""

    def __init__(self, count: int, legend: Mapping[str, str], layout: Layout) -> None:
        super().__init__(dpi=200)
        self.colours, self.layout = legend, layout
        self.panels = [self.add_axes((0, 0, 1, 1)) for _ in range(count)]
        self.arrange(layout)

    def arrange(self, layout: Layout) -> None:
        columns, above, right = min(layout.columns, len(self.panels)), 0.27, 0.15
        labels = [label(text) for text in self.colours]
        across = max(int(layout.width / (text_width(labels) + 0.45)), 1)
        top = 0.17 * math.ceil(len(labels) / across) + (0.05 if labels else 0)
        step = above + layout.height + layout.below
        total = top + math.ceil(len(self.panels) / columns) * step
        self.set_size_inches(layout.width, total)
        room = layout.width - layout.left - right - layout.gap * (columns - 1)
        width = min(room / columns, layout.widest)
        start = layout.left + (room - columns * width) / 2
        for index, panel in enumerate(self.panels):
            row, column = divmod(index, columns)
            x, y = start + column * (width + layout.gap), total - top - (row + 1) * step
            box = np.array([x, y + layout.below, width, layout.height])
            panel.set_position(tuple(box / np.tile([layout.width, total], 2)))
        self.legends.clear()
        if labels:
            keys = [Line2D([], [], color=colour, linewidth=3) for colour in self.colours.values()]
            look: dict[str, Any] = {"frameon": False, "handlelength": 1, "columnspacing": 1.4}
            self.legend(keys, labels, loc="upper center", ncols=across, borderaxespad=0.1, **look)

    def stack(self) -> None:
        """Put the panels in one narrow column, each with the labels that its row had shared."""
        first, left, below = self.panels[0], self.layout.left, self.layout.below
        names = narrow_names(tick_names(first.yaxis))
        if names:
            left = min(left, text_width(names) + (0.45 if first.get_ylabel() else 0.25))
        for panel in self.panels:
            if names:
                panel.set_yticks(first.get_yticks(), names)
            panel.tick_params(labelleft=True)
            panel.set_ylabel(panel.get_ylabel() or first.get_ylabel())
            words = tick_names(panel.xaxis)
            if len(words) * text_width(words) > NARROW - left - 0.15:
                panel.tick_params(axis="x", labelrotation=90)
                below = max(below, 0.35 + text_width(words))
        self.arrange(replace(self.layout, width=NARROW, columns=1, left=left, below=below))
        for panel in self.panels:
            set_title(panel, str(panel.get_label() or ""))
            if isinstance(locator := panel.xaxis.get_major_locator(), MaxNLocator):
                locator.set_params(nbins=5)


def narrow_names(names: Sequence[str]) -> list[str]:
    """Shorten names. Those of a grid first lose their keys, since their values tell them apart."""
    if max(map(len, names), default=0) > NARROW_NAME_LENGTH:
        names = [re.sub(r"(^|(?<=, ))[^,=]+=", "", name) for name in names]
    return [shortened(name, NARROW_NAME_LENGTH) for name in names]


def tick_names(axis: Axis) -> list[str]:
    """Return the labels of an axis whose ticks were placed by hand, and otherwise nothing."""
    by_hand = isinstance(axis.get_major_locator(), FixedLocator)
    return [text.get_text() for text in axis.get_ticklabels()] if by_hand else []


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
    canvas = Canvas(count, legend or {}, Layout(WIDTH, columns, height, widest, left, gap, below))
    for panel in canvas.panels:
        panel.xaxis.set_major_locator(ticks(6))
        panel.yaxis.set_major_locator(ticks(7))
    return canvas, canvas.panels


def ticks(most: int, *, integer: bool = False) -> MaxNLocator:
    return MaxNLocator(most, steps=[1, 2, 5, 10], integer=integer)


def set_title(axes: Axes, text: str) -> None:
    """Set a title that fits. Giving its height saves matplotlib measuring the whole panel."""
    room = axes.bbox.width / axes.figure.dpi / (1.1 * CHARACTER)
    axes.set_label(text)  # the whole title, for `Canvas.stack`
    axes.set_title(shortened(text, max(int(room) + 2, 8)), y=1, pad=5)


def label(text: str) -> str:
    return shortened(text, NAME_LENGTH)


def text_width(labels: Sequence[str]) -> float:
    return CHARACTER * max(map(len, labels), default=0)


def images(canvas: Canvas) -> Images:
    wide, pdf = png_of(canvas), io.BytesIO()
    for line in (line for axes in canvas.axes for line in axes.lines):
        line.set_rasterized(np.size(line.get_xdata()) > MOST_VECTOR_POINTS)
    canvas.savefig(pdf, format="pdf", metadata={"Creator": SIGNATURE, "CreationDate": None})
    canvas.stack()
    return Images(wide, pdf.getvalue(), png_of(canvas))


def png_of(canvas: Canvas) -> bytes:
    png, options = io.BytesIO(), {"compress_level": 4}
    FigureCanvasAgg(canvas).print_png(png, metadata={"Software": SIGNATURE}, pil_kwargs=options)
    return png.getvalue()


def by_prominence(results: Results) -> list[str]:
    """List the baseline, then the arms in the spec's order or, if colours run out, by val."""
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
    """List the parts that get plots. Of a task's folds, only the first does."""
    studies = [study for arm in results.arms for study in arm.studies]
    later = {study.part for study in studies if fold_of(study) > 1}
    return list(dict.fromkeys(study.part for study in studies if study.part not in later))


def numbered(name: str, index: int) -> str:
    return f"{name}-{index + 1}" if index else name
