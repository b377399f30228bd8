"""The logs of one run, finished or not, and the history of each score in them."""

import contextlib
import math
import os
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from trainables.errors import InputError
from trainables.logs.formats import FORMATS, LINE, PART, TIME, Format, Row, position_of
from trainables.logs.text import number

MAX_TEXT_BYTES = 256 * 2**20  # of a log that is CSV or JSON
_PATTERNS = [(re.compile(rf"(?i)(?:^|/){each.pattern}$"), each) for each in FORMATS.values()]
# W&B and MLflow keep copies of a run's output and settings, which are no logs of their own.
_NO_LOGS = re.compile(
    r"(^|/)(wandb/.*(?<!\.wandb)$|[0-9a-f]{32}/(artifacts|params|tags)/|\.git/|__pycache__/)"
)


class Score(NamedTuple):
    value: float
    step: float | None
    epoch: float | None
    log: str  # the path of its log within the run
    row: tuple[int, int]  # orders the scores of one log, and is shared by those logged together

    @property
    def position(self) -> tuple[float, float]:
        return (self.epoch or 0, 0) if self.step is None else (0, self.step)


class Past:
    """What logs hold before a run starts, which is no part of that run if it appends to them."""

    def __init__(self, files: Iterable[Path] = ()) -> None:
        self.time = time.time()
        self.ends: dict[Path, tuple[int, bytes]] = {}  # each file's size and last bytes
        self.times: dict[Path, int] = {}
        for file in (file for file in files if not file.is_symlink()):
            with contextlib.suppress(OSError):
                size, self.times[file.absolute()] = file.stat().st_size, file.stat().st_mtime_ns
                self.ends[file.absolute()] = size, self._end(file, size)

    @staticmethod
    def _end(file: Path, size: int) -> bytes:
        # The time of access stays: it tells the sweep which old files the script has read.
        with os.fdopen(os.open(file, getattr(os, "O_NOATIME", 0)), "rb") as opened:
            opened.seek(max(size - 512, 0))
            return opened.read(min(size, 512))

    def is_untouched(self, file: Path) -> bool:
        with contextlib.suppress(OSError):
            return self.times.get(file.absolute()) == file.stat().st_mtime_ns
        return False

    def newer(self, file: Path, rows: list[Row]) -> list[Row]:
        size, end = self.ends.get(file.absolute(), (0, b""))
        lines = 0
        if 0 < size < file.stat().st_size and self._end(file, size) == end:
            with file.open("rb") as opened:
                lines = opened.read(size).count(b"\n")
        return [
            r for r in rows if r.get(LINE, math.inf) > lines and r.get(TIME, math.inf) > self.time
        ]


@dataclass
class _File:
    path: Path
    format: Format
    stamp: tuple[int, int, bool]  # its size and time, and whether it was growing
    past: Past | None
    rows: list[Row] | None = None  # once it is parsed
    holds: dict[str, bool] = field(default_factory=dict)  # by name

    def read(self) -> list[Row]:
        if self.rows is None:
            size, _, growing = self.stamp
            try:
                if self.format.is_text and size > MAX_TEXT_BYTES:
                    raise ValueError(f"it is larger than the limit of {MAX_TEXT_BYTES >> 20} MiB")
                rows = list(self.format.rows(self.path, growing))
                self.rows = self.past.newer(self.path, rows) if self.past else rows
            except InputError:
                raise
            except Exception as error:  # each library has errors of its own
                if not growing:
                    raise InputError(f"{self.path} cannot be read: {error}.") from None
                return []
        return self.rows

    def may_hold(self, name: str) -> bool:
        """A cheap test, which spares the parsing of data sets and vocabularies."""
        if name not in self.holds:
            word = max(re.findall(r"\w+", re.split(r"[/.]", name)[-1], re.ASCII) or [""], key=len)
            self.holds[name] = not self.format.is_text or word.encode() in self._start()
        return self.holds[name]

    def _start(self) -> bytes:
        try:
            with self.path.open("rb") as file:
                return file.read(MAX_TEXT_BYTES if self.stamp[0] <= MAX_TEXT_BYTES else 2**16)
        except OSError:
            return b""


