"""A program's scores, from each place that `read` can name: its output, its logs and its files."""

import contextlib
import json
import re
import struct
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from trainables.command.printed import SCORES, TEXTS, Given, PrintedScores, agree, lines_of
from trainables.errors import InputError, ProgramError, suggest
from trainables.logs.run import Past, RunLogs, Score, is_log, log_files
from trainables.logs.text import number
from trainables.trial import Trial
from trainables.updates import MARKERS, POSITIONS, Update, read_update

Files = Mapping[str, Path]  # by their names within what a trial has written


def check_read(read: Mapping[str, Any]) -> None:
    for name, source in read.items():
        key = f"read.{name}"
        if isinstance(source, dict) and source.keys() in ({"file", "key"}, {"logged"}):
            if not all(isinstance(value, str) and value for value in source.values()):
                raise InputError(f'"{name}" needs its {" and its ".join(source)} as text.', key)
            if name in TEXTS:
                raise InputError(f'"{name}" is text, which only a pattern can read.', key)
            continue
        if not isinstance(source, str):
            forms = "a pattern, {logged: NAME}, or {file: ..., key: ...}"
            raise InputError(f'"{name}" needs {forms}.', key)
        try:
            groups = re.compile(source).groups
        except re.error as error:
            raise InputError(f'the pattern of "{name}" is not valid: {error}.', key) from None
        if groups != 1:
            message = f'the pattern of "{name}" needs one pair of (brackets), around the number.'
            raise InputError(f"{message} Write other groups as (?:...).", key)


def decides_trials(name: str, metric: str) -> bool:
    """Whether an entry of `read` can change which trials run and win. Any other only adds a score,
    which can as well be read afterwards."""
    return name in (metric, f"val/{metric}", *TEXTS, *MARKERS, *POSITIONS)


def split_name(name: str) -> tuple[str, dict[str, Any]]:
    """Return the command and the `read` of which a Program's name is made."""
    for start in (match.start() for match in re.finditer(r' \{"', name)):
        with contextlib.suppress(ValueError):
            return name[:start], json.loads(name[start:])
    return name, {}


def deciding_part(name: str, metric: str) -> str:
    """Return a trainable's name without the entries of `read` that only add a score."""
    command, read = split_name(name)
    kept = {key: source for key, source in read.items() if decides_trials(key, metric)}
    return f"{command} {json.dumps(kept, sort_keys=True)}" if kept else command


def read_stored(
    read: Mapping[str, Any],
    metric: str,
    output: str,
    out: Path,
    locate: Callable[[str], Path],
    required: Collection[str],
) -> list[Update]:
    """Return the updates of a run that has ended, from its output and the folder of its files."""
    reader, trial = Reader(read, metric), Trial(out, metric=metric)
    given = [each for line in lines_of(output) for each in reader.from_line(line)]
    given += reader.finish(files_in(out) if reader.logged else {}, locate)
    for name in sorted(set(required).difference(*(each.update for each in given))):
        raise ProgramError(reader.why_missing(name))
    return [read_update(each.update, trial) for each in given]


def files_in(folder: Path) -> Files:
    return {file.relative_to(folder).as_posix(): file for file in log_files(folder)}


