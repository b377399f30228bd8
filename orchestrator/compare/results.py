"""Put runs that were made elsewhere into the form that reports are made from."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from orchestrator.compare.arms import Arm, keep_pairs, read_arm
from orchestrator.compare.histories import logged_names, score_logs, score_rows
from orchestrator.compare.replicates import ReplicateRule
from orchestrator.compare.request import Condition, Request
from orchestrator.compare.runs import Run, grouped, read_runs
from orchestrator.compare.sources import MAX_RUNS, SOURCE, Row, Source
from orchestrator.compare.values import value_of, values_of
from orchestrator.reports.summary import notices
from orchestrator.spec.arms import arm_label, row_name, value_name
from orchestrator.spec.directions import known_range
from orchestrator.spec.limits import MAX_ARMS
from orchestrator.verdicts.looks import Looks
from orchestrator.verdicts.results import ArmResult, Results
from orchestrator.wording import counted, listed, quoted
from trainables.errors import InputError, suggest

USUAL_BASELINES = ("baseline", "base", "control")
_ON_VAL = re.compile(r"(?i)(?<![a-z])(val|valid|validation|dev|eval)(?![a-z])")
_CURRENT = Condition("superseded", "true", excludes=True)
ArmKey = tuple[str, str]  # the names of a group and of an arm in it


def compared(sources: Sequence[Source], request: Request, name: str) -> Results:
    if sources[0].is_tree and not request.metrics:
        known = ", ".join(logged_names(sources[0]))
        raise InputError(f"which logged name is the score? Pass --metric with one of: {known}.")
    request = request.completed(sources)
    sources = [_one_row_a_run(source, request) for source in sources]
    runs, left_out = read_runs(sources, request)
    by_arm = grouped(runs, lambda run: (_name(run.group), _name(run.arm)))
    arms = _arms(by_arm, sources, request, ReplicateRule.of(runs, request))
    baseline, main = _baseline(list(arms), sources, request), request.metrics[0]
    groups = {group: own[0].group for (group, _), own in by_arm.items() if group}
    is_one_sweep = len(sources) == 1 and sources[0].is_sweep
    rows = []
    for key in sorted(arms, key=lambda key: [*groups, ""].index(key[0])):
        (group, arm_name), arm, values = key, arms[key], by_arm[key][0].arm
        rows.append(
            ArmResult(
                arm_name,
                ablated={} if values.keys() & {"arm", SOURCE} else values,
                settings={**values, **arm.chosen},
                studies=arm.studies(),
                group=group,
                cautions=_cautions(arm, arms[group, baseline], request, is_one_sweep),
                luck=arm.luck,
            )
        )
    return Results(
        name,
        rows,
        baseline,
        metric=main.name,
        mode=main.mode or "max",
        sampler=_sampler(sources),
        directions={metric.name: metric.mode for metric in request.metrics if metric.mode},
        across=groups,
        looks=_shared_looks(sources),
        notices=[
            *(f"Left out: {counted(count, 'run')} {why}." for why, count in left_out.items()),
            *(notice for source in sources for notice in source.notices),
            *_history_notices(list(arms.values()), request),
            *_selection_notices(list(arms.values()), request),
            *_scale_notices(runs, request),
            *_sweep_notices(sources, runs),
        ],
        sources=[source.label for source in sources],
    )


def _one_row_a_run(source: Source, request: Request) -> Source:
    """Return the rows that --where keeps, with each history reduced to its scores."""
    conditions = list(request.where)
    if source.is_sweep and source.find("superseded"):
        conditions.append(_CURRENT)
    if source.is_tree:
        steps = [
            c for c in conditions if c.column in ("step", "epoch") and not source.find(c.column)
        ]
        source = _filtered(source, [each for each in conditions if each not in steps])
        source = score_logs(source, request, steps)
    else:
        source = _filtered(source, conditions)
        if request.step and source.is_file and not source.is_sweep:
            source = score_rows(source, request, request.step)
    if len(source.rows) > MAX_RUNS:
        raise InputError(f"{source.label} holds more runs than the limit of {MAX_RUNS:,}.")
    return source


def _filtered(source: Source, conditions: Sequence[Condition]) -> Source:
    columns = {each: source.column(each.column) for each in conditions}
    matching = {}
    for condition, column in columns.items():
        values = values_of(row.cells.get(column, "") for row in source.rows)
        # Where 1.1 and 1.10 may be two versions, only the one that is spelt alike matches.
        alike = {cell for cell in values if value_of(cell) == value_of(condition.value)}
        is_exact = values.get(condition.value) == condition.value
        matching[condition] = {condition.value} if is_exact else alike

    def is_kept(row: Row) -> bool:
        return Condition.all_hold(
            conditions, lambda c: row.cells.get(columns[c], "") in matching[c]
        )

    idle = [
        f"In {source.label}, no {each.column} is {quoted(each.value)}, which --where names."
        for each in conditions
        if not matching[each] and each is not _CURRENT
    ]
    rows = list(filter(is_kept, source.rows)) if conditions else source.rows
    return replace(source, rows=rows, notices=[*source.notices, *idle])


def _arms(
    by_arm: Mapping[ArmKey, Sequence[Run]],
    sources: Sequence[Source],
    request: Request,
    rule: ReplicateRule,
) -> dict[ArmKey, Arm]:
    if len(by_arm) > MAX_ARMS:
        raise InputError(f"this makes {len(by_arm):,} arms, and the limit is {MAX_ARMS:,}.")
    settings = [*dict.fromkeys(s.column(name) for s in sources for name in request.settings)]
    if request.select and not settings:
        settings = rule.settings(by_arm.values())
    arms = {key: read_arm(arm_label(*key), own, settings, rule) for key, own in by_arm.items()}
    if request.select and not any(_has_choice(arm, request) for arm in arms.values()):
        raise InputError(
            "--select has nothing to choose from, as no arm has runs with different settings. "
            "Leave it out, or name the settings' columns with --setting."
        )
    for keys in grouped(arms, lambda key: key[0]).values():
        keep_pairs([arms[key] for key in keys])
    return arms


def _has_choice(arm: Arm, request: Request) -> bool:
    """Tell whether --select chose the arm's settings, or the step of one of its runs."""
    column = request.select and request.select.column
    return bool(arm.chosen) or any(run.logged and column in run.logged.repeated for run in arm.runs)