def log_files(folder: Path) -> Iterator[Path]:
    """Yield every file below a folder that has the name of a log. Links to folders are skipped."""
    for parent, _, names in os.walk(folder):
        base = Path(parent).relative_to(folder.parent)
        yield from (Path(parent, name) for name in names if is_log((base / name).as_posix()))


def is_log(path: str) -> bool:
    return not _NO_LOGS.search(path) and any(pattern.search(path) for pattern, _ in _PATTERNS)


class RunLogs:
    """Everything that one run has logged below a folder, or in the given files.

    For a run that is still going, call `refresh` to see what is new. Only files that have changed
    are read again.
    """

    def __init__(
        self, folder: Path, files: Iterable[Path] | None = None, past: Past | None = None
    ) -> None:
        self.folder, self.past = folder, past
        self._files: dict[Path, _File] = {}
        self._logs: dict[str, list[_File]] = {}  # each with its files, from the oldest
        self.refresh(files)

    def refresh(
        self, files: Iterable[Path] | Mapping[str, Path] | None = None, *, growing: bool = False
    ) -> None:
        """`files` may come with their names, if they do not all lie in the folder."""
        if not isinstance(files, Mapping):
            paths = log_files(self.folder) if files is None else files
            files = {Path(os.path.relpath(path, self.folder)).as_posix(): path for path in paths}
        known, self._files = self._files, {}
        turns = defaultdict(list)
        for name, path in files.items():
            matches = ((m, each) for p, each in _PATTERNS if (m := p.search(path.as_posix())))
            match, format = next(matches, (None, FORMATS["JSON"]))
            try:
                status = path.stat()
            except FileNotFoundError:  # it has just been rotated
                continue
            stamp = (status.st_size, status.st_mtime_ns, growing)
            is_same = path in known and known[path].stamp == stamp
            self._files[path] = known[path] if is_same else _File(path, format, stamp, self.past)
            turn = (match.groupdict().get("turn") if match else None) or ""
            log = "".join(name.rsplit(turn, 1)) if turn else name
            turns[log.rstrip("/") or "."].append((_age(turn), name, self._files[path]))
        self._logs = {log: [each[2] for each in sorted(turns[log])] for log in sorted(turns)}

    def changed_at(self, log: str) -> int:
        """Return when a log was last written to, in nanoseconds."""
        files = self._logs.get(log) or self._logs[log.rpartition("/")[0]]
        return max(file.stamp[1] for file in files)

    def names(self) -> list[str]:
        """Return the names of all logged numbers. Files that cannot be read are passed over."""
        found: dict[str, None] = {}
        for file in (file for files in self._logs.values() for file in files):
            try:
                rows = file.read()
            except InputError:
                if not file.format.is_text:
                    raise
                continue
            for row in rows:
                found |= {n: None for n in row if n not in found and number(row[n]) is not None}
        return [name for name in found if not (name.startswith(("\0", "_")) or position_of(name))]

    def history(self, name: str) -> list[Score]:
        """Return the values of a score in the order in which they were logged, or none.

        Several logs may hold it, if they agree or one continues the other. To choose one log, put
        the end of its path first, as in `validation/epoch_loss` or `metrics.csv/val_loss`.
        """
        histories = sorted(self.histories(name).values(), key=lambda each: each[0].position)
        whole = histories[0] if histories else []
        for other in histories[1:]:
            short, long = sorted((other, whole), key=len)
            if _is_within(short, long):
                whole = long
            elif whole[-1].position < other[0].position and _are_alike(whole[-1], other[0]):
                whole = whole + other
            else:
                raise InputError(
                    f'"{name}" has other values in {self.folder / whole[0].log} than in '
                    f"{self.folder / other[0].log}. If these are of one run, name the one that you "
                    f'mean, as in "{other[0].log}/{name}".'
                )
        return whole

    def histories(self, name: str) -> dict[str, list[Score]]:
        """Return the history of a score in each log that holds it."""
        found: dict[str, list[Score]] = {}
        for log, files in self._logs.items():
            spellings = [name, *_unqualified(name, log)]
            for turn, file in enumerate(files):
                if file.may_hold(name):
                    for part, scores in _scores(file, spellings, log, turn).items():
                        found[part] = _continued(found.get(part, []), scores, name, file)
        return found


