"""The scores that a program prints: as JSON objects, or in lines that a pattern matches."""

import io
import math
import re
from collections import deque
from collections.abc import Mapping
from decimal import Decimal
from typing import NamedTuple

from trainables.errors import ProgramError
from trainables.logs.run import is_same_number
from trainables.logs.text import DIGITS, json_objects, number
from trainables.updates import Update

TEXTS = ("stage", "invalid")  # what is read as text, and need never appear
SCORES = ("val/", "heldout/")
LAST_LINES = 5
SHOWN_WIDTH = 160

_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")  # colours, and moves of the cursor
_BAR = re.compile(r"(?<!\d)\d+(?:/\d+|it) \[[^\]]*\]")  # as tqdm draws it
_COUNTER = re.compile(r"(?<![\d.])(\d+)/\d+")
_WHOLE_NUMBER = re.compile(rf"(?:(?<![\w-])-)?{DIGITS}", re.IGNORECASE)
_POSITION = re.compile(
    r"""(?<![\w/])(?<!best )(?<!per )(epoch|(?:global_)?step|iter(?:ation)?)['"]?[ :=#\[]*"""
    r"(\d+(?:\.\d+)?)(?![\w%]|\.\d)",
    re.IGNORECASE,
)


class Given(NamedTuple):
    update: Update
    line: str  # where it came from, for messages


def plain(line: str) -> str:
    """Return a text without colours and other control codes."""
    return _ESCAPES.sub("", line).replace("\b", "").strip()


def lines_of(output: str) -> list[str]:
    """Split a program's output into lines, each with its newline or carriage return."""
    return list(io.StringIO(output if output.endswith("\n") else f"{output}\n", newline=""))


def without_bars(output: str) -> str:
    lines = (line.rstrip() for line in lines_of(output) if not line.endswith("\r"))
    return "\n".join(_BAR.split(line)[-1] for line in lines)


def position_in(line: str) -> dict[str, float]:
    """Return the epoch and the step that a line names."""
    found = reversed(_POSITION.findall(line))
    return {"epoch" if word.lower() == "epoch" else "step": float(at) for word, at in found}


