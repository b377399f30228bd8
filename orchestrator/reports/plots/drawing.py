"""Draw every plot of a report."""

from collections.abc import Sequence
from dataclasses import replace

from orchestrator.reports.document import Plots
from orchestrator.reports.groups import MOST_DETAILED_GROUPS, Group, table_columns
from orchestrator.reports.mistakes import analysed_tasks
from orchestrator.reports.plots.canvas import house_style
from orchestrator.reports.plots.predictions import prediction_plots
from orchestrator.reports.plots.replicates import curve_plots, difference_plots
from orchestrator.reports.plots.scores import across_plots, cost_plots, interaction_plots
from orchestrator.reports.plots.searches import budget_plots, importance_plots, setting_plots
from orchestrator.verdicts.results import Results


def draw_plots(results: Results, groups: Sequence[Group]) -> Plots:
    columns = table_columns(results, groups[:MOST_DETAILED_GROUPS])
    with house_style():
        plots = {
            ("", "across"): across_plots(results, groups),
            ("", "differences"): difference_plots(results, columns),
        }
        for index, group in enumerate(groups[:MOST_DETAILED_GROUPS]):
            prefix = f"group-{index + 1}-" if group.name else ""
            for place, figures in group_plots(group).items():
                plots[place] = [replace(each, name=prefix + each.name) for each in figures]
    return plots


def group_plots(group: Group) -> Plots:
    results = group.results
    plots = {
        "interaction": interaction_plots(results, group.main) if group.effects else [],
        "cost": cost_plots(results, group.main),
        "search": [*setting_plots(results), *importance_plots(results), *budget_plots(results)],
        "curves": curve_plots(results),
    }
    for index, task in enumerate(analysed_tasks(group.conclusions)):
        plots[f"predictions of {task.name}"] = prediction_plots(task.name, index, task.shown)
    return {(group.name, place): figures for place, figures in plots.items()}
