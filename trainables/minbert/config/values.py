"""The kinds of value that a setting can take. Each checks a value and describes itself."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Protocol

from trainables.errors import InputError, suggest


class Values(Protocol):
    def check(self, value: Any, key: str) -> Any: ...

    def schema(self) -> dict[str, Any]: ...


def refuse(key: str, expected: str, value: object) -> InputError:
    return InputError(f'"{key}" must be {expected}, not {value!r}.', key)


@dataclass(frozen=True)
class Number:
    low: float
    high: float = math.inf
    whole: bool = False
    above: bool = False  # the lower bound itself is excluded
    below: bool = False  # the upper bound itself is excluded

    def check(self, value: Any, key: str) -> float:
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        if not (is_number and self._holds(value)):
            raise refuse(key, self._describe(), value)
        return int(value) if self.whole else float(value)

    def _holds(self, value: float) -> bool:
        over = value > self.low if self.above else value >= self.low
        under = value < self.high if self.below or self.high == math.inf else value <= self.high
        return over and under and (not self.whole or value == int(value))

    def _describe(self) -> str:
        text = f"a {'whole ' if self.whole else ''}number "
        text += f"above {self.low}" if self.above else f"of at least {self.low}"
        if self.high < math.inf:
            text += f" and {'below' if self.below else 'at most'} {self.high}"
        return text

    def schema(self) -> dict[str, Any]:
        schema = {
            "type": "integer" if self.whole else "number",
            "exclusiveMinimum" if self.above else "minimum": self.low,
        }
        if self.high < math.inf:
            schema["exclusiveMaximum" if self.below else "maximum"] = self.high
        return schema


@dataclass(frozen=True)
class Choice:
    names: Collection[str]

    def check(self, value: Any, key: str) -> str:
        if not isinstance(value, str) or value not in self.names:
            raise InputError(f'"{key}" cannot be {value!r}. {suggest(str(value), self.names)}', key)
        return value

    def schema(self) -> dict[str, Any]:
        return {"enum": list(self.names)}


@dataclass(frozen=True)
class Text:
    def check(self, value: Any, key: str) -> str:
        if not isinstance(value, str) or not value.strip():
            raise refuse(key, "a name or a path", value)
        return value

    def schema(self) -> dict[str, Any]:
        return {"type": "string"}


@dataclass(frozen=True)
class Flag:
    def check(self, value: Any, key: str) -> bool:
        if not isinstance(value, bool):
            raise refuse(key, "true or false", value)
        return value

    def schema(self) -> dict[str, Any]:
        return {"type": "boolean"}


@dataclass(frozen=True)
class NameOrMapping:
    """A task, whose contents are checked by the data package."""

    def check(self, value: Any, key: str) -> Any:
        if not isinstance(value, str | dict):
            raise refuse(key, "a list of task names or mappings", value)
        return value

    def schema(self) -> dict[str, Any]:
        return {"type": ["string", "object"]}


@dataclass(frozen=True)
class ListOf:
    item: Values

    def check(self, value: Any, key: str) -> list[Any]:
        if not isinstance(value, list | tuple) or not value:
            raise refuse(key, "a list with at least one entry, in [brackets]", value)
        items = [self.item.check(item, key) for item in value]
        for index, item in enumerate(items):
            if item in items[:index]:
                raise InputError(f'"{key}" lists {item!r} twice.', key)
        return items

    def schema(self) -> dict[str, Any]:
        return {"type": "array", "items": self.item.schema(), "minItems": 1, "uniqueItems": True}


@dataclass(frozen=True)
class ByTask:
    item: Values

    def check(self, value: Any, key: str) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise refuse(key, "a mapping from task names to numbers", value)
        return {str(name): self.item.check(item, f"{key}.{name}") for name, item in value.items()}

    def schema(self) -> dict[str, Any]:
        return {"type": "object", "additionalProperties": self.item.schema()}
