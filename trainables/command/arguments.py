"""From a command with {placeholders} to a program's arguments. No shell is involved."""

import json
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from trainables.errors import InputError, suggest
from trainables.keys import Config, flatten, is_within

SUPPLIED = ("seed", "out", "config")  # by the sweep
GROUP = "_group_"  # `optimizer._group_` is passed as `optimizer`, beside `optimizer.lr`
# The forms that each placeholder can take after a colon. "" stands for a setting's name.
FORMS = {
    "": ("python", "spaced"),
    "args": ("python", "spaced", "nested"),
    "flags": ("no",),
    "overrides": ("python", "nested", "add", "force"),
    "config": ("text", "flat", "wandb"),
}
_FORM = "|".join(sorted({form for forms in FORMS.values() for form in forms}))
PLACEHOLDER = re.compile(
    rf"\{{\{{([\w.-]+(?::[\w,]+)?)\}}\}}|(?<!\$)\{{([^\W\d][\w.-]*)(?::((?:{_FORM})(?:,\w+)*))?\}}"
)
SHELL_WORD = re.compile(r"&&?|\|\|?|;|<|[12&]?>>?(&[12])?")
# What Hydra reads as a string without quotes.
HYDRA_WORD = re.compile(
    r"(?!(true|false|null|inf|nan)$)[a-z_/][\w/.:@+-]*", re.IGNORECASE | re.ASCII
)
Forms = Collection[str]


def as_text(value: Any, forms: Forms = ()) -> str:
    if isinstance(value, str) or "python" in forms:
        return str(value)
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def _as_words(value: Any, forms: Forms) -> list[str]:
    is_spread = isinstance(value, list) and "spaced" in forms and "python" not in forms
    return [as_text(each, forms) for each in (value if is_spread else [value])]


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


def _args(key: str, value: Any, forms: Forms) -> list[str]:
    if value is None and "python" not in forms:
        return []
    words = _as_words(value, forms)
    # argparse takes `-1e-05` or `-x` for an option, unless it follows an equals sign.
    is_dashed = len(words) == 1 and words[0].startswith("-") and "python" not in forms
    return [f"--{key}", *words] if "spaced" in forms and not is_dashed else [f"--{key}={words[0]}"]


def _flags(key: str, value: Any, forms: Forms) -> list[str]:
    if value is False and "no" in forms:
        return [f"--no-{key}"]
    return [f"--{key}"] if value is True else []


def _overrides(key: str, value: Any, forms: Forms) -> list[str]:
    prefix = "++" if "force" in forms else "+" if "add" in forms else ""
    return [f"{prefix}{key}={value if 'python' in forms else _for_hydra(value)}"]


# Each stands for every setting that the command does not name, and gives the words for one.
SPREADS: dict[str, Callable[[str, Any, Forms], list[str]]] = {
    "args": _args,
    "flags": _flags,
    "overrides": _overrides,
}


def split(command: str | Sequence[Any]) -> tuple[str, ...]:
    """Return the words of a command, once they are known to make sense."""
    try:
        words = shlex.split(command) if isinstance(command, str) else [*map(as_text, command)]
    except ValueError as error:
        raise InputError(f"the command cannot be split into words: {error}.") from None
    if not words:
        raise InputError("the command is empty.")
    if words[0].startswith("-") or not SPREADS.keys().isdisjoint(placeholders(words[:1])):
        raise InputError(
            f'the command names no program: it starts with "{words[0]}". Put the program first, '
            'as in "python train.py".'
        )
    bare = command.split() if isinstance(command, str) else []
    for word in (word for word in words if word in bare and SHELL_WORD.fullmatch(word)):
        raise InputError(
            f'a command is not run by a shell, so "{word}" would reach the program as an '
            "argument. Put these steps into a script, and name that."
        )
    for match in _matches(words):
        known = () if match[2] in ("seed", "out") else FORMS.get(match[2], FORMS[""])
        for form in (form for form in _forms(match) if form not in known):
            hint = suggest(form, known) if known else "It takes none."
            raise InputError(f'{{{match[2]}}} has no form "{form}". {hint}')
        if match[0] != match.string and (match[2] in SPREADS or "spaced" in _forms(match)):
            raise InputError(f"{match[0]} becomes several arguments, so it must stand alone.")
    return tuple(words)


def _matches(words: Sequence[str]) -> Iterator[re.Match[str]]:
    return (match for word in words for match in PLACEHOLDER.finditer(word) if match[2])


def _forms(match: re.Match[str]) -> list[str]:
    return match[3].split(",") if match[3] else []


def placeholders(words: Sequence[str]) -> list[str]:
    return [match[2] for match in _matches(words)]


def escaped(word: str) -> str:
    """Return a word for a command in which nothing is taken for a placeholder."""
    return PLACEHOLDER.sub(r"{\g<0>}", word)


def with_supplied(value: Any, supplied: Mapping[str, Any]) -> Any:
    """Return settings in which a value that is just "{seed}" or "{out}" has been filled in."""
    if isinstance(value, dict):
        return {key: with_supplied(each, supplied) for key, each in value.items()}
    return supplied[value[1:-1]] if value in ("{seed}", "{out}") else value


