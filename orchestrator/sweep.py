"""A whole sweep: claim its folder, run what is missing, and write the reports."""

import json
import logging
import os
import secrets
import sqlite3
import time
from dataclasses import replace
from pathlib import Path

from orchestrator.cli.progress import trials_done
from orchestrator.cluster.launch import Site, launch
from orchestrator.environment import set_defaults
from orchestrator.errors import Alarm, SweepError, disk_full
from orchestrator.execution import cache_size
from orchestrator.execution.messages import is_disk_full
from orchestrator.ledger.database import Ledger
from orchestrator.ledger.folder import claim
from orchestrator.ledger.reading import read_results
from orchestrator.planning.changes import refuse_incomparable
from orchestrator.planning.manifest import build_manifest
from orchestrator.planning.resolution import Sweep
from orchestrator.reports.results import Results
from orchestrator.reports.tables import Tables
from orchestrator.reports.write import write_reports
from orchestrator.search.study_state import standings
from orchestrator.tracking.mirror import Tracker, tracked
from trainables.errors import InputError
from trainables.folders import replace_file

logger = logging.getLogger(__name__)


def run(sweep: Sweep, site: Site, alarm: Alarm) -> tuple[Results, Tables]:
    """Raises SweepError if it stops early, once it has reported what there is."""
    set_defaults()
    cache_size.size_limit()  # a bad value should stop the sweep now, not after its last trial
    _refuse_vanishing_folder(sweep.folder)
    try:
        with claim(sweep.folder), Ledger(sweep.folder, create=True) as ledger:
            refuse_incomparable(sweep, ledger)
            _record_spec(sweep, ledger)
            if site.retry_failed:
                _reopen_failed(sweep, ledger)
            try:
                with tracked(sweep.folder, site.tracking_uri) as tracker:
                    _run_missing(sweep, ledger, site, alarm, tracker)
            except SweepError:
                _report(sweep, ledger, tracker)
                raise
            return _report(sweep, ledger, tracker)
    except (OSError, sqlite3.OperationalError) as error:
        if is_disk_full(error):
            raise disk_full(error) from error
        raise


def _refuse_vanishing_folder(folder: Path) -> None:
    """Ray unpacks a job's working folder below runtime_resources, and deletes it afterwards."""
    is_job = "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
    if is_job and "runtime_resources" in folder.resolve().parts:
        raise InputError(
            f"{folder} lies in this Ray job's working folder, which is deleted with the job. "
            "Give --out an absolute path on a disk that lasts."
        )


def _record_spec(sweep: Sweep, ledger: Ledger) -> None:
    manifest = build_manifest(sweep)
    # Under another name it may be a copy, which must not write to the original's runs or storage.
    is_same = ledger.fact("layout", {}).get("name") == sweep.layout.name
    ledger.set_facts(
        id=ledger.fact("id") if is_same else secrets.token_hex(8),
        layout=sweep.layout.model_dump(),
        identities=ledger.fact("identities", {}) | sweep.identities,
        manifest=manifest,
    )
    heading = f"# Resolved from: {' '.join(sweep.layout.command.split())}\n"
    replace_file(sweep.folder / "spec.yaml", heading + sweep.loaded.as_yaml())
    replace_file(sweep.folder / "manifest.json", json.dumps(manifest, indent=2) + "\n")


def _reopen_failed(sweep: Sweep, ledger: Ledger) -> None:
    for study in standings(sweep.layout, ledger.trials()).values():
        for trial in (trial for trial in study.finished() if trial.state == "failed"):
            ledger.save(replace(trial, state="running", error="", ended=None, steps=0, rungs={}))


def _run_missing(sweep: Sweep, ledger: Ledger, site: Site, alarm: Alarm, tracker: Tracker) -> None:
    layout = sweep.layout
    done, planned = trials_done(standings(layout, ledger.trials()).values())
    for notice in layout.notices:
        logger.warning(notice)
    arms = f"{len(layout.arms)} arm{'s' * (len(layout.arms) > 1)}"
    resumed = f", of which {done} are done" if done else ""
    logger.info("%s: %s, %d trials%s.", sweep.folder, arms, planned, resumed)
    if done < planned:
        used_since = time.time()
        launch(sweep, ledger, site, alarm, tracker)
        cache_size.trim(spare_since=used_since)
    ledger.set_facts(finished_seeds=sorted({*ledger.fact("finished_seeds", []), layout.seeds}))


def _report(sweep: Sweep, ledger: Ledger, tracker: Tracker) -> tuple[Results, Tables]:
    if link := tracker.link():
        ledger.set_facts(mlflow_link=link)
    results = read_results(sweep.folder)
    return results, write_reports(results, sweep.folder)
