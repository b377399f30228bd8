"""Run a script, and write down the options that it declares: `probe.py FILE SCRIPT ARGUMENTS...`

This runs in the user's own Python, which may be old and lack this package, so it imports only the
standard library and what the script itself uses.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import importlib
import json
import runpy
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any


def _option(flags: list[str], value: Any, kind: str = "value") -> dict[str, Any]:
    """`kind` is value, list, flag (given or not), switch (with a --no- form) or override."""
    return {"flags": flags, "value": value, "kind": kind}


def _of_argparse(result: Any, parser: argparse.ArgumentParser, *_: Any) -> Iterator[dict[str, Any]]:
    for action in parser._actions:
        flags, value = list(action.option_strings), getattr(result[0], action.dest, None)
        if not flags or action.default == argparse.SUPPRESS:
            continue
        if action.nargs != 0:
            is_list = action.nargs in ("+", "*") or isinstance(action.nargs, int)
            yield _option(flags, value, "list" if is_list else "value")
        elif f"--no-{flags[0][2:]}" in flags:
            yield _option(flags[:1], value, "switch")
        else:
            yield _option(flags, not set(flags).isdisjoint(sys.argv), "flag")


def _of_click(_: Any, command: Any, context: Any, *__: Any) -> Iterator[dict[str, Any]]:
    for each in command.params:
        if each.param_type_name == "option" and each.name in context.params:
            value, flags = context.params[each.name], list(each.opts)
            if not each.is_flag:
                yield _option(flags, value, "value" if each.nargs == 1 else "list")
            elif f"--no-{flags[0][2:]}" in each.secondary_opts:
                yield _option(flags, value, "switch")
            else:
                yield _option(flags, not set(flags).isdisjoint(sys.argv), "flag")
                for off in each.secondary_opts:
                    yield _option([off], off in sys.argv, "flag")


def _of_hydra(config: Any, *_: Any) -> Iterator[dict[str, Any]]:
    def leaves(branch: dict[str, Any], prefix: str) -> Iterator[dict[str, Any]]:
        for key, value in branch.items():
            if isinstance(value, dict):
                yield from leaves(value, f"{prefix}{key}.")
            elif not str(key).startswith("_"):
                yield _option([f"{prefix}{key}"], value, "override")

    settings = importlib.import_module("omegaconf").OmegaConf.to_container(config)
    groups = settings.pop("hydra", {}).get("runtime", {}).get("choices", {})
    yield from leaves({k: v for k, v in groups.items() if not k.startswith("hydra/")}, "")
    yield from leaves(settings, "")


# A word in the script or "" for any script, then a module, its class, the method that parses, and
# the function that lists the options from that method's result and arguments.
PARSERS: list[tuple[str, str, str, str, Callable[..., Iterator[dict[str, Any]]]]] = [
    ("", "argparse", "ArgumentParser", "parse_known_args", _of_argparse),
    ("", "click", "Command", "parse_args", _of_click),
    ("hydra", "hydra._internal.hydra", "Hydra", "compose_config", _of_hydra),
]


def _watch(owner: type, method: str, list_options: Callable[..., Any], note: Any) -> None:
    parse = getattr(owner, method)

    @functools.wraps(parse)
    def watched(*arguments: Any, **named: Any) -> Any:
        result = parse(*arguments, **named)
        note(list(list_options(result, *arguments)))
        return result

    setattr(owner, method, watched)


def main() -> None:
    file, script = Path(sys.argv[1]), Path(sys.argv[2])
    sys.argv, sys.path[0] = sys.argv[2:], str(script.resolve().parent)
    source, options = script.read_text(errors="replace"), {}

    def note(found: list[dict[str, Any]]) -> None:
        options.update({each["flags"][0]: each for each in found})
        file.write_text(json.dumps(list(options.values()), default=str))

    for word, module, owner, method, list_options in PARSERS:
        with contextlib.suppress(ImportError):
            if word in source:
                _watch(getattr(importlib.import_module(module), owner), method, list_options, note)
    runpy.run_path(str(script), run_name="__main__")


if __name__ == "__main__":
    main()
