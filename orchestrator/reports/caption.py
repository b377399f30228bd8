"""The caption of the paper's table: all that a reader needs who has seen nothing else."""

import math
from collections.abc import Sequence

from orchestrator.reports.groups import arm_names
from orchestrator.reports.legend import legend, tuning
from orchestrator.reports.naming import keyed_names
from orchestrator.reports.summary import ShownMetric, has_looks, notices, seeds_text
from orchestrator.spec.table_style import AVERAGE, WINS
from orchestrator.verdicts.cells import OVERALL
from orchestrator.verdicts.results import Results
from orchestrator.wording import counted, listed

# The flags that change what a score means, and so get a dagger.
CAVEATS = {
    "collapsed": "some runs gave one answer to nearly all examples",
    "untrained": "the part that answers was never trained",
    "diverged": "runs that diverged are left out",
    "failed": "runs that failed are left out",
    "not-scored": "runs without this score are left out",
    "unfinished": "not all trials have run",
    "no-appeal": "no verdict, as the row that is behind has not had a longer search",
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
    first = f"{split} {measures(results, columns)}: {spread(results, columns)}"
    tuned = tuning(results, lambda arm: row_name(results, arm), "row")
    if results.sources:
        runs = sum(len(study.replicates) for arm in results.arms for study in arm.studies)
        sentences = [f"{first}, from {counted(runs, 'run')}."]
    else:
        sentences = [f"{first}.", tuned] if tuned else [f"{first}, at fixed settings."]
    if 0 < len(optimistic) < len(columns):
        sentences.append(f"{listed(optimistic)}: scored on validation data.")
    baseline = row_name(results, results.baseline)
    sentences += legend(results, columns, baseline, describe_test(results, columns))
    if AVERAGE in summaries:
        sentences.append("The average is over the columns, and is not tested.")
    if WINS in summaries:
        sentences.append("The last column counts those in which a row is clearly better and worse.")
    if references:
        sentences.append("Figures below the rule were not measured here.")
    if caveats:
        sentences.append(f"†: {'; or '.join(caveats)}.")
    return " ".join([*sentences, *notices(results)])


def measures(results: Results, columns: Sequence[ShownMetric]) -> str:
    """Name what the columns measure, as in "accuracy (sst and quora) and Pearson's r (sts)"."""
    names, alike = results.table.names, dict[str, list[str]]()
    same_times = len({column.times for column in columns}) == 1
    for column in columns:
        measure = column.scorer_title or names.get(column.metric, column.metric)
        if column.scorer == OVERALL:
            measure = "mean over tasks"
        elif column.scorer_title and column.measure not in column.name:
            measure += f" on {names.get(column.measure, column.measure)}"
        if column.times > 1 and not same_times:
            measure += " × 100"
        alike.setdefault(measure, []).append(column.header(names))
    phrases = [
        measure
        if len(alike) == 1 or measure.removesuffix(" × 100") in shown
        else f"{measure} ({listed(dict.fromkeys(shown))})"
        for measure, shown in alike.items()
    ]
    text = listed(phrases, most=12)
    if same_times and columns[0].times > 1:
        text += ", all × 100" if len(phrases) > 1 else " × 100"
    return text


def spread(results: Results, columns: Sequence[ShownMetric]) -> str:
    counts = [row.n_seeds for column in columns for row in column.rows if row.n_seeds]
    if max(counts) == 1:
        return "one seed"
    if results.table.spread == "interval":
        return f"mean over {seeds_text(counts)} with a 95% interval for {noise(columns)}"
    figures = "mean ± standard deviation" if results.table.spread == "sd" else "mean"
    return f"{figures} over {seeds_text(counts)}"


def noise(columns: Sequence[ShownMetric]) -> str:
    kinds = {row.noise for column in columns for row in column.rows} - {""}
    if "seeds+examples" not in kinds:
        return "seed noise only"
    return "seed and example noise" + (
        " (seed noise only, in some cells)" if kinds - {"seeds+examples"} else ""
    )


def row_name(results: Results, arm: str) -> str:
    if results.table.factors:  # the table may not show its name
        return f"row {arm_names(results).index(arm) + 1}"
    keyed = keyed_names({each.name: each.ablated for each in results.arms})
    return results.table.names.get(arm, keyed[arm])


def describe_test(results: Results, columns: Sequence[ShownMetric]) -> str:
    """Describe the test behind the verdicts, or return "" if nothing was tested."""
    rows = [row for column in columns for row in column.rows if math.isfinite(row.p_holm)]
    if not rows:
        return ""
    test = (
        "test at 5%" if results.table.spread == "interval" else f"test at 5% for {noise(columns)}"
    )
    allowed = ["the number of groups"] if results.arms[0].group else []
    if has_looks(results):
        allowed.append("seeds added in steps")
    if any(row.luck > 0 for row in rows):
        allowed.append("the luck of the search")
    test += ", Holm-corrected within each column"
    return f"{test} and allowing for {listed(allowed)}" if allowed else test
