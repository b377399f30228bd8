"""Names for a reader who has not seen the spec. An arm or group that is named for a bare value,
such as 4, is called width=4 on the page. The CSV files and the paper's table keep the name."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from orchestrator.reports.groups import Group
from orchestrator.verdicts.ablation import Score
from orchestrator.verdicts.flags import Fact
from orchestrator.verdicts.results import Results
from orchestrator.wording import counted, listed, quoted

ABOUT_ARMS = ("duplicate", "identical", "no-appeal")  # flags whose facts name an arm
BARE_VALUE = re.compile(
    r"[-+.\de]*[\d.]|true|false|null|none|yes|no|on|off|\[\]|\{\}", re.IGNORECASE
)


def keyed_names(values: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    """Map each name to what it is called on the page, given the settings that it stands for."""
    names = {name: name for name in values}
    for name, settings in values.items():
        if len(settings) == 1 and BARE_VALUE.fullmatch(name):
            keyed = f"{next(iter(settings))}={name}"
            names[name] = name if keyed in values else keyed
    return names


def with_keys(results: Results, groups: Sequence[Group]) -> tuple[Results, list[Group]]:
    """Return the sweep and its groups under the names that the page uses."""
    arm_names = keyed_names({arm.name: arm.ablated for arm in results.arms})
    group_names = keyed_names(
        {arm.group: results.across.get(arm.group, {}) for arm in results.arms}
    )

    def by_group(values: Mapping[str, Any]) -> dict[str, Any]:
        return {group_names.get(name, name): value for name, value in values.items()}

    def renamed(own: Results) -> Results:
        return replace(
            own,
            arms=[replace(a, name=arm_names[a.name], group=group_names[a.group]) for a in own.arms],
            baseline=arm_names[own.baseline],
            group=group_names.get(own.group, ""),
            across=by_group(own.across),
            references={row: by_group(given) for row, given in own.references.items()},
        )

    def rows(scores: Sequence[Score]) -> list[Score]:
        return [
            replace(s, arm=arm_names[s.arm], group=group_names[s.group], facts=facts_of(s))
            for s in scores
        ]

    def facts_of(score: Score) -> dict[str, Sequence[Fact]]:
        return {
            flag: [replace(fact, subject=arm_names[fact.subject]) for fact in facts]
            if flag in ABOUT_ARMS
            else facts
            for flag, facts in score.facts.items()
        }

    def renamed_group(group: Group) -> Group:
        conclusions = replace(
            group.conclusions,
            results=renamed(group.results),
            columns=[
                replace(column, cells={arm_names[arm]: cell for arm, cell in column.cells.items()})
                for column in group.conclusions.columns
            ],
            scores={metric: rows(own) for metric, own in group.conclusions.scores.items()},
        )
        return Group(conclusions, [replace(each, rows=rows(each.rows)) for each in group.metrics])

    return renamed(results), [renamed_group(group) for group in groups]


def arm_header(results: Results) -> str:
    """Return the key that all arms differ in, if there is just one, and otherwise "Arm"."""
    keys = {tuple(arm.ablated) for arm in results.arms}
    return only[0] if len(keys) == 1 and len(only := keys.pop()) == 1 else "Arm"


def under(header: str, arm: str) -> str:
    """Return an arm's name without the key that heads its column."""
    return arm.removeprefix(f"{header}=")


def introduction(results: Results) -> str:
    """Say what is compared with what, and in which groups."""
    names = list(dict.fromkeys(arm.name for arm in results.arms))
    keys = dict.fromkeys(key for arm in results.arms for key in arm.ablated)
    sentences = []
    if len(names) > 1:
        which = " that" if all(arm.ablated for arm in results.arms) else ", some of which"
        differ = f"{which} differ in {listed(keys)}" if keys else ""
        sentences.append(
            f"This compares {counted(len(names), 'arm')}{differ}. "
            f"The baseline is {quoted(results.baseline)}."
        )
    if len(results.across) > 1:
        values = next(iter(results.across.values()))
        each = "value" if len(values) == 1 else "combination"
        sentences.append(
            f"There are {len(results.across):,} groups, one for each {each} of {listed(values)}, "
            "and arms are compared only within a group."
        )
    return " ".join(sentences)
