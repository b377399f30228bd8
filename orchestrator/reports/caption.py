"""The caption of the paper's table: all that a reader needs who has seen nothing else."""

import math
from collections.abc import Sequence

from orchestrator.reports.summary import ShownMetric, columns_sentence, notices
from orchestrator.spec.table_style import AVERAGE, WINS
from orchestrator.verdicts.cells import OVERALL
from orchestrator.verdicts.results import Results
from orchestrator.wording import counted, listed
from trainables.data.metrics import SCORERS, share_of_overall

SAMPLERS = {"tpe": "TPE", "random": "random search", "grid": "grid search"}
# The flags that change what a score means, and so get a dagger.
CAVEATS = {
    "collapsed": "some runs gave one answer to nearly all examples",
    "untrained": "the part that answers was never trained",
    "diverged": "runs that diverged are left out",
    "failed": "runs that failed are left out",
    "not-scored": "runs without this score are left out",
    "unfinished": "not all trials have run",
    "unpaired": "seeds differ from the baseline's, so the test is not paired",
    "unequal-tuning": "tuned over more or fewer settings than the baseline",
    "chosen-on-score": "settings may have been chosen on this score",
    "other-rows": "scored on other examples than the baseline, and not compared with it",
}


def caption(
    results: Results, columns: Sequence[ShownMetric], summaries: Sequence[str], references: bool
) -> str:
    rows = [row for column in columns for row in column.rows if row.n_seeds]
    if not rows:
        return "No arm has a result."
    flags = {flag for row in rows for flag in row.flags}
    caveats = [text for flag, text in CAVEATS.items() if flag in flags]
    optimistic = [
        c.header(results.table.names)
        for c in columns
        if any("no-heldout" in r.flags for r in c.rows)
    ]
    split = "Validation" if len(optimistic) == len(columns) else "Held-out"
    split = "Scores in" if results.sources else split  # a file does not say which rows they are of
    sentences = [
        f"{split} {measures(results, columns)}: {spread(results, columns)}, {tuning(results)}.",
        columns_sentence(results, columns),
        f"{listed(optimistic)}: scored on validation data." * (0 < len(optimistic) < len(columns)),
        "In the mean over tasks, a correlation r counts as (1 + r) / 2."
        * any(map(shifts, columns)),
        marks(results, columns),
        "Bold: clearly ahead of every other row." * any(row.best for row in rows),
        "The average is over the columns, and is not tested." * (AVERAGE in summaries),
        "The last column counts those in which a row is clearly better and worse."
        * (WINS in summaries),
        "Figures below the rule were not measured here." * references,
        f"†: {'; or '.join(caveats)}." * bool(caveats),
        *notices(results),
    ]
    return " ".join(filter(None, sentences))


def measures(results: Results, columns: Sequence[ShownMetric]) -> str:
    """As in "accuracy (sst and quora) and Pearson's r (sts)"."""
    names, alike = results.table.names, dict[str, list[str]]()
    same_times = len({column.times for column in columns}) == 1
    for column in columns:
        measure = column.scorer_title or names.get(column.metric, column.metric)
        if column.scorer == OVERALL:
            measure = "mean over tasks"
        elif column.scorer_title and column.measure not in column.name:
            measure += f" on {names.get(column.measure, column.measure)}"
        measure += " × 100" * (column.times > 1 and not same_times)
        alike.setdefault(measure, []).append(column.header(names))
    parts = [
        measure
        if len(alike) == 1 or measure.removesuffix(" × 100") in shown
        else f"{measure} ({listed(dict.fromkeys(shown))})"
        for measure, shown in alike.items()
    ]
    return listed(parts, most=12) + (", all" * (len(parts) > 1) + " × 100") * (
        same_times and columns[0].times > 1
    )


def shifts(column: ShownMetric) -> bool:
    return any(scorer in SCORERS and share_of_overall(scorer)[0] for _, scorer in column.tasks)


def spread(results: Results, columns: Sequence[ShownMetric]) -> str:
    rows = [row for column in columns for row in column.rows if row.n_seeds]
    least, most = min(row.n_seeds for row in rows), max(row.n_seeds for row in rows)
    seeds = f"{least} to " * (least < most) + counted(most, "seed")
    if most == 1:
        return "one seed"
    if results.table.spread != "interval":
        return f"mean{' ± standard deviation' * (results.table.spread == 'sd')} over {seeds}"
    return f"mean over {seeds} with a 95% interval for {noise(columns)}"


def noise(columns: Sequence[ShownMetric]) -> str:
    kinds = {row.noise for column in columns for row in column.rows} - {""}
    if "seeds+examples" not in kinds:
        return "seed noise only"
    return "seed and example noise" + " (seed noise only, in some cells)" * (len(kinds) > 1)


def tuning(results: Results) -> str:
    if results.sources:
        runs = sum(len(study.replicates) for arm in results.arms for study in arm.studies)
        return f"from {counted(runs, 'run')}"
    budgets = [study.budget for arm in results.arms for study in arm.studies]
    least, most = min(budgets), max(budgets)
    if not most:
        return "at fixed settings"
    trials = f"{least} to " * (least < most) + counted(most, "trial")
    sampler = f" of {SAMPLERS[results.sampler]}" if results.sampler in SAMPLERS else ""
    states = {t.state for arm in results.arms for study in arm.studies for t in study.search}
    pruned = " with pruning" * ("pruned" in states)
    anew = " anew for each seed" * bool(results.settle)
    where = " in each group" * bool(results.arms[0].group)
    return f"each row tuned{where}{anew} on validation data by {trials}{sampler}{pruned}"


def marks(results: Results, columns: Sequence[ShownMetric]) -> str:
    rows = [row for column in columns for row in column.rows if math.isfinite(row.p_holm)]
    if not rows:
        return ""
    baseline = results.table.names.get(results.baseline, results.baseline)
    if results.table.factors:  # its name may not be shown
        baseline = f"row {[row.arm for row in columns[0].rows].index(results.baseline) + 1}"
    correction = "Holm-corrected within each column"
    if results.arms[0].group or results.settle:
        allowed = [
            "rows",
            *["groups"] * bool(results.arms[0].group),
            *["looks"] * bool(results.settle),
        ]
        correction = f"corrected for the number of {listed(allowed)}"
    counts = f" for {noise(columns)}" * (results.table.spread != "interval")
    luck = " and allowing for the luck of the search" * any(row.luck > 0 for row in rows)
    test = f"test at 5%{counts}, {correction}{luck}"
    text = f"No row is shown to differ from the baseline, {baseline} ({test})."
    if any(row.verdict in ("better", "worse") for row in rows):
        text = f"▲/▼: clearly above/below the baseline, {baseline} ({test})."
    for column in columns:
        if results.settle and any(row.verdict == "equivalent" for row in column.rows):
            return f"{text} ≈: within ±{results.settle.margin * column.times:g} of it."
    return text
