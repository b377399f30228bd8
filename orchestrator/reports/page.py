"""The report, from top to bottom."""

from collections.abc import Sequence

from orchestrator.reports.cells import MetricColumn
from orchestrator.reports.document import Block, Bullets, Heading, Notice, section
from orchestrator.reports.plots.canvas import house_style
from orchestrator.reports.plots.replicates import curve_plots, difference_plots
from orchestrator.reports.plots.searches import budget_plots, importance_plots, setting_plots
from orchestrator.reports.results import Results
from orchestrator.reports.sections.differences import difference_tables, effect_tables
from orchestrator.reports.sections.error_analysis import error_analysis
from orchestrator.reports.sections.findings import findings
from orchestrator.reports.sections.provenance import cost_blocks, data_table, reproduction
from orchestrator.reports.sections.scores import main_tables
from orchestrator.reports.sections.winners import winner_table
from orchestrator.reports.summary import notices, shown_metrics, warning_sentences
from orchestrator.reports.tables import Tables


def compose(results: Results, columns: Sequence[MetricColumn], tables: Tables) -> list[Block]:
    metrics = shown_metrics(tables)
    warnings = warning_sentences(tables.warnings, len(results.arms))
    sentences = findings(results, metrics, tables.effects)
    with house_style():
        differences = [*difference_plots(results, metrics), *difference_tables(results, metrics)]
        search = [
            *winner_table(results),
            *setting_plots(results),
            *importance_plots(results, tables.winners),
            *budget_plots(results),
        ]
        return [
            Heading(results.name, level=1),
            *map(Notice, notices(results)),
            *section("Findings", [Bullets([("", text) for text in sentences])]),
            *section("Results", main_tables(results, metrics)),
            *section("Warnings", [Bullets(list(warnings.items()))] if warnings else [], level=3),
            *section("Differences from the baseline", differences),
            *section("Main effects and interactions", effect_tables(results, metrics, tables)),
            *section("Search", search),
            *section("Learning curves", curve_plots(results)),
            *error_analysis(results, columns, tables),
            *section("Data", data_table(tables)),
            *section("Cost", cost_blocks(results, tables)),
            *section("To reproduce", reproduction(results)),
        ]
