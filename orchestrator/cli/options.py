"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Spec = Annotated[
    Path, Argument(help="A YAML file, or the name of a shipped one: search_spaces/pooling.yaml")
]
SweepDir = Annotated[Path, Argument(help="A sweep's folder, such as runs/pooling")]
Out = Annotated[Path, Option(help="The folder that holds the sweeps and mlflow.db")]
Name = Annotated[str | None, Option(help="The sweep's name, in place of the spec's")]
DataDir = Annotated[
    Path | None, Option(envvar="ORCHESTRATE_DATA_DIR", help="The files of the built-in tasks")
]
Sample = Annotated[bool, Option("--sample", help="Use the small model-written sample")]
Quick = Annotated[bool, Option("--quick", help="The same arms, scaled down to minutes on a CPU")]
Overrides = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Override a key of the spec: base.frozen.epochs=3"),
]

Settle = Annotated[
    float | None,
    Option(
        metavar="MARGIN",
        help="Go on until each arm is better, worse, or equivalent within this margin",
    ),
]
Budget = Annotated[
    str | None, Option(help="End with an answer in this time, over all runs: 45m, 2h")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object, for programs")]
AcceptChanges = Annotated[
    bool, Option("--accept-changes", help="Go on although code or data have changed")
]
StoredCode = Annotated[
    bool,
    Option("--stored-code", help="Go on with the sweep's snapshot, though the code has changed"),
]
Address = Annotated[
    str | None, Option(envvar="RAY_ADDRESS", help="An existing Ray cluster: host:port or auto")
]
Storage = Annotated[str | None, Option(help="A path or S3 URI that all nodes reach")]
TimeLimit = Annotated[
    str | None, Option(help="Stop with status 75 after this long: 90s, 45m, 1h30m")
]
TrackingUri = Annotated[str | None, Option(envvar="MLFLOW_TRACKING_URI", help="An MLflow server")]
RetryFailed = Annotated[bool, Option("--retry-failed", help="Run failed trials again")]
Table = Annotated[
    Path | None, Option("--table", help="A YAML file whose table key shapes table.md and table.tex")
]
TableOverrides = Annotated[
    list[str] | None, Option("--set", metavar="table.KEY=VALUE", help="As in table.digits=1")
]
RUNS = Path("runs")
