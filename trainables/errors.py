"""Mistakes that a user can mend. The command line shows them without a traceback."""

import difflib
import signal
from collections.abc import Iterable


class InputError(ValueError):
    """A bad setting, file or argument. With a dotted `key`, the spec's line is shown too."""

    def __init__(self, message: str, key: str | None = None) -> None:
        super().__init__(message)
        self.key = key


class DataUnavailableError(InputError):
    """A built-in task's files are not in the cache and could not be downloaded."""


class ProgramError(RuntimeError):
    """A command failed, or gave no scores. The message says it all, without a traceback."""


class TrialLostError(RuntimeError):
    """A command was killed from outside, so its trial is tried again."""


def describe_exit(status: int) -> str:
    """Say how a process ended. `status` is its exit status, or minus a signal's number."""
    if status >= 0:
        return f"exited with status {status}"
    text = f"was ended by signal {-status} ({signal.strsignal(-status)})"
    if -status == signal.SIGKILL:
        return f"{text}. If memory ran out, lower the batch size or max_concurrent"
    return text


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest of the `known` words, or else lists them."""
    by_lower_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    if nearest:
        return f'Did you mean "{by_lower_case[nearest[0]]}"?'
    return f"Choose from: {', '.join(by_lower_case.values())}."
