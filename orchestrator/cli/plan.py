import math
import os
import time
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from orchestrator.cli import options
from orchestrator.cli.output import print_json, stdout_reserved
from orchestrator.spec.durations import format_duration

if TYPE_CHECKING:
    from orchestrator.ledger.records import Layout
    from orchestrator.planning.cost import SweepCost
    from orchestrator.planning.resolution import Sweep


def plan(
    spec: options.Spec,
    out: options.Out = options.RUNS,
    name: options.Name = None,
    data_dir: options.DataDir = None,
    sample: options.Sample = False,
    quick: options.Quick = False,
    overrides: options.Overrides = None,
    settle: options.Settle = None,
    budget: options.Budget = None,
    accept_changes: options.AcceptChanges = False,
    stored_code: options.StoredCode = False,
    try_one: Annotated[
        bool, Option("--try", help="Also run one trial, for up to a minute")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Check a spec and its data, and show the arms, trials, time and disk. Starts no cluster."""
    from orchestrator.planning.resolution import Request, resolve

    request = Request(
        spec, out, name, data_dir, sample, quick, overrides or (), settle, budget, stored_code
    )
    with stdout_reserved(as_json):
        found = _print_plan(resolve(request), accept_changes, try_one)
    if as_json:
        print_json(found)


def _print_plan(sweep: "Sweep", accept_changes: bool, try_one: bool) -> dict[str, Any]:
    """Print the plan for a person, and return it for a program."""
    from orchestrator.cluster.connection import slurm_memory, usable_cores
    from orchestrator.planning.cost import estimate, missing_trials, stored_state
    from orchestrator.search.study_state import trials_done

    sweep, studies = stored_state(sweep, accept_changes)
    layout, (done, planned), tried = sweep.layout, trials_done(studies), None
    print(f"Sweep {sweep.folder}", *layout.notices, sep="\n")
    _print_arms(layout)
    most = done + sum(map(sum, missing_trials(sweep, studies)[1]))
    count = f"{planned} to {most}" if most > planned else planned
    print(f"\nTrials: {count}" + (f", of which {done} are done" if done else ""), flush=True)
    if try_one:
        from orchestrator.execution.try_out import SECONDS, try_trial

        print("\nTrying one trial:", flush=True)
        cpus, start = sweep.loaded.spec.resources.cpu or os.cpu_count() or 1, time.monotonic()
        print(*(f"  {line}" for line in try_trial(sweep, math.ceil(cpus))), sep="\n")
        tried = seconds if (seconds := time.monotonic() - start) < SECONDS else None
    if expected := estimate(sweep, studies, usable_cores(), slurm_memory(), tried):
        _print_estimate(expected, "the results" if most > planned else "pruning")
    elif try_one:
        print("\nTime: unknown until a trial has run to its end.")
    else:
        print("Time: unknown for your own code. To run one trial and time it, add --try.")
    if layout.time_budget:
        print(f"Budget: {format_duration(layout.time_budget)}, to which the trials are cut down")
    seconds_left = dict(zip(("least", "most"), expected.seconds, strict=True)) if expected else None
    return {
        "format": 1,
        "folder": sweep.folder,
        **layout.model_dump(include={"name", "baseline", "objective", "notices", "arms"}),
        "seeds": {"least": layout.seeds, "most": layout.most_seeds},
        "trials": {"done": done, "least": planned, "most": most},
        "seconds": seconds_left,
    }


def _print_arms(layout: "Layout") -> None:
    from orchestrator.spec.arms import value_name
    from orchestrator.spec.directions import WORDING

    every = [study.settings for arm in layout.arms for study in arm.studies]
    same = {k: v for k, v in every[0].items() if all(each.get(k, ...) == v for each in every)}
    if same:
        print("\nIn every arm:")
    for key, value in same.items():
        print(f"  {key}: {value_name(value)}")
    print("\nArms:")
    for arm in layout.arms:
        for study in arm.studies:
            part = f" [{study.part}]" if study.part else ""
            role = " (baseline)" if arm.name == layout.baseline else ""
            seeds = " to ".join(map(str, dict.fromkeys((layout.seeds, layout.most_seeds))))
            appeal = f" ({study.appeal} on appeal)" if study.appeal > study.budget else ""
            print(f"  {arm.label}{part}{role}: {study.budget} search trials{appeal}, {seeds} seeds")
            for key in (key for key in study.settings if key not in same):
                print(f"    {key}: {value_name(study.settings[key])}")
            for key, searched in study.space.items():
                print(f"    {key}: searched, {_range_text(searched)}")
                if key in study.limits:
                    print(
                        "      and may widen as far as [{:.3g}, {:.3g}]".format(*study.limits[key])
                    )
    if layout.named_seeds:
        print(f"\nSeeds: {', '.join(map(str, layout.named_seeds))}")
    objective = layout.objective
    print(f"\nObjective: val/{objective.metric}, {WORDING[objective.mode]}")
    for metric, mode in layout.directions.items():
        if metric != objective.metric:
            print(f"  {metric}: {WORDING[mode]}")


def _range_text(searched: dict[str, Any]) -> str:
    from orchestrator.spec.arms import value_name

    (kind, values), *options = searched.items()
    named = [name if name == "log" else f"{name} {value_name(value)}" for name, value in options]
    return ", ".join([f"{kind} [{', '.join(map(value_name, values))}]", *named])


def _print_estimate(expected: "SweepCost", cause: str) -> None:
    from rich.filesize import decimal

    if expected.data:
        print("\nData:")
    for row in expected.data:
        print(f"  {row['task']}, {row['split']}: {row['rows']:,} rows; {row['labels']}")
    if expected.shared:
        print("\nShared by the trials:", *expected.shared, sep="\n  ")
    least, most = map(format_duration, expected.seconds)
    time = f"about {most}" if least == most else f"{least} to {most}, depending on {cause}"
    print(f"\nTime: {time} ({expected.slots} at once on this machine, each with {expected.share})")
    cache, folder = decimal(expected.cache_bytes), decimal(expected.folder_bytes)
    if expected.cache_bytes or expected.folder_bytes:
        print(f"Disk: up to {cache} more in the cache, and {folder} of weights and checkpoints")
