"""A program's scores, from each place that `read` can name: its output, its logs and its files."""

import json
import re
import struct
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from trainables.command.printed import SCORES, TEXTS, Given, PrintedScores
from trainables.errors import InputError, ProgramError, suggest
from trainables.logs.run import Past, RunLogs, Score, is_log, is_same_number
from trainables.logs.text import number
from trainables.updates import MARKERS, POSITIONS, Update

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

    def from_line(self, line: str) -> list[Given]:
        return self._now(self.printed.read(line))

    def _now(self, printed: list[Given]) -> list[Given]:
        if self.objective not in self.logged and self.objective not in self.files:
            return printed
        now = []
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
        return self._new({name: each.get(self._log, []) for name, each in found.items()})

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
            _refuse_second_score(self.objective, objective)
        printed = self._now(self.printed.finish())
        from_files = [Given(single, ", ".join(f"{k} {v:g}" for k, v in single.items()))]
        return printed + self._new(histories) + (from_files if single else []) + self._later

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
    """One score may be in several logs, of which some keep only 32 bits."""
    return name, struct.pack("f", min(max(value, -1e38), 1e38))


def _refuse_second_score(name: str, scores: list[Score]) -> None:
    """After training, scripts often score their test rows under the name of the val score."""
    places = Counter((score.epoch, score.step) for score in scores if score.step)
    last = scores[-1]
    is_known = any(is_same_number(round(s.value, 5), round(last.value, 5)) for s in scores[:-1])
    if places[last.epoch, last.step] > 1 and not is_known:
        raise ProgramError(
            f'"{name}" is logged twice at the last step, with different values. The second may be '
            "of other rows, such as the test rows: log those under another name. In "
            f"{last.log}, step {last.step:g} has {scores[-2].value:g} and {last.value:g}."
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
