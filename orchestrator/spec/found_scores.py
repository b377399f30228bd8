"""Find the scores that a script has printed or logged in one try, and how to read each."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.spec.directions import evident_mode, may_be_better_low
from orchestrator.spec.usual_names import SPLIT_WORDS, split_and_metric
from trainables.chosen import UnclearScoreError, chosen_metrics
from trainables.command.printed import plain, without_bars
from trainables.command.reading import read_stored
from trainables.contract import Mode
from trainables.errors import InputError, ProgramError
from trainables.logs.run import RunLogs
from trainables.logs.text import DIGITS, number
from trainables.updates import Update

Sources = dict[tuple[str, str], Any]  # by split and metric: an entry of `read`, or None for none

_NO_SCORES = re.compile(
    r"(^|_)(best|max|min|step|steps|time|runtime|seconds?|samples|size|lr)(_|$)"
)
_SYNONYMS = {"acc": "accuracy", "err": "error"}
_PRINTED_NUMBER = re.compile(rf"(?<![\w@.])(?:[a-z][\w.]*\(\[?)?-?{DIGITS}%?", re.IGNORECASE)
_SPLIT_WORD = re.compile(
    rf"(?<![a-z])({'|'.join(w for own in SPLIT_WORDS.values() for w in own)})(?![a-z])",
    re.IGNORECASE,
)


# The words before a number: from the last that names a split, or else only the last.
_LABEL = re.compile(
    rf"(?P<best>best )?(?<![\w/@.-])(?P<name>(?=[\w/@.-]*?{_SPLIT_WORD.pattern})[\w/@.-]+"
    rf"(?: (?![\w/@.-]*?{_SPLIT_WORD.pattern})[\w/@.-]+){{0,6}}|[^\W\d][\w/@.-]*)(?P<gap>\W*)$",
    re.IGNORECASE,
)
MAX_LABEL = 120
MAX_LINE = 2_000  # characters of a line that is searched for scores


@dataclass(frozen=True)
class Tried:
    """What one run of a script has left."""

    options: list[dict[str, Any]]  # as trainables/command/probe.py lists them
    output: str
    out: Path  # holds the files that it wrote
    updates: list[Update]  # that needed no `read`


def likely_mode(metric: str) -> Mode:
    return evident_mode(metric) or ("min" if may_be_better_low(metric) else "max")


def metrics_of(sources: Sources, split: str) -> list[str]:
    """Return a split's metrics, with the likeliest objective first."""

    def rank(metric: str) -> tuple[bool, ...]:
        return ("heldout", metric) not in sources, not evident_mode(metric), "loss" in metric

    found = [metric for own, metric in sources if own == split]
    return sorted((m for m in found if split or evident_mode(m)), key=rank)


def result_with(
    tried: Tried, sources: Sources, objective: str, keys: Sequence[tuple[str, str]]
) -> dict[str, float]:
    """Return what the try would have scored with these entries, or nothing if it would fail."""
    read = {"/".join(key): sources[key] for key in keys if sources[key]}
    try:
        updates = read_stored(read, objective, tried.output, tried.out, Path, set(read))
        if not any(f"val/{objective}" in update for update in updates):
            updates = tried.updates + updates
        return chosen_metrics(updates, objective, likely_mode(objective)) or {}
    except (InputError, ProgramError, UnclearScoreError):
        return {}


def find_sources(tried: Tried) -> Sources:
    """Return the best way to read each score: as it is reported, else from a log, else by a
    pattern. A log gives way if the output has values that it lacks, as a checkpoint's may."""
    sources: Sources = {}
    printed: dict[tuple[str, str], set[float]] = {}
    counts = Counter(_printed(tried.output))
    for (key, pattern), _ in counts.most_common():
        if key not in sources:
            found = (
                number(text) for text in re.findall(pattern, plain(without_bars(tried.output)))
            )
            sources[key], printed[key] = (
                pattern,
                {float(f"{n:.3g}") for n in found if n is not None},
            )
    logs, logged = RunLogs(tried.out), set()
    for name in (n for each in sorted(logs.names(), key=len) for n in _spellings(logs, each)):
        own, values = _key(name), {score.value for score in logs.history(name)}
        if own and own not in logged and len(values) >= len(printed.get(own, ())):
            sources[own] = {"logged": name}
            logged.add(own)
    for name in (name for update in tried.updates for name in update):
        split, _, metric = name.partition("/")
        if split in ("val", "heldout"):
            sources[split, metric] = None
    return sources


def _spellings(logs: RunLogs, name: str) -> list[str]:
    """Return the name, or one for each folder where they hold other values, as Keras writes."""
    for spellings in ([name], [f"{Path(log).name}/{name}" for log in logs.histories(name)]):
        try:
            return [spelt for spelt in spellings if logs.history(spelt)]
        except InputError:
            continue
    return []


def _key(name: str) -> tuple[str, str] | None:
    split, metric = split_and_metric(name)
    metric = "_".join(_SYNONYMS.get(word, word) for word in metric.split("_"))
    return None if split == "train" or _NO_SCORES.search(metric) else (split, metric)


def _printed(output: str) -> Iterator[tuple[tuple[str, str], str]]:
    """Yield the split and metric of each labelled fraction in the output, and a pattern for it."""
    text = plain(without_bars(output))
    unless_best = "".join(f"(?<!{word})" for word in sorted(set(re.findall(r"(?i)best ", text))))
    for line in (line for line in text.split("\n") if len(line) <= MAX_LINE):
        end, split = 0, ""  # a split holds for the rest of its line, as in "Val loss: 1, acc: 2"
        for match in _PRINTED_NUMBER.finditer(line):
            before, end = line[end : match.start()], match.end()
            split = [split, *_SPLIT_WORD.findall(before)][-1]
            is_fraction = re.search(r"[.%]", match[0]) and not line.startswith("/", end)
            if (
                not is_fraction
                or not (label := _LABEL.search(before[-MAX_LABEL:]))
                or label["best"]
            ):
                continue
            name, is_own = label["name"], bool(_SPLIT_WORD.search(label["name"]))
            key = _key(re.split(r"(?i) (?:of|on|at|with|for|after) ", f"{split} {name}")[0])
            if key and (is_own or evident_mode(key[1])):
                start = f"{split}.*?" if split and not is_own else ""
                yield key, rf"{unless_best}\b{start}{_literal(name)}{_literal(label['gap'])}(\S+)"


def _literal(text: str) -> str:
    """Return a pattern for this text. The spaces before a number may vary with its width."""
    escaped = re.sub(r"[.^$*+?{}\[\]\\|()]", r"\\\g<0>", text)
    return re.sub(r"\s\s+|\s$", r"\\s+", escaped)
