"""Read a file, an MLflow experiment, a sweep's folder or a tree of logs as rows of text."""

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.compare.tree import PathPattern, find_runs
from orchestrator.ledger.database import FILE
from orchestrator.reports.stored import read_results
from orchestrator.spec.arms import value_name
from orchestrator.verdicts.results import Results, TrialResult
from orchestrator.wording import counted
from trainables.data.cells import FORMULA, name_key, quoted
from trainables.data.options import check_options
from trainables.data.table import open_table
from trainables.errors import InputError, suggest

MAX_RUNS = 100_000  # in one source
MAX_ROWS = 1_000_000  # in a file, which may have a row for each step
SOURCE = "source"  # a column that every source has, with its name
PREFIXES = ("params.", "metrics.", "tags.")  # as MLflow exports them; a user may leave them out
SWEEP_COLUMNS = ("trial", "arm", "phase", "seed", "state", "objective")
_EXPERIMENT_LINK = re.compile(r"(https?://[^#]*)#/experiments/(\d+)")
_NO_NAME = re.compile(r"(Unnamed: \d+(\.\d+)?)?")

# From a tracking URI, an experiment's name or id and the most runs to read, to its name and runs.
ExperimentReader = Callable[[str | None, str, int], tuple[str, list[dict[str, str]]]]


class Logged(NamedTuple):
    """What is kept of a run's training history."""

    scores: Mapping[str, float]  # by the name that --metric or --select gives
    last_step: float | None  # that has the main metric
    repeated: frozenset[str]  # the scores that were logged more than once


@dataclass(frozen=True)
class Row:
    place: str  # such as runs.csv:7, or the path of a run in a tree
    cells: Mapping[str, str]
    trial: TrialResult | None = None  # from a sweep's folder, with its curve and predictions
    logged: Logged | None = None


@dataclass(frozen=True)
class Source:
    name: str
    label: str  # as the user gave it, without a password
    columns: Sequence[str]
    rows: Sequence[Row]
    sweep: Results | None = None
    is_file: bool = False  # a person may have typed it, so an empty cell may mean "as above"
    is_tree: bool = False
    ambiguous: set[str] = field(default_factory=set)  # names that two columns have
    notices: Sequence[str] = ()

    @property
    def is_sweep(self) -> bool:
        """Tell whether this is a sweep's folder, its trials.csv or its MLflow experiment."""
        return all(map(self.find, SWEEP_COLUMNS))

    def find(self, name: str) -> str | None:
        """Return the column that a name means, in any letter case and without MLflow's prefix."""
        for spelt in ([name], [prefix + name for prefix in PREFIXES]):
            keys = set(map(name_key, spelt))
            alike = [column for column in self.columns if name_key(column) in keys]
            found = [column for column in alike if column in spelt] or alike
            if len(found) > 1 or self.ambiguous.intersection(found):
                both = " and ".join(map(quoted, (found * 2)[:2]))
                raise InputError(f"{self.label}: {quoted(name)} could mean two columns, {both}.")
            if found:
                return found[0]
        return None

    def column(self, name: str) -> str:
        if (found := self.find(name)) is None:
            known = [short_name(column) for column in self.columns]
            raise InputError(f"{self.label} has no column {quoted(name)}. {suggest(name, known)}")
        return found


def short_name(column: str) -> str:
    """Return a column's name without MLflow's prefix."""
    return next((column.removeprefix(p) for p in PREFIXES if column.startswith(p)), column)


