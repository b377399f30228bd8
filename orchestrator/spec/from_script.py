"""A starter spec for a script, from the options that it declared and the scores of one try."""

import itertools
import json
import re
import shlex
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from orchestrator.spec.found_scores import (
    Sources,
    Tried,
    find_sources,
    likely_mode,
    metrics_of,
    result_with,
)
from orchestrator.spec.usual_names import is_learning_rate, is_seed
from trainables.command.arguments import escaped
from trainables.errors import InputError

RATE_FACTOR = 10  # the learning rate is searched this far on each side of its default
MOST_METRICS = 4
MOST_OPTIONS = 30  # that the spec lists


@dataclass(frozen=True)
class Option:
    flags: list[str]
    value: Any  # that it had in the try
    kind: str  # see trainables/command/probe.py

    @property
    def flag(self) -> str:
        return next((flag for flag in self.flags if flag.startswith("--")), self.flags[0])

    @property
    def key(self) -> str:
        return self.flag.lstrip("-")

    def given(self, placeholder: str) -> list[str]:
        is_short = self.flag.startswith("-") and not self.flag.startswith("--")
        return [self.flag, placeholder] if is_short else [f"{self.flag}={placeholder}"]


@dataclass
class Starter:
    lines: list[str] = field(default_factory=list)
    found: list[str] = field(default_factory=list)  # for the terminal
    to_do: list[str] = field(default_factory=list)

    def comment(self, text: str, indent: str = "") -> None:
        wrapped = textwrap.wrap(text, 96, subsequent_indent=indent, break_on_hyphens=False)
        self.lines += [f"# {line}" for line in wrapped]

    def text(self) -> str:
        head = Starter()
        head.comment('Written from one try of the script. Check each line that says "guess".')
        for note in self.to_do:
            head.comment(f"To do: {note}", "  ")
        return "\n".join([*head.lines, *self.lines, ""])


def starter_spec(words: Sequence[str], workdir: str, tried: Tried) -> Starter:
    """Return a spec for the command that was tried. `workdir` leads from the spec to its folder."""
    starter = Starter()
    # Hydra's own flags are argparse's, and are no settings of the script.
    options = [Option(**each) for each in tried.options]
    options = [option for option in options if option.kind == "override"] or options
    seed = next((option for option in options if is_seed(option.key)), None)
    rates = [
        o for o in options if is_learning_rate(o.key) and type(o.value) is float and o.value > 0
    ]
    rate = min(rates, key=lambda option: len(option.key), default=None)
    _write_command(starter, words, options, seed, rate)
    if workdir != ".":
        starter.lines.append(f"workdir: {_yaml(workdir)}")
    _write_scores(starter, tried)
    if rate:
        low, high = (float(f"{rate.value * f:.3g}") for f in (1 / RATE_FACTOR, RATE_FACTOR))
        searched = f"{{loguniform: [{low!r}, {high!r}], start: {rate.value!r}}}"
        starter.lines += [
            "search:",
            f"  {_yaml(rate.key)}: {searched}  # guess: around its default",
        ]
        starter.found.append(f"learning rate: {rate.flag}, searched from {low:g} to {high:g}")
    else:
        starter.comment(
            "No learning rate was found, so nothing is tuned. To tune, write for example:"
        )
        starter.comment("search: {lr: {loguniform: [1e-5, 1e-2]}}")
    _write_question(starter, [option for option in options if option not in (seed, rate)])
    return starter


def _yaml(text: str) -> str:
    """Return a text as YAML reads it back, with quotes only where they are needed."""
    is_word = re.fullmatch(r"[a-z_][\w/.-]*", text, re.IGNORECASE | re.ASCII)
    if is_word and not re.fullmatch(r"(?i)true|false|null|none|yes|no|on|off", text):
        return text
    return "'" + text.replace("'", "''") + "'" if text.isprintable() else json.dumps(text)


