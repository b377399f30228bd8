"""Turn the rows of the sources into runs, each with its arm, seed, state and scores."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from orchestrator.compare.columns import SUMMARY_WORD
from orchestrator.compare.request import Request
from orchestrator.compare.sources import Logged, Row, Source, short_name
from orchestrator.compare.values import MISSING, scores, tidied, value_of, values_of
from orchestrator.verdicts.results import TrialResult
from trainables.contract import State
from trainables.data.cells import quoted
from trainables.data.examples import TOTAL
from trainables.digests import digest
from trainables.errors import InputError

T = TypeVar("T")

# What trackers and schedulers call the state of a run. "terminated" and "early_stopped" are left
# out on purpose: they mean success to some tools and failure to others.
_STATE_WORDS: dict[State, str] = {
    "complete": "complete completed finished done success successful succeeded ok",
    "failed": "failed fail failure error errored crashed killed aborted stopped cancelled canceled "
    "preempted timeout timed_out oom out_of_memory node_fail",
    "running": "running unfinished started scheduled pending queued waiting interrupted",
    "pruned": "pruned",
    "diverged": "diverged",
}
STATES = {word: state for state, words in _STATE_WORDS.items() for word in words.split()}


@dataclass(frozen=True, eq=False)
class Run:
    place: str
    arm: Mapping[str, Any]  # its values of the columns given by --arm
    group: Mapping[str, Any]  # and by --across
    part: str
    seed: str  # as written. If it is empty, the trial has a made-up seed that no other run has.
    seed_name: str  # of its column
    of_sweep: bool
    trial: TrialResult
    others: Mapping[str, Any]  # the values of the columns that have no other use
    logged: Logged | None  # if its scores come from a history


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> dict[Any, list[T]]:
    found = defaultdict(list)
    for item in items:
        found[key(item)].append(item)
    return dict(found)


def read_runs(sources: Sequence[Source], request: Request) -> tuple[list[Run], Counter[str]]:
    """Return the runs, and the number of rows that were left out for each reason."""
    left_out: Counter[str] = Counter()
    texts: dict[str, set[str]] = defaultdict(set)
    for source in sources:
        for column in source.columns:
            texts[tidied(short_name(column))] |= {row.cells.get(column, "") for row in source.rows}
    values = {name: values_of(cells | {"null"}) for name, cells in texts.items()}
    runs = [run for source in sources for run in _runs_of(source, request, values, left_out)]
    if not any(run.trial.state == "complete" and run.trial.phase != "search" for run in runs):
        kept = " that --where keeps" if request.where else ""
        raise InputError(f"no finished run{kept} has {quoted(request.metrics[0].column)}.")
    _refuse_lookalikes(runs)
    _refuse_false_seeds(runs)
    _refuse_total(runs)
    return runs, left_out


def _runs_of(
    source: Source,
    request: Request,
    values: Mapping[str, Mapping[str, Any]],
    left_out: Counter[str],
) -> Iterator[Run]:
    """`values` maps the name of a column, and then a cell, to the value that it stands for."""
    of_sweep, main = source.is_sweep, request.metrics[0].name
    seed_column, statuses = request.seed_column(source), request.status_columns(source)
    # No column has an empty name, so a row has no cell under one.
    phase, part, round_ = ((of_sweep and source.find(n)) or "" for n in ("phase", "part", "round"))
    identifier = source.find("run_id") or source.find("id") or ""
    arms, across = ({n: source.column(n) for n in ns} for ns in (request.arms, request.across))
    needed = [*arms.values(), *across.values(), *filter(None, [seed_column])]
    used = {*needed, *statuses, *map(source.find, request.score_columns())}
    others = [column for column in source.columns if column not in used]
    meanings = {column: values[tidied(short_name(column))] for column in source.columns}
    table = _scores_by_key(source, request)

    def named(row: Row, columns: Mapping[str, str]) -> dict[str, Any]:
        return {short_name(n): meanings[c][row.cells.get(c) or "null"] for n, c in columns.items()}

    for index, row in enumerate(source.rows):
        metrics = {key: score for key, own in table.items() if (score := own[index]) is not None}
        objective = metrics.pop("objective", None)
        if not metrics and not any(row.cells.get(column) for column in arms.values()):
            left_out["without an arm or a score"] += 1
            continue
        state, error = _state(row, statuses, request.states, of_sweep)
        if state == "running":
            left_out["unfinished"] += 1
            continue
        is_search = row.cells.get(phase, "").lower() == "search"
        if not is_search:
            state, error = _replicate_state(state, error, metrics.get(f"heldout/{main}"), main)
        if source.is_file and state == "complete":
            _refuse_gaps(row, needed)
        seed = row.cells.get(seed_column, "")
        seed = "" if tidied(seed) in MISSING else seed
        number = _seed_number(seed or f"run {row.cells.get(identifier) or row.place}")
        trial = row.trial or TrialResult(row.place, "replicate", 0, number, state, None, 0.0)
        trial = replace(
            trial,
            id=row.place,
            phase="search" if is_search else "replicate",
            seed=number,
            state=state,
            error=trial.error or error,
            objective=objective if math.isfinite(objective or 0) else None,
            metrics={key: value for key, value in metrics.items() if math.isfinite(value)},
            round=count if type(count := value_of(row.cells.get(round_, ""))) is int else 0,
        )
        yield Run(
            row.place,
            named(row, arms),
            named(row, across),
            part=row.cells.get(part, ""),
            seed=seed,
            seed_name=short_name(seed_column),
            of_sweep=of_sweep,
            trial=trial,
            others={column: meanings[column][row.cells.get(column, "")] for column in others},
            logged=row.logged,
        )


def _scores_by_key(source: Source, request: Request) -> dict[str, list[float | None]]:
    """Map each key of a trial's metrics to the rows' scores. Settings are chosen by "objective"."""
    columns = {f"heldout/{m.name}": m.column for m in request.metrics}
    if request.select:
        columns["objective"] = request.select.column
    elif source.is_sweep:
        on_val = {f"val/{m.name}": f"val/{m.name.removeprefix('val/')}" for m in request.metrics}
        columns |= {key: name for key, name in on_val.items() if source.find(name)}
        if main := columns.get(f"val/{request.metrics[0].name}"):
            columns["objective"] = main
    if logs := [row.logged for row in source.rows if row.logged]:
        return {key: [each.scores.get(name) for each in logs] for key, name in columns.items()}
    return {k: scores(source.rows, source.column(n), request.decimal) for k, n in columns.items()}


def _state(
    row: Row, columns: Sequence[str], declared: Mapping[str, str], of_sweep: bool
) -> tuple[State, str]:
    """Return a row's state, and the word for it if that is a failure. No word means complete."""
    for column in columns:
        written = row.cells.get(column, "")
        word = tidied(written)
        word = declared.get(word) or word.partition(" by ")[0]  # Slurm writes CANCELLED by 1234
        state = STATES.get(word.replace(" ", "_").replace("-", "_"))
        if state is None and word not in MISSING and not of_sweep:
            name, flag = short_name(column), f"--status {quoted(f'{written}=complete')}"
            raise InputError(
                f"{row.place}: the {name} {quoted(written)} is not known. Say what it means with "
                f"{flag}, or failed or unfinished in place of complete. If the column is no "
                f"status of a run, pass --ignore {name}."
            )
        if state and state != "complete":
            return state, "" if of_sweep else written
    return "complete", ""


