"""The report, from top to bottom: a page to read, and the details behind it."""

from collections.abc import Sequence
from dataclasses import replace

from orchestrator.reports.document import Block, Bullets, Figure, Heading, Notice, section
from orchestrator.reports.groups import Group, table_columns
from orchestrator.reports.plots.replicates import curve_plots, difference_plots
from orchestrator.reports.plots.scores import across_plots, cost_plots, interaction_plots
from orchestrator.reports.plots.searches import budget_plots, importance_plots, setting_plots
from orchestrator.reports.sections.across import group_differences, group_findings
from orchestrator.reports.sections.differences import difference_tables, effect_tables
from orchestrator.reports.sections.error_analysis import error_analysis
from orchestrator.reports.sections.findings import findings
from orchestrator.reports.sections.provenance import (
    cost_blocks,
    data_table,
    gpu_blocks,
    reproduction,
)
from orchestrator.reports.sections.scores import main_tables
from orchestrator.reports.sections.winners import winner_table
from orchestrator.reports.summary import notices, warning_sentences
from orchestrator.reports.tables import Tables
from orchestrator.verdicts.cells import MetricColumn
from orchestrator.verdicts.results import Results

MOST_DETAILED_GROUPS = 12  # the others get their findings and tables, but no plots or examples


def front_page(results: Results, tables: Tables, groups: Sequence[Group]) -> list[Block]:
    columns = table_columns(results, groups)
    warnings = warning_sentences(tables.warnings, results)
    if groups[0].name:
        sentences, differences = group_findings(results, groups), group_differences(columns)
    else:
        sentences = findings(results, columns, tables.effects)
        differences = difference_tables(results, [groups[0].main])
    drawn = difference_plots(results, columns[:MOST_DETAILED_GROUPS] if groups[0].name else columns)
    return [
        Heading(results.name, level=1),
        *map(Notice, notices(results)),
        *section("Findings", [Bullets([("", text) for text in sentences])] if sentences else []),
        *section("Results", [*main_tables(results, columns), *across_plots(results, groups)]),
        *section("Differences from the baseline", [*differences, *drawn]),
        *section("Winning settings", winner_table(results)),
        *section("Warnings", [Bullets(list(warnings.items()))] if warnings else []),
        *section("GPU use", gpu_blocks(results)),
    ]


def details(
    results: Results,
    tables: Tables,
    groups: Sequence[Group],
    columns: Sequence[Sequence[MetricColumn]],
) -> list[Block]:
    """`columns` has those of each group."""
    blocks: list[Block] = []
    for index, (group, own) in enumerate(zip(groups, columns, strict=True)):
        found = scores_in_detail(group)
        found += evidence(group, own) if index < MOST_DETAILED_GROUPS else []
        found += section("Data", data_table(own))
        blocks += section(group.name, nested(found, index)) if group.name else found
    return [
        *blocks,
        *section("Cost", cost_blocks(results, tables)),
        *section("To reproduce", reproduction(results)),
    ]


def scores_in_detail(group: Group) -> list[Block]:
    """What the front page leaves out."""
    results, metrics = group.results, group.metrics
    if not group.name:
        others = [metric for metric in metrics if metric is not group.main]
        return section("Differences in the other metrics", difference_tables(results, others))
    sentences = findings(results, metrics, group.tables.effects)
    return [
        Bullets([("", text) for text in sentences]),
        *main_tables(results, metrics),
        *difference_tables(results, metrics),
    ]


def evidence(group: Group, columns: Sequence[MetricColumn]) -> list[Block]:
    results, tables = group.results, group.tables
    effects = effect_tables(results, group.metrics, tables)
    effects += interaction_plots(results, group.main) if effects else []
    search = [
        *setting_plots(results),
        *importance_plots(results, tables.winners),
        *budget_plots(results),
    ]
    return [
        *section("Main effects and interactions", effects),
        *section("Score against cost", cost_plots(results, group.main)),
        *section("Search", search),
        *section("Learning curves", curve_plots(results)),
        *error_analysis(results, columns, tables),
    ]


def nested(blocks: Sequence[Block], index: int) -> list[Block]:
    """To stand under a group's heading, with plots of its own."""

    def moved(block: Block) -> Block:
        if isinstance(block, Heading):
            return replace(block, level=block.level + 1)
        if isinstance(block, Figure):
            return replace(block, name=f"group-{index + 1}-{block.name}")
        return block

    return [moved(block) for block in blocks]