def _age(turn: str) -> tuple[bool, list[int]]:
    """Order the files of a log from the oldest: `.2` before `.1`, and otherwise by their numbers.
    The file without a number is the one that is being written."""
    numbers = [int(digits) for digits in re.findall(r"\d+", turn)]
    return not turn, [-numbers[0]] if re.fullmatch(r"\.\d{1,4}", turn) else numbers


def _unqualified(name: str, log: str) -> Iterator[str]:
    """Yield what is left of the name after each start of it that is a part of the log's path."""
    for slash in (at for at, character in enumerate(name) if character == "/"):
        if f"/{name[:slash]}/" in f"/{log}/":
            yield name[slash + 1 :]


def _scores(file: _File, spellings: Sequence[str], log: str, turn: int) -> dict[str, list[Score]]:
    """Return a file's scores for each run in it. A score that is repeated counts once."""
    found: dict[str, list[Score]] = defaultdict(list)
    rows = file.read()
    name = next((each for each in spellings if any(each in row for row in rows)), "")
    for at, row in enumerate(rows):
        if not name or name not in row:
            continue
        places = {kind: key for key in sorted(row, key=len)[::-1] if (kind := position_of(key))}
        value, step, epoch = (
            _number(row, key, file) for key in (name, places.get("step"), places.get("epoch"))
        )
        assert value is not None
        part = f"{log}/{row[PART]}" if PART in row else log
        score, scores = Score(value, step, epoch, part, (turn, at)), found[part]
        if not (scores and scores[-1][:3] == score[:3] and (step or epoch is not None)):
            scores.append(score)
    return found


def _number(row: Row, key: str | None, file: _File) -> float | None:
    if key is None or row[key] is None:
        return None
    if (found := number(row[key])) is None:
        place = f"{file.path}:{row[LINE]}" if LINE in row else file.path
        raise InputError(f'{place}: "{key}" is {row[key]!r:.60}, which is no number.')
    return found


def _continued(earlier: list[Score], later: list[Score], name: str, file: _File) -> list[Score]:
    """Join two files of one log. A run that goes back to a checkpoint replaces what followed it."""
    if not earlier or not (any(earlier[-1].position) or any(later[-1].position)):
        return earlier + later
    kept = [score for score in earlier if score.position < later[0].position]
    is_no_longer = later[-1].position <= earlier[-1].position
    if not kept and is_no_longer and not _is_within(earlier, later):
        if _is_within(later, earlier):
            return earlier
        raise InputError(
            f'{file.path} logs "{name}" from the start again, so its folder holds more than one '
            "run. Give each run a folder of its own."
        )
    return kept + later


def _are_alike(one: Score, other: Score) -> bool:
    """Whether their positions can be compared, and their logs are of one kind."""
    has_same = [each is None for each in one[1:3]] == [each is None for each in other[1:3]]
    return has_same and re.sub(r"\d+", "", one.log) == re.sub(r"\d+", "", other.log)


def _is_within(short: Sequence[Score], long: Sequence[Score]) -> bool:
    """Whether the longer history has the values of the shorter one, in their order."""
    rest = iter(long)
    return all(any(is_same_number(one.value, other.value) for other in rest) for one in short)


def is_same_number(one: float, other: float) -> bool:
    """Compare two scores, of which one may have been stored as a 32-bit float."""
    return math.isclose(one, other, rel_tol=1e-6) or (math.isnan(one) and math.isnan(other))
