"""The winning settings of each arm: as a table for the page, and unrounded in winners.yaml."""

import io
import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from ruamel.yaml import YAML

from orchestrator.reports.document import Block, PageTable, Paragraph, section
from orchestrator.reports.naming import arm_header, under
from orchestrator.spec.ranges import Range
from orchestrator.verdicts.cells import SIGNS, completed
from orchestrator.verdicts.results import ArmResult, Results, StudyResult
from orchestrator.verdicts.searches import edges
from orchestrator.wording import MISSING, listed, number, number_format, quoted, rounded_setting
from trainables.keys import Config, merge

SO_FAR = " (so far)"


@dataclass(frozen=True)
class Winner:
    """The best settings of one study's search."""

    arm: ArmResult
    study: StudyResult
    settings: Config  # the searched keys, by dotted name; empty if no trial has completed
    val: float  # the search's score of these settings, which includes their luck

    @property
    def is_final(self) -> bool:
        """Whether the search has ended. Until then, these are only the best settings so far."""
        return self.study.winner is not None

    @property
    def label(self) -> str:
        return f"{self.arm.label} ({self.study.part})" if self.study.part else self.arm.label

    @property
    def config(self) -> Config:
        """The fixed and the searched settings together, nested as a trainable gets them."""
        return merge(self.study.written, self.settings)


def winners(results: Results) -> list[Winner]:
    found = []
    for arm in results.arms:
        for study in arm.studies:
            scored = [
                (trial.objective, trial.params)
                for trial in study.search
                if trial.state == "complete" and trial.objective is not None
                if study.winner in (None, trial.params)
            ]
            nothing = math.nan, study.winner or {}
            val, settings = max(scored, key=lambda t: SIGNS[results.mode] * t[0], default=nothing)
            found.append(Winner(arm, study, dict(settings), val))
    return found


def winners_title(results: Results) -> str:
    has_ended = any(each.is_final and each.settings for each in winners(results))
    return "Winning settings" if has_ended else "Best settings so far"


def winners_section(results: Results) -> list[Block]:
    found = winners(results)
    keys = list(dict.fromkeys(key for each in found for key in each.study.space))
    if not keys or not any(each.study.search for each in found):
        return []
    form = number_format([each.val for each in found], [])
    header = "Arm" if results.arms[0].group else arm_header(results)
    rows = [
        [under(header, each.label), *setting_cells(each, keys), *search_cells(each, form)]
        for each in found
    ]
    note = (
        f"Chosen on val/{results.metric} (sampler {results.sampler}, pruner {results.pruner}). "
        "The winner's val score includes its luck, and that of its replicates does not."
    )
    if any(each.settings and not each.is_final for each in found):
        note += " A search marked “so far” has not ended, and its val score is no result."
    if results.stored_looks is not None:
        note += " Each round had a winner: these are from the round whose replicate is best on val."
    headers = [header, *keys, "Trials", "Pruned", "Val, winner", "Val, replicates"]
    table = PageTable(headers, "n" * (len(keys) + 1) + "dddd", rows, note)
    return section(winners_title(results), [table, *map(Paragraph, widenings(found))])


def widenings(found: list[Winner]) -> list[str]:
    """Say which ranges were extended, by `widen` or by an edit of the spec."""
    arms: dict[tuple[str, str, str], list[str]] = {}
    for winner in found:
        for key, first in winner.study.widened.items():
            change = key, range_text(first), range_text(winner.study.space[key])
            arms.setdefault(change, []).append(quoted(winner.label))
    return [
        f"The range of {key} was widened from {first} to {now} for "
        f"{'every arm' if len(names) == len(found) > 1 else listed(names)}. "
        "The trials in the first range were kept."
        for (key, first, now), names in arms.items()
    ]


def range_text(stored: Mapping[str, Any]) -> str:
    return f"[{', '.join(map(rounded_setting, Range.read(stored).values))}]"


def setting_cells(winner: Winner, keys: list[str]) -> list[str]:
    ends, cells = edges(winner.study), []
    for key in keys:
        if key in winner.settings:
            cells.append(rounded_setting(winner.settings[key]) + (" (edge)" if key in ends else ""))
        else:
            cells.append(MISSING if key in winner.study.space and not winner.settings else "")
    return cells


def search_cells(winner: Winner, form: str) -> list[str]:
    """Return the counts of trials, and the val scores of these very settings."""
    study = winner.study
    ran = len(study.search)
    appealed = " (appeal)" if study.appeal and study.length > study.budget else ""
    replicated = [
        trial.objective
        for trial in completed(study)
        if trial.objective is not None and trial.params in ({}, winner.settings)
    ]
    return [
        f"{ran} of {study.budget}" if ran < study.budget else f"{ran}{appealed}",
        str(sum(trial.state == "pruned" for trial in study.search)),
        number(winner.val, form) + (SO_FAR if winner.settings and not winner.is_final else ""),
        number(fmean(replicated or [math.nan]), form),
    ]


def winners_yaml(results: Results) -> str:
    """Return each arm's config under its group, if any, its name, and its part, if any."""
    configs: dict[str, Any] = {}
    for winner in winners(results):
        if winner.is_final:
            *parents, name = filter(None, [winner.arm.group, winner.arm.name, winner.study.part])
            place = configs
            for parent in parents:
                place = place.setdefault(parent, {})
            place[name] = winner.config
    # Most programs read YAML 1.1, in which 1e-05 is text and `no` is false.
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.version, yaml.default_flow_style = (1, 1), False
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.representer.ignore_aliases = lambda _: True
    yaml.dump(configs, text)
    return f"# The settings of each arm whose search has ended.\n{text.getvalue()}"
