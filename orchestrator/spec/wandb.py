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

from orchestrator.spec.document import Places, read_file
from orchestrator.spec.model import DEFAULT_TRIALS
from orchestrator.spec.ranges import Range
from trainables.errors import InputError
from trainables.keys import Config

SAMPLERS = {"bayes": "tpe", "random": "random", "grid": "grid"}
DEFAULT_COMMAND = ["${env}", "${interpreter}", "${program}", "${args}"]
MACROS = {
    "${interpreter}": "python",
    "${args}": "{args}",
    "${args_no_boolean_flags}": "{args} {flags}",
    "${args_no_hyphens}": "{overrides}",
    "${args_json_file}": "{config}",
}
# Each with our nearest placeholder, and how that differs.
NEAR_MACROS = {
    "${args_json}": ("{config}", "the program gets a JSON file's path, not its text"),
    "${args_append_hydra}": ("{overrides}", "keys get no leading +"),
    "${args_override_hydra}": ("{overrides}", "keys get no leading ++"),
}
CARRIED = {"program", "command", "name", "method", "metric", "parameters", "run_cap"}
SPREAD = 2  # standard deviations: a normal distribution becomes a range this wide on each side


@dataclass
class Translation:
    places: Places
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
    done = Translation(places)
    base, search = _settings(sweep["parameters"], done)
    seeds = _seeds(base, search, done)
    done.spec["command"] = _command(sweep, file, to, done) + ["--seed={seed}"] * bool(seeds)
    if "{overrides}" in done.spec["command"] and seeds:
        done.spec["command"][-1] = "seed={seed}"
    done.spec |= {"objective": _objective(sweep.get("metric"), done), "base": base}
    done.spec |= {"search": search} | (_budget(sweep, done) if search else {}) | seeds
    if "name" in sweep:
        done.spec = {
            "name": re.sub(r"^\.|[/\\\x00-\x1f]", "-", str(sweep["name"]))[:100]
        } | done.spec
    if lost := [key for key in sweep if key not in {*CARRIED, "early_terminate"}]:
        done.differences.append(f"{', '.join(lost)}: a spec has no such key")
    for key, word in places.bare_words.items():
        if word != "None":
            done.differences.append(
                f"{key}: {word} is text here. For a boolean, write true or false"
            )
    done.to_do.append("Put the question under ablate. As it is, this tunes one arm.")
    return done


def _settings(parameters: Config, done: Translation, prefix: str = "") -> tuple[Config, Config]:
    base: Config = {}
    search: Config = {}
    for name, entry in parameters.items():
        key = prefix + name
        if not isinstance(entry, dict):
            raise done.places.error(f'"{key}" needs value, values, or min and max', "parameters")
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
    if "normal" in shape or shape == "beta":
        differs(f"the {named} shape; it is searched evenly from {low:.3g} to {high:.3g}")
    if shape == named:
        kind = "int" if shape == "int_uniform" else "loguniform" if "log" in shape else "uniform"
        return {kind: [low, high]}
    low, high = (round(end / q) * Decimal(str(q)) for end in (low, high))
    if "log" not in shape:
        number = int if type(q) is int else float
        return {"int" if number is int else "uniform": [number(low), number(high)], "step": q}
    if q != 1:
        differs(
            f"q: {q}, since a log scale has no steps. List the values in a choice if it matters"
        )
    if type(q) is int:
        return {"int": [int(low or q), int(high)], "log": True}
    return {"loguniform": [float(low or q), float(high)]}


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
    """A searched seed would pick the luckiest run, and a fixed one make all replicates alike."""
    if "seed" not in base and "seed" not in search:
        done.to_do.append("Give the program its seed: add {seed} to the command.")
        return {}
    base.pop("seed", None)
    listed = search.pop("seed", {}).get("choice", [])
    done.differences.append("seed: it is no longer a setting. Each replicate gets its own")
    return {"seeds": listed if listed and all(type(seed) is int for seed in listed) else 5}


def _command(sweep: Config, file: Path, to: Path, done: Translation) -> list[str]:
    words, program = sweep.get("command") or DEFAULT_COMMAND, str(sweep.get("program") or "")
    if not isinstance(words, list):
        raise done.places.error("command should be a list of words", "command")
    if not program:
        program = "train.py"
        if "${program}" in words:
            done.to_do.append("The file names no program. Put yours in the place of train.py.")
    elif (file.parent / program).exists():  # a command starts in the spec's folder
        program = os.path.relpath(file.parent / program, to.parent)
    command = []
    for word in (w if isinstance(w, str) else json.dumps(w) for w in words if w != "${env}"):
        if word in NEAR_MACROS:
            done.differences.append(f"{word}: {NEAR_MACROS[word][1]}")
            command.append(NEAR_MACROS[word][0])
        elif word in MACROS:
            command += MACROS[word].split()
        else:
            text = word.replace("${program}", program)
            if "${" in text:
                done.differences.append(f"{word}: it is not filled in. Write its value")
            command.append(re.sub(r"(?<!\$)\{[\w.-]+\}", r"{\g<0>}", text))
    if {"{args}", "{overrides}", "{config}"}.isdisjoint(command):
        done.to_do.append("wandb.config is not filled in. Add {args} or {config} to the command.")
    return command


def _objective(metric: Any, done: Translation) -> Config:
    if not isinstance(metric, dict) or "name" not in metric:
        done.to_do.append("The file names no metric. Check the objective.")
        metric = {"name": "loss"}
    goal, logged = metric.get("goal", "minimize"), str(metric["name"])
    if goal not in ("minimize", "maximize"):
        raise done.places.error("the goal should be minimize or maximize", "metric.goal")
    if lost := [f"metric.{key}" for key in metric if key not in ("name", "goal")]:
        done.differences.append(f"{', '.join(lost)}: every arm gets its whole budget")
    split = re.match(r"(?i)(val|valid|validation|eval|dev|test|heldout|train)[/_.-](?=.)", logged)
    name = logged[split.end() if split else 0 :]
    if split and split[1].lower() in ("test", "heldout", "train"):
        done.differences.append(f"{logged}: settings are chosen on a validation score, val/{name}")
    line = json.dumps({f"val/{name}": 0.5, f"heldout/{name}": 0.5})
    done.to_do.append(
        f"wandb.log is not read. Print lines such as {line}, or add read with a pattern for what "
        "the program prints already."
    )
    return {"metric": name, "mode": goal[:3]}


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
