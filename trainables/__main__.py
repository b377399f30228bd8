"""Run one trial without Ray, and print its updates as JSON lines."""

import argparse
import json
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

from ruamel.yaml import YAML, YAMLError

from trainables.contract import WrittenConfig
from trainables.errors import InputError
from trainables.importing import find_trainable
from trainables.keys import Config, flatten, lineage, merge, without_nulls
from trainables.trainable import MINBERT
from trainables.trial import Trial


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m trainables", description=__doc__)
    add = parser.add_argument
    add("config", nargs="?", type=Path, help="YAML or JSON settings, as under a spec's `base`")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="VALUE is YAML")
    add("--trainable", default=MINBERT, help="file.py:function (default: minBERT)")
    add("--seed", type=int, default=0)
    add("--phase", choices=["search", "replicate"], default="replicate")
    add("--metric", default="overall", help="chooses the best epoch")
    add("--mode", choices=["max", "min"], default="max")
    add("--cpus", type=int, default=os.cpu_count(), help="threads")
    add("--data-dir", type=Path, default=os.environ.get("ORCHESTRATE_DATA_DIR") or None)
    add("--sample", action="store_true", help="use the small model-written sample")
    add("--weights", type=Path, help="a new folder in which to keep the chosen weights")
    return parser.parse_args()


def read_config(file: Path | None, overrides: list[str]) -> Config:
    yaml = YAML(typ="safe", pure=True)
    try:
        layers = [yaml.load(file)] if file else []
        for key, _, value in (override.partition("=") for override in overrides):
            layers.append({key: yaml.load(value)})
    except (OSError, YAMLError) as error:
        raise InputError(str(error)) from error
    config: Config = {}
    for layer in layers:
        if not isinstance(layer, dict):
            raise InputError(f"{file} should hold a mapping of settings")
        config = merge(config, layer)
    return config


def print_notes(notes: dict[str, str]) -> dict[str, str]:
    """Print the notes on one line, and return a copy of them."""
    if notes:
        print(", ".join(f"{key}: {value}" for key, value in notes.items()), file=sys.stderr)
    return dict(notes)


def run(arguments: argparse.Namespace, scratch: Path) -> None:
    if arguments.weights and arguments.weights.exists():
        raise InputError(f"{arguments.weights} exists. Give --weights a new folder.")
    trainable = find_trainable(arguments.trainable, Path.cwd(), [Path.cwd()])
    folder = arguments.config.absolute().parent if arguments.config else Path.cwd()
    written = read_config(arguments.config, arguments.set)
    config = trainable.check(WrittenConfig(written), folder)
    unused = trainable.unused(config)
    for key in flatten(without_nulls(written)):
        for reason in (unused[within] for within in lineage(key) if within in unused):
            print(f'warning: "{key}" has no effect: {reason}', file=sys.stderr)
    data_dir = arguments.data_dir.absolute() if arguments.data_dir else None
    parts = trainable.parts(config)
    fetched = {part: trainable.fetch(parts[part], data_dir, arguments.sample) for part in parts}
    start = time.monotonic()
    for part, part_config in fetched.items():
        trial = Trial(scratch, arguments.phase, arguments.metric, arguments.mode, arguments.cpus)
        shown: dict[str, str] = {}
        for update in trainable.run(part_config, arguments.seed, trial):
            shown = shown or print_notes(trial.notes)
            print(json.dumps({**update, "seconds": round(time.monotonic() - start, 2)}), flush=True)
        print_notes({key: value for key, value in trial.notes.items() if value != shown.get(key)})
        if arguments.weights and (scratch / "weights").exists():
            shutil.move(scratch / "weights", arguments.weights / part)


def main() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    arguments = parse_arguments()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            run(arguments, Path(scratch))
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
