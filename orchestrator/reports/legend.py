"""The sentences that explain a table of scores, on the page and in the paper's caption alike."""

from collections.abc import Callable, Sequence

from orchestrator.reports.summary import ShownMetric
from orchestrator.verdicts.results import Results
from orchestrator.wording import counted, listed
from trainables.data.kinds import ERRORS
from trainables.data.metrics import SCORERS, share_of_overall

SAMPLERS = {"tpe": "TPE", "random": "random search", "grid": "grid search"}
MOST_LENGTHS = 4  # of searches, that are listed with their arms


def legend(
    results: Results, columns: Sequence[ShownMetric], baseline: str, test: str = ""
) -> list[str]:
    """Explain the columns and marks that occur. `test` describes the test behind the verdicts."""
    rows = [row for column in columns for row in column.rows]
    scorers = {scorer for column in columns for _, scorer in column.tasks} & SCORERS.keys()
    sentences = []
    if columns[0].values:
        keys = next(iter(results.across.values()))
        sentences.append(f"Columns: {' / '.join(results.table.names.get(k, k) for k in keys)}.")
    if any(share_of_overall(scorer)[0] for scorer in scorers.difference(ERRORS)):
        sentences.append("In the mean over tasks, a correlation r counts as (1 + r) / 2.")
    if scorers.intersection(ERRORS):
        sentences.append(
            "In the mean over tasks, an error counts as 1 minus its share of the labels' range."
        )
    against = f"the baseline, {baseline} ({test})" if test else f"the baseline, {baseline}"
    if any(row.verdict in ("better", "worse") for row in rows):
        sentences.append(f"▲/▼: clearly above/below {against}.")
    elif test:
        sentences.append(f"No row is shown to differ from {against}.")
    equal = [c for c in columns if any(row.verdict == "equivalent" for row in c.rows)]
    if equal and results.settle:
        sentences.append(f"≈: within ±{results.settle.margin * equal[0].times:g} of the baseline.")
    if any(row.best for row in rows):
        sentences.append("Bold: clearly ahead of every other row.")
    return sentences


def tuning(results: Results, name_of: Callable[[str], str], noun: str) -> str:
    """Say in one sentence who was tuned for how long. `noun` is what the reader calls an arm."""
    studies = [study for arm in results.arms for study in arm.studies]
    if not any(study.budget for study in studies):
        return ""
    how = "on validation data"
    if results.sampler in SAMPLERS:
        how += f" by {SAMPLERS[results.sampler]}"
    if any(trial.state == "pruned" for study in studies for trial in study.search):
        how += " with pruning"
    if results.arms[0].group:
        how = f"in each group {how}"
    if results.stored_looks is not None:
        trials = trials_text([study.budget for study in studies])
        return f"Each {noun} was tuned {how}, for {trials} in each round, with one seed a round."
    lengths: dict[str, list[int]] = {}
    for arm in results.arms:
        lengths.setdefault(arm.name, []).extend(len(study.search) for study in arm.studies)
    alike: dict[str, list[str]] = {}
    for name in sorted(lengths, key=lambda name: sorted(lengths[name])):
        alike.setdefault(trials_text(lengths[name]), []).append(name_of(name))
    if 1 < len(alike) <= MOST_LENGTHS:
        each = "; ".join(f"{trials} for {listed(names, 4)}" for trials, names in alike.items())
        sentence = f"{noun.capitalize()}s were tuned {how}: {each}"
    else:
        trials = trials_text([len(study.search) for study in studies])
        sentence = f"Each {noun} was tuned {how}, for {trials}"
    if any(study.length > study.budget for study in studies):
        sentence += " (one that was behind got a longer search, its appeal, before it could lose)"
    return f"{sentence}."


def trials_text(counts: Sequence[int]) -> str:
    least, most = min(counts), max(counts)
    if not most:
        return "no trials"
    return f"{least:,} to {most:,} trials" if least < most else counted(most, "trial")
