"""Give each run that has a training history one score in each metric.

A run is scored at its last step or, with --select, at the step where its validation score is best.
The history is in its logs, or in the rows of a file that --step orders.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.compare import columns as names
from orchestrator.compare.columns import is_named
from orchestrator.compare.request import Condition, Metric, Request
from orchestrator.compare.runs import grouped
from orchestrator.compare.sources import Logged, Row, Source, short_name
from orchestrator.compare.values import scores, value_of
from orchestrator.verdicts.cells import SIGNS
from orchestrator.wording import listed, quoted
from trainables.data.numbers import numeric_labels
from trainables.errors import InputError, suggest
from trainables.logs.run import RunLogs, Score

Histories = Mapping[str, Sequence[Score]]  # by column


def score_logs(source: Source, request: Request, steps: Sequence[Condition]) -> Source:
    """Return a tree of logs with each run's scores. `steps` say which steps or epochs count."""
    columns, rows = list(dict.fromkeys(request.score_columns())), []
    for row in source.rows:
        logs = logs_at(Path(row.place))
        histories = {column: logs.history(column) for column in columns}
        _refuse_several_runs(row.place, logs, histories)
        for column, history in histories.items() if steps else ():
            histories[column] = [score for score in history if _is_at(score, steps)]
        rows.append(_scored(row, histories, request))
    for column in columns:
        if rows and not steps and not any(r.logged and column in r.logged.scores for r in rows):
            advice = suggest(column, known) if (known := logged_names(source)) else ""
            raise InputError(
                f"{source.label}: no run has logged {quoted(column)}. {advice}".strip()
            )
    return replace(source, columns=[*source.columns, *columns], rows=rows)


def logs_at(path: Path) -> RunLogs:
    return RunLogs(path) if path.is_dir() else RunLogs(path.parent, [path])


def logged_names(source: Source) -> list[str]:
    """Return the names of the scores in the first run of a tree that has any."""
    return next(filter(None, (logs_at(Path(row.place)).names() for row in source.rows)), [])[:60]


def score_rows(source: Source, request: Request, step_name: str) -> Source:
    """Return a file that has a row for each step as one that has a row for each run."""
    step = source.column(step_name)
    scored = {name: source.column(name) for name in request.score_columns()}
    statuses = request.status_columns(source)
    numbers = {c: scores(source.rows, c, request.decimal) for c in (step, *scored.values())}
    rest = [column for column in source.columns if column not in numbers]
    keys = [c for c in rest if c not in statuses and _tells_runs_apart(c, source, request)]
    runs = grouped(enumerate(source.rows), lambda r: tuple(r[1].cells.get(c, "") for c in keys))
    rows, changing = [], set[str]()
    for own in runs.values():
        own.sort(key=lambda entry: numbers[step][entry[0]] or 0)
        histories = {
            name: [
                Score(value, numbers[step][at], None, row.place, (0, at))
                for at, row in own
                if (value := numbers[column][at]) is not None
            ]
            for name, column in scored.items()
        }
        for name, history in histories.items():
            _refuse_unclear_steps(name, history, source, [c for c in rest if c not in keys], step)
        filled = {c: [cell for _, row in own if (cell := row.cells.get(c))] for c in rest}
        changing |= {c for c in rest if len(set(filled[c])) > 1 and c not in statuses}
        run = Row(own[0][1].place, {c: cells[-1] for c, cells in filled.items() if cells})
        rows.append(_scored(run, histories, request))
    kept = [column for column in source.columns if column != step and column not in changing]
    return replace(source, columns=kept, rows=rows)


def _tells_runs_apart(column: str, source: Source, request: Request) -> bool:
    """Tell whether a column is the same all through a run: it has a use, or it holds names."""
    uses = [*request.arms, *request.across, *request.settings]
    if column == request.seed_column(source) or column in map(source.find, uses):
        return True
    cells = [cell for row in source.rows if (cell := row.cells.get(column))]
    if request.ignores(column) or is_named(column, names.BOOKKEEPING):
        return False
    are_names = is_named(column, names.IDENTIFIER) or not numeric_labels(set(cells))
    return are_names and 2 * len(set(cells)) <= len(cells)


