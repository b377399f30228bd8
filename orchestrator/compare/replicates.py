"""Decide whether runs are replicates: whether they differ in nothing but their seed.

A file does not say which of its columns are settings. So any column in which the runs of an arm
differ stops the comparison, unless a flag gives it a use, or its name and its values both show
that it is a result or bookkeeping.
"""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from orchestrator.compare import columns as names
from orchestrator.compare.columns import is_named
from orchestrator.compare.request import Request
from orchestrator.compare.runs import Run, grouped
from orchestrator.compare.sources import SOURCE, short_name
from orchestrator.compare.values import MISSING, tidied
from orchestrator.spec.arms import DATA_KEY, value_name
from orchestrator.spec.directions import family_of
from orchestrator.wording import listed, quoted
from trainables.data.numbers import numeric_labels
from trainables.errors import InputError

TREND_P = 0.003  # six scores in order are rarer than this by chance, and five are not


@dataclass(frozen=True)
class ReplicateRule:
    request: Request
    ignored: Collection[str]  # the columns that --ignore matches
    own: Collection[str]  # the columns in which no two runs of a group have the same value

    @classmethod
    def of(cls, runs: Sequence[Run], request: Request) -> "ReplicateRule":
        columns = {column for run in runs for column in run.others}
        distinct = {(*r.group.values(), *r.arm.values(), r.trial.seed): r for r in runs}.values()
        groups = grouped(distinct, lambda run: tuple(run.group.values())).values()
        own = [c for c in columns if all(_are_distinct(_filled(c, group)) for group in groups)]
        return cls(request, set(filter(request.ignores, columns)), own)

    def settings(self, arms: Iterable[Sequence[Run]]) -> list[str]:
        """Return the columns that --select chooses among, where --setting does not name them.

        They are the unexplained columns that keep their value from one seed to another, and as
        few of those as tell the runs of one seed apart.
        """
        arms = [_distinct_runs(runs) for runs in arms]
        found = dict.fromkeys(c for runs in arms for c in self.unexplained(runs) if _is_tunable(c))
        kept = [column for column in found if any(_is_kept(column, runs) for runs in arms)]
        repeats = _repeats(arms, kept)
        if _repeats(arms, []) > repeats:
            for column in sorted(kept, key=lambda c: -sum(len(_values(c, own)) for own in arms)):
                if _repeats(arms, fewer := [other for other in kept if other != column]) == repeats:
                    kept = fewer
        return kept or list(found)

    def check(self, label: str, runs: Sequence[Run]) -> None:
        """Raise InputError unless these runs, of one arm and one setting, are replicates."""
        runs = _distinct_runs(runs)
        if columns := self.unexplained(runs):
            raise InputError(
                f"the runs of {quoted(label)} differ in {differences(columns, runs)}, so they may "
                f"not be replicates of one another. {self._advice(columns, runs)}"
            )
        self._check_reruns(label, runs)
        self._check_lengths(label, runs)
        _refuse_trend(label, runs)

    def unexplained(self, runs: Sequence[Run]) -> list[str]:
        """Return the columns in which the runs differ without a known reason, worst first."""
        varied = [c for c in _varied(runs) if c not in self.ignored]
        within_a_seed = {column for rerun in _reruns(runs) for column in _varied(rerun)}
        seeded = all(run.seed for run in runs)
        found = [
            column
            for column in varied
            if not self._is_explained(column, runs, seeded, column in within_a_seed)
        ]
        return sorted(found, key=lambda c: (not is_named(c, names.STEP), len(_values(c, runs))))

    def _is_explained(self, column: str, runs: Sequence[Run], seeded: bool, in_seed: bool) -> bool:
        """`in_seed` says whether runs with the same seed differ in the column."""
        cells = _filled(column, runs)
        if not cells or column == SOURCE or is_named(column, names.OUTCOME):
            return True
        if is_named(column, names.STEP):  # where each run stopped, if it is clear what a run is
            return not in_seed and not _all_recur(cells) and (seeded or _have_identifiers(runs))
        if is_named(column, names.SEED):
            return not in_seed
        if column.startswith(("metrics.", "tags.mlflow.")):
            return True
        if any(map(names.SUMMARY_WORD.fullmatch, cells)):
            return False
        if is_named(column, names.BOOKKEEPING):
            return True
        if numeric_labels(cells) and not is_named(column, names.IDENTIFIER):
            # Whoever passes --setting has named what a search drew anew for each run.
            seldom_recurs = 3 * len(set(cells)) > 2 * len(runs)
            return _is_result(column, cells, seldom_recurs) or (
                seldom_recurs and bool(self.request.settings)
            )
        return len(set(cells)) == len(runs) and self._names_runs(column, runs, seeded)

    def _names_runs(self, column: str, runs: Sequence[Run], seeded: bool) -> bool:
        """Tell whether a column with another text for each of these runs only names them."""
        cells = _filled(column, runs)
        if is_named(column, names.IDENTIFIER):
            return column in self.own or len({re.sub(r"\d+", "", cell) for cell in cells}) == 1
        if seeded and all(run.seed in cell for run, cell in zip(runs, cells, strict=True)):
            return True  # such as out/seed-3
        return column in self.own and (seeded or is_named(column, names.LOCATION))

    def _advice(self, columns: Sequence[str], runs: Sequence[Run]) -> str:
        column, name = columns[0], _as_argument(short_name(columns[0]))
        ignore = " ".join(f"--ignore {_as_argument(short_name(each))}" for each in columns[:6])
        if summary := next(filter(names.SUMMARY_WORD.fullmatch, _filled(column, runs)), ""):
            condition = _as_argument(f"{short_name(column)}!={summary}")
            first = f"If a row sums up other rows, leave it out with --where {condition}. "
        elif is_named(column, names.STEP):
            return (
                f"If the rows are a training history, pass --step {name}, which gives each run one "
                f"score. If each row is a run of its own, pass {ignore}."
            )
        elif is_named(column, names.FOLD, names.SEED):
            first = f"If {name} numbers the replicates, pass --seed {name}. "
        else:
            first = ""
        tuned = "pass --select with a validation column to choose among its values"
        if self.request.select:
            tuned = "name each such column with --setting"
        return (
            f"{first}If {name} names an arm or a group, add it to --arm or --across, or keep one "
            f"value with --where. If it was tuned, {tuned}. If the difference does not matter, as "
            f"for a result, pass {ignore}."
        )

    def _check_reruns(self, label: str, runs: Sequence[Run]) -> None:
        """Refuse to average when most seeds ran twice. A setting may hide in any column then."""
        reruns = _reruns(runs)
        if 2 * len(reruns) < len({run.trial.seed for run in runs}):
            return
        columns = sorted(
            dict.fromkeys(column for rerun in reruns for column in _varied(rerun)),
            key=lambda c: (not _all_recur(_filled(c, runs)), not is_named(c, names.IDENTIFIER)),
        )
        if columns and columns[0] not in self.ignored:
            places = listed([run.place for run in reruns[0]], most=3)
            raise InputError(
                f"{quoted(label)} has several runs with the same seed, such as {places}. They "
                f"differ in their scores and in {differences(columns, reruns[0])}. "
                f"{self._advice(columns[:1], runs)} Runs with one seed are then averaged."
            )

    def _check_lengths(self, label: str, runs: Sequence[Run]) -> None:
        """Refuse histories that end at different steps, since one may have been cut short."""
        logged = {run: run.logged for run in runs if run.logged}
        # Runs that log the main metric once have all finished, at whichever step.
        if not any(self.request.metrics[0].column in each.repeated for each in logged.values()):
            return
        ends = {each.last_step or 0: run for run, each in logged.items()}
        step = _as_argument(self.request.step or "step")
        if len(ends) > 1 and not self.request.ignores(self.request.step or "step"):
            first, last = min(ends), max(ends)
            raise InputError(
                f"the runs of {quoted(label)} end at different steps: {ends[first].place} at "
                f"{first:.15g}, and {ends[last].place} at {last:.15g}. If they stopped early on "
                f"purpose, pass --ignore {step}. Otherwise finish the short run, leave it out with "
                f"--where, or score all runs at one step with --where {step}={first:.15g}."
            )


