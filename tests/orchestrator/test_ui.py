import os
import shutil
import urllib.request

import psutil
import pytest

pytestmark = pytest.mark.slow

LR = {"lr": {"loguniform": [1e-4, 1]}}
NO_ASSISTANT = "localStorage.setItem('mlflow.assistant.fab.autoOpenedOnFirstLoad_v1', 'true')"


@pytest.fixture
def served(project):
    project.write(ablate={"kind": ["bold", "careful"]}, search=LR, trials=6, base={"journal": ""})
    project.drive()
    project.run("report", "runs/toy")
    process = project.start("ui", "--port", "0")
    printed = process.output.with_suffix(".out")
    link = project.wait_for(lambda: printed.read_text().endswith("\n") and printed.read_text())
    return process, link.strip()


def test_the_ui_listens_on_loopback_and_serves_the_report(served):
    process, link = served
    with urllib.request.urlopen(link.split("#")[0] + "reports/toy", timeout=120) as page:
        assert b"careful" in page.read()
    connections = psutil.Process(process.pid).net_connections("inet")
    assert {c.laddr.ip for c in connections if c.status == "LISTEN"} == {"127.0.0.1"}


@pytest.mark.full
def test_runs_can_be_compared_in_the_browser(project, served):
    from playwright.sync_api import expect, sync_playwright

    _, link = served
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        context = browser.new_context(viewport={"width": 1400, "height": 1650})
        origin = link.split("#")[0]
        context.route(lambda url: not url.startswith(origin), lambda route: route.abort())
        context.set_default_timeout(60_000)
        page = context.new_page()
        page.add_init_script(NO_ASSISTANT)
        page.goto(link)
        for name in ("bold / replicate 3", "careful / replicate 3"):
            row = page.get_by_role("row").filter(has_text=name).first
            index = row.get_attribute("row-index")
            page.locator(f'[row-index="{index}"] .ag-selection-checkbox').first.click()
        page.get_by_role("button", name="Compare").click()
        for name, words in [("kind", "careful"), ("lr", "0.")]:
            row = page.get_by_role("row").filter(has=page.get_by_text(name, exact=True)).first
            expect(row).to_contain_text(words, timeout=30_000)
        names, values = page.get_by_role("grid").first, page.get_by_role("grid").last
        expect(names).to_contain_text("val/accuracy")
        for trial in project.trials()[-2:]:
            expect(values).to_contain_text(str(round(trial.objective, 3)))
        expect(page.locator(".parcoords .axis-title").first).to_be_visible(timeout=60_000)
        if screenshot := os.environ.get("BEAKER_SCREENSHOT"):
            page.screenshot(path=screenshot)
