"""The report, from top to bottom: a page to read, and the details behind it."""

from collections.abc import Sequence
from dataclasses import replace

from orchestrator.reports.document import Block, Bullets, Heading, Notice, Paragraph, Plots, section
from orchestrator.reports.groups import MOST_DETAILED_GROUPS, Group, all_scores, table_columns
from orchestrator.reports.naming import introduction
from orchestrator.reports.sections.across import group_differences, group_findings
from orchestrator.reports.sections.costs import (
    cost_blocks,
    gpu_blocks,
    replicate_costs,
    sizes_differ,
)
from orchestrator.reports.sections.differences import difference_tables, effect_tables
from orchestrator.reports.sections.error_analysis import error_analysis
from orchestrator.reports.sections.findings import findings
from orchestrator.reports.sections.provenance import (
    data_table,
    reproduction,
    version_table,
)
from orchestrator.reports.sections.scores import main_tables
from orchestrator.reports.summary import notices
from orchestrator.reports.warnings import warning_sentences
from orchestrator.reports.winners import winners_section
from orchestrator.verdicts.results import Results


def front_page(results: Results, groups: Sequence[Group], plots: Plots) -> list[Block]:
    columns = table_columns(results, groups)
    warnings = warning_sentences(all_scores(groups), results)
    if groups[0].name:
        sentences, differences = (
            group_findings(results, groups),
            group_differences(results, columns),
        )
    else:
        sentences = findings(groups[0])
        differences = difference_tables(results, [groups[0].main])
    across, drawn = (plots.get(("", place), []) for place in ("across", "differences"))
    return [
        Heading(results.name, level=1),
        *map(Notice, notices(results)),
        *map(Paragraph, filter(None, [introduction(results)])),
        *section("Findings", [Bullets([("", text) for text in sentences])] if sentences else []),
        *section("Results", [*main_tables(results, columns), *across]),
        *section("Differences from the baseline", [*differences, *drawn]),
        *section("Versions of the code", version_table(results)),
        *winners_section(results),
        *section("Cost of each arm", replicate_costs(results) if sizes_differ(results) else []),
        *section("Warnings", [Bullets(list(warnings.items()))] if warnings else []),
        *section("GPU use", gpu_blocks(results)),
    ]


def details(results: Results, groups: Sequence[Group], plots: Plots) -> list[Block]:
    blocks: list[Block] = []
    for index, group in enumerate(groups):
        found = scores_in_detail(group)
        found += evidence(group, plots) if index < MOST_DETAILED_GROUPS else []
        found += section("Data", data_table(group.conclusions.columns))
        blocks += section(group.name, nested(found)) if group.name else found
    arm_costs = [] if sizes_differ(results) else replicate_costs(results)
    return [
        *blocks,
        *section("Cost", [*cost_blocks(results), *arm_costs]),
        *section("To reproduce", reproduction(results)),
    ]


def scores_in_detail(group: Group) -> list[Block]:
    """Return the scores and differences that the front page leaves out."""
    results, metrics = group.results, group.metrics
    if not group.name:
        others = [metric for metric in metrics if metric is not group.main]
        return section("Differences in the other metrics", difference_tables(results, others))
    sentences = findings(group)
    return [
        Bullets([("", text) for text in sentences]),
        *main_tables(results, metrics),
        *difference_tables(results, metrics),
    ]


def evidence(group: Group, plots: Plots) -> list[Block]:
    def drawn(place: str) -> Sequence[Block]:
        return plots.get((group.name, place), [])

    return [
        *section("Main effects and interactions", [*effect_tables(group), *drawn("interaction")]),
        *section("Score against cost", drawn("cost")),
        *section("Search", drawn("search")),
        *section("Learning curves", drawn("curves")),
        *error_analysis(group, plots),
    ]


def nested(blocks: Sequence[Block]) -> list[Block]:
    """Move each heading one level down, to stand under a group's heading."""
    return [
        replace(block, level=block.level + 1) if isinstance(block, Heading) else block
        for block in blocks
    ]