def differences(columns: Sequence[str], runs: Sequence[Run]) -> str:
    """Return the names of the columns, each with some of its values, for a message."""
    shown = (
        f"{short_name(c)} ({listed([quoted(value_name(v)) for v in _values(c, runs)], most=3)})"
        for c in columns
    )
    return listed(shown)


def _as_argument(text: str) -> str:
    return text if re.fullmatch(r"[\w./=-]+", text) else f"'{text}'"


def _distinct_runs(runs: Sequence[Run]) -> list[Run]:
    """Return the complete runs that are not from a sweep, and of a run listed twice only one.

    The copy that is most like the other runs stays. DVC, for one, lists the workspace as a run.
    """
    complete = [run for run in runs if run.trial.state == "complete" and not run.of_sweep]
    copies = grouped(
        complete, lambda r: (r.trial.seed, r.trial.objective, *r.trial.metrics.items())
    )
    if len(copies) == len(complete):
        return complete
    counts = Counter(cell for run in complete for cell in run.others.items())
    return [
        max(own, key=lambda r: sum(counts[c] for c in r.others.items())) for own in copies.values()
    ]


def _reruns(runs: Sequence[Run]) -> list[list[Run]]:
    """Return the runs of each seed that has several."""
    return [own for own in grouped(runs, lambda run: run.trial.seed).values() if own[1:]]


