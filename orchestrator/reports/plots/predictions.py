"""Plots of one task's predictions, with a panel per arm."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from orchestrator.reports.document import Figure
from orchestrator.reports.mistakes import MOST_ANNOTATED, Answers
from orchestrator.reports.plots.canvas import (
    PALETTE,
    images,
    numbered,
    panels,
    set_title,
    text_width,
)
from orchestrator.verdicts.cells import labels_of
from orchestrator.verdicts.predictions import class_name
from orchestrator.wording import shortened
from trainables.data.metrics import SCORERS

OUTCOME_COLOURS = ("#0B4F8A", "#C8C8C8", "#E69F00")
MOST_NAMED = 24
MOST_CLASSES = 300


def prediction_plots(task: str, index: int, arms: Sequence[Answers]) -> list[Figure]:
    draw = {"classes": confusion_plots, "sets": label_plots, "numbers": scatter_plots}.get(
        SCORERS[arms[0].examples.scorer].answers
    )
    return draw(task, index, arms) if draw else []


def label_plots(task: str, index: int, arms: Sequence[Answers]) -> list[Figure]:
    labels = labels_of(arms[0].examples)
    shown = np.argsort(-labels.sum(0), kind="stable")[:MOST_NAMED]
    names = [shortened(class_name(arms[0].examples, entry), 18) for entry in shown]
    height = max(0.16 * len(shown), 1.0)
    canvas, axes = panels(len(arms), 2, height, left=text_width(names) + 0.3, widest=2.5)
    for panel, answers in zip(axes, arms, strict=True):
        said, true = answers.values[..., shown].mean(0), labels[:, shown]
        counts = [(a * b).sum(0) for a, b in ((said, true), (1 - said, true), (said, 1 - true))]
        starts = np.cumsum(counts, axis=0) - counts
        for count, start, colour in zip(counts, starts, OUTCOME_COLOURS, strict=True):
            panel.barh(range(len(shown)), count, left=start, color=colour)
        panel.set(xlabel="rows", yticks=[], ylim=(len(shown) - 0.5, -0.5))
        set_title(panel, answers.arm)
    widest = max(panel.get_xlim()[1] for panel in axes)
    for panel in axes:
        panel.set_xlim(0, widest)
    axes[0].set_yticks(range(len(names)), names)
    which = "each label" if len(shown) == labels.shape[1] else f"the {len(shown)} commonest labels"
    caption = (
        f"For {which} of {task}, as a mean over seeds: the rows where it was found (dark blue), "
        "missed (grey), and wrongly added (orange)."
    )
    return [Figure(numbered("predictions", index), caption, images(canvas))]


def confusion_plots(task: str, index: int, arms: Sequence[Answers]) -> list[Figure]:
    counts = [answers.confusions() for answers in arms]
    classes = sorted({entry for pairs in counts for pair in pairs for entry in pair})
    if len(classes) > MOST_CLASSES:
        return []
    places = {entry: place for place, entry in enumerate(classes)}
    named = classes if len(classes) <= MOST_NAMED else []
    names = [shortened(class_name(arms[0].examples, entry), 18) for entry in named]
    side = float(np.clip(0.36 * len(classes), 1.2, 2.5))
    room = text_width(names)
    upright = room < side / len(classes)
    below = 0.45 if upright else 0.35 + room
    canvas, axes = panels(
        len(arms), 2, side, left=room + 0.4, gap=0.5, below=below, widest=side * 1.2
    )
    for panel, answers, pairs in zip(axes, arms, counts, strict=True):
        matrix = np.zeros((len(classes), len(classes)))
        for (true, said), count in pairs.items():
            matrix[places[true], places[said]] = count
        draw_confusion(panel, matrix / np.maximum(matrix.sum(1, keepdims=True), 1))
        panel.set_xticks(range(len(names)), names, rotation=0 if upright else 90)
        set_title(panel, answers.arm)
    axes[0].set_yticks(range(len(names)), names)
    axes[0].set_ylabel("true")
    caption = (
        f"Confusion on {task}: the percentage of each true class that goes to each predicted "
        "class, over all seeds. Darker is more."
    )
    return [Figure(numbered("predictions", index), caption, images(canvas))]


def draw_confusion(panel: Axes, shares: np.ndarray) -> None:
    edges = np.arange(len(shares) + 1) - 0.5
    # The square root keeps rare confusions visible among many classes.
    colours = shares if len(shares) <= MOST_ANNOTATED else np.sqrt(shares)
    panel.pcolormesh(edges, edges, colours, cmap="Blues", vmin=0, vmax=1)
    if len(shares) <= MOST_ANNOTATED:
        for (row, column), share in np.ndenumerate(shares):
            colour = "white" if share > 0.55 else "#222222"
            panel.text(column, row, f"{100 * share:.0f}", ha="center", va="center", color=colour)
    panel.set(xlabel="predicted", yticks=[], ylim=(edges[-1], edges[0]))
    panel.tick_params(length=0)
    panel.spines[:].set_visible(False)


def scatter_plots(task: str, index: int, arms: Sequence[Answers]) -> list[Figure]:
    canvas, axes = panels(len(arms), 2, 2.1, widest=2.5)
    for panel, answers in zip(axes, arms, strict=True):
        labels, values = labels_of(answers.examples), answers.values[0]
        alpha = float(np.clip(12 / np.sqrt(len(labels)), 0.05, 0.7))
        panel.plot(labels, values, "o", ms=2.5, mew=0, alpha=alpha, color=PALETTE[1])
        # A cosine is on another scale than the labels, and the diagonal would mean nothing.
        if np.ptp(values) > np.ptp(labels) / 3 and labels.min() < values.mean() < labels.max():
            ends = [labels.min(), labels.max()]
            panel.plot(ends, ends, color=PALETTE[0], linewidth=0.7, linestyle="--")
        panel.set(xlabel="true", ylabel="predicted")
        set_title(panel, answers.arm)
    lows, highs = zip(*(panel.get_ylim() for panel in axes), strict=True)
    for panel in axes:
        panel.set_ylim(min(lows), max(highs))
    caption = f"Predicted against true values on {task}, for each arm's first replicate."
    return [Figure(numbered("predictions", index), caption, images(canvas))]
