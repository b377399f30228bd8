"""A config group and a key within it, as in `optimizer=adam optimizer.lr=0.1`.

Settings are nested, so one key cannot be both a text and a mapping. The group's choice is kept
inside the mapping, as `optimizer._group_`, and the command gets it as `optimizer`.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from orchestrator.spec.layers import SpecLayer
from trainables.command.arguments import GROUP
from trainables.keys import Config, flatten, lineage, nest

VARIED = ("ablate", "across", "search")


def with_config_groups(stack: Sequence[SpecLayer]) -> list[SpecLayer]:
    """Rename each key that takes only texts and has other keys below it, where either is varied."""
    varied = {
        key: v for layer in stack for name in VARIED for key, v in layer.section(name).items()
    }
    fixed = {key: v for layer in stack for key, v in flatten(layer.section("base")).items()}
    above_varied, above_fixed = (
        {parent for key in keys if keys[key] is not None for parent in lineage(key)[1:]}
        for keys in (varied, fixed)
    )
    groups = {key for key in above_varied | above_fixed if _are_texts(varied.get(key))}
    groups |= {key for key in above_varied if isinstance(fixed.get(key), str)}

    def renamed(section: Config) -> Config:
        return {f"{key}.{GROUP}" if key in groups else key: v for key, v in section.items()}

    def changed(layer: SpecLayer) -> SpecLayer:
        sections = {name: renamed(layer.section(name)) for name in VARIED}
        sections["base"] = nest(renamed(flatten(layer.section("base"))))
        return replace(layer, document=layer.document | {k: v for k, v in sections.items() if v})

    return [changed(layer) for layer in stack] if groups else list(stack)


def _are_texts(values: Any) -> bool:
    listed = values.get("choice") if isinstance(values, dict) else values
    return isinstance(listed, list) and all(isinstance(value, str) for value in listed)