def _values(column: str, runs: Iterable[Run]) -> list[Any]:
    return list(dict.fromkeys(run.others[column] for run in runs if column in run.others))


def _varied(runs: Sequence[Run]) -> list[str]:
    columns = dict.fromkeys(column for run in runs for column in run.others)
    return [column for column in columns if len(_values(column, runs)) > 1]


def _filled(column: str, runs: Iterable[Run]) -> list[str]:
    cells = [str(run.others.get(column, "")) for run in runs]
    missing = {cell for cell in set(cells) if len(cell) < 5 and tidied(cell) in MISSING}
    return [cell for cell in cells if cell not in missing]


def _are_distinct(cells: Sequence[str]) -> bool:
    return len(set(cells)) == len(cells)


def _all_recur(cells: Sequence[str]) -> bool:
    """Tell whether every value occurs more than once, as the values of a setting do."""
    return min(Counter(cells).values(), default=0) > 1


def _have_identifiers(runs: Sequence[Run]) -> bool:
    columns = [column for column in _varied(runs) if is_named(column, names.IDENTIFIER)]
    return any(len(_values(column, runs)) == len(runs) for column in columns)


def _is_result(column: str, cells: Sequence[str], seldom_recurs: bool) -> bool:
    """Tell whether a column of numbers was measured: `val_acc` was, but not `test_size`."""
    if column.startswith("params."):
        return False
    is_evaluated = is_named(column, names.EVALUATED)
    if family_of(column):
        return is_evaluated or not _all_recur(cells)
    if "/" in column and (is_evaluated or column.lower().startswith("train/")):
        return not _all_recur(cells)  # W&B groups logged values so, as in train/grad_norm
    return seldom_recurs and (is_evaluated or is_named(column, names.MEASUREMENT))


def _is_tunable(column: str) -> bool:
    """Nobody means to choose the best data set, fold or seed, and --step chooses the step."""
    is_data = DATA_KEY.fullmatch(short_name(column).lower().rpartition(".")[2])
    return not is_data and not is_named(column, names.STEP, names.SEED, names.FOLD)


def _is_kept(column: str, runs: Sequence[Run]) -> bool:
    """Tell whether the column varies, and has some value with more than one seed."""
    by_value = grouped(runs, lambda run: run.others.get(column)).values()
    return len(by_value) > 1 and any(len({r.trial.seed for r in own}) > 1 for own in by_value)


def _repeats(arms: Sequence[Sequence[Run]], settings: Sequence[str]) -> int:
    """Count the runs that have the arm, settings and seed of an earlier one."""
    keys = [{(r.trial.seed, *map(r.others.get, settings)) for r in runs} for runs in arms]
    return sum(map(len, arms)) - sum(map(len, keys))


def _refuse_trend(label: str, runs: Sequence[Run]) -> None:
    """Refuse rows without seeds or names whose scores rise or fall, as those of a history do."""
    if len(runs) < 6 or any(run.seed or run.logged for run in runs) or _have_identifiers(runs):
        return
    from scipy.stats import kendalltau

    key = next(iter(runs[0].trial.metrics))
    scores = [run.trial.metrics.get(key, math.nan) for run in runs]
    if kendalltau(range(len(runs)), scores).pvalue < TREND_P:
        raise InputError(
            f"the rows of {quoted(label)} have no seed, and their scores rise or fall from "
            f"{runs[0].place} on, like those of one run's epochs. If they are, add a column of "
            "epochs and pass it as --step. If each row is a run, add a column of seeds."
        )
