"""What an experiment shows beside its runs: saved views, the table, and a description."""

import contextlib
import json
import re
import shutil
import tempfile
from pathlib import Path

from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from orchestrator.ledger.database import Ledger
from orchestrator.ledger.records import ArmLayout
from orchestrator.reports.links import ALL_ARMS, runs_page, with_view
from orchestrator.reports.plots.files import ENDINGS
from orchestrator.tracking.experiment import RESULT, Experiment, curve_points
from orchestrator.tracking.run_tags import MAX_VALUE, mlflow_key
from trainables.digests import digest, path_digest

FOLDER = "report"  # among a run's artifacts
# Not the details or report.html, which quote the data.
FILES = ("table.md", "table.tex", "ablation.csv", "report.md", "plots/*.png", "plots/*.pdf")
VIEW_TAG, NOTE_TAG, FILES_TAG = "mlflow.sharedViewState.", "mlflow.note.content", "beaker.files"
USERS_PART = "\n\n---\n\nYour own notes may go below this line."
CURRENT = "tags.superseded = 'false'"
MOST_COLUMNS = 6  # of each kind


def save_views(experiment: Experiment) -> None:
    """Save views of the run table that show scores: one of the sweep, and one of each arm."""
    filters = {ALL_ARMS: CURRENT} | {
        arm.studies[0].id: f"{_runs_of(arm, experiment)} and {CURRENT}"
        for arm in experiment.layout.arms
    }
    searched = {key: None for _, study in experiment.studies.values() for key in study.space}
    columns = [
        "metrics.`objective`",
        *(
            f"metrics.`{mlflow_key(key)}`"
            for key in _heldout_keys(experiment.ledger)[:MOST_COLUMNS]
        ),
        *(f"params.`{mlflow_key(key)}`" for key in list(searched)[:MOST_COLUMNS]),
        "tags.`state`",
    ]
    views = {
        VIEW_TAG + name: json.dumps({"searchFilter": wanted, "selectedColumns": columns})
        for name, wanted in filters.items()
    }
    _set_tags(experiment, views)


def _heldout_keys(ledger: Ledger) -> list[str]:
    """Return the metrics that hold the held-out scores. MLflow cuts long headers short, so a
    curve is taken in place of its `result/` metric wherever it ends on that very value."""
    keys: dict[str, str] = {}
    for trial in (trial for trial in ledger.trials() if trial.phase == "replicate"):
        points = curve_points([update for _, update in ledger.updates(trial.id)])
        ends = {key: value for point in points for key, value in point.items()}
        for key in (key for key in trial.metrics if key.startswith("heldout/")):
            keys[key] = keys.get(key, key) if ends.get(key) == trial.metrics[key] else RESULT + key
    return list(keys.values())


def _runs_of(arm: ArmLayout, experiment: Experiment) -> str:
    tagged = experiment.studies[arm.studies[0].id][0]
    # MLflow's filters cannot quote every name, but they can always quote a study's id.
    if len(arm.studies) == 1 or "'" in tagged.label:
        return f"tags.study = '{arm.studies[0].id}'"
    wanted = f"tags.arm = '{tagged.name}'"
    return f"{wanted} and tags.group = '{tagged.group}'" if tagged.group else wanted


def publish(experiment: Experiment, is_embedded: bool) -> None:
    """Upload the table and plots. An experiment has no artifacts, so its first run gets them."""
    folder, client = experiment.ledger.folder, experiment.client
    files = [file for pattern in FILES for file in sorted(folder.glob(pattern))]
    files = [file for file in files if not file.name.endswith(ENDINGS["narrow"])]
    trials = experiment.runs.keys() - experiment.deleted
    if not trials or not (folder / FILES[0]).exists():
        return
    run_id = experiment.runs[min(trials)]
    version = digest([run_id, {file.name: path_digest(file) for file in files}])
    tags = client.get_experiment(experiment.id).tags
    # Not through the client, which remembers a run's place even after its folder has moved.
    store = get_artifact_repository(client.get_run(run_id).info.artifact_uri, client.tracking_uri)
    if tags.get(FILES_TAG) != version or not store.list_artifacts(FOLDER):
        with contextlib.suppress(MlflowException, OSError):  # not every store can delete
            store.delete_artifacts(FOLDER)
        with tempfile.TemporaryDirectory() as copy:
            (Path(copy) / "plots").mkdir()
            for file in files:
                shutil.copyfile(file, copy / file.relative_to(folder))
            if (page := Path(copy, "report.md")).exists():
                text = _with_links_in_mlflow(
                    page.read_text(encoding="utf-8"), experiment.id, run_id
                )
                page.write_text(text, encoding="utf-8")
            store.log_artifacts(copy, FOLDER)
    note = _description(experiment, run_id, is_embedded, tags.get(NOTE_TAG, ""))
    _set_tags(experiment, {NOTE_TAG: note, FILES_TAG: version})


def _with_links_in_mlflow(page: str, experiment_id: str, run_id: str) -> str:
    """Point the page's links at MLflow's own pages, since it shows no file by a relative path."""
    page = re.sub(r"(?m)^\[details\.md\].*", "The details are in the sweep's folder.", page)
    page = re.sub(r"(?<=\| )\[((?:\\.|[^\\\]])*)\]\(diffs/[\w.-]+\)", r"\1", page)  # not uploaded
    plots = f"{_artifacts_page(experiment_id, run_id)}/plots/"
    page = re.sub(r"(?m)^!\[([\w-]+)\]\(plots/", rf"[Open the plot: \1]({plots}", page)
    link = r"(?<!\\)\]\(http[^\s()]*&viewStateShareKey=(\w+)\)"
    return re.sub(link, lambda m: f"]({with_view(runs_page(experiment_id), m[1])})", page)


def _artifacts_page(experiment_id: str, run_id: str) -> str:
    return f"#/experiments/{experiment_id}/runs/{run_id}/artifacts/{FOLDER}"


def _description(experiment: Experiment, run_id: str, is_embedded: bool, earlier: str) -> str:
    artifacts = _artifacts_page(experiment.id, run_id)
    links = [
        f"[The table and plots]({artifacts}/table.md)",
        f"[Runs with scores]({with_view(runs_page(experiment.id), ALL_ARMS)})",
    ]
    if is_embedded:
        links.append(f"[The whole report](/reports/{experiment.ledger.fact('id')})")
    _, mark, own = earlier.partition(USERS_PART)
    if not mark and earlier and "[Open the report]" not in earlier:  # a stored description of ours
        own = f"\n\n{earlier}"
    start, end = " · ".join(links), USERS_PART + own
    whole = f"{start}\n\n{(experiment.ledger.folder / FILES[0]).read_text(encoding='utf-8')}{end}"
    return whole if len(whole) <= MAX_VALUE else (start + end)[:MAX_VALUE]


def _set_tags(experiment: Experiment, tags: dict[str, str]) -> None:
    stored = experiment.client.get_experiment(experiment.id).tags
    for key in (key for key, value in tags.items() if stored.get(key) != value):
        experiment.client.set_experiment_tag(experiment.id, key, tags[key])
