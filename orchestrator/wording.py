"""Numbers, names and lists as a reader wants them."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

from orchestrator.spec.arms import value_name

MISSING = "n/a"
MINUS = r"(?<![\w.])-(?=\d)"  # a hyphen that is the sign of a number
# Line breaks, terminal escapes, lone surrogates, and the marks that reverse the text after them.
UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]+")


def one_line(text: str) -> str:
    return UNPRINTABLE.sub(" ", text)


def shortened(text: str, length: int) -> str:
    """Cut a long text in the middle, since names in a grid differ at both ends."""
    text, tail = one_line(text), length // 3
    return text if len(text) <= length else f"{text[: length - tail - 1]}…{text[-tail:]}"


def quoted(name: str) -> str:
    return f"“{name}”"


def listed(items: Iterable[str], most: int = 6) -> str:
    """Join words as in "a, b and c", or past `most` items "a, b and 7 more"."""
    words = list(items)
    if len(words) > most:
        words = [*words[: most - 1], f"{len(words) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def rounded_setting(value: Any) -> str:
    return f"{float(f'{value:.3g}'):g}" if isinstance(value, float) else value_name(value)


def number_format(scores: Sequence[float], margins: Sequence[float]) -> str:
    """Return a column's format: three significant digits, or up to six for narrow intervals."""
    sizes = sorted(abs(score) for score in scores if math.isfinite(score) and score)
    widths = sorted(margin for margin in margins if 0 < margin < math.inf)
    if not sizes:
        return ".3f"
    typical = sizes[len(sizes) // 2]
    if not 1e-4 <= typical < 1e7:
        return ".2e"
    decimals = 2 - math.floor(math.log10(typical * 0.999))
    needed = 1 - math.floor(math.log10(4 * widths[len(widths) // 2])) if widths else decimals
    if needed < decimals + 6:  # narrower than that is rounding, not spread
        decimals = min(max(decimals, needed), decimals + 3)
    return f".{max(decimals, 0)}f"


def number(value: float, form: str) -> str:
    if abs(value) >= 1e10:  # one arm's loss may explode in a column of small numbers
        form = re.sub(r"[^+]+", ".2e", form)
    return format(value, re.sub(r"^\+?", r"\g<0>z", form)) if math.isfinite(value) else MISSING


def with_span(value: float, low: float, high: float, form: str) -> str:
    span = f" [{number(low, form)}, {number(high, form)}]" if math.isfinite(low) else ""
    return number(value, form) + span


def p_text(p: float) -> str:
    return "<0.001" if p < 0.001 else number(p, ".3f")


def without_credentials(uri: str) -> str:
    """Return a URI without its login and query. A password may hold any character, so
    everything up to the last @ goes."""
    scheme, mark, rest = uri.partition("://")
    if not mark or rest.startswith("/"):
        return uri
    return scheme + mark + rest.rpartition("@")[2].partition("?")[0]
