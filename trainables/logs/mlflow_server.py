"""The runs that a script logs to the MLflow store in MLFLOW_TRACKING_URI, which others share."""

import json
import os
import secrets
from pathlib import Path
from typing import Any

from trainables.errors import InputError
from trainables.folders import replace_file
from trainables.logs.formats import by_step

TAG = "beaker.attempt"
CONTEXT = "MLFLOW_RUN_CONTEXT"  # MLflow adds the tags in this variable to each new run


class OwnRuns:
    """Finds the runs of one command by a tag, and copies their metrics to files that are read like
    any other log."""

    def __init__(self, uri: str, folder: Path) -> None:
        self.uri, self.folder, self.mark = uri, folder, secrets.token_hex(8)
        self.are_found = False

    def variables(self) -> dict[str, str]:
        return {CONTEXT: json.dumps(json.loads(os.environ.get(CONTEXT, "{}")) | {TAG: self.mark})}

    def copy(self, *, growing: bool) -> None:
        # A client would create the tables of a new database while the script does the same.
        if growing and not self.uri.startswith(("http", "databricks")):
            return
        try:
            self._copy()
        except Exception as error:  # MLflow's own, or those of its HTTP or database library
            if not growing:
                raise InputError(
                    f"its MLflow run cannot be read: {type(error).__name__}"
                ) from error

    def _copy(self) -> None:
        from mlflow import MlflowClient  # only a script that uses MLflow gets here

        client = MlflowClient(self.uri)
        experiments = [each.experiment_id for each in client.search_experiments()]
        for run in client.search_runs(experiments, f"tags.`{TAG}` = '{self.mark}'"):
            id_, self.are_found = run.info.run_id, True
            points: list[Any] = [
                point for name in run.data.metrics for point in client.get_metric_history(id_, name)
            ]
            points.sort(key=lambda point: (point.timestamp, point.step))
            rows = by_step((point.step, point.key, point.value) for point in points)
            lines = "".join(json.dumps(row) + "\n" for row in rows)
            replace_file(self.folder / f"mlflow-{id_}.jsonl", lines)
