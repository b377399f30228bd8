"""From a source's rows to runs: each with its arm, seed, state and scores."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from orchestrator.compare.request import Request
from orchestrator.compare.sources import Row, Source, short_name
from orchestrator.compare.values import refuse_lookalikes, scores, value_of
from orchestrator.verdicts.results import TrialResult
from trainables.contract import State
from trainables.data.cells import quoted
from trainables.digests import digest
from trainables.errors import InputError

SEED_NAMES = ("seed", "random_seed", "random_state", "manual_seed", "rng_seed")
ID_NAMES = ("run_id", "id")
STATES: dict[str, State] = {
    **dict.fromkeys(("failed", "crashed", "killed", "error", "fail", "preempted"), "failed"),
    **dict.fromkeys(("running", "scheduled", "pending", "interrupted", "waiting"), "running"),
    "pruned": "pruned",
    "diverged": "diverged",
}


@dataclass(frozen=True)
class Run:
    place: str
    arm: Mapping[str, Any]  # its values of the columns given by --arm
    group: Mapping[str, Any]
    part: str
    has_seed: bool  # or else the trial has a made-up one, which no other run has
    of_sweep: bool
    trial: TrialResult
    others: Mapping[str, Any]  # the columns that might be settings


def read_runs(sources: Sequence[Source], request: Request) -> tuple[list[Run], Counter[str]]:
    """Also counts the rows that are left out, by the reason."""
    left_out: Counter[str] = Counter()
    sources = [_filtered(source, request) for source in sources]
    for name in [*request.arms, *request.across]:
        cells = [(r.place, r.cells.get(s.column(name), "")) for s in sources for r in s.rows]
        refuse_lookalikes(name, cells)
    runs = [run for source in sources for run in _runs_of(source, request, left_out)]
    if not any(run.trial.state == "complete" and run.trial.phase != "search" for run in runs):
        name = quoted(request.metrics[0].column)
        raise InputError(
            f"no finished run{' that --where keeps' * bool(request.where)} has {name}."
        )
    return runs, left_out


def _filtered(source: Source, request: Request) -> Source:
    """Values given for one column are alternatives."""
    rows = source.rows
    for name in dict(request.where):
        column = source.column(name)
        allowed = [value_of(value) for other, value in request.where if other == name]
        rows = [row for row in rows if value_of(row.cells.get(column, "")) in allowed]
    if old := source.is_sweep and source.find("superseded"):
        rows = [row for row in rows if value_of(row.cells.get(old, "")) is not True]
    return replace(source, rows=rows)


def _runs_of(source: Source, request: Request, left_out: Counter[str]) -> Iterator[Run]:
    def first(*names: str) -> str:
        return next(filter(None, map(source.find, names)), "")

    seed = source.column(request.seed) if request.seed else first(*SEED_NAMES)
    status, identifier = first("state", "status"), first(*ID_NAMES)
    of_sweep = source.is_sweep
    phase, part, round_ = (first(name) * of_sweep for name in ("phase", "part", "round"))
    arms, across = ({n: source.column(n) for n in ns} for ns in (request.arms, request.across))
    table = _score_columns(source, request)
    used = {seed, status, *arms.values(), *across.values(), *map(source.find, request.columns())}
    others = [column for column in source.columns if column not in used]
    others += [source.column(name) for name in request.settings]
    main = f"heldout/{request.metrics[0].name}"
    for index, row in enumerate(source.rows):
        metrics = {key: score for key, own in table.items() if (score := own[index]) is not None}
        objective = metrics.pop("objective", None)
        is_search = row.cells.get(phase, "").lower() == "search"
        state = STATES.get(row.cells.get(status, "").lower(), "complete")
        if state == "running" or not (metrics or any(row.cells.get(c) for c in arms.values())):
            left_out["unfinished" if state == "running" else "without an arm or a score"] += 1
            continue
        error = ""
        if not is_search:
            state, error = _replicate_state(state, metrics.get(main), request.metrics[0].name)
        if source.is_typed and state == "complete":
            _refuse_gaps(row, [*arms.values(), *across.values(), *filter(None, [seed])])
        given = row.cells.get(seed, "")
        number = value_of(given or f"run {row.cells.get(identifier) or row.place}")
        number = number if type(number) is int else -int(digest(str(number).casefold())[:12], 16)
        finite = {key: value for key, value in metrics.items() if math.isfinite(value)}
        trial = row.trial or TrialResult(row.place, "replicate", 0, number, state, None, 0.0)
        yield Run(
            row.place,
            _values(row, arms),
            _values(row, across),
            part=row.cells.get(part, ""),
            has_seed=bool(given),
            of_sweep=of_sweep,
            trial=replace(
                trial,
                id=row.place,
                phase="search" if is_search else "replicate",
                seed=number,
                state=state,
                error=trial.error or error,
                objective=objective if math.isfinite(objective or 0) else None,
                metrics=finite,
                round=count if type(count := value_of(row.cells.get(round_, ""))) is int else 0,
            ),
            others={column: value_of(row.cells.get(column, "")) for column in others},
        )


def _score_columns(source: Source, request: Request) -> dict[str, list[float | None]]:
    """By the key that a trial's metrics have. The objective is what settings are chosen by."""
    columns = {f"heldout/{m.name}": m.column for m in request.metrics}
    if request.select:
        columns["objective"] = request.select.column
    elif source.is_sweep:
        on_val = {f"val/{m.name}": f"val/{m.name.removeprefix('val/')}" for m in request.metrics}
        columns |= {key: name for key, name in on_val.items() if source.find(name)}
        if main := columns.get(f"val/{request.metrics[0].name}"):
            columns["objective"] = main
    return {
        key: scores(source, source.column(name), request.decimal) for key, name in columns.items()
    }


def _replicate_state(state: State, score: float | None, metric: str) -> tuple[State, str]:
    """A run that was lost counts against its arm: the mean over the others is too good."""
    if state != "complete":
        return ("diverged" if state == "diverged" else "failed"), ""
    if score is None:
        return "failed", f"no {metric}"
    return ("complete", "") if math.isfinite(score) else ("diverged", f"{metric} is not finite")


def _refuse_gaps(row: Row, columns: Sequence[str]) -> None:
    for column in itertools.filterfalse(row.cells.get, columns):
        raise InputError(
            f"{row.place}: this row has no {quoted(short_name(column))}. Fill it in (with none, "
            "say, where a setting was off), or leave the row out, by hand or with --where."
        )


def _values(row: Row, columns: Mapping[str, str]) -> dict[str, Any]:
    found = {name: row.cells.get(column) for name, column in columns.items()}
    return {short_name(n): value_of(c or "null") for n, c in found.items()}