def _cautions(
    arm: Arm, baseline: Arm, request: Request, is_one_sweep: bool
) -> dict[str, list[str]]:
    """Return the facts behind the flags that only `compare` can raise."""
    chooser = request.select.name if request.select and _has_choice(arm, request) else None
    tuning = f"{counted(arm.tried, 'setting')} against the baseline's {baseline.tried}"
    # Within a sweep, only an appeal makes one search longer, and that is by design.
    is_equal = arm.tried == baseline.tried or (is_one_sweep and not request.select)
    return {
        "duplicate-runs": arm.duplicates(),
        "unequal-tuning": [] if is_equal else [tuning],
        "chosen-on-score": [
            m.name for m in request.metrics if m.name == chooser or _ON_VAL.search(m.name)
        ],
    }


def _name(values: Mapping[str, Any]) -> str:
    if list(values) == [SOURCE, "arm"]:
        return " / ".join(map(value_name, values.values()))
    return row_name(dict(values))


def _baseline(arms: Sequence[ArmKey], sources: Sequence[Source], request: Request) -> str:
    names, given = list(dict.fromkeys(name for _, name in arms)), request.baseline
    if given is None:
        first, sweep = sources[0], sources[0].sweep
        likely = [sweep.baseline, f"{first.name} / {sweep.baseline}"] if sweep else []
        likely += [n for n in names if n.lower() in USUAL_BASELINES and not first.is_sweep]
        baseline = next((name for name in likely if name in names), names[0])
    else:
        alike = (name for name in names if value_of(name.casefold()) == value_of(given.casefold()))
        baseline = given if given in names else next(alike, given)
    if baseline not in names:
        raise InputError(f"the baseline {quoted(baseline)} is no arm. {suggest(baseline, names)}")
    for group, _ in arms:
        if (group, baseline) not in arms:
            raise InputError(
                f"{quoted(group)} has no run of the baseline, {quoted(baseline)}. "
                "Pass another --baseline, or leave the group out with --where."
            )
    return baseline


