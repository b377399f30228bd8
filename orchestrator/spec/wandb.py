"""Translate a Weights & Biases sweep file into a spec, and name what does not carry over."""

import io
import json
import math
import os
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from orchestrator.spec import limits
from orchestrator.spec.document import Places, read_file
from orchestrator.spec.model import DEFAULT_TRIALS
from orchestrator.spec.ranges import Range
from orchestrator.spec.usual_names import SPLIT_WORDS, is_seed, split_and_metric
from trainables.command.arguments import GROUP, escaped, split
from trainables.errors import InputError
from trainables.keys import Config, lineage

SAMPLERS = {"bayes": "tpe", "random": "random", "grid": "grid"}
DEFAULT_COMMAND = ["${env}", "${interpreter}", "${program}", "${args}"]
# What W&B's agent puts for each macro. It writes values as Python prints them.
MACROS = {
    "${env}": [],
    "${interpreter}": ["python"],
    "${args}": ["{args:python}"],
    "${args_no_equals}": ["{args:python,spaced}"],
    "${args_no_boolean_flags}": ["{args:python}", "{flags}"],
    "${args_no_hyphens}": ["{overrides:python}"],
    "${args_append_hydra}": ["{overrides:python,add}"],
    "${args_override_hydra}": ["{overrides:python,force}"],
    "${args_json}": ["{config:text}"],
    "${args_json_file}": ["{config}"],
}
# W&B reads YAML 1.1, in which these are booleans.
BOOLEANS = {"yes": True, "on": True, "no": False, "off": False}
CARRIED = {"program", "command", "name", "method", "metric", "parameters", "run_cap"}
SPREAD = 2  # standard deviations: a normal distribution becomes a range this wide on each side


@dataclass
class Translation:
    places: Places
    is_grid: bool = False
    spec: Config = field(default_factory=dict)
    differences: list[str] = field(default_factory=list)  # what is lost or changed
    to_do: list[str] = field(default_factory=list)

    def text(self) -> str:
        yaml, body = YAML(typ="safe", pure=True), io.StringIO()
        yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
        yaml.width = 100
        yaml.dump({key: value for key, value in self.spec.items() if value != {}}, body)
        lines = [f"Translated from {Path(self.places.source).name}.", *self.notes()]
        wrapped = [textwrap.wrap(line, 96, subsequent_indent="  ") for line in lines]
        return "".join(f"# {line}\n" for each in wrapped for line in each) + body.getvalue()

    def notes(self) -> Iterator[str]:
        for title, notes in (("Not carried over:", self.differences), ("To do:", self.to_do)):
            yield from [title, *(f"- {note}" for note in notes)] if notes else []


def translate(file: Path, to: Path) -> Translation:
    sweep, places = read_file(file)
    if not isinstance(sweep, dict) or not isinstance(sweep.get("parameters"), dict):
        raise places.error("this is no Weights & Biases sweep file: it has no parameters")
    done = Translation(places, is_grid=sweep.get("method") == "grid")
    base, search = _settings(sweep["parameters"], done)
    seeds = _seeds(base, search, done)
    parents = {parent for key in [*base, *search] for parent in lineage(key)[1:]}
    base, search = (
        {f"{key}.{GROUP}" if key in parents else key: value for key, value in settings.items()}
        for settings in (base, search)
    )
    program = file.parent / str(sweep.get("program") or "train.py")
    source = program.read_text(errors="replace") if program.is_file() else ""
    objective, read = _scores(sweep.get("metric"), source, done)
    done.spec["command"] = _command(sweep, program, to, done, uses_wandb=bool(read))
    done.spec |= {"read": read, "objective": objective, "base": base}
    done.spec |= {"search": search} | (_budget(sweep, done) if search else {}) | seeds
    if "name" in sweep:
        done.spec = {
            "name": re.sub(r"^\.|[/\\\x00-\x1f]", "-", str(sweep["name"]))[:100]
        } | done.spec
    if lost := [key for key in sweep if key not in {*CARRIED, "early_terminate"}]:
        done.differences.append(f"{', '.join(lost)}: a spec has no such key")
    done.to_do.append("Put the question under ablate. As it is, this tunes one arm.")
    return done


def _settings(parameters: Config, done: Translation, prefix: str = "") -> tuple[Config, Config]:
    """Return the fixed and the searched settings, by dotted key."""
    base: Config = {}
    search: Config = {}
    for name, entry in parameters.items():
        key = prefix + name
        if not isinstance(entry, dict):
            raise done.places.error(f'"{key}" needs value, values, or min and max', "parameters")
        place = f"parameters.{prefix.replace('.', '.parameters.')}{name}"
        entry = entry | {
            kind: _with_booleans(entry[kind])
            for kind in ("value", "values")
            if kind in entry and f"{place}.{kind}" in done.places.bare_words
        }
        if isinstance(entry.get("parameters"), dict):
            fixed, searched = _settings(entry["parameters"], done, f"{key}.")
            base, search = base | fixed, search | searched
        elif "value" in entry:
            base[key] = entry["value"]
        else:
            try:
                written = _range(key, entry, done)
                if len({json.dumps(value) for value in next(iter(written.values()))}) == 1:
                    base[key] = next(iter(written.values()))[0]
                else:
                    search[key] = Range.parse(key, written).written()
            except (ArithmeticError, KeyError, TypeError, ValueError) as error:
                cause = f"it needs {error}" if isinstance(error, KeyError) else error
                message = f'"{key}" cannot be translated: {cause}'
                raise done.places.error(message, f"parameters.{key}") from None
    return base, search


