"""What `compare` is asked for, with defaults filled in from the sources."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from orchestrator.compare.columns import SEED, is_named
from orchestrator.compare.sources import SOURCE, Source, short_name
from orchestrator.compare.values import scores
from orchestrator.spec.directions import evident_mode
from orchestrator.wording import listed
from trainables.contract import Mode
from trainables.data.cells import name_key, quoted
from trainables.errors import InputError


class Metric(NamedTuple):
    column: str
    mode: Mode | None = None

    @classmethod
    def parse(cls, written: str) -> "Metric":
        column, _, word = written.rpartition(":")
        modes: dict[str, Mode] = {"max": "max", "min": "min"}
        return cls(column, modes[word.lower()]) if word.lower() in modes else cls(written)

    @property
    def name(self) -> str:
        return short_name(self.column).removeprefix("heldout/")

    def directed(self, flag: str) -> "Metric":
        """Return the metric with its direction, which its name must show unless it was given."""
        if mode := self.mode or evident_mode(self.name):
            return self._replace(mode=mode)
        raise InputError(
            f"is a higher or a lower {quoted(self.name)} better? "
            f"Pass {flag} {self.column}:max or {flag} {self.column}:min."
        )


class Condition(NamedTuple):
    """One --where."""

    column: str
    value: str
    excludes: bool = False

    @classmethod
    def parse(cls, written: str) -> "Condition":
        column, equals, value = written.partition("=")
        if not equals:
            raise InputError(f"--where {written}: write COLUMN=VALUE, as in --where dataset=sst")
        return cls(column.removesuffix("!").strip(), value.strip(), column.endswith("!"))

    @staticmethod
    def all_hold(conditions: Sequence["Condition"], equals: Callable[["Condition"], bool]) -> bool:
        """Tell whether a row is kept. Values that are asked of one column are alternatives."""
        met = [each for each in conditions if equals(each)]
        asked = {each.column for each in conditions if not each.excludes}
        return not any(each.excludes for each in met) and asked <= {each.column for each in met}


@dataclass(frozen=True)
class Request:
    arms: Sequence[str] = ()  # these six name columns
    across: Sequence[str] = ()
    seed: str | None = None
    step: str | None = None
    settings: Sequence[str] = ()
    ignore: Sequence[str] = ()  # with * for any text
    metrics: Sequence[Metric] = ()  # the first is the main one
    select: Metric | None = None
    where: Sequence[Condition] = ()
    states: Mapping[str, str] = field(default_factory=dict)  # what unknown statuses mean
    baseline: str | None = None
    decimal: str | None = None

    def score_columns(self) -> list[str]:
        return [metric.column for metric in [*self.metrics, self.select] if metric]

    def columns(self) -> list[str]:
        """Return the columns that flags give a use, with that of --select last."""
        single = filter(None, [self.seed, self.step])
        return [*self.arms, *self.across, *single, *self.settings, *self.score_columns()]

    def ignores(self, column: str) -> bool:
        spellings = {name_key(column), name_key(short_name(column))}
        return any(_matches(name, name_key(each)) for each in self.ignore for name in spellings)

    def seed_column(self, source: Source) -> str:
        """Return the column of seeds, or "" if there is none.

        Without --seed, it is the one called `seed`, or else the one that varies among those with
        a name such as `train.seed` or `random_state`.
        """
        if self.seed:
            return source.column(self.seed)
        found = [column for column in self._unused(source) if is_named(column, SEED)]
        if found and (plain := source.find("seed")) in found:
            return plain or ""
        cells = {column: [row.cells.get(column) for row in source.rows] for column in found}
        varied = {column: count for column in found if (count := len(set(cells[column]))) > 1}
        together = set(zip(*(cells[column] for column in varied), strict=True))
        if any(count < len(together) for count in varied.values()):
            raise InputError(
                f"{source.label}: {listed(map(short_name, varied))} could each be the seed. Name "
                "one with --seed."
            )
        return next(iter([*varied, *found]), "")

    def status_columns(self, source: Source) -> list[str]:
        """Return the columns that say whether a run has finished."""
        if source.is_sweep:
            return [source.column("state")]
        unused = [column for column in self._unused(source) if not column.startswith("params.")]
        return [c for c in unused if name_key(short_name(c)) in ("state", "status")]

    def _unused(self, source: Source) -> list[str]:
        used = set(map(source.find, self.columns()))
        return [c for c in source.columns if c not in used and not self.ignores(c)]

    def completed(self, sources: Sequence[Source]) -> "Request":
        """Return the request with its defaults, or raise InputError if a flag has no use."""
        across = self.across or (["group"] if all(map(_has_groups, sources)) else [])
        metrics = [metric.directed("--metric") for metric in self.metrics]
        done = replace(
            self,
            arms=self.arms or _arm_columns(sources, across),
            across=across,
            metrics=metrics or _sweep_metrics(sources[0], self.decimal),
            select=self.select and self.select.directed("--select"),
        )
        uses = done.columns()[:-1] if done.select else done.columns()
        for name in uses:
            if uses.count(name) > 1:
                raise InputError(f"the column {quoted(name)} is given twice, and can have one use.")
        if self.step and not any(source.is_file and not source.is_sweep for source in sources):
            raise InputError("--step is for a file with a row for each step, and no source is one.")
        if self.states and not any(map(done.status_columns, sources)):
            raise InputError("--status needs a column called state or status, and there is none.")
        known = [c for s in sources for c in [*s.columns, *(["step"] if s.is_tree else [])]]
        for each in self.ignore:
            if not any(map(Request(ignore=[each]).ignores, known)):
                sources[0].column(each)  # raises, with the nearest name
        return done


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def _has_groups(source: Source) -> bool:
    column = source.is_sweep and source.find("group")
    return bool(column and any(row.cells.get(column) for row in source.rows))


def _arm_columns(sources: Sequence[Source], across: Sequence[str]) -> list[str]:
    """Return the default for --arm: `arm`, after `source` if two sweeps have an arm's name."""
    apart = len(sources) > 1 and SOURCE not in across
    if not all(source.find("arm") for source in sources):
        if apart:
            return [SOURCE]
        raise InputError(f"which column names the method? Pass --arm with {_choice(sources[0])}")
    columns = [(source, source.column("arm")) for source in sources if source.is_sweep]
    names = [{row.cells.get(column) for row in source.rows} for source, column in columns]
    clash = sum(map(len, names)) > len(set().union(*names))
    return [SOURCE, "arm"] if apart and clash else ["arm"]


