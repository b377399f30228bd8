"""Recognise another tool's file that was given as a spec, and say what to do with it."""

import shlex
from collections.abc import Mapping
from typing import Any


def pointer_for(document: Mapping[str, Any], source: str) -> str | None:
    if source.startswith("--set"):
        return None
    if "parameters" in document and not {"method", "program", "metric"}.isdisjoint(document):
        return (
            "this is a Weights & Biases sweep file. To translate it, run: "
            f"orchestrate init --from {shlex.quote(source)} --to spec.yaml"
        )
    if isinstance(document.get("defaults"), list) or {"hydra", "_target_"} & document.keys():
        return (
            "this is a Hydra config, not a spec. Leave it as it is, and write a spec with "
            '"command: python YOUR_APP.py {overrides}" and the keys to ablate or search.'
        )
    return None
