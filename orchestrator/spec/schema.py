"""The JSON Schema of a spec as people write it, built from the tables that validate it."""

from typing import Any

from orchestrator.spec.model import Spec
from orchestrator.spec.ranges import KINDS
from trainables.minbert import settings_schema

Schema = dict[str, Any]

# Each may also be the name of a nested setting, which then holds a range.
_RANGE_OPTIONS = {
    name: {"anyOf": [option, {"$ref": "#/$defs/Range"}]}
    for name, option in {
        "step": {"type": "number", "exclusiveMinimum": 0},
        "log": {"type": "boolean"},
        "widen": {"type": "boolean"},
    }.items()
}


def spec_schema() -> Schema:
    schema = Spec.model_json_schema()
    del schema["required"]
    properties = schema["properties"]
    properties["extends"] = {"type": "string", "description": "A spec that this one changes."}
    for key in ("ablate", "across"):
        properties[key].pop("additionalProperties")  # a single value needs no list
    properties["arms"]["additionalProperties"] = {"type": ["object", "null"]}
    properties["search"]["additionalProperties"] = {"$ref": "#/$defs/Range"}
    schema["$defs"]["Range"] = {
        "type": ["object", "null"],
        "properties": {kind: _values(kind) for kind in KINDS} | _RANGE_OPTIONS,
        "additionalProperties": {"$ref": "#/$defs/Range"},
    }
    return schema | {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "if": {"not": {"required": ["trainable"]}, "properties": {"extends": False}},
        "then": {"properties": {"base": _with_dotted_keys(settings_schema())}},
    }


def _values(kind: str) -> Schema:
    if kind == "choice":
        return {"type": "array", "minItems": 1, "uniqueItems": True}
    ends = {"type": "integer" if kind == "int" else "number"}
    return {"type": "array", "items": ends, "minItems": 2, "maxItems": 2}


def _with_dotted_keys(settings: Schema) -> Schema:
    properties = dict(settings["properties"])
    for key, setting in settings["properties"].items():
        for option in setting.get("anyOf", [setting]):
            properties |= {f"{key}.{k}": inner for k, inner in option.get("properties", {}).items()}
    return settings | {"properties": properties}
