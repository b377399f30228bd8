"""The configs that each arm can take: its settings, checked by the trainable, and the keys that
are worth searching.

An arm has one space, unless the trainable splits it into parts that are tuned apart. Each space
is explored by one study.
"""

import contextlib
import itertools
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from orchestrator.spec import limits
from orchestrator.spec.arms import Arm, value_names
from orchestrator.spec.load import LoadedSpec
from orchestrator.spec.model import DEFAULT_APPEAL, DEFAULT_TRIALS, USUAL_SEEDS, Spec
from orchestrator.spec.ranges import Ranges, existing, prerequisites, space_size
from trainables.contract import CheckedConfig, WrittenConfig
from trainables.errors import InputError, suggest
from trainables.keys import (
    Config,
    flatten,
    flatten_to,
    is_within,
    lineage,
    merge,
    nest,
    without_nulls,
)

QUICK_BUDGET = {"trials": 3, "seeds": 3}
SEEDS_OF_ONE_ARM = 5
APPEAL_TRIALS_PER_KEY = 6
MAX_DRAWS = 300  # in search of a valid point that has a given value


@dataclass(frozen=True)
class ConfigSpace:
    loaded: LoadedSpec
    arm: Arm
    part: str
    ranges: Ranges
    probes: list[CheckedConfig]  # checked configs that stand for the whole space
    unused: dict[str, str]  # keys that have no effect anywhere in the space, and why

    def config(self, params: Config) -> CheckedConfig:
        return _checked_parts(self.loaded, self.arm, params)[self.part]

    def allows(self, key: str, value: Any) -> bool:
        """Return whether the trainable's check accepts this value of a searched key."""
        try:
            first = _points(self.loaded, self.arm, self.ranges)[0]
            self.config(first | prerequisites(self.ranges, key) | {key: value})
        except ValueError:
            return False
        return True

    def fixed(self, config: Config) -> Config:
        """Return the settings that are not searched and have an effect, by dotted key."""
        others = [*self.ranges, *self.unused]
        leaves = flatten_to(config, self.ranges)
        return {key: value for key, value in leaves.items() if not is_within(key, others)}

    @property
    def budget(self) -> int:
        """The trials of the first search. They share a seed, so no point is visited twice."""
        spec = self.loaded.spec
        trials = spec.trials or (math.inf if spec.sampler == "grid" else DEFAULT_TRIALS)
        return int(min(trials, space_size(self.ranges))) if self.ranges else 0

    @property
    def appeal(self) -> int:
        """The length of the search after a whole appeal, or 0 if there is none."""
        least = max(self.budget, DEFAULT_TRIALS, APPEAL_TRIALS_PER_KEY * len(self.ranges))
        length = math.ceil(self.loaded.spec.appeal_factor * least)
        return int(min(length, space_size(self.ranges), limits.MAX_TRIALS)) if self.ranges else 0


@contextlib.contextmanager
def blaming(loaded: LoadedSpec, arm: Arm) -> Iterator[None]:
    """Put a hook's complaint at the line of the spec that caused it."""
    try:
        yield
    except ValueError as error:
        key = getattr(error, "key", None)
        placed = loaded.places.error(str(error), *(arm.spellings(key) if key else []))
        raise (type(error)(str(placed)) if isinstance(error, InputError) else placed) from error


def list_spaces(loaded: LoadedSpec, arms: list[Arm]) -> list[ConfigSpace]:
    spaces = []
    for arm in arms:
        with blaming(loaded, arm):
            spaces += _arm_spaces(loaded, arm)
    _refuse_idle_settings(loaded, spaces)
    _check_objective(loaded, spaces)
    _check_budget(loaded, spaces)
    return spaces


