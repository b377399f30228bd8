"""Plots of the arms' scores: against a numeric `across`, against cost, and over a grid."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from matplotlib.axes import Axes

from orchestrator.reports.document import Figure
from orchestrator.reports.groups import Group
from orchestrator.reports.plots.canvas import (
    GREY,
    PALETTE,
    arm_colours,
    images,
    label,
    legend_of,
    numbered,
    panels,
    set_title,
)
from orchestrator.reports.sections.costs import seconds_per_seed
from orchestrator.reports.summary import ShownMetric
from orchestrator.spec.arms import row_name
from orchestrator.verdicts.ablation import Score
from orchestrator.verdicts.effects import full_grid, levels
from orchestrator.verdicts.results import Results
from orchestrator.verdicts.searches import is_number
from orchestrator.wording import shortened

MOST_PANELS = 6
MOST_TICKS = 8
WIDE = 10  # an axis is logarithmic if its largest value is this many times its smallest
LEAST_SECONDS = 0.05  # a shorter trial's time is mostly that of starting it


def draw_scores(
    panel: Axes, places: Sequence[float], rows: Sequence[Score], colour: str, line: bool = True
) -> None:
    depth = 1 if colour == GREY else 2
    panel.vlines(
        places,
        [r.low for r in rows],
        [r.high for r in rows],
        colour,
        lw=0.8,
        alpha=0.7,
        zorder=depth,
    )
    panel.plot(
        places, [r.mean for r in rows], "o-" if line else "o", color=colour, ms=3.5, zorder=depth
    )


def side_by_side(lines: int) -> list[float]:
    """Return each line's shift, as a share of the axis, so that no interval hides another."""
    step = min(0.012, 0.05 / lines)
    return [step * (index - (lines - 1) / 2) for index in range(lines)]


def across_plots(results: Results, groups: Sequence[Group]) -> list[Figure]:
    """Plot scores against each numeric key of `across`, in a panel for each value of the rest."""
    figures: list[Figure] = []
    values = [results.across.get(group.name, {}) for group in groups]
    for key in (key for key in values[0] if all(is_number(each.get(key)) for each in values)):
        curves: dict[str, dict[float, Group]] = defaultdict(dict)
        for group, own in zip(groups, values, strict=True):
            if any(row.n_seeds for row in group.main.rows):
                curves[row_name({k: v for k, v in own.items() if k != key})][own[key]] = group
        shown = [(title, curve) for title, curve in curves.items() if len(curve) > 1][:MOST_PANELS]
        if not shown:
            continue
        colours = arm_colours(results)
        legend = legend_of(colours, [arm.name for arm in results.arms])
        canvas, axes = panels(len(shown), 2, 2.0, legend=legend)
        for panel, (title, curve) in zip(axes, shown, strict=True):
            draw_across(panel, dict(sorted(curve.items())), colours)
            panel.set_xlabel(label(key))
            set_title(panel, title)
        caption = f"Each arm's score against {key}, with 95% intervals."
        figures.append(Figure(numbered("across", len(figures)), caption, images(canvas)))
    return figures


def draw_across(panel: Axes, curve: dict[float, Group], colours: dict[str, str]) -> None:
    by_arm: dict[str, dict[float, Score]] = defaultdict(dict)
    for place, group in curve.items():
        for row in group.main.rows:
            by_arm[row.arm][place] = row
    low, high = min(curve), max(curve)
    logarithmic = 0 < WIDE * low <= high
    for (arm, rows), share in zip(by_arm.items(), side_by_side(len(by_arm)), strict=True):
        places = [
            x * (high / low) ** share if logarithmic else x + (high - low) * share for x in rows
        ]
        draw_scores(panel, places, [*rows.values()], colours.get(arm, GREY))
    if logarithmic:
        panel.set_xscale("log")
        panel.minorticks_off()
    marked = list(curve)[:: math.ceil(len(curve) / MOST_TICKS)]
    panel.set_xticks(marked, [f"{place:,g}" for place in marked])
    panel.set_ylabel(label(next(iter(curve.values())).main.title))


def cost_plots(results: Results, metric: ShownMetric) -> list[Figure]:
    costs = {arm.name: seconds_per_seed(arm) for arm in results.arms}
    rows = [
        row
        for row in metric.rows
        if row.n_seeds and costs[row.arm] > 0 and "other-rows" not in row.flags
    ]
    seconds = [costs[row.arm] for row in rows]
    if len(rows) < 2 or max(seconds) < LEAST_SECONDS:
        return []
    colours = arm_colours(results)
    canvas, (panel,) = panels(1, 1, 2.0, legend=legend_of(colours, [row.arm for row in rows]))
    for row in rows:
        draw_scores(panel, [costs[row.arm]], [row], colours.get(row.arm, GREY), line=False)
    if WIDE * min(seconds) <= max(seconds):
        panel.set_xscale("log")
        panel.xaxis.set_major_formatter("{x:,g}")
    else:
        panel.set_xlim(0, 1.1 * max(seconds))  # from 0, so that equal costs look equal
    panel.set(xlabel="seconds per replicate", ylabel=label(metric.title))
    caption = (
        "Each arm's score, with its 95% interval, against the mean time of one replicate. The time "
        "leaves out work that trials share, and depends on what else ran on the machine."
    )
    return [Figure("cost", caption, images(canvas))]


def interaction_plots(results: Results, metric: ShownMetric) -> list[Figure]:
    """Plot scores by each pair of a grid's keys, if all of its arms can be compared."""
    grid = full_grid(results)
    rows = [row for row in metric.rows if row.arm in grid]
    if not rows or any(not row.n_seeds or "other-rows" in row.flags for row in rows):
        return []
    values, figures = levels(grid), list[Figure]()
    pairs = itertools.combinations(sorted(values, key=lambda key: -len(values[key])), 2)
    for key, other in [pair for pair in pairs if len(values[pair[1]]) <= len(PALETTE)][
        :MOST_PANELS
    ]:
        legend = {f"{other}={v}": c for v, c in zip(values[other], PALETTE, strict=False)}
        canvas, (panel,) = panels(1, 1, 1.7, legend=legend)
        places = range(len(values[key]))
        shares = side_by_side(len(values[other]))
        for value, colour, share in zip(values[other], PALETTE, shares, strict=False):
            own = [row for row in rows if grid[row.arm][other] == value]
            cells = [[row for row in own if grid[row.arm][key] == each] for each in values[key]]
            if len(values) == 2:
                moved = [place + share * len(places) for place in places]
                draw_scores(panel, moved, [row for (row,) in cells], colour)
            else:
                means = [fmean(row.mean for row in cell) for cell in cells]
                panel.plot(places, means, "o-", color=colour, markersize=3.5)
        length = max(64 // len(places), 5)
        panel.set_xticks(places, [shortened(value, length) for value in values[key]])
        panel.set(xlim=(-0.3, len(places) - 0.7), xlabel=label(key), ylabel=label(metric.title))
        how = "with 95% intervals" if len(values) == 2 else "averaged over the other keys"
        caption = f"Scores by {key} and {other}, {how}. Parallel lines mean no interaction."
        figures.append(Figure(numbered("interaction", len(figures)), caption, images(canvas)))
    return figures
