"""Time Beaker Sweeps and its peers on the same data, model, precision and cores."""

import argparse
import dataclasses
import os
import sys
import tempfile
from pathlib import Path

from orchestrator.environment import set_defaults
from trainables.errors import InputError


def parse_arguments() -> argparse.Namespace:
    from benchmarks.rows import ROWS

    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add(
        "rows",
        nargs="*",
        metavar="ROW",
        help=f"any of {', '.join(ROWS)} (default: all), or gpu alone",
    )
    add("--data-dir", type=Path, default=os.environ.get("ORCHESTRATE_DATA_DIR") or None)
    add("--model", default="google-bert/bert-base-uncased")
    add("--small-model", default="sentence-transformers/all-MiniLM-L6-v2", help="where noted")
    add("--precision", choices=["auto", "fp32", "bf16"], default="auto", help="for all sides")
    add("--scale", type=float, default=1.0, help="a factor on the rows and the empty trials")
    arguments = parser.parse_args()
    if unknown := [row for row in arguments.rows if row not in ROWS]:
        parser.error(f"no row {unknown[0]}; choose from {', '.join(ROWS)}")
    return arguments


def main() -> None:
    set_defaults()
    if sys.argv[1:2] == ["gpu"]:  # it imports nothing that needs Ray
        from benchmarks import gpu

        return gpu.main(sys.argv[2:])
    arguments = parse_arguments()
    from benchmarks.bench import Bench
    from benchmarks.rows import ROWS
    from orchestrator.cluster.connection import usable_cores
    from trainables.minbert.hardware import choose

    with tempfile.TemporaryDirectory(prefix="benchmark") as scratch:
        bench = Bench(
            Path(scratch),
            str(arguments.data_dir.absolute()) if arguments.data_dir else None,
            arguments.model,
            arguments.small_model,
            choose("cpu", arguments.precision).precision,
            usable_cores(),
            arguments.scale,
        )
        print(f"{bench.cpus} cores, {bench.precision}, {bench.model}, scale {bench.scale:g}")
        for name in arguments.rows or ROWS:
            print(f"\n{name}: {(ROWS[name].__doc__ or '').splitlines()[0]}", flush=True)
            for label, figure in ROWS[name](dataclasses.replace(bench, folder=bench.folder / name)):
                print(f"  {label:<44}{figure}", flush=True)
    return None


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