def _choice(source: Source) -> str:
    return f"one of: {', '.join(map(short_name, source.columns[:60]))}."


def _sweep_metrics(source: Source, decimal: str | None) -> list[Metric]:
    """Return the default for --metric: the columns of a sweep's own table, the objective first."""
    if not source.is_sweep:
        raise InputError(f"which column is the score? Pass --metric with {_choice(source)}")
    names = [short_name(column) for column in source.columns]
    sweep = source.sweep
    main = sweep.metric if sweep else _objective_name(source, decimal)
    first = f"heldout/{main}" if f"heldout/{main}" in names else f"val/{main}"
    others = [name for name in names if name.startswith("heldout/") and name != first]
    declared = {**sweep.directions, main: sweep.mode} if sweep else {}
    return [
        Metric(first, declared.get(main)).directed("--metric"),
        *(Metric(name, declared.get(name.removeprefix("heldout/"))) for name in others),
    ]


def _objective_name(source: Source, decimal: str | None) -> str:
    """Return the objective of a trials.csv, which is the val column that repeats `objective`."""
    objective = scores(source.rows, source.column("objective"), decimal)
    for column in reversed(source.columns):
        if short_name(column).startswith("val/"):
            pairs = zip(objective, scores(source.rows, column, decimal), strict=True)
            if all(a is None or (b is not None and math.isclose(a, b)) for a, b in pairs):
                return short_name(column).removeprefix("val/")
    raise InputError(f"which column is the score? Pass --metric with {_choice(source)}")
