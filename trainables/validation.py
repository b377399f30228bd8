"""Checking a mapping of settings with pydantic, with errors in plain words."""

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
    "model_type": "a mapping of settings ({{}} for the defaults, null for none)",
    "too_short": "a list with at least one entry",
    "value_error": "{error}",
}


class Declared(BaseModel):
    """The base of every table of settings."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


def one_of(names: Iterable[str]) -> GetPydanticSchema:
    """Like `Literal`, for names that come from a table."""
    return GetPydanticSchema(lambda _, schemas: schemas.generate_schema(Literal[tuple(names)]))


def must_be(expected: str, holds: Callable[[Any], object] = lambda value: True) -> WrapValidator:
    """Gives these words for a value that has the wrong type, or fails `holds`."""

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
DeclaredT = TypeVar("DeclaredT", bound=Declared)


def validated(
    declared: type[DeclaredT],
    given: Mapping[str, Any],
    noun: str,
    advise: Callable[[str], str] | None = None,
) -> DeclaredT:
    """Raises InputError for the first mistake. `advise` says what an unknown key may mean."""
    try:
        return declared.model_validate(given)
    except ValidationError as failure:
        unknown = ("extra_forbidden", "invalid_key")
        error = min(failure.errors(), key=lambda error: error["type"] not in unknown)
    key = ".".join(part for part in error["loc"] if isinstance(part, str))
    value, context = error["input"], error.get("ctx", {})
    if error["type"] in unknown:
        key = ".".join(map(str, error["loc"]))
        advice = advise(key) if advise else suggest(key, declared.model_fields)
        raise InputError(f'unknown {noun} "{key}". {advice}', key)
    if error["type"] == "literal_error":
        names = re.findall(r"'(.*?)'", context["expected"])
        raise InputError(f'"{key}" cannot be {value!r}. {suggest(str(value), names)}', key)
    expected = EXPECTED.get(error["type"], "of another type").format(**context)
    raise InputError(f'"{key}" must be {expected}, not {value!r}.', key)


def without_defaults(declared: type[Declared], values: Mapping[str, Any]) -> dict[str, Any]:
    defaults = {key: field.default for key, field in declared.model_fields.items()}
    return {key: value for key, value in values.items() if value != defaults.get(key, ...)}


def json_schema(declared: type[Declared]) -> dict[str, Any]:
    """Null is allowed for every key, and stands for its default."""
    properties = {}
    for key, inner in declared.model_json_schema()["properties"].items():
        notes = {word: inner.pop(word) for word in ("default", "description") if word in inner}
        properties[key] = {"anyOf": [inner, {"type": "null"}], **notes}
    return {"type": "object", "properties": properties, "additionalProperties": False}