def scale_down(loaded: LoadedSpec, spaces: list[ConfigSpace]) -> list[ConfigSpace]:
    """Return the arms scaled down for --quick. What they differ in, and what --set gave, is
    kept."""
    given: Config = {key: getattr(loaded.spec, key) or most for key, most in QUICK_BUDGET.items()}
    budget: Config = {
        key: given[key][:most] if isinstance(given[key], list) else min(given[key], most)
        for key, most in QUICK_BUDGET.items()
        if key not in loaded.overridden
    }
    if "appeal" not in loaded.overridden:
        budget["appeal"] = False
    if (settle := loaded.spec.settle) and "settle.max_rounds" not in loaded.overridden:
        budget["settle"] = settle.model_copy(update={"max_rounds": min(settle.max_rounds, 4)})
    loaded = replace(loaded, spec=loaded.spec.model_copy(update=budget))
    by_arm = {(space.arm.group, space.arm.name): space for space in spaces}
    kept = {key.removeprefix("base.") for key in loaded.overridden}
    kept |= {key for s in spaces for key in [*flatten(s.arm.overrides), *s.arm.search]}
    kept |= {key for space in spaces for key in flatten(space.arm.across)}
    kept -= {key for key in kept if any(other.startswith(f"{key}.") for other in kept)}
    checked = {name: _first_config(loaded, s.arm, s.ranges) for name, s in by_arm.items()}
    wishes = [
        flatten(loaded.trainable.ask("quick", config, default={})) for config in checked.values()
    ]
    smaller = {key: value for key, value in _agreed(wishes).items() if key not in kept}
    scaled, added = [], dict[str, Config]()
    for name, space in by_arm.items():
        stages = {""} | {key for key, value in checked[name].items() if isinstance(value, dict)}
        own = {key: value for key, value in smaller.items() if key.rpartition(".")[0] in stages}
        parts = _arm_spaces(loaded, replace(space.arm, settings=merge(space.arm.settings, own)))
        used = {key: value for key, value in own.items() if not _why_unused(key, parts)}
        added.setdefault(space.arm.name, {}).update(used)
        scaled += parts
    loaded = replace(loaded, spec=_with_settings(loaded.spec, scaled, added))
    return [replace(space, loaded=loaded) for space in scaled]


def _with_settings(spec: Spec, spaces: list[ConfigSpace], added: dict[str, Config]) -> Spec:
    """Return a spec that says what ran. If arms got different settings, it lists the arms."""
    first, *others = added.values()
    common = {key: value for key, value in first.items() if all(key in own for own in others)}
    changes: dict[str, Any] = {"base": merge(spec.base, common)}
    if any(own != common for own in added.values()):
        arms = {s.arm.name: spec.arms.get(s.arm.name, s.arm.overrides) for s in spaces}
        own = {name: {k: v for k, v in added[name].items() if k not in common} for name in arms}
        arms = {name: merge(nest(entry), own[name]) for name, entry in arms.items()}
        stated = flatten(changes["base"])
        base = {k: v for k, v in stated.items() if any(_keeps(space, k, v) for space in spaces)}
        changes = {"base": nest(base), "arms": arms, "ablate": {}, "design": "grid"}
    return spec.model_copy(update=changes)


def _agreed(wishes: list[Config]) -> Config:
    """Return one scale for all arms, so that they differ in no more than before: the least of each
    number, and any other value only if every arm asks for it."""
    agreed = {}
    for key in dict.fromkeys(key for wish in wishes for key in wish):
        values = [wish[key] for wish in wishes if key in wish]
        if all(isinstance(value, int | float) for value in values):
            agreed[key] = min(values)
        elif values == [values[0]] * len(wishes):
            agreed[key] = values[0]
    return agreed


def _checked(loaded: LoadedSpec, arm: Arm, params: Config) -> CheckedConfig:
    written = merge(arm.settings, existing(arm.search, params))
    return loaded.trainable.check(WrittenConfig(written), loaded.folder)


def _first_config(loaded: LoadedSpec, arm: Arm, ranges: Ranges) -> CheckedConfig:
    return _checked(loaded, arm, _points(loaded, arm, ranges)[0])


