"""Read a spec, with the files that it extends and the overrides of the command line."""

import io
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from orchestrator.spec import layers, limits, user_code
from orchestrator.spec.directions import with_objective_mode
from orchestrator.spec.document import Places, plain, read_text
from orchestrator.spec.durations import parse_duration
from orchestrator.spec.hydra import with_config_groups
from orchestrator.spec.likely_mistakes import check_settings
from orchestrator.spec.model import Spec, validate
from orchestrator.spec.shipped import locate_spec
from orchestrator.spec.table_style import TableStyle
from trainables.command.program import Program
from trainables.digests import digest
from trainables.errors import InputError
from trainables.hook_process import HookProcess
from trainables.keys import flatten, nest
from trainables.trainable import Trainable


@dataclass(frozen=True)
class LoadedSpec:
    spec: Spec
    places: Places
    folder: Path  # relative paths start here
    trainable: Trainable
    inherited: frozenset[str]  # keys of base that a later layer's ablate may overrule
    overridden: frozenset[str]  # keys given by --set, from the spec's root

    @property
    def watch(self) -> list[Path]:
        return [Path(name) for name in self.spec.watch]

    def as_yaml(self) -> str:
        """Return the spec with its defaults filled in, in a form that runs from any folder."""
        spec, fixed = self.spec, flatten(self.spec.base)
        overruled = [] if spec.arms else [key for key in self.inherited if key in spec.ablate]
        overruled += [key for key in self.inherited if key in spec.across]
        base = nest({key: value for key, value in fixed.items() if key not in overruled})
        stages: dict[str, Any] = {
            key: {} for key, value in spec.base.items() if isinstance(value, dict)
        }
        document = spec.model_dump(exclude_none=True) | {"base": stages | base}
        document |= spec.model_dump(include={"baseline"}, exclude_unset=True)
        document["table"] = spec.table.model_dump(exclude_defaults=True)
        if spec.command:
            del document["trainable"]
        layer = layers.SpecLayer(document, self.places, self.folder)
        document = layers.anchored(layer, self.trainable.path_keys()).document
        yaml, text = YAML(typ="safe", pure=True), io.StringIO()
        yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
        yaml.dump({key: value for key, value in document.items() if value not in ({}, [])}, text)
        return text.getvalue()


def load_spec(
    source: Path | Mapping[str, Any],
    overrides: Sequence[str] = (),
    name: str | None = None,
    stored_code: Callable[[str], HookProcess] | None = None,
) -> LoadedSpec:
    """`stored_code` takes the sweep's name, and gives a process in a copy of its snapshot."""
    label, name, stack = _read_layers(source, overrides, name)
    folder, own = stack[-1].folder, len(stack) - len(overrides)
    trainable = user_code.find(stack, folder, stored_code(name) if stored_code else HookProcess())
    if isinstance(trainable, Program):
        stack = with_config_groups(stack)
    stack = [
        layer if layer.folder == folder else layers.anchored(layer, trainable.path_keys())
        for layer in stack
    ]
    inherited, overridden = _inherited(stack), _overridden(stack[own:])
    document, places = layers.stack(stack, label)
    document["name"] = name
    spec = validate(document, places)
    _check_values(spec, places)
    if (most := trainable.ask("most_gpus")) and (spec.resources.gpu or 0) > most:
        message = f"a trial can use only {most} GPU. Others would idle: they can run other trials."
        raise places.error(message, "resources.gpu")
    try:
        spec = with_objective_mode(spec, names_are_tasks=trainable.is_built_in)
    except InputError as error:
        raise places.error(str(error), error.key or "objective") from None
    is_function = not trainable.is_built_in and "command" not in document
    check_settings(spec, places, is_function=is_function)
    spec = user_code.settled(spec, trainable, stack, places)
    return LoadedSpec(spec, places, folder, trainable, inherited, overridden)


@dataclass(frozen=True)
class Outline:
    """What a spec says of its project, which can be known without importing the user's code."""

    name: str
    places: Places
    folder: Path
    keys: frozenset[str]  # that it sets
    digest: str  # of all that it sets
    versions: list[str]
    workdir: Path | None
    share: list[Path]
    watch: list[Path]
    protect: list[Path]

    @property
    def has_own_code(self) -> bool:
        return bool(self.keys & {"command", "trainable"})


