"""Read YAML into plain data, and note the place at which each key was written."""

import re
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError, events, nodes
from ruamel.yaml.constructor import DuplicateKeyError, SafeConstructor
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from orchestrator.spec import limits
from trainables.errors import InputError
from trainables.keys import lineage

_BARE_WORDS = re.compile("(?i:yes|no|on|off)|None")


@dataclass
class Places:
    """Where each dotted key was written, as `pooling.yaml:9`."""

    source: str
    by_key: dict[str, str] = field(default_factory=dict)
    # How things were spelt, for likely_mistakes.py. Each pair is a mapping's key and a key in it.
    number_keys: list[tuple[str, str]] = field(default_factory=list)
    quoted_dotted_keys: list[tuple[str, str]] = field(default_factory=list)
    bare_words: dict[str, str] = field(default_factory=dict)  # such as `no`, by dotted key

    def take_spellings(self, other: "Places", prefix: str = "") -> None:
        """Add the spellings that another document noted, with its keys below `prefix`."""

        def moved(key: str) -> str:
            return f"{prefix}.{key}".strip(".")

        self.number_keys += [(moved(parent), key) for parent, key in other.number_keys]
        self.quoted_dotted_keys += [(moved(at), key) for at, key in other.quoted_dotted_keys]
        self.bare_words |= {moved(key): word for key, word in other.bare_words.items()}

    def error(self, message: str, *keys: str) -> InputError:
        """Return an error at the line of the first of these keys that was written, or a parent."""
        candidates = [*keys, *(parent for key in keys for parent in lineage(key)[1:-1])]
        candidates += [key.split(".")[0] for key in reversed(keys)]
        place = next((self.by_key[key] for key in candidates if key in self.by_key), self.source)
        return InputError(f"{place}: {message}")


class _Constructor(SafeConstructor):
    """Reads `2026-01-31` as text: settings have no dates."""


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


def _yaml() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    return yaml


def read_file(file: Path) -> tuple[Any, Places]:
    try:
        with file.open("rb") as stream:
            text = stream.read(limits.MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from error
    return read_text(text, str(file))


def read_text(text: str | bytes, source: str) -> tuple[Any, Places]:
    places = Places(source)
    if len(text) > limits.MAX_BYTES:
        raise places.error(f"a spec may hold at most {limits.MAX_BYTES:,} bytes")
    try:
        with warnings.catch_warnings(action="ignore"):
            _check_nesting(text, places)
            _note_places(_yaml().compose(text), places)
            return plain(_yaml().load(text), places), places
    except ReaderError as error:
        reason = f"{error.reason} at position {error.position}"
        raise places.error(f"{reason}. Save the file as UTF-8 text.") from error
    except MarkedYAMLError as error:
        raise InputError(_describe(error, text, source)) from error
    except InputError:
        raise
    except (YAMLError, ValueError, TypeError, KeyError, AssertionError) as error:
        raise places.error(f"not valid YAML: {error}") from error


def _describe(error: MarkedYAMLError, text: str | bytes, source: str) -> str:
    problem = " ".join(filter(None, [error.context, error.problem]))
    if isinstance(error, DuplicateKeyError):
        problem = f"{error.problem.split(' with value')[0].removeprefix('found ')}. Set it once."
    elif "'\\t'" in problem:
        problem = "YAML does not allow a tab here. Indent with spaces."
    elif "\N{NO-BREAK SPACE}".encode() in (text.encode() if isinstance(text, str) else text):
        problem += ". The file holds no-break spaces, which YAML does not count as spaces."
    mark = error.problem_mark or error.context_mark
    return f"{source}:{mark.line + 1}: {problem}"


def _check_nesting(text: str | bytes, places: Places) -> None:
    """Refuse too deep a document from the parser's events, before anything recurses into it."""
    depth = aliases = 0
    for event in _yaml().parse(text):
        depth += isinstance(event, events.CollectionStartEvent)
        depth -= isinstance(event, events.CollectionEndEvent)
        aliases += isinstance(event, events.AliasEvent)
        if depth > limits.MAX_DEPTH:
            raise places.error(f"a spec may nest at most {limits.MAX_DEPTH} levels deep")
        if aliases > limits.MAX_ALIASES:
            raise places.error(f"a spec may use at most {limits.MAX_ALIASES:,} aliases")


def _note_places(root: nodes.Node | None, places: Places) -> None:
    pending = [(root, "", 0)]
    is_json = isinstance(root, nodes.MappingNode) and all(
        getattr(key, "style", None) for key, _ in root.value
    )
    for node, prefix, depth in pending:
        if len(pending) > limits.MAX_VALUES or depth > limits.MAX_DEPTH:
            raise places.error(
                f"with aliases and dotted keys written out, a spec may hold at most "
                f"{limits.MAX_VALUES:,} values, {limits.MAX_DEPTH} levels deep"
            )
        if isinstance(node, nodes.ScalarNode):
            if not node.style and _BARE_WORDS.fullmatch(node.value):
                places.bare_words.setdefault(prefix[:-1], node.value)
        elif isinstance(node, nodes.SequenceNode):
            pending += [(item, prefix, depth + 1) for item in node.value]
        elif isinstance(node, nodes.MappingNode):
            for key, value in node.value:
                if not isinstance(key, nodes.ScalarNode):
                    raise InputError(
                        f"{places.source}:{key.start_mark.line + 1}: a key must be a word, "
                        "and not a list or a mapping"
                    )
                if key.style and "." in key.value and not is_json:
                    places.quoted_dotted_keys.append((prefix[:-1], key.value))
                for dotted in lineage(prefix + key.value[:1000]):
                    places.by_key.setdefault(dotted, f"{places.source}:{key.start_mark.line + 1}")
                pending.append((value, f"{prefix}{key.value}.", depth + 1 + key.value.count(".")))


def plain(value: Any, places: Places, prefix: str = "") -> Any:
    """Return the value in JSON's types only, so that the ledger stores it unchanged."""
    if isinstance(value, dict):
        named = {str(key).lower() if isinstance(key, bool) else str(key): key for key in value}
        if len(named) < len(value):
            raise places.error(f"two of the keys {list(value)} read the same")
        numbers = [name for name, key in named.items() if not isinstance(key, str)]
        places.number_keys += [(prefix[:-1], name) for name in numbers]
        return {name: plain(value[key], places, f"{prefix}{name}.") for name, key in named.items()}
    if isinstance(value, list | tuple):
        return [plain(item, places, prefix) for item in value]
    if isinstance(value, Path):
        return str(value)
    if value is None or isinstance(value, str | int | float):
        return value
    raise places.error(f"a spec holds text, numbers, lists and mappings, not {value!r:.60}")