def _points(loaded: LoadedSpec, arm: Arm, ranges: Ranges) -> list[Config]:
    """Return points that stand for a space: a first one, and then each other probe of each key.

    An invalid point gives way to a valid one. If there is none at all, the first stays, so that its
    error is shown.
    """
    first = {key: searched.probes()[0] for key, searched in ranges.items()}
    others = [
        prerequisites(ranges, key) | {key: value}
        for key, searched in ranges.items()
        for value in searched.probes()[0 if searched.when else 1 :]
    ]
    if loaded.trainable.is_built_in or not loaded.trainable.hook("check"):
        return [first] + [first | other for other in others]

    def valid_with(own: Config) -> list[Config]:
        luck = random.Random(0)
        count = MAX_DRAWS if ranges.keys() - own.keys() else 0
        draws = ({k: r.at(luck.random()) for k, r in ranges.items()} for _ in range(count))
        points = (point | own for point in itertools.chain([first], draws))
        return list(itertools.islice((p for p in points if _is_valid(loaded, arm, p)), 1))

    found = valid_with({}) or [first]
    moved = [{key: value} for key, value in first.items() if found[0][key] != value]
    return found + [point for own in [*moved, *others] for point in valid_with(own)]


def _is_valid(loaded: LoadedSpec, arm: Arm, params: Config) -> bool:
    try:
        _checked(loaded, arm, params)
    except ValueError as error:
        if getattr(error, "key", None):  # it blames a line of the spec, and not this point
            raise
        return False
    return True


def _checked_parts(loaded: LoadedSpec, arm: Arm, params: Config) -> dict[str, CheckedConfig]:
    return loaded.trainable.parts(_checked(loaded, arm, params))


def _arm_spaces(loaded: LoadedSpec, arm: Arm) -> list[ConfigSpace]:
    ranges = _without_absent_stages(loaded, arm)
    probed = [_checked_parts(loaded, arm, point) for point in _points(loaded, arm, ranges)]
    if any(parts.keys() != probed[0].keys() for parts in probed):
        raise InputError("a searched key changes which models are trained. Ablate it instead.")
    spaces = []
    for part in probed[0]:
        reasons = [loaded.trainable.unused(parts[part]) for parts in probed]
        unused = {k: why for k, why in reasons[0].items() if all(is_within(k, r) for r in reasons)}
        own = {key: ranges[key] for key in ranges if not is_within(key, unused)}
        probes = [_checked_parts(loaded, arm, point)[part] for point in _points(loaded, arm, own)]
        spaces.append(ConfigSpace(loaded, arm, part, own, probes, unused))
    return spaces


def _without_absent_stages(loaded: LoadedSpec, arm: Arm) -> Ranges:
    """Drop the searched keys that would create a stage, or an optional section within one."""
    present = {key for leaf in flatten(without_nulls(arm.settings)) for key in lineage(leaf)}
    safe = {k: r for k, r in arm.search.items() if "." not in k or lineage(k)[1] in present}
    if len(safe) == len(arm.search) or not loaded.trainable.hook("unused"):
        return arm.search
    absent = loaded.trainable.unused(_first_config(loaded, arm, safe))
    return {
        k: r for k, r in arm.search.items() if k in safe or not is_within(lineage(k)[1], absent)
    }


def _why_unused(key: str, spaces: list[ConfigSpace]) -> str | None:
    """Return the reason why a key has no effect, if it has none in any of the spaces."""
    reasons = [next((s.unused[k] for k in lineage(key) if k in s.unused), None) for s in spaces]
    return reasons[0] if reasons and all(reasons) else None


def _refuse_idle_settings(loaded: LoadedSpec, spaces: list[ConfigSpace]) -> None:
    spec = loaded.spec

    def refuse(section: str, key: str, why: str | None) -> None:
        if why:
            message = f'"{key}" has no effect on any arm: {why.rstrip(".")}.'
            message += f" Remove it, or add --set {section}.{key}=null."
            raise loaded.places.error(message, f"{section}.{key}")

    def check_search(section: str, written: Config, among: list[ConfigSpace]) -> None:
        for key in without_nulls(written):
            if not any(key in space.ranges for space in among):
                fixed = "in each of them it is fixed, its stage is removed, or its when is not met"
                refuse(section, key, _why_unused(key, among) or fixed)

    for key, value in flatten(without_nulls(spec.base)).items():
        if key not in loaded.inherited:
            keeping = [space for space in spaces if _keeps(space, key, value)]
            refuse("base", key, _why_unused(key, keeping) if keeping else "every arm overrides it")
    for key, values in spec.ablate.items():
        if None not in values:
            refuse("ablate", key, _why_unused(key, [s for s in spaces if s.arm.ablated]))
    for key, values in spec.across.items():
        if None not in values:
            refuse("across", key, _why_unused(key, spaces))
    check_search("search", spec.search, spaces)
    for name, entry in spec.arms.items():
        own = [space for space in spaces if space.arm.name == name]
        check_search(f"arms.{name}.search", entry.get("search", {}), own)
        for key in flatten(without_nulls(own[0].arm.overrides)):
            refuse(f"arms.{name}", key, _why_unused(key, own))


