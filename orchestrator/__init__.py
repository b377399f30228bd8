"""Beaker Sweeps from Python. `run_sweep` and `load` are public; the modules below are not."""

from collections.abc import Mapping, Sequence
from os import PathLike, environ
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.errors import SweepError
from trainables.errors import InputError

if TYPE_CHECKING:
    from orchestrator.reports.tables import Tables

__all__ = ["InputError", "SweepError", "load", "run_sweep"]


def run_sweep(
    spec: str | PathLike[str] | Mapping[str, Any],
    *,
    out: str | PathLike[str] = "runs",
    name: str | None = None,
    data_dir: str | PathLike[str] | None = None,
    sample: bool = False,
    quick: bool = False,
    overrides: Sequence[str] = (),
    address: str | None = None,
    storage: str | None = None,
    tracking_uri: str | None = None,
    time_limit: float | None = None,
    retry_failed: bool = False,
    accept_changes: bool = False,
    settle: float | None = None,
    budget: str | float | None = None,
    stored_code: bool = False,
) -> "Tables":
    """Do what `orchestrate sweep` does, and return the tables as data frames.

    `overrides` are as for `--set`, and `time_limit` is in seconds. `settle` is the margin.
    `budget` is in seconds, or as in the spec.
    Raises InputError for a bad spec or bad data, and SweepError if the sweep stops early.
    """
    from orchestrator.environment import set_defaults

    set_defaults()
    from orchestrator.cli.progress import TerminalDisplay
    from orchestrator.cluster.launch import RayBackend
    from orchestrator.execution.stopping import StopSignal
    from orchestrator.planning.resolution import Request, resolve
    from orchestrator.sweep import RunOptions, run

    stop = StopSignal(time_limit)
    source = spec if isinstance(spec, Mapping) else Path(spec)
    data_dir = data_dir or environ.get("ORCHESTRATE_DATA_DIR")
    folder = Path(data_dir) if data_dir else None
    request = Request(
        source, Path(out), name, folder, sample, quick, overrides, settle, budget, stored_code
    )
    sweep = resolve(request)
    address = address or environ.get("RAY_ADDRESS")
    tracking_uri = tracking_uri or environ.get("MLFLOW_TRACKING_URI")
    options = RunOptions(tracking_uri, retry_failed, accept_changes, stop, TerminalDisplay)
    return run(sweep, options, RayBackend(address, storage))[1]


def load(sweep_dir: str | PathLike[str], baseline: str | None = None) -> "Tables":
    """Return the tables of a stored sweep, finished or not. It needs neither torch nor Ray."""
    from orchestrator.reports.stored import read_results
    from orchestrator.reports.tables import build_tables

    return build_tables(read_results(Path(sweep_dir), baseline))
