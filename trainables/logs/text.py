"""Numbers and JSON objects in text, as programs print them."""

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

DIGITS = r"(?:\d+\.\d+|\.\d+|\d+\.(?=e)|\d+)(?:e[-+]?\d+)?"
NUMBER = rf"[-+−]?(?:{DIGITS}|nan|inf(?:inity)?)"
# A number may be wrapped, as in tensor([0.9]), and punctuation may follow it. A unit, or a mark
# and then more digits (0,5 or 3/4), would change its meaning.
_PRINTED = re.compile(
    rf"""(?:[a-z_][\w.]*\(|[(\['"*])*({NUMBER})(?:%|\.?$|\.?[)\]}}'"*|;!±]|\.?[,:](?![\d.])|\.\.)""",
    re.IGNORECASE,
)
_OBJECT_START = re.compile(r'\{\s*"')
MAX_OBJECT_STARTS = 1_000  # that are tried in one line


def number(value: Any) -> float | None:
    """Return the number that a value stands for, or None. `83.25%` is 83.25."""
    if isinstance(value, str):
        found = _PRINTED.match(value.strip())
        return float(found[1].replace("−", "-")) if found else None
    return float(str(value)) if type(value) in (int, float) else None  # str: an int may be huge


def json_objects(line: str) -> Iterator[dict[str, Any]]:
    """Yield the JSON objects in a line, whatever stands before, between or after them."""
    decoder, end = json.JSONDecoder(), 0
    for start in itertools.islice(_OBJECT_START.finditer(line), MAX_OBJECT_STARTS):
        if start.start() >= end:
            try:
                found, end = decoder.raw_decode(line, start.start())
            except (ValueError, RecursionError):
                continue
            yield found
