"""Draw every plot of a report."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from orchestrator.reports.document import Figure, Plots
from orchestrator.reports.groups import MOST_DETAILED_GROUPS, Group, table_columns
from orchestrator.reports.mistakes import analysed_tasks
from orchestrator.reports.plots.canvas import house_style
from orchestrator.reports.plots.forks import side_by_side
from orchestrator.reports.plots.predictions import prediction_plots
from orchestrator.reports.plots.replicates import curve_plots, difference_plots
from orchestrator.reports.plots.scores import across_plots, cost_plots, interaction_plots
from orchestrator.reports.plots.searches import budget_plots, importance_plots, setting_plots
from orchestrator.verdicts.results import Results

Drawing = Callable[[], list[Figure]]


def draw_plots(results: Results, groups: Sequence[Group]) -> Plots:
    detailed = groups[:MOST_DETAILED_GROUPS]
    # Each with its group, its place in the report, and the start of its files' names.
    drawings: list[tuple[str, str, str, Drawing]] = [
        ("", "across", "", partial(across_plots, results, groups)),
        (
            "",
            "differences",
            "",
            partial(difference_plots, results, table_columns(results, detailed)),
        ),
    ]
    for index, group in enumerate(detailed):
        prefix = f"group-{index + 1}-" if group.name else ""
        drawings += [(group.name, place, prefix, draw) for place, draw in _drawings_of(group)]
    with house_style():
        drawn = side_by_side([draw for *_, draw in drawings])
    plots: Plots = {}
    for (name, place, prefix, _), figures in zip(drawings, drawn, strict=True):
        named = [replace(each, name=prefix + each.name) for each in figures]
        plots.setdefault((name, place), []).extend(named)
    return plots


def _drawings_of(group: Group) -> list[tuple[str, Drawing]]:
    results, searches = group.results, (setting_plots, importance_plots, budget_plots)
    return [
        ("interaction", partial(interaction_plots, results, group.main) if group.effects else list),
        ("cost", partial(cost_plots, results, group.main)),
        *(("search", partial(draw, results)) for draw in searches),
        ("curves", partial(curve_plots, results)),
        *(
            (f"predictions of {task.name}", partial(prediction_plots, task.name, index, task.shown))
            for index, task in enumerate(analysed_tasks(group.conclusions))
        ),
    ]