def _value(match: re.Match[str], config: Config, supplied: Mapping[str, Any]) -> Any:
    if match[2] == "config":
        return _config(config, _forms(match), supplied["config"])
    found: Any = {**config, **supplied}
    for part in match[2].split("."):
        if isinstance(found, list):
            found = {str(at): element for at, element in enumerate(found)}
        if not isinstance(found, dict) or part not in found:
            raise InputError(
                f"the command has {match[0]}, but this arm has no such setting. "
                f"{suggest(match[2], [*flatten(config), *SUPPLIED, *SPREADS])} "
                f"For the braces themselves, write {{{match[0]}}}."
            )
        found = found[part]
    return found.get(GROUP, found) if isinstance(found, dict) else found


def _config(config: Config, forms: Forms, file: str) -> str:
    """Return the settings as JSON, or else the path of a file with them, which this writes."""
    settings = _flat(config) if "flat" in forms else config
    if "wandb" in forms:
        settings = {key: {"value": value} for key, value in settings.items()}
    if "text" in forms:
        return json.dumps(settings)
    if file:
        file = str(Path(file).with_stem("-".join([Path(file).stem, *forms])))
        text = json.dumps(settings, indent=2, ensure_ascii="wandb" not in forms)
        if "wandb" in forms:  # it is read as YAML 1.1, in which 1e-05 is text and 1.0e-05 a number
            text = re.sub(r"(?m)(?<= )(-?\d+)(e[-+]\d+,?)$", r"\1.0\2", text)
        Path(file).write_text(text, encoding="utf-8")
    return file


def fill(word: str, config: Config, supplied: Mapping[str, Any]) -> str:
    def text(match: re.Match[str]) -> str:
        if match[1]:
            return f"{{{match[1]}}}"
        return as_text(_value(match, config, supplied), _forms(match))

    config = with_supplied(config, supplied)
    return PLACEHOLDER.sub(text, word)


def _flat(config: Config) -> Config:
    """Return the settings by dotted key, with each group before the keys in it."""
    flat = flatten(config)
    groups = {key.removesuffix(f".{GROUP}"): flat.pop(key) for key in [*flat] if GROUP in key}
    return groups | flat


def unnamed(words: Sequence[str], config: Config, forms: Forms = ()) -> Config:
    """Return the settings that no placeholder of the command names."""
    named = [name for name in placeholders(words) if name not in SPREADS]
    groups = {key.removesuffix(f".{GROUP}") for key in flatten(config) if GROUP in key}
    settings = config if "nested" in forms else _flat(config)

    def is_named(key: str, value: Any) -> bool:
        elements = [f"{key}.{at}" for at in range(len(value))] if isinstance(value, list) else []
        is_whole = key in named or is_within(key, set(named) - groups)
        return is_whole or bool(elements and set(elements) <= set(named))

    return {key: value for key, value in settings.items() if not is_named(key, value)}


def arguments(words: Sequence[str], config: Config, supplied: Mapping[str, Any]) -> list[str]:
    config, filled = with_supplied(config, supplied), []
    has_flags = "flags" in placeholders(words)
    for word in words:
        match = PLACEHOLDER.fullmatch(word)
        if match and match[2] in SPREADS:
            for key, value in unnamed(words, config, _forms(match)).items():
                if match[2] == "flags" or not (has_flags and isinstance(value, bool)):
                    filled += SPREADS[match[2]](key, value, _forms(match))
        elif match and match[2]:
            filled += _as_words(_value(match, config, supplied), _forms(match))
        else:
            filled.append(fill(word, config, supplied))
    return filled


# A value's pattern, what in its option's declaration misreads it, and what to say of that.
MISREADINGS = [
    (
        r"(?i)false",
        r"type\s*=\s*bool\b",
        'type=bool, for which argparse reads "false" as true. Use action="store_true" there, and '
        "{flags} in the command.",
    ),
    (
        r"\[.*\]",
        r"""nargs\s*=\s*(['"][+*]|\d)""",
        "nargs, which takes a word for each element. Write {args:spaced} in the command.",
    ),
]


def doubts(commands: Collection[Sequence[str]], sources: Mapping[str, str]) -> Iterator[str]:
    """Yield the likely reasons why an argument will not act as it is meant to. `sources` holds the
    text of the project's Python files, by name."""
    options: dict[str, set[str]] = defaultdict(set)  # the values that each is given
    for words in sorted(map(list, commands)):
        script = next((at for at, word in enumerate(words) if word.endswith(".py")), 0)
        for word, following in zip(words[script:], [*words[script + 1 :], ""], strict=True):
            name, _, value = word.partition("=")
            if name.startswith("--"):
                options[name].add(value or following)
    lenient = [file for file, text in sources.items() if "parse_known_args" in text]
    for name, values in options.items():
        spelt = re.sub(r"\\?[-_]", "[-_]", re.escape(name[2:]))
        declared = rf"""['"]--{spelt}['"](?:[^()]|\([^()]*\))*?\b"""
        for pattern, cause, advice in MISREADINGS:
            if any(re.fullmatch(pattern, value) for value in values):
                files = (f for f, text in sources.items() if re.search(declared + cause, text))
                yield from (f"{file} gives {name} {advice}" for file in files)
        last = spelt.rpartition(".")[2]  # as a field of a class, or a parameter
        mention = re.compile(rf"""['"](--)?{spelt}['"]|\b{last}\s*[:=]""")
        if lenient and not any(map(mention.search, sources.values())):
            known = re.findall(r"""['"](--[\w.-]+)['"]""", sources[lenient[0]])
            yield (
                f"The code never declares {name}, and {lenient[0]} ignores options that it does "
                f"not know, so this setting may have no effect. {suggest(name, known[:40])}"
            )
