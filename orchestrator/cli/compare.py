"""`orchestrate compare`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from orchestrator.cli import file_options, options
from orchestrator.cli.report import print_results, restyled
from trainables.errors import InputError

WRITTEN = ("trials.csv", "ablation.csv")


def compare(
    sources: Annotated[
        list[str],
        Argument(help="A file of runs, a folder of logs, mlflow:EXPERIMENT, or a sweep's folder"),
    ],
    to: Annotated[Path, Option(help="The folder for the table and the report")],
    path: Annotated[
        str | None,
        Option(metavar="PATTERN", help="Where a folder's runs are, as '{method}/seed{seed}'"),
    ] = None,
    arm: Annotated[list[str] | None, Option(metavar="COLUMN", help="Names the row")] = None,
    across: Annotated[list[str] | None, Option(metavar="COLUMN", help="Names the group")] = None,
    seed: Annotated[str | None, Option(metavar="COLUMN", help="By default, seed")] = None,
    metric: Annotated[
        list[str] | None, Option(metavar="COLUMN:max", help="A score, and max or min")
    ] = None,
    baseline: Annotated[str | None, Option(metavar="NAME", help="The arm to compare with")] = None,
    select: Annotated[
        str | None, Option(metavar="COLUMN:max", help="The val score that picks settings and steps")
    ] = None,
    setting: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A tuned setting; by default inferred")
    ] = None,
    step: Annotated[
        str | None, Option(metavar="COLUMN", help="The epoch or step, if a run has several rows")
    ] = None,
    ignore: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Replicates may differ in this")
    ] = None,
    status: Annotated[
        list[str] | None,
        Option(metavar="WORD=MEANING", help="What a status means: complete, failed or unfinished"),
    ] = None,
    where: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=VALUE", help="Keep only these runs, or with != all others"),
    ] = None,
    tracking_uri: Annotated[
        str | None, Option(envvar="MLFLOW_TRACKING_URI", help="Where the MLflow experiment is")
    ] = None,
    as_json: options.Json = False,
    table: options.Table = None,
    overrides: options.TableOverrides = None,
    format: file_options.Format = None,
    encoding: file_options.Encoding = None,
    delimiter: file_options.Delimiter = None,
    quoting: file_options.Quoting = None,
    header: file_options.Header = None,
    sheet: file_options.Sheet = None,
    decimal: file_options.Decimal = None,
) -> None:
    """Make the table and the report from runs that you already have."""
    from orchestrator.compare.request import Condition, Metric, Request
    from orchestrator.compare.results import compared
    from orchestrator.compare.sources import SourceReader
    from orchestrator.reports.write import write_reports

    _refuse_overwriting(to, sources)
    request = Request(
        arms=arm or (),
        across=across or (),
        seed=seed,
        step=step,
        settings=setting or (),
        ignore=ignore or (),
        metrics=[Metric.parse(written) for written in metric or ()],
        select=Metric.parse(select) if select else None,
        where=[Condition.parse(written) for written in where or ()],
        states=dict(map(_status, status or ())),
        baseline=baseline,
        decimal=decimal,
    )
    how = {"format": format, "encoding": encoding, "delimiter": delimiter, "quoting": quoting}
    reading = how | {"header": file_options.header(header), "sheet": sheet, "decimal": decimal}
    given = {name: value for name, value in reading.items() if value is not None}
    found = SourceReader(request.columns(), given, path, tracking_uri, _experiment).read(sources)
    name = found[0].name if len(found) == 1 else to.absolute().name
    results = restyled(compared(found, request, name), table, overrides or ())
    write_reports(results, to)
    print_results(results, to, as_json)


def _status(written: str) -> tuple[str, str]:
    from orchestrator.compare.values import tidied

    word, _, meaning = map(tidied, written.rpartition("="))
    if not word or meaning not in ("complete", "failed", "unfinished"):
        raise InputError(f"--status {written}: write WORD=complete, WORD=failed or WORD=unfinished")
    return word, meaning


def _experiment(uri: str | None, name: str, most: int) -> tuple[str, list[dict[str, str]]]:
    """Read an MLflow experiment. MLflow is slow to import, and most sources do not need it."""
    from orchestrator.tracking.reading import read_runs

    return read_runs(uri, name, most)


def _refuse_overwriting(to: Path, sources: list[str]) -> None:
    from orchestrator.ledger.database import FILE

    written = {(to / name).resolve() for name in WRITTEN}
    if (to / FILE).exists() or any(Path(source).resolve() in written for source in sources):
        raise InputError(f"--to {to} would replace a sweep's reports or a source. Name another.")
