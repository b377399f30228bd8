"""The results as one JSON object, for programs. docs/reports.md describes it."""

from collections.abc import Sequence
from typing import Any

from orchestrator.reports.groups import Group, all_scores
from orchestrator.reports.summary import notices
from orchestrator.reports.tables import COLUMNS, warning_rows
from orchestrator.reports.winners import winners
from orchestrator.verdicts.results import Results

FORMAT = 1  # raised only if a key is removed or changes its meaning


def results_json(results: Results, groups: Sequence[Group]) -> dict[str, Any]:
    scores, columns = all_scores(groups), ["group", *COLUMNS["ablation"].split()]
    return {
        "format": FORMAT,
        "name": results.name,
        "finished": not any("unfinished" in score.flags for score in scores),
        "metric": results.metric,
        "mode": results.mode,
        "baseline": results.baseline,
        "notices": notices(results),
        "scores": [
            {name: getattr(score, name) for name in columns} | {"flags": list(score.flags)}
            for score in scores
        ],
        "effects": [
            {"group": group.name}
            | {key: getattr(effect, key) for key in COLUMNS["effects"].split()}
            for group in groups
            for effect in group.conclusions.effects
        ],
        "winners": [
            {
                "group": winner.arm.group,
                "arm": winner.arm.name,
                "part": winner.study.part,
                "final": winner.is_final,
                "val": winner.val,
                "settings": winner.settings,
                "config": winner.config,
            }
            for winner in winners(results)
            if winner.is_final or winner.settings
        ],
        "warnings": [{"group": g.name} | row for g in groups for row in warning_rows(g)],
    }
