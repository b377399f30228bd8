"""A file, an MLflow experiment or a sweep's folder, read as rows of text with one run in each."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from orchestrator.reports.stored import read_results
from orchestrator.spec.arms import value_name
from orchestrator.verdicts.results import Results, TrialResult
from trainables.data.cells import FORMULA, name_key, quoted
from trainables.data.options import check_options
from trainables.data.table import open_table
from trainables.errors import InputError, suggest

MAX_RUNS = 100_000  # in one source
SOURCE = "source"  # a column that every source has, with its name
PREFIXES = ("params.", "metrics.", "tags.")  # as MLflow exports them; a user may leave them out
SWEEP_COLUMNS = ("trial", "arm", "phase", "seed", "state", "objective")
_EXPERIMENT_LINK = re.compile(r"(https?://[^#]*)#/experiments/(\d+)")


@dataclass(frozen=True)
class Row:
    place: str  # for messages, as runs.csv:7
    cells: Mapping[str, str]
    trial: TrialResult | None = None  # from a sweep's folder, with its curve and predictions


@dataclass(frozen=True)
class Source:
    name: str
    label: str  # as the user gave it, without a password
    columns: Sequence[str]
    rows: Sequence[Row]
    sweep: Results | None = None
    is_typed: bool = False  # by a person, perhaps, so that an empty cell may mean "as above"
    ambiguous: set[str] = field(default_factory=set)  # names that two columns have

    @property
    def is_sweep(self) -> bool:
        """Also a sweep's trials.csv or MLflow experiment."""
        return all(map(self.find, SWEEP_COLUMNS))

    def find(self, name: str) -> str | None:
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
    return next((column.removeprefix(p) for p in PREFIXES if column.startswith(p)), column)


def read_sources(
    given: Sequence[str], wanted: Sequence[str], options: Mapping[str, Any], uri: str | None
) -> list[Source]:
    """`wanted` are columns, which help to find a file's header. `options` say how to read it."""
    files = [Path(each) for each in given if Path(each).is_file()]
    if options and not files:
        raise InputError(f"--{next(iter(options))} is for files, and no source is one.")
    sources = [_read(each, wanted, options, files, uri) for each in given]
    names = [source.name for source in sources]
    for index, source in enumerate(sources):
        if not source.rows:
            raise InputError(f"{source.label} holds no runs.")
        if len(source.rows) > MAX_RUNS:
            raise InputError(f"{source.label} holds more runs than the limit of {MAX_RUNS:,}.")
        name = source.label if names.count(source.name) > 1 else source.name
        sources[index] = _named(source, name)
    return sources


def _named(source: Source, name: str) -> Source:
    columns, rows = source.columns, source.rows
    if not source.find(SOURCE):
        columns = [*columns, SOURCE]
        rows = [Row(row.place, {**row.cells, SOURCE: name}, row.trial) for row in rows]
    return replace(source, name=name, columns=columns, rows=rows)


def _read(
    given: str,
    wanted: Sequence[str],
    options: Mapping[str, Any],
    files: Sequence[Path],
    uri: str | None,
) -> Source:
    if (path := Path(given)).is_dir():
        return _read_sweep(path)
    if path.is_file():
        return _read_file(path, wanted, options, files)
    if link := _EXPERIMENT_LINK.match(given):
        return _read_experiment(link[1], link[2])
    if given.startswith("mlflow:") or (uri and not path.suffix and "://" not in given):
        return _read_experiment(uri, given.removeprefix("mlflow:"))
    raise InputError(
        f"{given.rpartition('@')[2]}: no such file or folder. For an MLflow experiment, write "
        "mlflow:NAME, or give the link to its page."
    )


def _read_file(
    path: Path, wanted: Sequence[str], options: Mapping[str, Any], files: Sequence[Path]
) -> Source:
    checked = check_options(options, files)
    names = [name for name in wanted if name != SOURCE] or ["arm"]
    table = open_table(path, checked, names)
    columns = [_unguarded(name) for name in table.columns]
    rows = [
        Row(f"{path}:{line}", dict(zip(columns, map(_unguarded, cells), strict=True)))
        for line, cells in itertools.islice(table.rows(), MAX_RUNS + 1)
    ]
    twice = {name for name in columns if columns.count(name) > 1}
    named = [name for name in dict.fromkeys(columns) if name]
    name = path.absolute().parent.name if path.name == "trials.csv" else path.stem
    return Source(name, str(path), named, rows, is_typed=True, ambiguous=twice)


def _unguarded(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running it."""
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell[1:]) else cell


def _read_experiment(uri: str | None, name: str) -> Source:
    from orchestrator.tracking.reading import read_runs

    name, runs = read_runs(uri, name, MAX_RUNS + 1)
    rows = [Row(f"{name}, run {cells['run_id']}", cells) for cells in runs]
    return Source(name, f"mlflow:{name}", _columns_of(rows), rows)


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
