"""What `compare` is asked for, with the columns that go without saying filled in."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from orchestrator.compare.sources import SOURCE, Source, short_name
from orchestrator.compare.values import scores
from orchestrator.spec.directions import evident_mode
from trainables.contract import Mode
from trainables.data.cells import quoted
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
        if mode := self.mode or evident_mode(self.name):
            return self._replace(mode=mode)
        raise InputError(
            f"is a higher or a lower {quoted(self.name)} better? "
            f"Pass {flag} {self.column}:max or {flag} {self.column}:min."
        )


@dataclass(frozen=True)
class Request:
    arms: Sequence[str] = ()  # these four name columns
    across: Sequence[str] = ()
    seed: str | None = None
    settings: Sequence[str] = ()
    metrics: Sequence[Metric] = ()  # the first is the main one
    select: Metric | None = None
    where: Sequence[tuple[str, str]] = ()
    baseline: str | None = None
    decimal: str | None = None

    def columns(self) -> list[str]:
        scored = [metric.column for metric in [*self.metrics, self.select] if metric]
        return [*self.arms, *self.across, *filter(None, [self.seed]), *self.settings, *scored]

    def completed(self, sources: Sequence[Source]) -> "Request":
        across = self.across or ["group"] * all(map(_has_groups, sources))
        metrics = [metric.directed("--metric") for metric in self.metrics]
        done = replace(
            self,
            arms=self.arms or _arm_columns(sources, across),
            across=across,
            metrics=metrics or _sweep_metrics(sources[0], self.decimal),
            select=self.select and self.select.directed("--select"),
        )
        roles = done.columns()[: -1 if done.select else None]
        for name in (name for name in roles if roles.count(name) > 1):
            raise InputError(f"the column {quoted(name)} is given twice, and can have one use.")
        return done


def _has_groups(source: Source) -> bool:
    column = source.is_sweep and source.find("group")
    return bool(column and any(row.cells.get(column) for row in source.rows))


def _arm_columns(sources: Sequence[Source], across: Sequence[str]) -> list[str]:
    """`arm`, and the source as well if two of them use one name."""
    apart = len(sources) > 1 and SOURCE not in across
    if not all(source.find("arm") for source in sources):
        if apart:
            return [SOURCE]
        raise InputError(f"which column names the method? Pass --arm with {_choice(sources[0])}")
    names = [{row.cells.get(s.column("arm")) for row in s.rows} for s in sources if s.is_sweep]
    return [SOURCE] * (apart and sum(map(len, names)) > len(set().union(*names))) + ["arm"]


def _choice(source: Source) -> str:
    return f"one of: {', '.join(map(short_name, source.columns[:60]))}."


def _sweep_metrics(source: Source, decimal: str | None) -> list[Metric]:
    """The columns of a sweep's own table, the objective first."""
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
    """trials.csv does not say it, but one val column repeats the objective's values."""
    objective = scores(source, source.column("objective"), decimal)
    for column in reversed(source.columns):
        if short_name(column).startswith("val/"):
            pairs = zip(objective, scores(source, column, decimal), strict=True)
            if all(a is None or (b is not None and math.isclose(a, b)) for a, b in pairs):
                return short_name(column).removeprefix("val/")
    raise InputError(f"which column is the score? Pass --metric with {_choice(source)}")
