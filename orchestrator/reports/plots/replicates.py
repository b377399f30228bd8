"""Plots of the replicates: differences from the baseline, and learning curves."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

from orchestrator.reports.document import Figure, Images
from orchestrator.reports.plots.canvas import (
    GREY,
    arm_colours,
    by_prominence,
    images,
    label,
    legend_of,
    numbered,
    panels,
    parts_of,
    set_title,
    text_width,
    ticks,
)
from orchestrator.reports.summary import ShownMetric, main_metric
from orchestrator.verdicts.cells import completed
from orchestrator.verdicts.results import Results, StudyResult
from orchestrator.wording import quoted

VERDICTS = {
    "better": ("#0072B2", "o"),
    "worse": ("#D55E00", "s"),
    "equivalent": ("#009E73", "D"),
    "unclear": ("#777777", "o"),
}
MOST_ROWS = 60
MOST_PANELS = 4
LOSS = "train/loss"

Curve = Mapping[float, Sequence[float]]  # place in the stage -> the value at each seed


def difference_plots(results: Results, metrics: Sequence[ShownMetric]) -> list[Figure]:
    drawn = [metric for metric in metrics if any(math.isfinite(r.delta_low) for r in metric.rows)]
    if not drawn:
        return []
    kept = set(by_prominence(results)[1 : MOST_ROWS + 1])
    rows = [row for row in main_metric(results, drawn).rows if row.arm in kept]
    intervals, marks = "95% intervals", "blue circles better, red squares worse"
    if results.settle:
        intervals, marks = "the table's intervals", f"{marks}, green diamonds equivalent"
    caption = (
        f"Differences from the baseline {quoted(results.baseline)}, with {intervals}. Filled marks "
        f"are verdicts: {marks}."
    )
    if len(rows) > 12:
        rows.sort(key=lambda row: -row.delta if math.isfinite(row.delta) else math.inf)
    if len(kept) < len(drawn[0].rows) - 1:
        caption += f" The {MOST_ROWS} arms that are best on val are shown."
    arms, figures = [row.arm for row in rows], []
    labels = [label(arm) for arm in arms]
    for index, start in enumerate(range(0, len(drawn), MOST_PANELS)):
        shown = drawn[start : start + MOST_PANELS]
        height = 0.2 + len(arms) * (0.22 if len(arms) <= 12 else 0.135)
        canvas, axes = panels(
            len(shown), MOST_PANELS, height, left=text_width(labels) + 0.2, gap=0.25
        )
        for panel, metric in zip(axes, shown, strict=True):
            draw_differences(panel, metric, arms)
        axes[0].set_yticks(range(len(arms)), labels)
        figures.append(Figure(numbered("differences", index), caption, images(canvas)))
    return figures


def draw_differences(panel: Axes, metric: ShownMetric, arms: Sequence[str]) -> None:
    panel.axvline(0, color="#222222", linewidth=0.7)
    for verdict, (colour, marker) in VERDICTS.items():
        rows = [row for row in metric.rows if row.verdict == verdict and row.arm in arms]
        places = [arms.index(row.arm) for row in rows]
        panel.hlines(places, [r.delta_low for r in rows], [r.delta_high for r in rows], colour)
        face = "white" if verdict == "unclear" else colour
        panel.plot([r.delta for r in rows], places, marker, color=colour, mfc=face, markersize=4)
    for place in range(0, len(arms), 2):
        panel.axhspan(place - 0.5, place + 0.5, color="#F3F3F3", linewidth=0, zorder=0)
    panel.set(ylim=(len(arms) - 0.4, -0.6), yticks=[], xlabel="difference")
    panel.xaxis.set_major_locator(ticks(int(np.clip(panel.get_position().width * 22, 3, 8))))
    panel.tick_params(axis="y", length=0)
    panel.spines["left"].set_visible(False)
    set_title(panel, metric.header())


def curve_plots(results: Results) -> list[Figure]:
    figures: list[Figure] = []
    for part in parts_of(results):
        studies = {a.name: s for a in results.arms for s in a.studies if s.part == part}
        if image := draw_curves(results, studies):
            caption = (
                f"Learning curves of the replicates{f' for {part}' if part else ''}. A line is "
                "the mean over seeds, and its band runs from the lowest seed to the highest."
            )
            figures.append(Figure(numbered("curves", len(figures)), caption, image))
    return figures


def draw_curves(results: Results, studies: Mapping[str, StudyResult]) -> Images | None:
    """Draw a panel for each stage and measure, with a curve per arm."""
    updates = [r for study in studies.values() for trial in completed(study) for r in trial.curve]
    by_progress = all(update.get("progress") is not None for update in updates)
    found: dict[tuple[str, str], dict[str, Curve]] = defaultdict(dict)
    for keys in ((f"val/{results.metric}", results.metric), (LOSS,)):
        for arm, study in studies.items():
            for stage, curve in curves_of(study, keys, by_progress).items():
                found[stage, keys[0]][arm] = curve
    stages = list(dict.fromkeys(update.get("stage", "") for update in updates))
    shown = [key for key, curves in found.items() if max(map(len, curves.values())) > 1]
    shown = sorted(shown, key=lambda key: stages.index(key[0]))[:8]
    if not shown:
        return None
    colours = arm_colours(results)
    legend = legend_of(colours, [arm for key in shown for arm in found[key]])
    canvas, axes = panels(len(shown), 2, 1.8, legend=legend)
    for panel, (stage, measure) in zip(axes, shown, strict=True):
        for arm, curve in found[stage, measure].items():
            draw_curve(panel, curve, colours.get(arm))
        panel.set(xlabel="share of the stage" if by_progress else "update", ylabel=label(measure))
        panel.xaxis.set_major_locator(ticks(6, integer=not by_progress))
        set_title(panel, stage)
    return images(canvas)


def curves_of(study: StudyResult, keys: Sequence[str], by_progress: bool) -> dict[str, Curve]:
    """Return each stage's curve. A point that some seed lacks is left out, or the mean jumps."""
    stages: dict[str, dict[float, dict[int, float]]] = defaultdict(lambda: defaultdict(dict))
    trials = completed(study)
    for trial in trials:
        counts: Counter[str] = Counter()
        for update in trial.curve:
            stage = update.get("stage", "")
            counts[stage] += 1
            value = next((update[key] for key in keys if update.get(key) is not None), None)
            if value is not None:
                place = update["progress"] if by_progress else counts[stage]
                # The first one counts: a final update repeats the chosen epoch at the last place.
                stages[stage][place].setdefault(trial.seed, value)
    curves: dict[str, Curve] = {
        stage: {
            x: [*seeds.values()] for x, seeds in sorted(places.items()) if len(seeds) == len(trials)
        }
        for stage, places in stages.items()
    }
    return {stage: curve for stage, curve in curves.items() if curve}


def draw_curve(panel: Axes, curve: Curve, colour: str | None) -> None:
    places, values = list(curve), np.array(list(curve.values()))
    if colour is None:
        panel.plot(places, values.mean(1), color=GREY, linewidth=0.6, zorder=0)
        return
    panel.fill_between(places, values.min(1), values.max(1), color=colour, alpha=0.16, linewidth=0)
    panel.plot(places, values.mean(1), color=colour, marker="." if len(places) < 4 else "")