def _replicate_state(
    state: State, error: str, score: float | None, metric: str
) -> tuple[State, str]:
    """Return the state and error of a replicate, which is complete only if it has a score."""
    if state != "complete":
        return ("diverged" if state == "diverged" else "failed"), error
    if score is None:
        return "failed", f"no {metric}"
    return ("complete", "") if math.isfinite(score) else ("diverged", f"{metric} is not finite")


def _seed_number(seed: str) -> int:
    """Return a whole number as it is, and any other seed as a negative number made from it."""
    value = value_of(seed.lstrip("0") or "0") if seed.isdecimal() else value_of(seed)
    return value if type(value) is int else -int(digest(tidied(seed))[:12], 16)


def _refuse_gaps(row: Row, columns: Sequence[str]) -> None:
    for column in columns:
        if not row.cells.get(column):
            raise InputError(
                f"{row.place}: this row has no {quoted(short_name(column))}. Fill it in (with "
                "none, say, where a setting was off), delete the row, or leave it out with --where."
            )


def _refuse_false_seeds(runs: Sequence[Run]) -> None:
    """Refuse a row that sums up other rows, such as a spreadsheet's mean, by its seed."""
    seeds = {run.seed: run for run in reversed(runs) if run.seed and run.trial.state == "complete"}
    numbered = {seed for seed in seeds if seed.isdecimal() or type(value_of(seed)) is int}
    for seed, run in reversed(seeds.items()):
        is_summary = SUMMARY_WORD.fullmatch(seed) or isinstance(value_of(seed), float)
        if seed not in numbered and (is_summary or 2 * len(numbered) >= len(seeds)):
            raise InputError(
                f"{run.place}: {quoted(seed)} is no seed. If the row sums up other rows, delete it "
                f"or pass --where {quoted(f'{run.seed_name}!={seed}')}. If another column holds "
                "the seeds, name it with --seed."
            )


def _refuse_total(runs: Sequence[Run]) -> None:
    """Refuse a last row that a spreadsheet summed up, and which would make an arm of one run."""
    last, sizes = runs[-1], Counter(tuple(run.arm.values()) for run in runs)
    is_alone = sizes[tuple(last.arm.values())] == 1 < max(sizes.values())
    for name, value in last.arm.items():
        if is_alone and not last.of_sweep and TOTAL.fullmatch(str(value)):
            raise InputError(
                f"{last.place}: this looks like a row of totals. Delete it, or pass --where "
                f"{quoted(f'{name}!={value}')}. If it is a run, move it above the last row."
            )


def _refuse_lookalikes(runs: Sequence[Run]) -> None:
    """Refuse two spellings of one name, which would split an arm or a group in two.

    Numbers such as 1.1 and 1.10 are two versions if both ran with one seed.
    """
    for name in {**runs[0].arm, **runs[0].group}:
        spellings = defaultdict(list)
        for run in runs:
            spellings[(run.arm if name in run.arm else run.group)[name]].append(run)
        seen: dict[Any, str] = {}
        for text in (each for each in spellings if isinstance(each, str)):
            is_word = isinstance(value_of(text), str)
            first = seen.setdefault(tidied(text).rstrip(".") if is_word else value_of(text), text)
            seeds, first_seeds = ({r.trial.seed for r in spellings[t]} for t in (text, first))
            if first != text and (is_word or seeds.isdisjoint(first_seeds)):
                raise InputError(
                    f"{spellings[text][0].place}: the {name} {quoted(text)} looks like "
                    f"{quoted(first)} at {spellings[first][0].place}. Write them alike, or more "
                    "unlike."
                )