@dataclass(frozen=True)
class SourceReader:
    wanted: Sequence[str]  # columns, which help to find a file's header
    options: Mapping[str, Any]  # for files, as for a data file
    path: str | None  # for trees of logs
    tracking_uri: str | None
    read_experiment: ExperimentReader

    def read(self, given: Sequence[str]) -> list[Source]:
        files = [Path(each) for each in given if Path(each).is_file()]
        if self.options and not files:
            raise InputError(f"--{next(iter(self.options))} is for files, and no source is one.")
        sources = [self._read(each, files) for each in given]
        if self.path and not any(source.is_tree for source in sources):
            raise InputError("--path is for a folder of logs, and no source is one.")
        names = [source.name for source in sources]
        for source in sources:
            if not source.rows:
                raise InputError(f"{source.label} holds no runs.")
        return [_named(s, s.label if names.count(s.name) > 1 else s.name) for s in sources]

    def _read(self, given: str, files: Sequence[Path]) -> Source:
        if (path := Path(given)).is_dir():
            return _read_sweep(path) if (path / FILE).exists() else _read_tree(path, self.path)
        if path.is_file():
            return self._read_file(path, files)
        if link := _EXPERIMENT_LINK.match(given):
            return self._read_experiment(link[1], link[2])
        is_bare_name = self.tracking_uri and not path.suffix and "://" not in given
        if given.startswith("mlflow:") or is_bare_name:
            return self._read_experiment(self.tracking_uri, given.removeprefix("mlflow:"))
        raise InputError(
            f"{given.rpartition('@')[2]}: no such file or folder. For an MLflow experiment, write "
            "mlflow:NAME, or give the link to its page."
        )

    def _read_file(self, path: Path, files: Sequence[Path]) -> Source:
        wanted = [name for name in self.wanted if name != SOURCE] or ["arm"]
        table = open_table(path, check_options(self.options, files), wanted)
        records = list(itertools.islice(table.rows(), MAX_ROWS + 1))
        if len(records) > MAX_ROWS:
            raise InputError(f"{path} holds more rows than the limit of {MAX_ROWS:,}.")
        columns = {}
        for at, name in enumerate(table.columns):
            if not _NO_NAME.fullmatch(name):
                columns[at] = _unescaped(name)
            elif not all(cells[at].isdecimal() for _, cells in records if cells[at]):
                columns[at] = f"column_{at + 1}"  # one with whole numbers is pandas' index
        rows = [
            Row(f"{path}:{line}", {name: _unescaped(cells[at]) for at, name in columns.items()})
            for line, cells in records
        ]
        names = list(columns.values())
        twice = {name for name in names if names.count(name) > 1}
        name = path.absolute().parent.name if path.name == "trials.csv" else path.stem
        return Source(name, str(path), [*dict.fromkeys(names)], rows, is_file=True, ambiguous=twice)

    def _read_experiment(self, uri: str | None, name: str) -> Source:
        name, runs = self.read_experiment(uri, name, MAX_RUNS + 1)
        if len(runs) > MAX_RUNS:
            raise InputError(f"mlflow:{name} holds more runs than the limit of {MAX_RUNS:,}.")
        rows = [Row(f"{name}, run {cells['run_id']}", cells) for cells in runs]
        return Source(name, f"mlflow:{name}", _columns_of(rows), rows)


def _named(source: Source, name: str) -> Source:
    """Return the source under this name, which its rows get as the column `source`."""
    columns, rows = source.columns, source.rows
    if not source.find(SOURCE):
        columns = [*columns, SOURCE]
        rows = [Row(row.place, {**row.cells, SOURCE: name}, row.trial) for row in rows]
    return replace(source, name=name, columns=columns, rows=rows)


def _unescaped(cell: str) -> str:
    """Return a cell without the apostrophe that keeps a spreadsheet from running it."""
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell[1:]) else cell


def _read_tree(root: Path, pattern: str | None) -> Source:
    """Return a row for each run, with the columns that its path gives. No log is read yet."""
    if not pattern:
        raise InputError(
            f"{root} is no sweep's folder. If it is a tree of logs, say where its runs are, as in "
            "--path '{method}/seed{seed}'."
        )
    runs, missed = find_runs(root, PathPattern(pattern))
    rows = [Row(str(path), {"run": str(path), **cells}) for path, cells in runs.items()]
    notices = [
        f"Left out: {counted(len(missed), 'folder')} of logs that --path does not match, such as "
        f"{first}."
        for first in missed[:1]
    ]
    name = root.absolute().name
    return Source(name, str(root), _columns_of(rows), rows, is_tree=True, notices=notices)


def _read_sweep(folder: Path) -> Source:
    results, rows = read_results(folder), []
    for arm in results.arms:
        for study in arm.studies:
            for trial in study.trials:
                cells = {**arm.settings, **results.across.get(arm.group, {}), **trial.params}
                cells |= {**trial.metrics, "trial": trial.id, "arm": arm.name, "group": arm.group}
                cells |= {"part": study.part, "phase": trial.phase, "state": trial.state}
                cells |= {"seed": trial.seed, "objective": trial.objective, "round": trial.round}
                texts = {key: value_name(value) for key, value in cells.items()}
                rows.append(Row(f"{folder}, trial {trial.id}", texts, trial))
    return Source(results.name, str(folder), _columns_of(rows), rows, results)


def _columns_of(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(column for row in rows for column in row.cells))