def _keeps(space: ConfigSpace, key: str, value: Any) -> bool:
    if any(other.startswith(f"{key}.") for other in flatten(space.arm.overrides)):
        return value == {} or isinstance(value, list)  # of which the arm sets an element
    return value == {} or (
        key not in space.ranges and flatten(space.arm.settings).get(key, ...) == value
    )


def _check_objective(loaded: LoadedSpec, spaces: list[ConfigSpace]) -> None:
    metric = loaded.spec.objective.metric
    for space in spaces:
        known = loaded.trainable.ask("metrics", space.probes[0])
        if known and metric not in known:
            message = (
                f'the arm "{space.arm.name}" has no score "{metric}". {suggest(metric, known)}'
            )
            raise loaded.places.error(message, "objective.metric")
        modes = loaded.trainable.ask("modes", space.probes[0], default={})
        mode = modes.get(metric)
        # Where every score is better when higher, "mode: min" asks for the worst on purpose.
        if mode not in (None, loaded.spec.objective.mode) and "min" in modes.values():
            better = "lower" if mode == "min" else "higher"
            message = f'a {better} "{metric}" is better. Write "mode: {mode}" in the objective.'
            raise loaded.places.error(message, "objective.mode", "objective.metric")


def check_table(loaded: LoadedSpec, spaces: list[ConfigSpace]) -> None:
    spec = loaded.spec
    metrics = [loaded.trainable.ask("metrics", space.probes[0]) for space in spaces]
    for key, message in spec.table.mistakes(
        rows=[*(space.arm.name for space in spaces), *spec.references],
        settings=[*spec.ablate, *(key for space in spaces for key in flatten(space.probes[0]))],
        ablated=spec.ablate,
        groups={s.arm.group: value_names(s.arm.across) for s in spaces if s.arm.group},
        metrics=[name for names in metrics for name in names] if all(metrics) else None,
    ):
        raise loaded.places.error(message, key)


def seed_range(spec: Spec, is_compared: bool) -> tuple[int, int]:
    """Return the number of seeds that each study begins with, and the most that it may get."""
    given = len(spec.seeds) if isinstance(spec.seeds, list) else spec.seeds
    least, *_, most = USUAL_SEEDS
    if spec.settle:
        return min(max(given or 0, least), spec.settle.max_rounds), spec.settle.max_rounds
    if given or not is_compared:
        return given or SEEDS_OF_ONE_ARM, given or SEEDS_OF_ONE_ARM
    return least, most


def _check_budget(loaded: LoadedSpec, spaces: list[ConfigSpace]) -> None:
    spec, places = loaded.spec, loaded.places
    for space in spaces if spec.sampler == "grid" else []:
        for key in (key for key in space.ranges if space.ranges[key].size == math.inf):
            message = f'a grid needs a choice, an int range or a step, and "{key}" has none'
            raise places.error(message, *space.arm.spellings(key))
    is_tuned = any(space.budget for space in spaces)
    is_compared = len({space.arm.name for space in spaces}) > 1
    if spec.appeal_factor not in (0, DEFAULT_APPEAL) and not (is_tuned and is_compared):
        raise places.error("appeal has no effect, as no tuned arms are compared", "appeal")
    if spec.settle:
        if spec.named_seeds:
            raise places.error("settling adds fresh seeds, so seeds cannot be a list", "seeds")
        if not is_compared:
            raise places.error("there is nothing to settle with one arm. Add another.", "settle")
        if is_tuned and not spec.appeal_factor:
            message = "without appeals, tuned arms get no verdict, so nothing could be settled"
            raise places.error(message, "appeal")
    total = sum(space.budget + seed_range(spec, is_compared)[1] for space in spaces)
    if total > limits.MAX_TRIALS:
        message = f"this makes {total:,} trials, and the limit is {limits.MAX_TRIALS:,}"
        raise places.error(message, "settle", "trials", "seeds")