def _write_command(
    starter: Starter,
    words: Sequence[str],
    options: list[Option],
    seed: Option | None,
    rate: Option | None,
) -> None:
    kinds = {option.kind for option in options}
    takes_booleans = any(o.kind == "value" and isinstance(o.value, bool) for o in options)
    added = ["{args:spaced}" if "list" in kinds else "{args}"]
    if "override" in kinds:
        added = ["{overrides}"]
    elif kinds & {"flag", "switch"} and not takes_booleans:
        added.append("{flags}" if "flag" in kinds else "{flags:no}")
    if rate and len(given := rate.given(f"{{{rate.key}}}")) > 1:
        added += given
    if seed:
        added += seed.given("{seed}")
        starter.found.append(f"seed: {seed.flag}")
    else:
        flag = "seed={seed}" if "override" in kinds else "--seed={seed}"
        starter.to_do.append(
            "The script takes no seed. Give it an option that seeds all its randomness, as in "
            f"torch.manual_seed(seed), and add {flag} to the command. Until then, its replicates "
            "are either all alike or not paired."
        )
    if len(words) > 2:
        starter.comment("Your arguments are kept. Remove any that only made the try shorter.")
    line = " ".join([shlex.join(map(escaped, words)), *added])
    is_plain = line.isprintable() and not re.search(r": | #|:$", line)
    guess = f"  # guess: {seed.flag} seeds everything" if seed else ""
    starter.lines.append(f"command: {line if is_plain else _yaml(line)}{guess}")


def _write_question(starter: Starter, options: list[Option]) -> None:
    has_flags = any(option.kind == "flag" for option in options)
    values: dict[str, Any] = {}
    for option in (o for o in options if o.flag.startswith("--") or o.kind == "override"):
        # Beside plain flags, the command has {flags}, which passes nothing for false.
        is_negated = option.kind == "switch" and option.value and has_flags
        values |= {f"no-{option.key}": False} if is_negated else {option.key: option.value}
    examples = [{key: [v, not v]} for key, v in values.items() if isinstance(v, bool)]
    examples += [{key: [v, v * 2]} for key, v in values.items() if type(v) in (int, float) and v]
    [(key, arms)] = next(iter(examples), {"width": [32, 64]}).items()
    starter.comment("Put your question in the next line: each value is an arm of the table.")
    starter.lines.append(f"# ablate: {{{_yaml(key)}: {json.dumps(arms)}}}")
    listed = [f"{key}={json.dumps(v, separators=(',', ':')):.40}" for key, v in values.items()]
    if len(listed) > MOST_OPTIONS:
        listed[MOST_OPTIONS:] = [f"and {len(listed) - MOST_OPTIONS} more"]
    if listed:
        starter.comment(f"Its options: {', '.join(listed)}", "  ")


def _write_scores(starter: Starter, tried: Tried) -> None:
    sources = _with_val(find_sources(tried), starter)
    metrics = [
        m for m in metrics_of(sources, "val") if result_with(tried, sources, m, [("val", m)])
    ]
    if not metrics:
        ending = "".join(f"\n    {line[:160]}" for line in tried.output.splitlines()[-5:])
        raise InputError(
            "the script ran, but gave no score that init can find. Print lines such as "
            f'"val accuracy 0.91" and "test accuracy 0.90", or log them. Its output:{ending}'
        )
    objective = metrics[0]
    kept: list[tuple[str, str]] = []
    for metric, split in itertools.product(metrics[:MOST_METRICS], ("val", "heldout")):
        key = (split, metric)
        if key in sources and "/".join(key) in result_with(tried, sources, objective, [*kept, key]):
            kept.append(key)
    if ("heldout", objective) not in kept:
        why = "is unclear" if ("heldout", objective) in sources else "is missing"
        starter.to_do.append(
            f"The heldout {objective} {why}, so the table would show val scores, which the search "
            f'has chosen on. After training, score the best model on test rows once, print "test '
            f"{objective} 0.90\", and add to read: heldout/{objective}: 'test {objective} (\\S+)'"
        )
    if read := {"/".join(key): sources[key] for key in kept if sources[key]}:
        starter.lines.append("read:  # guess: val/ scores choose, and heldout/ scores are shown")
        starter.lines += [f"  {_yaml(name)}: {_source(each)}" for name, each in read.items()]
    goal = f"{{metric: {_yaml(objective)}, mode: {likely_mode(objective)}}}"
    starter.lines.append(f"objective: {goal}  # guess")
    result = result_with(tried, sources, objective, kept)
    starter.found += [f"{name}: {result[name]:.4g}" for name in map("/".join, kept)]


def _with_val(sources: Sources, starter: Starter) -> Sources:
    """Return sources that have a val score. If the script has none, its other score has to choose,
    so that one cannot be heldout."""
    if metrics_of(sources, "val"):
        return sources
    starter.to_do.append(
        "No val score was found, so the only score counts as one. Score validation rows in each "
        "epoch, and read that as the val score."
    )
    split = "heldout" if metrics_of(sources, "heldout") else ""
    return {("val", m): sources[split, m] for m in metrics_of(sources, split) if sources[split, m]}


def _source(source: str | dict[str, str]) -> str:
    return _yaml(source) if isinstance(source, str) else f"{{logged: {_yaml(source['logged'])}}}"
