"""From a command with {placeholders} to a program's arguments. No shell is involved."""

import json
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from trainables.errors import InputError, suggest
from trainables.keys import Config, flatten, is_within

PLACEHOLDER = re.compile(r"\{\{([\w.-]+)\}\}|(?<!\$)\{([^\W\d][\w.-]*)\}")
SUPPLIED = ("seed", "out", "config")  # by the sweep
SHELL_WORD = re.compile(r"&&?|\|\|?|;|<|[12&]?>>?(&[12])?")
# What Hydra reads as a string without quotes.
HYDRA_WORD = re.compile(
    r"(?!(true|false|null|inf|nan)$)[a-z_/][\w/.:@+-]*", re.IGNORECASE | re.ASCII
)


def as_text(value: Any) -> str:
    return (
        value
        if isinstance(value, str)
        else json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    )


def _for_hydra(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_for_hydra, value))}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{key}:{_for_hydra(item)}' for key, item in value.items())}}}"
    if not isinstance(value, str) or HYDRA_WORD.fullmatch(value):
        return as_text(value)
    # In its grammar, backslashes are doubled only before a quote.
    escaped = re.sub(r"(\\*)('|\Z)", lambda m: m[1] * 2 + ("\\'" if m[2] else ""), value)
    return f"'{escaped}'"


# Each stands for every setting that the command does not name.
SPREADS: dict[str, Callable[[Config], list[str]]] = {
    "args": lambda rest: [f"--{k}={as_text(v)}" for k, v in rest.items() if v is not None],
    "flags": lambda rest: [f"--{key}" for key, value in rest.items() if value is True],
    "overrides": lambda rest: [f"{key}={_for_hydra(value)}" for key, value in rest.items()],
}


def split(command: str | Sequence[Any]) -> tuple[str, ...]:
    try:
        words = shlex.split(command) if isinstance(command, str) else [*map(as_text, command)]
    except ValueError as error:
        raise InputError(f"the command cannot be split into words: {error}.") from None
    if not words:
        raise InputError("the command is empty.")
    bare = command.split() if isinstance(command, str) else []
    for word in (word for word in words if word in bare and SHELL_WORD.fullmatch(word)):
        raise InputError(
            f'a command is not run by a shell, so "{word}" would reach the program as an '
            "argument. Put these steps into a script, and name that."
        )
    for name in (name for name in placeholders(words) if name in SPREADS):
        if any(f"{{{name}}}" in word and word != f"{{{name}}}" for word in words):
            raise InputError(f"{{{name}}} becomes several arguments, so it must stand alone.")
    return tuple(words)


def placeholders(words: Sequence[str]) -> list[str]:
    return [match[2] for word in words for match in PLACEHOLDER.finditer(word) if match[2]]


def fill(word: str, config: Config, supplied: Mapping[str, Any]) -> str:
    def value(match: re.Match[str]) -> str:
        if match[1]:
            return f"{{{match[1]}}}"
        found: Any = {**config, **supplied}
        for part in match[2].split("."):
            if not isinstance(found, dict) or part not in found:
                raise InputError(
                    f"the command has {match[0]}, but this arm has no such setting. "
                    f"{suggest(match[2], [*flatten(config), *SUPPLIED, *SPREADS])} "
                    f"For the braces themselves, write {{{match[0]}}}."
                )
            found = found[part]
        return as_text(found)

    return PLACEHOLDER.sub(value, word)


def unnamed(words: Sequence[str], config: Config) -> Config:
    named = [name for name in placeholders(words) if name not in SPREADS]
    return {key: value for key, value in flatten(config).items() if not is_within(key, named)}


def arguments(words: Sequence[str], config: Config, supplied: Mapping[str, Any]) -> list[str]:
    rest, filled = unnamed(words, config), []
    others = {k: v for k, v in rest.items() if not ("{flags}" in words and isinstance(v, bool))}
    for word in words:
        if word == f"{{{(name := word[1:-1])}}}" and name in SPREADS:
            filled += SPREADS[name](rest if name == "flags" else others)
        else:
            filled.append(fill(word, config, supplied))
    return filled
