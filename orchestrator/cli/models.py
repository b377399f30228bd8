import logging
import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from orchestrator.cli import file_options, options
from trainables.errors import InputError

if TYPE_CHECKING:
    from trainables.exported.scoring import Scored

logger = logging.getLogger(__name__)


def export(
    sweep_dir: options.SweepDir,
    to: Annotated[Path, Option(help="A new folder for the model")],
    arm: Annotated[str | None, Option(help="By default, the arm with the best mean val")] = None,
    group: Annotated[str | None, Option(help="Needed if the spec has across")] = None,
    refit: Annotated[
        bool, Option("--refit", help="Train the chosen settings again, on train and val together")
    ] = False,
    data_dir: options.DataDir = None,
    base_model: Annotated[
        Path | None, Option(help="The pretrained model's folder, if it has moved since the sweep")
    ] = None,
    mlflow: Annotated[bool, Option("--mlflow", help="Also log it as an MLflow model")] = False,
    tracking_uri: Annotated[
        str | None, Option(envvar="MLFLOW_TRACKING_URI", help="The MLflow server, for --mlflow")
    ] = None,
) -> None:
    """Save a sweep's best model, with its tokenizer, label names and a model card."""
    from orchestrator.export import export_sweep

    if data_dir and not refit and "ORCHESTRATE_DATA_DIR" not in os.environ:
        raise InputError("--data-dir has no effect without --refit. Remove it.")
    trials = export_sweep(sweep_dir, to, arm, base_model, group, refit=refit, data_dir=data_dir)
    logger.info("Model: %s", to)
    if mlflow:
        from orchestrator.tracking.logged_model import log_model

        print(log_model(sweep_dir, to, trials[0], tracking_uri))


def predict(
    model_dir: Annotated[Path, Argument(help="What `orchestrate export` wrote")],
    file: Annotated[Path, Argument(help="Rows to score: CSV, TSV, JSON Lines, Parquet, xlsx")],
    to: Annotated[Path, Option(help="The file to write: .csv, .tsv or .jsonl")],
    task: Annotated[str | None, Option(help="Needed if the model has several")] = None,
    text: file_options.Text = None,
    label: file_options.Label = None,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Add a column for each class")
    ] = False,
    submission: Annotated[
        bool, Option("--submission", help="Write the format of CS224N's leaderboard")
    ] = False,
    device: Annotated[str, Option(help="auto, cpu, cuda or mps")] = "auto",
    format: file_options.Format = None,
    encoding: file_options.Encoding = None,
    delimiter: file_options.Delimiter = None,
    quoting: file_options.Quoting = None,
    header: file_options.Header = None,
    sheet: file_options.Sheet = None,
    decimal: file_options.Decimal = None,
) -> None:
    """Write each row of a file, in order, with a prediction. If it has labels, print the score."""
    from rich.progress import Progress

    from orchestrator.cli.progress import console
    from trainables.exported import predict_file

    scores: list[Scored] = []
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        job = bar.add_task("Predicting", total=None)
        rows = predict_file(
            model_dir,
            file,
            to,
            task=task,
            text=[file_options.column(word) for word in text or []],
            label=[file_options.column(word) for word in label or []],
            scored=scores.append,
            probabilities=probabilities,
            submission=submission,
            device=device,
            progress=lambda done, total: bar.update(job, completed=done, total=total),
            format=format,
            encoding=encoding,
            delimiter=delimiter,
            quoting=quoting,
            header=file_options.header(header),
            sheet=sheet,
            decimal=decimal,
        )
    logger.info("Wrote %s rows to %s.", f"{rows:,}", to)
    for scored in scores:
        print(_score_sentence(scored))


def _score_sentence(scored: "Scored") -> str:
    from orchestrator.verdicts.predictions import model_score
    from orchestrator.wording import counted, number_format, with_span
    from trainables.data.metrics import SCORERS

    about = SCORERS[scored.scorer]
    mean, low, high = model_score(scored.scorer, scored.labels, scored.predictions, scored.clusters)
    form = number_format([mean if about.mode == "min" else 1.0], [(high - low) / 2])
    meaning = ", with a 95% interval for this one model" if math.isfinite(low) else ""
    rows = counted(len(scored.labels), "labelled row")
    return f"{about.title}: {with_span(mean, low, high, form)} on {rows}{meaning}"
