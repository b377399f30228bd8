"""A spec is a stack of layers: the files that it extends, its own file, then each `--set`."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from orchestrator.spec import limits
from orchestrator.spec.arms import value_name
from orchestrator.spec.document import Places, read_file, read_text
from orchestrator.spec.other_tools import pointer_for
from orchestrator.spec.ranges import is_range
from orchestrator.spec.shipped import locate_spec
from trainables.errors import InputError
from trainables.keys import Config, flatten, is_within, lineage, merge, nest


@dataclass(frozen=True)
class SpecLayer:
    """One file or `--set`. Base and arms are nested, and the other sections have dotted keys."""

    document: Config
    places: Places
    folder: Path

    def section(self, key: str) -> Config:
        return _section(self.document, key)


def _section(document: Any, key: str) -> Config:
    """Return a section, or {} if it is absent or no mapping. Validation reports that later."""
    section = document.get(key) if isinstance(document, dict) else None
    return section if isinstance(section, dict) else {}


def make_layer(document: Any, places: Places, folder: Path) -> SpecLayer:
    if not isinstance(document, dict) or not document:
        raise places.error("a spec is a mapping with keys such as base, ablate and search")
    if pointer := pointer_for(document, places.source):
        raise places.error(pointer)
    shaped = {}
    for key, value in document.items():
        try:
            shaped[key] = _SHAPES.get(key, dict)(value) if isinstance(value, dict) else value
        except InputError as error:
            raise places.error(str(error), f"{key}.{error.key}") from None
    return SpecLayer(shaped, places, folder)


def file_layers(file: Path) -> list[SpecLayer]:
    return with_ancestors(make_layer(*read_file(file), file.absolute().parent))


def with_ancestors(layer: SpecLayer) -> list[SpecLayer]:
    """Return the layers of the files that this one extends, from the first, and then itself."""
    layers = [layer]
    while (parent := layers[0].document.pop("extends", None)) is not None:
        places = layers[0].places
        if len(layers) > limits.MAX_EXTENDS:
            message = f"extends goes in a circle, or through more than {limits.MAX_EXTENDS} files"
            raise places.error(message, "extends")
        file = locate_spec(Path(str(parent)), layers[0].folder)
        if not file.is_file():
            raise places.error(f"the spec to extend, {file}, does not exist", "extends")
        layers.insert(0, make_layer(*read_file(file), file.absolute().parent))
        layers[0].document.pop("name", None)  # two sweeps must not share a folder
    return layers


def override_layer(override: str, folder: Path) -> SpecLayer:
    key, equals, text = override.partition("=")
    key, source = key.strip(), f"--set {override:.80}"
    if not equals or "" in key.split(".") or key.count(".") > limits.MAX_DEPTH:
        raise InputError(f"{source}: write KEY=VALUE, as in --set base.frozen.epochs=3")
    value, inner = read_text(text, source)
    places = Places(source, {f"{key}.{below}": source for below in inner.by_key} | {key: source})
    places.take_spellings(inner, key)
    for part in reversed(key.split(".")):
        value = {part: value}
    return make_layer(value, places, folder)


def stack(layers: Sequence[SpecLayer], source: str) -> tuple[Config, Places]:
    """Merge the layers into one document, in which a later layer wins."""
    document: Config = {}
    places = Places(source)
    for layer in layers:
        _drop_overruled(document, layer)
        for key, value in layer.document.items():
            if value and isinstance(value, dict) and isinstance(document.get(key), dict):
                try:
                    value = _MERGES.get(key, merge)(document[key], value)
                except InputError as error:
                    raise layer.places.error(str(error), f"{key}.{error.key}") from None
            document[key] = value
        places.by_key = dict.fromkeys(_written_keys(layer), layer.places.source) | places.by_key
        places.by_key |= layer.places.by_key
        replaced = places.bare_words.keys() & layer.places.by_key.keys()
        places.bare_words = {k: word for k, word in places.bare_words.items() if k not in replaced}
        places.take_spellings(layer.places)
    for name, arm in _section(document, "arms").items():
        document["arms"][name] = {} if arm is None else arm
    for key in ("ablate", "across", "search"):
        if section := _section(document, key):
            document[key] = {k: v for k, v in section.items() if v is not None}
    # Null asks for the default, except that an arm may be called null.
    return {k: v for k, v in document.items() if v is not None or k == "baseline"}, places


def _written_keys(layer: SpecLayer) -> list[str]:
    return [key for written in layer.places.by_key for key in lineage(written)]


def _drop_overruled(earlier: Config, later: SpecLayer) -> None:
    """Drop from `earlier` the searches that `later` fixes, and the settings that it searches."""
    arms = _section(earlier, "arms").values()
    for search in (_section(holder, "search") for holder in [earlier, *arms]):
        for key, value in flatten(later.section("base")).items():
            if value is not None:
                search.pop(key, None)
    for key, value in later.section("search").items():
        if value is not None:
            *parents, last = key.split(".")
            functools.reduce(_section, parents, _section(earlier, "base")).pop(last, None)


def anchored(layer: SpecLayer, path_keys: Sequence[str]) -> SpecLayer:
    """Return the layer with its relative paths made absolute, to be read from anywhere."""

    def anchor(value: Any, key: str) -> Any:
        if isinstance(value, dict):
            return {k: anchor(v, key if k == "choice" else k) for k, v in value.items()}
        if isinstance(value, list):
            return [anchor(item, key) for item in value]
        if isinstance(value, str) and key.rpartition(".")[2] in path_keys:
            return str(layer.folder / value) if (layer.folder / value).exists() else value
        return value

    return replace(layer, document=anchor(layer.document, ""))


def _dotted(section: Mapping[str, Any], is_leaf: Callable[[Any], bool]) -> Config:
    def leaves(branch: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for key, value in branch.items():
            if not value or is_leaf(value):
                yield prefix + key, value
            else:
                yield from leaves(value, f"{prefix}{key}.")

    dotted: Config = {}
    for key, value in leaves(section, ""):
        if key in dotted:
            raise InputError(f'"{key}" is set twice. Set it once.', key)
        dotted[key] = value
    return dotted


def _shape_ablate(section: Config) -> Config:
    dotted = _dotted(section, lambda value: not isinstance(value, dict))
    return {k: v if v is None or isinstance(v, list) else [v] for k, v in dotted.items()}


def _shape_table(section: Config) -> Config:
    """Turn the table's names and columns into text, since YAML may read them as other types."""
    shaped = dict(section)
    if isinstance(names := section.get("names"), dict):
        shaped["names"] = {key: value_name(name) for key, name in flatten(names).items()}
    if isinstance(columns := section.get("columns"), list):
        shaped["columns"] = [value_name(column) for column in columns]
    return shaped