def _with_booleans(value: Any) -> Any:
    if isinstance(value, list):
        return [_with_booleans(each) for each in value]
    return BOOLEANS.get(value.lower(), value) if isinstance(value, str) else value


def _range(key: str, entry: Config, done: Translation) -> Config:
    def differs(how: str) -> None:
        done.differences.append(f"{key}: {how}")

    if "values" in entry:
        if "probabilities" in entry:
            differs("probabilities; the values are equally likely")
        if not isinstance(entry["values"], list):
            raise InputError("values should be a list")
        return {"choice": list({json.dumps(value): value for value in entry["values"]}.values())}
    whole = all(type(entry.get(end)) is int for end in ("min", "max"))
    named = entry.get("distribution") or ("int_uniform" if whole else "uniform")
    shape, q = str(named).removeprefix("q_"), entry.get("q", 1)
    low, high = _ends(shape, entry)
    if done.is_grid and named == "q_uniform":  # numpy.arange(min, max, q), which stops before max
        if (count := math.ceil((high - low) / q)) > limits.MAX_TRIALS:
            raise InputError(f"it has more than {limits.MAX_TRIALS:,} values")
        number = int if type(low) is type(q) is int else float
        return {"choice": [number(Decimal(str(low)) + at * Decimal(str(q))) for at in range(count)]}
    if done.is_grid and named != "int_uniform":
        raise InputError("a grid takes only values, int_uniform and q_uniform, in W&B too")
    if "normal" in shape or shape == "beta":
        differs(f"the {named} shape; it is searched evenly from {low:.3g} to {high:.3g}")
    if shape == named:
        kind = "int" if shape == "int_uniform" else "loguniform" if "log" in shape else "uniform"
        return {kind: [low, high]}
    # A draw is rounded to a multiple of q. One that only an end itself would give is never drawn.
    step, half = Decimal(str(q)), Decimal("0.5")
    first = math.floor(Decimal(str(low)) / step + half) * step
    last = math.ceil(Decimal(str(high)) / step - half) * step
    if "log" not in shape:
        number = int if type(q) is int else float
        return {"int" if number is int else "uniform": [number(first), number(last)], "step": q}
    if q != 1:
        differs(
            f"q: {q}, since a log scale has no steps. List the values in a choice if it matters"
        )
    if type(q) is int:
        return {"int": [int(first or q), int(last)], "log": True}
    return {"loguniform": [float(first or q), float(last)]}


def _ends(shape: str, entry: Config) -> tuple[float, float]:
    if shape == "beta":
        return 0.0, 1.0
    if shape in ("normal", "log_normal"):
        mu, sigma = entry.get("mu", 0), entry.get("sigma", 1)
        low, high = mu - SPREAD * sigma, mu + SPREAD * sigma
    else:
        low, high = entry["min"], entry["max"]
    if shape == "inv_log_uniform":  # its ends are the logarithms of 1 / value
        return math.exp(-high), math.exp(-low)
    if shape in ("log_uniform", "log_normal"):  # its ends are logarithms
        return math.exp(low), math.exp(high)
    if shape.endswith("log_uniform_values") or shape in ("uniform", "int_uniform", "normal"):
        return low, high
    raise InputError(f'its distribution, "{shape}", is not known')


def _seeds(base: Config, search: Config, done: Translation) -> Config:
    """Give the seed's settings to the sweep, and return the spec's `seeds`. A searched seed would
    pick the luckiest run, and a fixed one would make all replicates alike."""
    searched, fixed = ([key for key in each if is_seed(key)] for each in (search, base))
    for key in (key for key in search if "seed" in key.lower() and key not in searched):
        done.to_do.append(f"{key} is searched, so its luckiest value wins. Fix it, or use across.")
    if not (searched or fixed):
        done.to_do.append('Give the program its seed: add seed: "{seed}" to base.')
        return {}
    for key in fixed if searched else ():
        done.to_do.append(f'{key} stays {base[key]}. To vary it too, set it to "{{seed}}".')
    ranges = [Range.parse(key, search.pop(key)) for key in searched]
    for key in searched or fixed:
        base[key] = "{seed}"
        done.differences.append(f"{key}: each replicate gets a seed of its own, and none is chosen")
    is_listed = len(ranges) == 1 and (ranges[0].kind == "choice" or done.is_grid)
    count = int(min(ranges[0].size, limits.MAX_TRIALS)) if is_listed else 0
    listed = [ranges[0].value(at) for at in range(count)]
    return {"seeds": listed} if listed and all(type(seed) is int for seed in listed) else {}


