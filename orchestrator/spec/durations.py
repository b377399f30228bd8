"""Lengths of time as people type and read them."""

import re

from trainables.errors import InputError

_SECONDS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}


def parse_duration(written: str | float) -> float:
    """Return the seconds in `90`, `90s`, `45m`, `1h30m` or `2d`."""
    text = str(written).replace(" ", "").lower()
    text += "s" if text.replace(".", "", 1).isdigit() else ""
    parts = re.findall(r"(\d+(?:\.\d+)?)([dhms])", text)
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if "".join(map("".join, parts)) != text or not seconds:
        raise InputError(f'"{written}" is not a length of time. Write it as 90s, 45m or 1h30m.')
    return seconds


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds >= 5_400:
        return f"{seconds / 3_600:.1f} h"
    return f"{seconds / 60:.2g} min"  # in whole minutes, 90 s and 149 s would look alike
