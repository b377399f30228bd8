"""Check a mapping of settings with pydantic, with errors in plain words."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    ValidationError,
    WrapValidator,
)

from trainables.errors import InputError, suggest

UNKNOWN_KEY = ("extra_forbidden", "invalid_key")
# What a value must be, by the type of pydantic's error.
EXPECTED = {
    "bool_type": "true or false",
    "dict_type": "a mapping",
    "finite_number": "a finite number",
    "float_type": "a number",
    "greater_than": "above {gt:g}",
    "greater_than_equal": "at least {ge:g}",
    "int_type": "a whole number",
    "less_than": "below {lt:g}",
    "less_than_equal": "at most {le:,}",
    "list_type": "a list, in [brackets]",
    "literal_error": "{expected}",
    "model_type": "a mapping of settings ({{}} for the defaults, null for none)",
    "string_type": "text",
    "too_short": "a list with at least one entry",
    "value_error": "{error}",
}


class Declared(BaseModel):
    """The base of every table of settings."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


def one_of(names: Iterable[str]) -> GetPydanticSchema:
    """Allow only these names, as `Literal` does, where they come from a table."""
    return GetPydanticSchema(lambda _, schemas: schemas.generate_schema(Literal[tuple(names)]))


def must_be(expected: str, holds: Callable[[Any], object] = lambda value: True) -> WrapValidator:
    """Refuse a value that has the wrong type or fails `holds`: it must be `expected`."""

    def validate(value: Any, check_type: Callable[[Any], Any]) -> Any:
        try:
            if holds(checked := check_type(value)):
                return checked
        except (LookupError, ValueError):
            pass
        raise ValueError(expected)

    return WrapValidator(validate)


def _no_repeats(items: list[Any]) -> list[Any]:
    if any(item in items[:index] for index, item in enumerate(items)):
        raise ValueError("a list that names nothing twice")
    return items


T = TypeVar("T")
Flag = Annotated[bool, Field(strict=True)]
Number = Annotated[float, Field(strict=True)]
WHOLE = BeforeValidator(lambda x: int(x) if isinstance(x, float) and x.is_integer() else x)  # 1e4
Name = Annotated[str, must_be("a name or a path", lambda text: text.strip() and "\0" not in text)]
ListOf = Annotated[list[T], Field(min_length=1), AfterValidator(_no_repeats)]
DeclaredT = TypeVar("DeclaredT", bound=BaseModel)


def validated(
    declared: type[DeclaredT],
    given: Mapping[str, Any],
    noun: str,
    advise: Callable[[str], str] | None = None,
) -> DeclaredT:
    """Return the checked settings, or raise InputError with the key of the first mistake.

    `noun` is what an unknown key is called, and `advise` returns a sentence on what it may mean.
    """
    try:
        return declared.model_validate(given)
    except ValidationError as failure:
        error = min(failure.errors(), key=lambda error: error["type"] not in UNKNOWN_KEY)
    key, value = _written_key(error["loc"], given), error["input"]
    if error["type"] in UNKNOWN_KEY:
        key = ".".join(map(str, error["loc"]))
        advice = advise(key) if advise else suggest(key, declared.model_fields)
        raise InputError(f'unknown {noun} "{key}". {advice}', key)
    if error["type"] == "missing":
        raise InputError(f'"{".".join(map(str, error["loc"]))}" is missing.', key)
    if error["type"] == "literal_error" and "'" in error["ctx"]["expected"]:
        names = re.findall(r"'(.*?)'", error["ctx"]["expected"])
        raise InputError(f'"{key}" cannot be {value!r:.60}. {suggest(str(value), names)}', key)
    expected = EXPECTED.get(error["type"], "of another type").format(**error.get("ctx", {}))
    if error["type"] in ("int_type", "float_type") and re.fullmatch(r"'[\d.e-]+'", repr(value)):
        expected += ", without quotes"
    raise InputError(f'"{key}" must be {expected}, not {value!r:.60}.', key)


def _written_key(location: Iterable[str | int], given: Any) -> str:
    """Return the dotted key of an error, without the positions and types that pydantic adds."""
    parts = []
    for part in location:
        if isinstance(given, list) and isinstance(part, int) and part < len(given):
            given = given[part]
        elif isinstance(given, Mapping) and part in given:
            given = given[part]
            parts.append(str(part))
    return ".".join(parts)


def without_defaults(declared: type[Declared], values: Mapping[str, Any]) -> dict[str, Any]:
    defaults = {key: field.default for key, field in declared.model_fields.items()}
    return {key: value for key, value in values.items() if value != defaults.get(key, ...)}


def json_schema(declared: type[Declared]) -> dict[str, Any]:
    """Return the JSON Schema of the settings. Null stands for a key's default."""
    properties = {}
    for key, inner in declared.model_json_schema()["properties"].items():
        notes = {word: inner.pop(word) for word in ("default", "description") if word in inner}
        properties[key] = {"anyOf": [inner, {"type": "null"}], **notes}
    return {"type": "object", "properties": properties, "additionalProperties": False}