def _shape_search(section: Config) -> Config:
    return _dotted(section, is_range)


def _shape_arms(section: Config) -> Config:
    return {name: _shape_arm(arm) for name, arm in section.items()}


def _shape_arm(arm: Any) -> Any:
    if not isinstance(arm, dict):
        return arm
    own = {key: value for key, value in arm.items() if is_within(key, ["search"])}
    shaped = nest({key: value for key, value in arm.items() if key not in own})
    if own:
        search = _shape_search(own)
        none = search in ({"search": None}, {"search": {}})  # this arm searches nothing
        shaped["search"] = {} if none else {k.removeprefix("search."): search[k] for k in search}
    return shaped


def _merge_dotted(earlier: Config, later: Config) -> Config:
    removed = [key for key, value in later.items() if value is None]
    return {key: value for key, value in earlier.items() if not is_within(key, removed)} | later


def _merge_table(earlier: Config, later: Config) -> Config:
    """Merge two `table` sections, without splitting the keys of `names` at their dots."""
    names = (
        {"names": _section(earlier, "names") | later["names"]} if _section(later, "names") else {}
    )
    return {key: value for key, value in (earlier | later | names).items() if value is not None}


def _merge_arms(earlier: Config, later: Config) -> Config:
    merged = earlier | later
    for name in earlier.keys() & later.keys():
        old, new = earlier[name], later[name]
        if new is None:
            del merged[name]
        elif isinstance(old, dict) and isinstance(new, dict):
            merged[name] = merge(old, {key: new[key] for key in new if key != "search"})
            if "search" in new:
                merged[name]["search"] = new["search"] and old.get("search", {}) | new["search"]
    return merged


_SHAPES: dict[str, Callable[[Config], Config]] = {
    "base": nest,
    "ablate": _shape_ablate,
    "across": _shape_ablate,
    "search": _shape_search,
    "arms": _shape_arms,
    "table": _shape_table,
}
_MERGES: dict[str, Callable[[Config, Config], Config]] = {
    "ablate": _merge_dotted,
    "across": _merge_dotted,
    "search": _merge_dotted,
    "references": dict.__or__,
    "table": _merge_table,
    "arms": _merge_arms,
}
