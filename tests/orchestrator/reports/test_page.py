"""What the page shows and leaves out."""

import shutil
from dataclasses import replace

import pytest

from orchestrator.reports.document import Figure
from orchestrator.reports.formats import markdown
from orchestrator.reports.groups import split_groups
from orchestrator.reports.page import details, front_page
from orchestrator.reports.plots import replicates, scores, searches
from orchestrator.reports.plots.drawing import draw_plots
from orchestrator.reports.sections.provenance import data_table
from orchestrator.reports.write import write_reports
from orchestrator.verdicts.cells import read_columns
from tests.orchestrator.verdicts.sweeps import (
    grid_sweep,
    make_arm,
    plain_arm,
    search_trials,
    sweep,
    with_study,
)

ONE_TASK = {"sst": ("accuracy", 5)}


@pytest.fixture
def undrawn(monkeypatch):
    for module in (replicates, scores, searches):
        monkeypatch.setattr(module, "images", lambda _: None)


def front(results):
    groups = split_groups(results)
    return front_page(results, groups, draw_plots(results, groups))


def plots(results):
    groups = split_groups(results)
    drawn = draw_plots(results, groups)
    blocks = [*front_page(results, groups, drawn), *details(results, groups, drawn)]
    return {block.name for block in blocks if isinstance(block, Figure)}


def searched(trials, seeds=2, **study):
    arms = [plain_arm(name, [0.5, 0.6][:seeds]) for name in "ab"]
    fields = {"space": {"dropout": {"uniform": [0, 1]}}, "budget": trials} | study
    return sweep(*(with_study(a, search=search_trials(a.name, 1, trials), **fields) for a in arms))


def test_a_one_task_report_is_one_page_and_says_a_common_warning_once(undrawn):
    facts = {"shared_texts": 3}
    arms = [make_arm(n, 0.6, trials=8, tasks=ONE_TASK, facts=facts) for n in "abc"]
    page = markdown.render(front(sweep(*arms)))
    assert len(page.splitlines()) <= 50
    assert page.count("\n| --- ") == 3
    assert page.count("shared-texts") == 1


def test_a_plot_that_its_data_cannot_support_is_left_out(undrawn):
    assert plots(searched(5)) == {"differences", "cost", "settings", "budget"}
    assert plots(searched(5, exhaustive=True)) == {"differences", "cost", "settings"}
    assert plots(searched(3, seeds=1)) == {"cost"}
    assert plots(sweep(plain_arm("a", [0.5, 0.6]))) == set()


def test_a_grid_gets_a_plot_for_each_pair_of_keys(undrawn):
    results = grid_sweep(dict.fromkeys("xyz", (0, 1)), lambda *_: 0.6, tasks=ONE_TASK, rows=50)
    assert {"interaction", "interaction-2", "interaction-3"} <= plots(results)
    other = replace(make_arm("", 0.6, tasks=ONE_TASK), ablated=results.arms[-1].ablated, name="o")
    assert "interaction" not in plots(replace(results, arms=[*results.arms[:-1], other]))


def test_the_data_table_covers_every_arm():
    arms = [
        make_arm(str(rows), 0.6, tasks=ONE_TASK, facts={"train_rows": rows, "max_length": 128})
        for rows in (100, 8000)
    ]
    (table,) = data_table(read_columns(sweep(*arms)))
    assert table.headers == ["Task", "Scored rows", "Train rows", "Token limit"]
    assert table.rows == [["sst", "300", "100 to 8,000", "128"]]


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_nothing_scrolls_sideways_on_a_phone(tmp_path, with_plots):
    browsers = pytest.importorskip("playwright.sync_api")
    names = ["pooling=first_last, dropout=0.1", "Q" * 70]
    write_reports(sweep(*(make_arm(n, len(n) / 100, trials=6) for n in names)), tmp_path)
    with browsers.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 390, "height": 844})
        page.goto((tmp_path / "report.html").as_uri())
        widths = "all => all.map(each => each.scrollWidth - each.clientWidth)"
        hidden = page.locator("html, .table, td").evaluate_all(widths)
        scales = page.locator("img").evaluate_all("all => all.map(i => i.width / i.naturalWidth)")
    assert min(scales) * 7.5 * 200 / 72 > 10  # the pixels of the smallest text, at 200 dpi
    assert len(hidden) > 100
    assert not any(hidden)