def _refuse_unclear_steps(
    name: str, history: Sequence[Score], source: Source, columns: Sequence[str], step: str
) -> None:
    for score in history if history[1:] else ():
        if score.step is None:
            raise InputError(f"{score.log}: this row has {name} but no {step}. Fill it in.")
    for own in grouped(history, lambda score: score.step).values():
        if len({repr(score.value) for score in own}) > 1:
            rows = [source.rows[score.row[1]] for score in own]
            differing = [c for c in columns if len({row.cells.get(c) for row in rows}) > 1]
            advice = "Add a column that tells their runs apart."
            if differing:
                advice = (
                    f"They differ in {listed(map(short_name, differing))}. Pass the column that "
                    "tells their runs apart as --seed, --arm, --across or --setting."
                )
            places = listed([row.place for row in rows], most=3)
            raise InputError(f"{places} give {name} at the same {step} of one run. {advice}")


def _refuse_several_runs(place: str, logs: RunLogs, histories: Histories) -> None:
    """Refuse a log that is a list of runs, or in which one run follows another."""
    for name, history in histories.items():
        if len({repr(score.value) for score in history}) < 2:
            continue
        first, *later = history
        if len({seed.value for seed in logs.histories("seed").get(first.log, ())}) > 1:
            why = "for several seeds"
        elif any(any(score.position) for score in history):
            why = "from the start again" if any(s[1:3] == first[1:3] for s in later) else ""
        else:
            why = "without steps or epochs" if first.log.endswith((".csv", ".tsv")) else ""
        if why:
            raise InputError(
                f"{place}: {first.log} has {quoted(name)} {why}, so it may hold more than one run. "
                "Give each run a log of its own, with a step or an epoch. If the file has one run "
                "a row, give it as a source, without --path."
            )


def _is_at(score: Score, conditions: Sequence[Condition]) -> bool:
    place = {"step": _step(score), "epoch": score.epoch}
    if score.step is None and score.epoch is None:
        return True
    return Condition.all_hold(conditions, lambda each: place[each.column] == value_of(each.value))


def _step(score: Score) -> float | None:
    return score.epoch if score.step is None else score.step


def _scored(row: Row, histories: Histories, request: Request) -> Row:
    """Return the row with one score from each history."""
    main = request.metrics[0].column
    found = {column: history[-1].value for column, history in histories.items() if history}
    # A score that was logged once is of the model that the run itself kept.
    repeated = {column: history for column, history in histories.items() if history[1:]}
    if request.select and request.select.column in repeated:
        found = {column: value for column, value in found.items() if column not in repeated}
        found |= _at_best_step(row.place, repeated, main, request.select)
    own = histories[main]
    last_step = (_step(own[-1]) or len(own) - 1) if own else None
    return replace(row, logged=Logged(found, last_step, frozenset(repeated)))


def _at_best_step(place: str, histories: Histories, main: str, select: Metric) -> dict[str, float]:
    """Return the scores at the step that is best on val, among those that have the main metric."""
    key = _shared_position(list(histories.values()))
    by_step = {column: {key(s): s.value for s in own} for column, own in histories.items()}
    on_val, sign = by_step[select.column], SIGNS[select.mode or ""]
    steps = by_step.get(main, on_val)
    if not steps.keys() <= on_val.keys():
        raise InputError(
            f"{place}: {quoted(main)} is logged at a step that has no {quoted(select.column)}, so "
            "it is unclear which score belongs to the best model. Log them together, or leave out "
            "--select to score the last step."
        )
    best = max(steps, key=lambda s: sign * on_val[s] if math.isfinite(on_val[s]) else -math.inf)
    return {column: own[best] for column, own in by_step.items() if best in own}


def _shared_position(histories: Sequence[Sequence[Score]]) -> Callable[[Score], Hashable]:
    """Return what joins the scores of these histories: their step, their epoch or their row."""
    if all(any(score.step for score in history) for history in histories):
        return lambda score: score.step
    if all(any(score.epoch for score in history) for history in histories):
        return lambda score: score.epoch
    return lambda score: (score.log, score.row)
