"""Plots of the search: score against each setting, importance, and what the budget bought."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from orchestrator.reports.document import Figure, Images
from orchestrator.reports.plots.canvas import (
    CHARACTER,
    GREY,
    PALETTE,
    WIDTH,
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
from orchestrator.spec.arms import value_name
from orchestrator.spec.ranges import Range
from orchestrator.verdicts.cells import SIGNS
from orchestrator.verdicts.luck import scored_trials
from orchestrator.verdicts.results import Results, StudyResult, TrialResult
from orchestrator.verdicts.searches import expected_best, importances, is_number
from orchestrator.wording import rounded_setting, shortened

MOST_ARMS = 40
MOST_SETTINGS = 12
FEWEST_TRIALS = 4  # of a search that is plotted

Place = Callable[[Any], float]


def searched_studies(results: Results, part: str) -> dict[str, StudyResult]:
    studies = {a.name: s for a in results.arms for s in a.studies if s.part == part}
    ordered = {arm: studies[arm] for arm in by_prominence(results) if arm in studies}
    return {
        arm: study for arm, study in ordered.items() if len(scored_trials(study)) >= FEWEST_TRIALS
    }


def setting_plots(results: Results) -> list[Figure]:
    """Plot val scores against settings, with as many arms in a figure as there are colours."""
    figures: list[Figure] = []
    for part in parts_of(results):
        studies = searched_studies(results, part)
        arms = list(studies)[:MOST_ARMS]
        for start in range(0, len(arms), len(PALETTE)):
            shown = {arm: studies[arm] for arm in arms[start : start + len(PALETTE)]}
            caption = "The same for further arms, in the order of their val scores."
            if not start:
                caption = (
                    f"Val score of each search trial{f' for {part}' if part else ''} against its "
                    "settings. Stars are the winners. Hollow marks were pruned, so their score is "
                    "from earlier in training. Crosses on the edge diverged, failed or lie far off "
                    "the scale."
                )
                if len(studies) > MOST_ARMS:
                    caption += f" The baseline and the best on val are shown, {MOST_ARMS} in all."
            image = draw_settings(results, shown)
            figures.append(Figure(numbered("settings", len(figures)), caption, image))
    return figures


def draw_settings(results: Results, studies: Mapping[str, StudyResult]) -> Images:
    colours = arm_colours(results)
    if not studies.keys() <= colours.keys():
        colours = dict(zip(studies, PALETTE, strict=False))
    keys = list(dict.fromkeys(k for study in studies.values() for k in study.space))[:MOST_SETTINGS]
    columns = 2 if len(keys) == 4 else 3
    canvas, axes = panels(len(keys), columns, 1.8, gap=0.2, legend=legend_of(colours, [*studies]))
    best, worst = score_range(studies, results.mode)
    room = 0.06 * (abs(best - worst) or abs(best) or 1)
    for index, (panel, key) in enumerate(zip(axes, keys, strict=True)):
        having = {arm: study for arm, study in studies.items() if key in study.space}
        place, slot = setting_axis(panel, key, list(having.values()))
        for order, (arm, study) in enumerate(having.items()):
            shift = slot * ((order + 0.5) / len(having) - 0.5)
            places = [(place(t.params[key]) + shift, t) for t in study.search if key in t.params]
            draw_trials(panel, places, study.winner, colours[arm], (best, worst))
        panel.set_ylim(min(best, worst) - room, max(best, worst) + room)
        panel.set_xlabel(shortened(key, 30))
        if index % columns:
            panel.tick_params(labelleft=False)
        else:
            panel.set_ylabel(label(f"val/{results.metric}"))
    return images(canvas)


def score_range(studies: Mapping[str, StudyResult], mode: str) -> tuple[float, float]:
    """Return the best and worst scores, without those so bad that they would flatten the rest."""
    sign = SIGNS[mode]
    gains = sign * np.array([t.objective for s in studies.values() for t in scored_trials(s)])
    lead = gains.max() - np.median(gains)
    kept = gains[gains >= gains.max() - 25 * lead] if lead else gains
    return sign * kept.max(), sign * kept.min()


def setting_axis(panel: Axes, key: str, studies: Sequence[StudyResult]) -> tuple[Place, float]:
    """Label the axis. Return where a value goes, and the room for arms side by side there."""
    ranges = [Range.read(study.space[key]) for study in studies]
    kinds, ends = {each.kind for each in ranges}, [end for each in ranges for end in each.values]
    if kinds == {"choice"} or not all(map(is_number, ends)):
        values = [*ends, *(t.params[key] for s in studies for t in s.search if key in t.params)]
        values = sorted(values) if all(map(is_number, values)) else values
        names = {value_name(value): rounded_setting(value) for value in values}
        room = panel.get_position().width * WIDTH / CHARACTER
        step = math.ceil(len(names) / 8)
        length = max(int(room * step / len(names)), 5)
        labels = [shortened(name, length) for name in names.values()]
        panel.set_xticks(range(0, len(names), step), labels[::step])
        panel.set_xlim(-0.5, len(names) - 0.5)
        return lambda value: list(names).index(value_name(value)), 0.5
    logarithmic = any(each.is_log for each in ranges) and min(ends) > 0
    place: Place = math.log10 if logarithmic else float
    low, high = place(min(ends)), place(max(ends))
    room = 0.05 * (high - low or 1)
    panel.set_xlim(low - room, high + room)
    panel.xaxis.set_major_locator(ticks(5, integer=logarithmic or kinds == {"int"}))
    if logarithmic:
        panel.xaxis.set_major_formatter(lambda power, _: f"{10**power:.2g}".replace("e-0", "e-"))
    if logarithmic and kinds == {"int"}:
        marks = np.unique(np.geomspace(min(ends), max(ends), 4).round())
        panel.set_xticks(np.log10(marks), [f"{mark:.0f}" for mark in marks])
    return place, 0.4 if kinds == {"int"} and not logarithmic else 0


def draw_trials(
    panel: Axes,
    trials: Sequence[tuple[float, TrialResult]],
    winner: Mapping[str, Any] | None,
    colour: str,
    scale: tuple[float, float],
) -> None:
    size = 3.5 if len(trials) < 40 else 2
    marks: dict[str, dict[str, Any]] = {
        "pruned": {"marker": "o", "ms": size, "mfc": "none", "mew": 0.6, "alpha": 0.7},
        "complete": {"marker": "o", "ms": size, "mew": 0, "alpha": 0.85},
        "lost": {"marker": "x", "ms": 4, "mew": 0.8},
        "winner": {"marker": "*", "ms": 10, "mec": "white", "mew": 0.5, "zorder": 3},
    }
    points: dict[str, list[tuple[float, float]]] = {kind: [] for kind in marks}
    for place, trial in trials:
        kind, score = str(trial.state), trial.objective
        if kind not in marks or score is None or not min(scale) <= score <= max(scale):
            kind, score = "lost", scale[1] + 0.035 * (scale[1] - scale[0])
        elif kind == "complete" and trial.params == winner:
            kind = "winner"
        points[kind].append((place, score))
    for kind, found in points.items():
        if found:
            panel.plot(*zip(*found, strict=True), linestyle="", color=colour, **marks[kind])


def importance_plots(results: Results) -> list[Figure]:
    known = [
        (arm.name, key, share)
        for arm in results.arms
        for study in arm.studies
        for key, share in importances(study, results.mode).items()
        if key in (study.winner or {})
    ]
    means = {key: np.mean([share for _, k, share in known if k == key]) for _, key, _ in known}
    if len(means) < 2:
        return []
    keys, colours = sorted(means, key=lambda key: -means[key])[:MOST_SETTINGS], arm_colours(results)
    labels, arms = [label(key) for key in keys], list(dict.fromkeys(arm for arm, _, _ in known))
    legend = legend_of(colours, arms)
    canvas, (panel,) = panels(1, 1, 0.35 * len(keys), left=text_width(labels) + 0.2, legend=legend)
    panel.barh(range(len(keys)), np.maximum([means[key] for key in keys], 0), 0.72, color="#E6E6E6")
    for index, arm in enumerate(arms):
        own = [(key, share) for name, key, share in known if name == arm and key in keys]
        shift = 0.5 * ((index + 0.5) / len(arms) - 0.5)
        places = [keys.index(key) + shift for key, _ in own]
        look: dict[str, Any] = {"c": colours.get(arm, "#AAAAAA"), "ms": 4 if arm in colours else 2}
        shares = [max(share, 0) for _, share in own]
        panel.plot(shares, places, "o", clip_on=False, zorder=3, **look)
    panel.set_yticks(range(len(keys)), labels)
    panel.set(xlim=(0, 1), ylim=(len(keys) - 0.5, -0.5), xlabel="share of the variance in rank")
    panel.xaxis.set_major_locator(ticks(5))
    caption = (
        "Importance: how much of the order of an arm's search trials each setting explains alone, "
        "beyond chance. Dots are arms and bars their mean. With few trials this is rough, and it "
        "holds only within the ranges searched."
    )
    return [Figure("importance", caption, images(canvas))]


def budget_plots(results: Results) -> list[Figure]:
    curves = {
        part: {
            arm: expected_best(study, results.mode)
            for arm, study in searched_studies(results, part).items()
            if not study.exhaustive  # it has no larger budget
        }
        for part in parts_of(results)
    }
    curves = {part: found for part, found in curves.items() if found}
    if not curves:
        return []
    colours = arm_colours(results)
    legend = legend_of(colours, [arm for found in curves.values() for arm in found])
    canvas, axes = panels(len(curves), 2, 1.9, legend=legend)
    for panel, (part, found) in zip(axes, curves.items(), strict=True):
        for arm, best in found.items():
            look = {"color": colours[arm]} if arm in colours else {"color": GREY, "lw": 0.6}
            panel.plot([*best], [*best.values()], zorder=1 + (arm in colours), **look)
        panel.set(xlabel="search trials", ylabel=label(f"expected best val/{results.metric}"))
        panel.xaxis.set_major_locator(ticks(7, integer=True))
        set_title(panel, part)
    return [Figure("budget", budget_caption(results), images(canvas))]


def budget_caption(results: Results) -> str:
    caption = (
        "Expected best val score against the number of trials (Dodge et al. 2019). A curve that "
        "is still steep at its end calls for a larger budget. A flat one cannot rule out a rare, "
        "better setting, since it never passes the best trial seen. Pruned trials count with "
        "the score that they had reached. It assumes random search"
    )
    if results.sampler == "random":
        return f"{caption}, as used here."
    return f"{caption}; this sweep's sampler was {results.sampler}, so it is only a guide."