class Reader:
    """Gives the updates of one run of a program.

    The place that holds the val objective is read as it grows, so that the trial can be pruned.
    Scores from other places follow at the end: the order in which two places happen to be flushed
    must not decide which scores belong together.
    """

    def __init__(self, read: Mapping[str, Any], metric: str, past: Past | None = None) -> None:
        self.objective = metric if metric in read else f"val/{metric}"
        patterns = {name: source for name, source in read.items() if isinstance(source, str)}
        others = {name: source for name, source in read.items() if name not in patterns}
        self.logged = {name: each["logged"] for name, each in others.items() if "logged" in each}
        self.files = {name: each for name, each in others.items() if "file" in each}
        self.printed = PrintedScores(patterns, self.objective, set(others))
        self.past, self.logs = past, RunLogs(Path(), (), past)
        self._log = ""  # the one that is read as it grows
        self._given: Counter[tuple[str, bytes]] = Counter()  # the logged scores, by name and value
        self._later: list[Given] = []
        self._vals: list[Given] = []  # those with the objective

    def from_line(self, line: str) -> list[Given]:
        return self._noted(self._now(self.printed.read(line)))

    def _noted(self, given: list[Given]) -> list[Given]:
        self._vals += [each for each in given if self.objective in each.update]
        return given

    def _now(self, printed: list[Given]) -> list[Given]:
        if self.objective not in self.logged and self.objective not in self.files:
            return printed
        now: list[Given] = []
        for given in printed:
            is_score = any(name.startswith(SCORES) for name in given.update)
            (self._later if is_score and "invalid" not in given.update else now).append(given)
        return now

    def from_growing_logs(self, written: Files) -> list[Given]:
        if self.objective not in self.logged:
            return []
        self.logs.refresh(self._logs_among(written), growing=True)
        found = {name: self.logs.histories(logged) for name, logged in self.logged.items()}
        if not self._log and found[self.objective]:
            self._log = max(found[self.objective], key=self.logs.changed_at)
        own = {name: each.get(self._log, []) for name, each in found.items()}
        return self._noted(self._new(own))

    def has_logged(self, names: Iterable[str], written: Files, growing: bool) -> bool:
        """Whether these files hold each of the scores that is read from a log."""
        self.logs.refresh(self._logs_among(written), growing=growing)
        return all(self.logs.histories(self.logged[name]) for name in names if name in self.logged)

    def left_in_logs(self, written: Files, reported: Iterable[Update]) -> list[Update]:
        """Return what an interrupted run has logged after the last of its updates."""
        for update in reported:
            for name in self.logged:
                if (value := update.get(name, update.get(f"val/{name}"))) is not None:
                    self._given[_mark(name, value)] += 1
        return [given.update for given in self.from_growing_logs(written)]

    def finish(self, written: Files, locate: Callable[[str], Path]) -> list[Given]:
        """Return the last updates of a program that has ended. `locate` finds a `file`."""
        self.logs.refresh(self._logs_among(written) if self.logged else ())
        histories = {}
        for name in sorted(self.logged, key=lambda name: name != self.objective):
            whole = self.logs.history(self.logged[name])
            if name == self.objective and whole:
                self._log = self._log or whole[0].log
            own = self.logs.histories(self.logged[name]).get(self._log, [])
            histories[name] = own if len(own) >= len(whole) else whole
        single: Update = {}
        for name, source in self.files.items():
            found = _in_file(name, locate(source["file"]), source["key"], self.past)
            if isinstance(found, list):
                histories[name] = found
            else:
                single[name] = found
        if objective := histories.get(self.objective):
            self._log = self._log or objective[0].log
        printed = self._now(self.printed.finish())
        from_files = [Given(single, ", ".join(f"{k} {v:g}" for k, v in single.items()))]
        last = self._noted(printed + self._new(histories) + (from_files if single else []))
        _refuse_second_score(self.objective, self._vals)
        return last + self._later

    def why_missing(self, name: str) -> str:
        if name not in self.logged:
            return f'the pattern of "{name}" never matched. {self.printed.ending()}'
        names = self.logs.names()
        hint = suggest(self.logged[name], names[:40]) if names else "It wrote no log at all."
        return (
            f'the command never logged "{self.logged[name]}", which "{name}" is read from. {hint} '
            "Logs are looked for in {out}, and in what it writes by a relative path."
        )

    def _logs_among(self, written: Files) -> Files:
        """Return the logs of this run. What an interrupted one logged has been given already."""
        logs = {name: path for name, path in written.items() if is_log(name)}
        return {
            n: path for n, path in logs.items() if not (self.past and self.past.is_untouched(path))
        }

    def _new(self, histories: Mapping[str, list[Score]]) -> list[Given]:
        """Return the scores that have not been given yet, as one update for each row of a log."""
        rows: dict[tuple[bool, str, tuple[int, int]], Update] = defaultdict(dict)
        for name, scores in histories.items():
            seen: Counter[tuple[str, bytes]] = Counter()
            for score in scores:
                seen[mark := _mark(name, score.value)] += 1
                if seen[mark] > self._given[mark]:
                    self._given[mark] += 1
                    place = {"epoch": score.epoch, "step": score.step}
                    row = rows[score.log != self._log, score.log, score.row]
                    row |= {k: v for k, v in place.items() if v is not None} | {name: score.value}
        return [
            Given(row, f"{Path(key[1]).name}: {', '.join(f'{k} {v:g}' for k, v in row.items())}")
            for key, row in sorted(rows.items())
        ]


def _mark(name: str, value: float) -> tuple[str, bytes]:
    """Return what tells a score from others. Some logs keep only 32 bits of it."""
    return name, struct.pack("f", min(max(value, -1e38), 1e38))


def _refuse_second_score(name: str, vals: list[Given]) -> None:
    """Fail if the last step has a second val score. After training, scripts often score their test
    rows under that name, and no choice may be made on those."""
    places = [(each.update.get("epoch"), each.update.get("step")) for each in vals]
    if len(vals) < 2 or places[-1] != places[-2]:
        return
    *earlier, last = (number(each.update[name]) for each in vals)
    others = [place for place in places if place != places[-1]]
    is_once_each = bool(others) and len(set(others)) == len(others) and places[-1][0] is not None
    is_known = any(agree(value, last) or agree(last, value) for value in earlier)
    if (places[-1][1] or is_once_each) and not is_known:
        raise ProgramError(
            f'"{name}" is given twice at the last step, with different values. The second may be '
            "of other rows, such as the test rows: give those another name. The two were:"
            + "".join(f"\n    {each.line}" for each in vals[-2:])
        )


def _in_file(name: str, file: Path, key: str, past: Past | None) -> float | list[Score]:
    """Return one value of a JSON document, or else the history of a name in a log."""
    if not file.is_file():
        raise ProgramError(f'"{name}" cannot be read from {file.name}, which was not written')
    try:
        document = json.loads(file.read_bytes())
    except (ValueError, RecursionError):
        document = None
    if (value := _at(document, key)) is not None and not isinstance(value, list | dict):
        if (found := number(value)) is None:
            raise ProgramError(f'"{name}" was read as {value!r:.60}, which is no number')
        return found
    logs = RunLogs(file.parent, [file], past)
    if not (history := logs.history(key)):
        logs.histories("")  # raises if the file cannot be read at all
        raise ProgramError(f'{file.name} has no key "{key}". {suggest(key, logs.names()[:40])}')
    return history


def _at(document: Any, key: str) -> Any:
    """Return the value under a dotted key, or None. In a list, 0 is the first and -1 the last."""
    if isinstance(document, list):
        size = len(document)
        document = {str(at): document[at] for at in range(-size, size)}
    if not isinstance(document, dict):
        return None
    inner = (_at(v, key[len(k) + 1 :]) for k, v in document.items() if key.startswith(f"{k}."))
    return document.get(key, next((value for value in inner if value is not None), None))
