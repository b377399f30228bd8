"""Which columns are settings that were tuned, and not results or bookkeeping.

Runs of one arm are replicates only if their settings agree, and an export does not say which of
its columns those are. Whatever is inferred here is said in the report, and --setting overrules it.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from orchestrator.compare.runs import Run
from orchestrator.compare.sources import SOURCE, short_name
from orchestrator.spec.directions import evident_mode

_USUAL = re.compile(
    r"(.*[._/ ])?(lr|learning.?rate|batch.?size|dropout|weight.?decay|wd|momentum|optimizer"
    r"|warmup.*|temperature|hidden.?(size|dim)|num.?layers|data.?set|task|model)"
)
_NO_SETTING = re.compile(
    r"_.*|(metrics|tags)\..*|(train|val|valid|validation|eval|dev|test|best|final)\b.*"
    r"|.*\b(name|id|time|date|dir|path|uri|url)|created.*|updated.*|duration|runtime|notes?"
    r"|comments?|tags|user|sweep|host|epoch|(global )?step|unnamed.*"
)
Arms = Sequence[Sequence[Run]]


def infer_settings(arms: Arms, selecting: bool) -> tuple[list[str], list[str]]:
    """The settings that vary within an arm, and the other columns that vary and might be ones."""
    arms = [[run for run in runs if not run.of_sweep] for runs in arms]
    columns = dict.fromkeys(column for runs in arms for run in runs for column in run.others)
    varied = [c for c in columns if _may_be_setting(c) and any(_varies(c, runs) for runs in arms)]
    sure = [column for column in varied if _USUAL.fullmatch(short_name(column).lower())]
    shared = [c for c in varied if c not in sure and any(_is_shared(c, runs) for runs in arms)]
    sure += [column for column in shared if column.startswith("params.")]
    # Of the rest, as few as tell the runs of one seed apart. Those with many values go first.
    likely = sorted((c for c in shared if c not in sure), key=lambda c: -_values(c, arms))
    needed = list(likely)
    for column in likely:
        without = [other for other in needed if other != column]
        if _repeats(arms, sure + without) == _repeats(arms, sure + needed):
            needed = without
    found = sure + needed or likely * selecting
    return found, [column for column in varied if column not in found and column != SOURCE]


def _may_be_setting(column: str) -> bool:
    if _USUAL.fullmatch(short_name(column).lower()) and not column.startswith("metrics."):
        return True
    words = column.lower() if column.startswith("_") else column.lower().replace("_", " ")
    is_result = evident_mode(column) and not column.startswith("params.")
    return not is_result and not _NO_SETTING.fullmatch(words)


def _varies(column: str, runs: Sequence[Run]) -> bool:
    return len({run.others.get(column, "") for run in runs if run.trial.state == "complete"}) > 1


def _values(column: str, arms: Arms) -> int:
    return sum(len({run.others.get(column, "") for run in runs}) for runs in arms)


def _is_shared(column: str, runs: Sequence[Run]) -> bool:
    """A setting is kept from one seed to the next, while a measurement never repeats."""
    seeds = defaultdict(set)
    for run in runs:
        seeds[run.others.get(column, "")].add(run.trial.seed)
    one_seed = len({run.trial.seed for run in runs}) == 1
    return len(seeds) > 1 and (one_seed or any(len(own) > 1 for own in seeds.values()))


def _repeats(arms: Arms, settings: Sequence[str]) -> int:
    keys = Counter(
        (index, run.trial.seed, *(run.others.get(column, "") for column in settings))
        for index, runs in enumerate(arms)
        for run in runs
        if run.trial.state == "complete"
    )
    return keys.total() - len(keys)
