from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from orchestrator.cli import options


def ui(
    sweep_dir: Annotated[
        Path | None, Argument(help="The sweep to open on. By default the latest in --out.")
    ] = None,
    out: options.Out = options.RUNS,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port")] = 5000,
) -> None:
    """Serve the MLflow UI on loopback, and print the link."""
    from orchestrator.tracking.ui import serve

    serve(sweep_dir.absolute().parent if sweep_dir else out, sweep_dir, port)