def _command(
    sweep: Config, program: Path, to: Path, done: Translation, uses_wandb: bool
) -> list[str]:
    words = sweep.get("command") or DEFAULT_COMMAND
    if not isinstance(words, list):
        raise done.places.error("command should be a list of words", "command")
    if not sweep.get("program") and "${program}" in words:
        done.to_do.append("The file names no program. Put yours in the place of train.py.")
    path = str(sweep.get("program") or program.name)
    if program.exists():  # a command starts in the spec's folder
        path = os.path.relpath(program, to.parent)
    mappings = [name for name, entry in sweep["parameters"].items() if _is_mapping(entry)]
    has_dots = any("." in name for name in sweep["parameters"])
    command = []
    for word in map(str, words):
        if word in MACROS:
            command += [w for each in MACROS[word] for w in _shaped(each, mappings, has_dots)]
            continue
        text = word.replace("${program}", path)
        if "${" in text:
            done.differences.append(f"{word}: it is not filled in. Write its value")
        command.append(escaped(text))
    if all(word in MACROS for word in map(str, words)) or command[0].startswith("-"):
        raise done.places.error("the command names no program. Add ${program} to it.", "command")
    if mappings and has_dots:
        done.differences.append(f"{', '.join(mappings)}: has dotted keys in wandb.config")
    if uses_wandb:  # the file from which W&B fills wandb.config
        config = _shaped("{config:wandb}", mappings, has_dots)[0]
        command = ["env", f"WANDB_SWEEP_PARAM_PATH={config}", *command]
    try:
        return list(split(command))
    except InputError as error:
        raise done.places.error(str(error), "command") from None


def _is_mapping(entry: Config) -> bool:
    values = [entry.get("value"), *entry.get("values", [])]
    return "parameters" in entry or any(isinstance(value, dict) for value in values)


def _shaped(word: str, mappings: list[str], has_dots: bool) -> list[str]:
    """Return the words for a placeholder. W&B passes a mapping as one value, and a name with dots
    as it is written."""
    name, _, forms = word.strip("{}").partition(":")
    if name == "config":
        return [f"{{config:{forms},flat}}".replace(":,", ":") if has_dots else word]
    if name not in ("args", "overrides") or not mappings:
        return [word]
    if not has_dots:
        return [f"{{{name}:{forms},nested}}"]
    prefix = "--" if name == "args" else "++" if "force" in forms else "+" if "add" in forms else ""
    return [*(f"{prefix}{key}={{{key}:python}}" for key in mappings), word]


def _scores(metric: Any, source: str, done: Translation) -> tuple[Config, Config]:
    """Return the spec's `objective` and `read`. `source` is the program's text."""
    if not isinstance(metric, dict) or "name" not in metric:
        done.to_do.append("The file names no metric. Check the objective, and its name under read.")
        metric = {"name": "val_loss"}
    goal, logged = metric.get("goal", "minimize"), str(metric["name"])
    if goal not in ("minimize", "maximize"):
        raise done.places.error("the goal should be minimize or maximize", "metric.goal")
    if lost := [f"metric.{key}" for key in metric if key not in ("name", "goal")]:
        done.differences.append(f"{', '.join(lost)}: every arm gets its whole budget")
    own_split, name = split_and_metric(logged)
    objective = {"metric": name, "mode": goal[:3]}
    if f"val/{name}" in source and "wandb" not in source.lower():  # it prints JSON lines
        return objective, {}
    quoted = re.findall(r"""['"]([\w/. @-]+)['"]""", source)
    names = {
        split: next((text for text in quoted if split_and_metric(text) == (split, name)), "")
        for split in SPLIT_WORDS
    } | {own_split: logged}
    val = names["val"] or logged
    if own_split in ("heldout", "train"):
        how = f"settings are chosen on {val}" if names["val"] else "it counts as the val score"
        done.differences.append(f"{logged}: {how}, so that no heldout score is chosen on")
    read = {f"val/{name}": {"logged": val}}
    if names["heldout"] not in ("", val):
        read[f"heldout/{name}"] = {"logged": names["heldout"]}
        done.to_do.append(f"Check that {names['heldout']} is logged, and is of the test rows.")
    else:
        done.to_do.append(
            f"Log a score of the test rows, and add heldout/{name}: {{logged: NAME}} to read. "
            "Without it, the table shows val scores."
        )
    return objective, read


def _budget(sweep: Config, done: Translation) -> Config:
    method = str(sweep.get("method"))
    if method not in SAMPLERS:
        done.differences.append(f"method: {method}. The sampler is tpe")
    elif method == "bayes":
        done.differences.append("method: bayes is a Gaussian process, and the sampler here is tpe")
    budget: Config = {"sampler": SAMPLERS.get(method, "tpe"), "pruner": "none"}
    if "early_terminate" in sweep:
        budget["pruner"] = "asha"
        done.differences.append("early_terminate's own brackets: the pruner asha takes its place")
    if "run_cap" in sweep:
        budget["trials"] = sweep["run_cap"]
    elif method != "grid":
        budget["trials"] = DEFAULT_TRIALS
        done.differences.append(f"a search without end: each arm gets {DEFAULT_TRIALS} trials")
    return budget
