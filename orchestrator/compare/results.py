"""Put runs from elsewhere into the form that reports are made from."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from orchestrator.compare.arms import ChosenArm, choose, grouped, settings_text, unequal_tuning
from orchestrator.compare.request import Request
from orchestrator.compare.runs import Run, read_runs
from orchestrator.compare.settings import infer_settings
from orchestrator.compare.sources import SOURCE, Source, short_name
from orchestrator.compare.values import value_of
from orchestrator.reports.summary import notices
from orchestrator.spec.arms import arm_label, row_name, value_name
from orchestrator.spec.limits import MAX_ARMS
from orchestrator.verdicts.cells import known_range
from orchestrator.verdicts.results import ArmResult, Results
from orchestrator.wording import counted, listed, quoted
from trainables.errors import InputError, suggest

USUAL_BASELINES = ("baseline", "base", "control")


def compared(sources: Sequence[Source], request: Request, name: str) -> Results:
    request = request.completed(sources)
    runs, left_out = read_runs(sources, request)
    cells = grouped(runs, lambda run: (_name(run.group), _name(run.arm)))
    if len(cells) > MAX_ARMS:
        raise InputError(f"this makes {len(cells):,} arms, and the limit is {MAX_ARMS:,}.")
    settings, doubtful = infer_settings(list(cells.values()), bool(request.select))
    if request.settings:
        given = (source.column(name) for source in sources for name in request.settings)
        settings, doubtful = list(dict.fromkeys(given)), []
    arms = {key: choose(arm_label(*key), own, settings, request) for key, own in cells.items()}
    if request.select and not any(arm.chosen for arm in arms.values()):
        raise InputError(
            "--select has nothing to choose from, as no arm has runs with different settings. "
            "Leave it out, or name the settings' columns with --setting."
        )
    baseline, main = _baseline(list(arms), sources, request), request.metrics[0]
    groups = {group: own[0].group for (group, _), own in cells.items() if group}
    rows = []
    for group, arm in sorted(arms, key=lambda key: [*groups, ""].index(key[0])):
        own, values = arms[group, arm], cells[group, arm][0].arm
        cautions = own.cautions | {"unequal-tuning": unequal_tuning(own, arms[group, baseline])}
        fixed = {**values, **own.chosen}
        ablated = {} if values.keys() & {"arm", SOURCE} else values
        rows.append(ArmResult(arm, ablated, fixed, own.studies, group=group, cautions=cautions))
    told = [f"Left out: {counted(count, 'run')} {why}." for why, count in left_out.items()]
    return Results(
        name,
        rows,
        baseline,
        metric=main.name,
        mode=main.mode or "max",
        sampler=_sampler(sources),
        directions={metric.name: metric.mode for metric in request.metrics if metric.mode},
        across=groups,
        notices=[
            *told,
            *_choices(arms, request),
            *_doubts(runs, doubtful, request),
            *_sweep_notices(sources, runs),
        ],
        sources=[source.label for source in sources],
    )


def _name(values: Mapping[str, Any]) -> str:
    if list(values) == [SOURCE, "arm"]:
        return " / ".join(map(value_name, values.values()))
    return row_name(dict(values))


def _baseline(arms: Sequence[tuple[str, str]], sources: Sequence[Source], request: Request) -> str:
    names = list(dict.fromkeys(name for _, name in arms))
    if request.baseline is None:
        first, sweep = sources[0], sources[0].sweep
        likely = [sweep.baseline, f"{first.name} / {sweep.baseline}"] if sweep else []
        likely += [n for n in names if n.lower() in USUAL_BASELINES and not first.is_sweep]
        baseline = next((name for name in likely if name in names), names[0])
    else:
        spelt = [request.baseline, value_name(value_of(request.baseline))]
        alike = [name for name in names if name.casefold() == request.baseline.casefold()]
        baseline = next((name for name in spelt + alike if name in names), request.baseline)
    if baseline not in names:
        raise InputError(f"the baseline {quoted(baseline)} is no arm. {suggest(baseline, names)}")
    for group in (group for group, _ in arms if (group, baseline) not in arms):
        raise InputError(
            f"{quoted(group)} has no run of the baseline, {quoted(baseline)}. "
            "Pass another --baseline, or leave the group out with --where."
        )
    return baseline


def _sampler(sources: Sequence[Source]) -> str:
    samplers = {source.sweep.sampler if source.sweep else "" for source in sources}
    return samplers.pop() if len(samplers) == 1 else ""


def _choices(arms: Mapping[tuple[str, str], ChosenArm], request: Request) -> Iterator[str]:
    if request.select:
        found = [f"{arm_label(*key)} ({settings_text(a)})" for key, a in arms.items() if a.chosen]
        yield f"Settings were chosen by the mean {request.select.name}: {listed(found, most=8)}."


def _doubts(runs: Sequence[Run], doubtful: Sequence[str], request: Request) -> Iterator[str]:
    if doubtful:
        yield (
            f"Runs that count as replicates differ in {listed(map(short_name, doubtful))}. If one "
            "of these is a setting, the table mixes its values: name it with --setting."
        )
    for metric in request.metrics:
        key = f"heldout/{metric.name}"
        found = [run.trial.metrics[key] for run in runs if key in run.trial.metrics]
        is_share = found and known_range(metric.name, np.array(found)) == (0, 100)
        if is_share and any(0 < score <= 1 for score in found) and max(found) > 20:
            yield f"Check the scale of {metric.name}: some runs seem in percent, and some not."


def _sweep_notices(sources: Sequence[Source], runs: Sequence[Run]) -> Iterator[str]:
    for source in sources:
        for notice in notices(source.sweep) if source.sweep else []:
            yield f"{source.name}: {notice}"
    if any(run.trial.round for run in runs):
        yield (
            "Some runs are from a sweep that added rounds until it had an answer. Its own report "
            "allows for that, and these p-values do not."
        )
