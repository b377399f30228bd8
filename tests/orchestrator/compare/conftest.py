from pathlib import Path

import pytest

from orchestrator.cli.compare import compare
from orchestrator.reports import write
from orchestrator.reports.tables import build_tables


@pytest.fixture
def run(project, monkeypatch):
    """Call `compare` without drawing the pages. A source with line breaks is a file's text."""

    def run(*sources, **flags):
        def keep(results, folder):
            run.results, run.tables = results, build_tables(results)
            return run.tables

        names = []
        for source in map(str, sources):
            if "\n" in source:
                Path(name := f"runs-{len(names)}.csv").write_text(source, newline="")
            names.append(name if "\n" in source else source)
        monkeypatch.setattr(write, "write_reports", keep)
        compare(names, Path("out"), **flags)
        return run.tables.ablation

    return run
