"""`--json`: one object on stdout, and nothing else there."""

import contextlib
import json
import math
import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any


@contextlib.contextmanager
def stdout_reserved(as_json: bool) -> Iterator[None]:
    """With `as_json`, send to stderr whatever the user's code, a library or a child prints."""
    if not as_json:
        yield
        return
    sys.stdout.flush()
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(stdout, 1)
        os.close(stdout)


def print_json(found: Mapping[str, Any]) -> None:
    print(json.dumps(_strict(found), indent=2, default=str))


def _strict(value: Any) -> Any:
    """Replace NaN and infinity, which JSON lacks, by null."""
    if isinstance(value, Mapping):
        return {key: _strict(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