class PrintedScores:
    """Turns a program's output into updates, line by line. A progress bar shows a score again
    each time that it is drawn, and that score counts once."""

    def __init__(self, patterns: Mapping[str, str], objective: str, others: set[str]) -> None:
        """`others` are the names that are read from elsewhere, so not from JSON objects."""
        self.patterns = {name: re.compile(pattern) for name, pattern in patterns.items()}
        self.objective = objective
        self.named = {key for name in (*others, *patterns) for key in (name, f"val/{name}")}
        self.last_lines: deque[str] = deque(maxlen=LAST_LINES)
        self._previous: Update = {}
        self._was_redrawn = False  # whether the line before ended in a carriage return
        self._drawn: set[str] = set()  # the names that it showed
        self._in_bar: Update = {}  # the latest value of each name in a bar
        self._in_line: Update = {}  # and outside of one
        self._held: list[Given] = []  # a bar's score, which a line may yet give with more digits
        self._count = self._changes = (
            0  # the bar's counter, and the objective's changes in this pass
        )
        self._epoch: float | None = None  # in the bar's title

    def read(self, raw: str) -> list[Given]:
        """`raw` is one line, with the newline or carriage return that ended it."""
        line, is_redrawn = plain(raw), raw.endswith("\r")
        drawn, self._drawn = self._drawn if self._was_redrawn else set(), set()
        self._was_redrawn = is_redrawn
        if not line:
            return []
        shown = line if len(line) <= SHOWN_WIDTH else f"{line[:60]} ... {line[-95:]}"
        self.last_lines.append(shown)
        if bar := _BAR.search(line) if self.patterns else None:
            line = f"{line[: bar.end()]} {line[bar.end() :].lstrip()}".rstrip()  # for (\S+) to end
        in_bar: list[Update] = []
        in_line: list[Update] = []
        for name, pattern in self.patterns.items():
            turns = [0, 0]
            for match in (match for match in pattern.finditer(line) if match[1] is not None):
                # Text that is printed while a bar stands in the line comes after that bar.
                is_bar = is_redrawn or (match.start(1) < bar.end() if bar else name in drawn)
                updates, turn = in_bar if is_bar else in_line, turns[is_bar]
                if turn == len(updates):
                    updates.append({})
                updates[turn][name] = match[1] if name in TEXTS else _number(name, match)
                turns[is_bar] += 1
        place = position_in(line[bar.end() if bar else 0 :]) if len(in_line) == 1 else {}
        in_line = [place | update for update in in_line]
        for update in self._objects(line):
            updates = in_bar if is_redrawn else in_line
            if len(updates) == 1 and updates[0].keys() & self.patterns:  # of the same line
                updates[0] |= update
            else:
                updates.append(update)
        self._drawn = {name for update in in_bar for name in update}
        given = [each for update in in_bar for each in self._from_bar(Given(update, shown), line)]
        return given + [each for u in in_line for each in self._from_line(Given(u, shown))]

    def finish(self) -> list[Given]:
        held, self._held = self._held, []
        return held

    def ending(self) -> str:
        lines = "".join(f"\n    {line}" for line in self.last_lines)
        return f"Its output ended with:{lines}" if lines else "It printed nothing."

    def _objects(self, line: str) -> list[Update]:
        objects = (
            {key: value for key, value in found.items() if key not in self.named}
            for found in json_objects(line)
        )
        return [o for o in objects if any(k.startswith(SCORES) or k == "invalid" for k in o)]

    def _is_score(self, name: str) -> bool:
        return name.startswith(SCORES) or name == self.objective

    def _from_bar(self, given: Given, line: str) -> list[Given]:
        update = given.update
        changed = {
            name
            for name, value in update.items()
            if not (agree(value, self._in_bar.get(name), exactly=True))
            and not agree(value, self._in_line.get(name))
        }
        if self.objective in update:
            self._refuse_running_mean(line, self.objective in changed)
        self._in_bar |= update
        if not any(map(self._is_score, changed)):
            rest = {name: value for name, value in update.items() if not self._is_score(name)}
            return [Given(rest, given.line)] if changed else []
        self._in_line = {}
        earlier, self._held = self._held, [given]
        return earlier

    def _refuse_running_mean(self, line: str, has_changed: bool) -> None:
        """Fail if a bar over batches shows the mean so far, since the best of those means is no
        score. In such a bar, a true val score changes only once, at the end of the epoch."""
        counter = _COUNTER.search(line, bar.start() if (bar := _BAR.search(line)) else 0)
        if not counter:
            return
        title = line[: counter.start()]
        count, epoch = int(counter[1]), position_in(title).get("epoch")
        has_restarted, is_same_epoch = count < self._count, epoch == self._epoch
        self._count, self._epoch = count, epoch
        is_new = has_restarted or not is_same_epoch or self.objective not in self._in_bar
        self._changes += has_changed and not is_new
        is_over_batches = has_restarted or (is_same_epoch and epoch is not None)
        is_over_val = re.search(r"(?i)\b(val|valid\w*|eval\w*)[\W\d]*$", title) and "." not in title
        if (is_over_batches and self._changes > 1) or (is_over_val and self._changes):
            raise ProgramError(
                f'"{self.objective}" changes within one pass of a progress bar, so it may be the '
                "mean of only some batches. Read it from a line that is printed once for each "
                f"evaluation, or from a log. The bar was:\n    {line[:SHOWN_WIDTH]}"
            )
        self._changes = 0 if is_new else self._changes

    def _from_line(self, given: Given) -> list[Given]:
        update = given.update
        scores = {name: value for name, value in update.items() if self._is_score(name)}
        is_placed = "epoch" in update or "step" in update
        is_repeat, self._previous = is_placed and update == self._previous, update
        if is_repeat or not scores:
            return [] if is_repeat else [given]
        self._in_line |= scores
        held = self.finish()
        both = held[0].update.keys() & scores.keys() if held else ()
        if both and all(agree(held[0].update[name], scores[name]) for name in both):
            return [Given(held[0].update | update, given.line)]
        return [*held, given]


def _number(name: str, match: re.Match[str]) -> float:
    """Return the number that a pattern's group stands on, also if the group has only part of it."""
    line, (start, end) = match.string, match.span(1)
    for whole in _WHOLE_NUMBER.finditer(line, max(start - 40, 0), end + 40):
        if whole.start() < start < whole.end():
            start = whole.start()
        if whole.start() < end < whole.end():
            end = whole.end()
    if (found := number(line[start:end])) is None:
        raise ProgramError(
            f'"{name}" was read as {line[start:end]!r:.60}, which is no plain number. Change its '
            "pattern, so that the (brackets) hold only the number."
        )
    return found


def agree(rounded: object, value: object, *, exactly: bool = False) -> bool:
    """Whether the first is the second, or else that number with fewer digits."""
    if not (isinstance(rounded, float) and isinstance(value, float)):
        return rounded == value
    if exactly or not math.isfinite(rounded + value):
        return repr(rounded) == repr(value)
    digits = max(3, len(Decimal(repr(rounded)).as_tuple().digits))  # tqdm drops trailing zeros
    return rounded == float(f"{value:.{digits}g}") or is_same_number(rounded, value)