def _shared_looks(sources: Sequence[Source]) -> Looks | None:
    """Return the looks at which these sweeps may have stopped, so that the tests allow for them."""
    looks = {s.sweep.looks if s.sweep and not s.sweep.settle else None for s in sources}
    return looks.pop() if len(looks) == 1 else None


def _sampler(sources: Sequence[Source]) -> str:
    samplers = {source.sweep.sampler if source.sweep else "" for source in sources}
    return samplers.pop() if len(samplers) == 1 else ""


def _history_notices(arms: Sequence[Arm], request: Request) -> Iterator[str]:
    """Say at which step runs are scored, and for each arm if their histories differ in length."""
    main, select, step = request.metrics[0], request.select, request.step or "step"
    ends, at_best = {}, False
    for arm in arms:
        logs = [r.logged for r in arm.runs if r.logged and main.column in r.logged.repeated]
        at_best |= any(select and select.column in each.repeated for each in logs)
        if steps := sorted({each.last_step or 0 for each in logs}):
            ends[arm.label] = " to ".join(dict.fromkeys(f"{s:.15g}" for s in (steps[0], steps[-1])))
    if not ends:
        return
    end = next(iter(ends.values()))
    if len(set(ends.values())) > 1:
        end = listed(f"{each} for {quoted(label)}" for label, each in ends.items())
    if select and at_best:
        yield f"Each run is scored at the {step} of its best {select.name}. The last is {end}."
    else:
        yield f"Each run is scored at its last {step} ({end})."


def _selection_notices(arms: Sequence[Arm], request: Request) -> Iterator[str]:
    tuned = [arm for arm in arms if arm.chosen]
    if not request.select or not tuned:
        return
    choices = (
        f"{arm.label} ({', '.join(f'{k}={value_name(v)}' for k, v in arm.chosen.items())})"
        for arm in tuned
    )
    yield f"Settings were chosen by the mean {request.select.name}: {listed(choices, most=8)}."
    if any(len(arm.seeds) > 1 for arm in tuned):
        yield "The seeds that chose them are not scored, since a lucky run is lucky in both scores."
    else:
        yield "A verdict needs 3 seeds of each setting: one to choose on, and two others to score."


def _scale_notices(runs: Sequence[Run], request: Request) -> Iterator[str]:
    for metric in request.metrics:
        key = f"heldout/{metric.name}"
        found = [run.trial.metrics[key] for run in runs if key in run.trial.metrics]
        is_share = found and known_range(metric.name, found) == (0, 100)
        if is_share and any(0 < score <= 1 for score in found) and max(found) > 20:
            yield f"Check the scale of {metric.name}: some runs seem in percent, and some not."


def _sweep_notices(sources: Sequence[Source], runs: Sequence[Run]) -> Iterator[str]:
    for source in sources:
        for notice in notices(source.sweep) if source.sweep else []:
            yield f"{source.name}: {notice}"
    looks = [source.sweep.looks for source in sources if source.sweep and source.sweep.looks]
    is_uncounted = any(each.first < each.last for each in looks) and not _shared_looks(sources)
    if is_uncounted or any(run.trial.round for run in runs):
        yield (
            "Some runs are from a sweep that added seeds until it had an answer. Its own report "
            "allows for that, and these p-values do not."
        )
