"""The plot of a series: each change's score on val, beside that of its baseline."""

from typing import Any

from orchestrator.ledger.series import DROPPED, PASSED, UNDECIDED, Series
from orchestrator.reports.document import Figure, Images
from orchestrator.reports.plots.canvas import (
    PALETTE,
    WIDTH,
    house_style,
    label,
    panels,
    png_of,
    ticks,
)

# By exit status. The shapes differ too, for readers who cannot tell the colours apart.
LOOKS: dict[int | None, dict[str, Any]] = {
    PASSED: {"label": "kept", "marker": "o", "color": PALETTE[3]},
    DROPPED: {"label": "dropped", "marker": "o", "color": "#777777", "markerfacecolor": "white"},
    UNDECIDED: {"label": "undecided", "marker": "D", "color": PALETTE[2]},
}
NO_SCORE: dict[str, Any] = {"label": "no score", "marker": "x", "color": PALETTE[4]}
CAPTION = (
    "Each change's mean score on val, and that of the baseline that it was judged against. A "
    "change that crashed, was refused or was not trained has no score."
)


def series_plot(series: Series) -> Figure:
    scored = [each for each in series.judgements if each.val is not None and each.status in LOOKS]
    # A baseline's latest mean is that of the most runs.
    levels = {
        j.baseline.code: j.baseline_val for j in series.judgements if j.baseline_val is not None
    }
    steps = [
        (j.number, levels[j.baseline.code]) for j in series.judgements if j.baseline.code in levels
    ]
    with house_style():
        canvas, [axes] = panels(1, 1, 2.2, widest=WIDTH)
        line: dict[str, Any] = {"drawstyle": "steps-mid", "color": PALETTE[0], "linewidth": 1}
        axes.plot([at for at, _ in steps], [val for _, val in steps], label="baseline", **line)
        for status, look in LOOKS.items():
            if own := [each for each in scored if each.status == status]:
                axes.plot([j.number for j in own], [j.val or 0.0 for j in own], ls="", **look)
        if others := [each.number for each in series.judgements if each not in scored]:
            along = axes.get_xaxis_transform()
            axes.plot(others, [0] * len(others), ls="", transform=along, clip_on=False, **NO_SCORE)
        axes.xaxis.set_major_locator(ticks(20, integer=True))
        axes.set(xlabel="try", ylabel=label(f"val {series.metric}"))
        axes.set_xlim(0.4, len(series.judgements) + 0.6)
        canvas.legend(loc="upper center", ncols=5, frameon=False, borderaxespad=0.1)
        png = png_of(canvas)
    return Figure("series", CAPTION, Images(png, pdf=b"", narrow=b""))  # only Markdown shows it
