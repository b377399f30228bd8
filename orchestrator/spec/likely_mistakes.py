"""Settings that are valid YAML, but would not reach the user's code as they were meant."""

import logging
from collections.abc import Iterator

from orchestrator.spec.document import Places
from orchestrator.spec.model import Spec
from orchestrator.spec.ranges import KINDS
from trainables.keys import Config, flatten, lineage

logger = logging.getLogger(__name__)


def check_settings(spec: Spec, places: Places, *, is_function: bool) -> None:
    """Warn of likely mistakes, and refuse keys that are numbers.

    Most checks are only for a function, which gets Python values. A command gets the text as it
    was written.
    """
    messages = list(_unsearched_ranges(spec))
    if is_function:
        _refuse_number_keys(places)
        messages += [*_true_words(spec, places), *_split_keys(places), *_absent_lists(spec)]
    for message, key in messages:
        logger.warning("%s", places.error(message, key))


def _is_setting(key: str) -> bool:
    """Tell whether a key from the spec's root is a setting, and not, say, the name of an arm."""
    section, *below = key.split(".")
    if section == "arms":
        return len(below) > 1
    return bool(below) and section in ("base", "ablate", "search", "across")


def _fixed_sections(spec: Spec) -> dict[str, Config]:
    arms = {f"arms.{name}": entry for name, entry in spec.arms.items()}
    return {
        section: flatten({k: v for k, v in settings.items() if section == "base" or k != "search"})
        for section, settings in ({"base": spec.base} | arms).items()
    }


def _unsearched_ranges(spec: Spec) -> Iterator[tuple[str, str]]:
    for section, settings in _fixed_sections(spec).items():
        for key, value in settings.items():
            setting, _, last = key.rpartition(".")
            if setting and last in KINDS and isinstance(value, list):
                message = f'"{setting}" looks like a range, but here it is one fixed value.'
                yield f"{message} To tune it, move it under search.", f"{section}.{setting}"


def _refuse_number_keys(places: Places) -> None:
    for parent, key in places.number_keys:
        if _is_setting(f"{parent}.x"):
            advice = (
                "A dot in a key nests it, so write a list of [key, value] pairs."
                if "." in key
                else f'Write "{key}" in quotes and look it up as text, or write a list.'
            )
            message = f"the key {key} would not reach your code as it is written: keys are text."
            raise places.error(f"{message} {advice}", f"{parent}.{key}")


def _true_words(spec: Spec, places: Places) -> Iterator[tuple[str, str]]:
    for key, word in places.bare_words.items():
        if _is_setting(key):
            meant = "null" if word == "None" else "true or false"
            message = f'{word} is read as the text "{word}", which is true in Python.'
            yield f"{message} Write {meant}, or put it in quotes if text is meant.", key


def _split_keys(places: Places) -> Iterator[tuple[str, str]]:
    for parent, key in places.quoted_dotted_keys:
        if _is_setting(parent):
            message = f'"{key}" reaches your code as nested keys, even in quotes.'
            yield (
                f"{message} To keep the dot, write a list of [key, value] pairs.",
                f"{parent}.{key}",
            )


def _absent_lists(spec: Spec) -> Iterator[tuple[str, str]]:
    fixed = _fixed_sections(spec).values()
    given = {parent for settings in fixed for key in settings for parent in lineage(key)}
    for section, keys in (
        ("search", spec.search),
        ("ablate", spec.ablate),
        ("across", spec.across),
    ):
        for key in keys:
            parent, _, last = key.rpartition(".")
            if parent and last.isdecimal() and given.isdisjoint(lineage(parent)):
                message = f'"{parent}" is no list under base, so it will be a mapping'
                yield f'{message} with the key "{last}".', f"{section}.{key}"
