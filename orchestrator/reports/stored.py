"""Read a sweep's results from its ledger, with all that its report says about the run."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from orchestrator.ledger.database import Ledger
from orchestrator.ledger.gpu_use import GpuUse
from orchestrator.ledger.records import Layout
from orchestrator.planning.progress import results_of
from orchestrator.reports.links import current_link, with_view
from orchestrator.search.study_state import StudyState, study_states
from orchestrator.spec.durations import format_duration
from orchestrator.verdicts.results import Results
from orchestrator.wording import counted, listed, quoted
from trainables.errors import InputError, suggest


def read_results(folder: Path, baseline: str | None = None) -> Results:
    with Ledger(folder) as ledger, ledger.unchanging():
        if ledger.fact("series"):
            raise InputError(
                f"{folder} holds a series of judgements, and no table. See {folder / 'series.md'}."
            )
        layout = ledger.layout()
        names = list(dict.fromkeys(arm.name for arm in layout.arms))
        if baseline is not None and baseline not in names:
            raise InputError(f'the baseline "{baseline}" is no arm. {suggest(baseline, names)}')
        if baseline not in (None, layout.baseline):  # the stored looks are at other comparisons
            layout = layout.model_copy(update={"baseline": baseline, "looks": {}})
        return full_results(ledger, layout)


def full_results(ledger: Ledger, layout: Layout) -> Results:
    states = study_states(layout, ledger.trials())
    results = results_of(layout, states, ledger, with_curves=True)
    link = current_link(ledger.fact("mlflow_link") or "", ledger.folder)
    reached = layout.budgets() | ({} if layout.margin else {"seeds": results.seeds})
    earlier = {
        name: [budget for budget in ledger.fact(f"finished_{name}", []) if budget < now]
        for name, now in reached.items()
    }
    notices = [*layout.notices, *_left_out(layout, states.values())]
    if layout.rounds is not None and len(ledger.fact("finished_rounds", [])) > 1:
        notices.append(
            "Rounds were added after this sweep had finished. Each further look at the results "
            "raises the chance of a false verdict, and the p-values do not allow for that."
        )
    return replace(
        results,
        arms=[
            replace(arm, runs_url=with_view(link, arm.studies[0].id) if link else "")
            for arm in results.arms
        ],
        notices=[*notices, *_cut_searches(layout, states.values())],
        table=layout.table,
        earlier_seeds=earlier.get("seeds", ()),
        earlier_trials=earlier["trials"],
        wall_seconds=ledger.fact("wall_seconds", 0.0),
        shared_seconds=ledger.fact("shared_seconds", 0.0),
        gpu_use=GpuUse(**ledger.fact("gpu_use", {})),
        gpu_advice=ledger.fact("gpu_advice", ""),
        **layout.model_dump(include={"pruner", "references", "command"}),
    )


def _cut_searches(layout: Layout, studies: Collection[StudyState]) -> Iterator[str]:
    """Yield a notice if the time budget has left out search trials."""
    if layout.time_budget and (cut := [each.name for each in studies if each.schedule.is_cut]):
        which = "every search" if len(cut) == len(studies) else listed(map(quoted, cut))
        yield (
            f"The budget of {format_duration(layout.time_budget)} left out search trials of "
            f"{which}. With a larger one, the sweep goes on."
        )


def _left_out(layout: Layout, studies: Collection[StudyState]) -> Iterator[str]:
    """Yield notices of what ran or was drawn, and is in no table."""
    if rejecting := [trial for each in studies for trial in each.search if trial.rejected]:
        count = counted(sum(len(trial.rejected) for trial in rejecting), "invalid point")
        yield f"The searches skipped {count} at no cost in budget ({rejecting[0].rejection})."
    dropped = {
        trial.seed
        for each in studies
        for trial in each.trials
        if trial.phase == "replicate" and trial.finished and trial.number not in each.numbers
        if layout.named_seeds or trial.number < 0
    }
    if dropped:
        yield (
            f"The seeds were changed after {counted(len(dropped), 'other seed')} had run. Choosing "
            "seeds after seeing their scores can make a false verdict."
        )