def read_outline(
    source: Path | Mapping[str, Any], overrides: Sequence[str] = (), name: str | None = None
) -> Outline:
    label, name, stack = _read_layers(source, overrides, name)
    paths = [user_code.paths_under(stack, key) for key in ("workdir", "share", "watch", "protect")]
    document, places = layers.stack(stack, label)
    versions = document.get("versions", [])
    if isinstance(versions, list) and not all(isinstance(ref, str) for ref in versions):
        message = "put a version in quotes if YAML would read it as a number, such as 1.10"
        raise places.error(message, "versions")
    spec = validate({"name": name, "versions": versions}, places)
    _check_values(spec, places)
    keys = frozenset(key for key, value in document.items() if value)
    contents = digest(json.dumps(document, default=str))
    workdir, folder = next(iter(paths[0]), None), stack[-1].folder
    return Outline(name, places, folder, keys, contents, spec.versions, workdir, *paths[1:])


def _read_layers(
    source: Path | Mapping[str, Any], overrides: Sequence[str], name: str | None
) -> tuple[str, str, list[layers.SpecLayer]]:
    """Return what messages call the spec, the sweep's name, and the spec's layers."""
    if isinstance(source, Path):
        label, stem, stack = str(source), source.stem, layers.file_layers(locate_spec(source))
    else:
        label, stem, stack = "spec", "sweep", layers.with_ancestors(_mapping_layer(source))
    stack += [layers.override_layer(override, stack[-1].folder) for override in overrides]
    return label, str(name or _written_name(stack, stem)), stack


def _written_name(stack: Sequence[layers.SpecLayer], default: str) -> Any:
    names = [layer.document["name"] for layer in stack if "name" in layer.document]
    return default if not names or names[-1] is None else names[-1]


def load_table_style(stored: TableStyle, file: Path | None, overrides: Sequence[str]) -> TableStyle:
    """Return a file's `table` key, or else the stored one, with `--set` laid over it."""
    kept = {"table": stored.model_dump(exclude_defaults=True)}
    stack = layers.file_layers(locate_spec(file)) if file else [_mapping_layer(kept)]
    if not any("table" in layer.document for layer in stack):
        raise InputError(f'{file} has no "table" key.')
    for override in overrides:
        stack.append(layers.override_layer(override, Path.cwd()))
        if [*stack[-1].document] != ["table"]:
            raise stack[-1].places.error("here only the table can be set, as in table.digits=1")
    document, places = layers.stack(stack, str(file or "table"))
    return validate({"name": "table", "table": document.get("table", {})}, places).table


def _mapping_layer(source: Mapping[str, Any]) -> layers.SpecLayer:
    # Through text, so that a mapping meets the same limits as a file.
    given = Places("spec")
    document, places = read_text(json.dumps(plain(dict(source), given)), "spec")
    places.take_spellings(given)
    places.by_key.clear()
    return layers.make_layer(document, places, Path.cwd())


def _inherited(stack: Sequence[layers.SpecLayer]) -> frozenset[str]:
    inherited: set[str] = set()
    fixed: set[str] = set()
    for layer in stack:
        if any(map(layer.section, ("ablate", "arms", "across"))):
            inherited |= fixed
        own = set(flatten(layer.section("base")))
        inherited, fixed = inherited - own, fixed | own
    return frozenset(inherited)


def _overridden(stack: Sequence[layers.SpecLayer]) -> frozenset[str]:
    return frozenset(key for layer in stack for key in flatten(layer.document))


def _check_values(spec: Spec, places: Places) -> None:
    if not re.fullmatch(r"[^./\\\x00-\x1f][^/\\\x00-\x1f]*", spec.name) or (
        len(spec.name) > limits.MAX_NAME or spec.name.startswith("mlflow.db")
    ):
        rule = f"up to {limits.MAX_NAME} characters, with no slash and no leading dot"
        raise places.error(f"{spec.name!r:.60} cannot name a sweep's folder. Use {rule}.", "name")
    if spec.objective.metric.startswith(("val/", "heldout/")):
        bare = spec.objective.metric.partition("/")[2]
        message = f'the objective is always read on val. Write "metric: {bare}".'
        raise places.error(message, "objective.metric")
    if len(set(spec.named_seeds)) < len(spec.named_seeds):
        raise places.error("a seed is listed twice, and would count as two replicates", "seeds")
    if len(set(spec.versions)) < len(spec.versions):
        raise places.error("a version is listed twice", "versions")
    if (gpu := spec.resources.gpu) and gpu > 1 and not gpu.is_integer():
        raise places.error("more than one GPU per trial must be a whole number", "resources.gpu")
    for key in ("trial_time_limit", "budget"):
        try:
            if (written := getattr(spec, key)) is not None:
                parse_duration(written)
        except InputError as error:
            raise places.error(str(error), key) from None
