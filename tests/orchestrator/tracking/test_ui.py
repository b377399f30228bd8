"""A sweep as MLflow's pages show it, in `orchestrate ui` and on a real `mlflow server`."""

import contextlib
import re
import shutil
import urllib.request
from urllib.parse import urlsplit

import psutil
import pytest

import orchestrator
from orchestrator.ledger.folder import claim
from orchestrator.reports.plots.replicates import curves_of
from orchestrator.reports.stored import read_results

pytestmark = pytest.mark.slow

RUN_NAME = re.compile(r"\w+ \/ (search|replicate) \d+")


def start_ui(project):
    process = project.start("ui", "--port", "0")
    printed = process.output.with_suffix(".out")
    link = project.wait_for(lambda: printed.read_text().endswith("\n") and printed.read_text())
    return process, f"http://{urlsplit(link).netloc}"


def test_the_ui_listens_on_loopback_and_the_reports_links_follow_its_port(project, serial):
    project.write(ablate={"kind": ["bold", "careful"]}, seeds=2)
    orchestrator.run_sweep(project.spec_file)
    (project.folder / "runs" / "mlflow.db").unlink()
    process, origin = start_ui(project)
    with urllib.request.urlopen(f"{origin}/reports/toy", timeout=120) as page:
        assert b"careful" in page.read()
    link = re.search(r"\[careful\]\((.*?)\)", (project.sweep_folder / "report.md").read_text())[1]
    with urllib.request.urlopen(link) as page:
        assert page.url.startswith(f"{origin}/#/experiments/1/runs?")
    connections = psutil.Process(process.pid).net_connections("inet")
    assert {c.laddr.ip for c in connections if c.status == "LISTEN"} == {"127.0.0.1"}


def test_a_sweep_that_is_running_takes_the_uis_port_too(project, serial):
    project.write(seeds=1)
    project.drive()
    with claim(project.sweep_folder):
        _, origin = start_ui(project)
    orchestrator.run_sweep(project.spec_file)
    assert f"({origin}/sweeps/" in (project.sweep_folder / "report.md").read_text()


def test_a_report_for_others_can_leave_out_the_links(project, serial):
    project.write(ablate={"kind": ["bold", "careful"]}, seeds=2)
    orchestrator.run_sweep(project.spec_file)
    project.run("report", project.sweep_folder, "--to", "public", "--no-links")
    for name in ("report.md", "report.html"):
        assert "127.0.0.1" in (project.sweep_folder / name).read_text()
    for file in (project.folder / "public").glob("*.*"):
        assert "127.0.0.1" not in file.read_text()


@contextlib.contextmanager
def fresh_page(origin):
    """In a browser that has never seen MLflow, and can reach nothing else."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        context = browser.new_context(viewport={"width": 1800, "height": 1000})
        context.route(lambda url: not url.startswith(origin), lambda route: route.abort())
        context.set_default_timeout(60_000)
        yield context.new_page()


@pytest.fixture(params=["orchestrate ui", "mlflow server"])
def served(request, project, serial, tiny_bert):
    """A minBERT sweep that has lost a seed, so that some runs are superseded, and its server."""
    server = request.getfixturevalue("mlflow_server") if request.param == "mlflow server" else None
    uri = server and server.start().wait().url
    base = {"model": tiny_bert, "tasks": ["sst"], "frozen": {"epochs": 6}}
    spec = {"base": base, "ablate": {"pooling": ["cls", "mean"]}, "trials": 2}
    spec |= {"search": {"frozen.lr": {"loguniform": [0.03, 0.3]}}}
    for seeds in (3, 2):
        orchestrator.run_sweep(spec | {"seeds": seeds}, name="demo", sample=True, tracking_uri=uri)
    origin = uri or start_ui(project)[1]
    return origin, read_results(project.folder / "runs" / "demo-sample")


@pytest.mark.full
def test_a_browser_finds_each_arms_runs_the_reports_curves_and_the_table(project, served):
    from playwright.sync_api import expect

    origin, results = served
    folder = project.folder / "runs" / results.name
    went_back = []
    with fresh_page(origin) as page:
        for arm in results.arms:
            [study] = arm.studies
            assert arm.runs_url.replace("&", "&amp;") in (folder / "report.html").read_text()
            names = {f"{arm.name} / {t.phase} {t.number + 1}": t for t in study.trials}
            page.goto(arm.runs_url)
            runs = page.get_by_role("link", name=RUN_NAME)
            expect(runs).to_have_text(list(names)[::-1])
            links = {run.inner_text(): run.get_attribute("href") for run in runs.all()}
            for trial in study.replicates:
                score = f"{trial.metrics['heldout/sst']:.6f}"[:5]
                expect(page.get_by_role("gridcell", name=score).first).to_be_visible()

            in_report = curves_of(study, ["val/overall"], by_progress=True)["frozen"].values()
            for index, trial in enumerate(study.replicates):
                link = links[f"{arm.name} / replicate {trial.number + 1}"]
                drawn = drawn_curve(page, f"{origin}/#{urlsplit(link).fragment}", "val/overall")
                assert drawn == pytest.approx([seeds[index] for seeds in in_report])
                went_back.append(trial.objective != pytest.approx(drawn[-1]))
        assert any(went_back)  # or a repeat of the best epoch could not have shown

        page.goto(results.arms[0].runs_url)
        page.get_by_role("link", name="The table and plots").click()
        cell = re.search(r"\| mean \|.*?([\d.]+ \[.*?\])", (folder / "table.md").read_text())[1]
        expect(page.get_by_text(cell).first).to_be_visible()


def drawn_curve(page, run_link, metric):
    """The values in the chart that a run's page draws for this metric."""
    page.goto(f"{run_link}/model-metrics")
    page.get_by_placeholder("Search metric charts").fill(metric)
    chart = page.locator("[data-testid=experiment-view-compare-runs-card]", has_text=metric)
    plot = chart.filter(has_not_text=f"result/{metric}").locator(".js-plotly-plot:has(.js-line)")
    return plot.first.evaluate("plot => Array.from(plot.data.at(-1).y)")


@pytest.mark.full
def test_the_first_visit_is_one_click_from_runs_with_scores(project, serial):
    from playwright.sync_api import expect

    project.write(ablate={"kind": ["bold", "careful"]}, seeds=1)
    orchestrator.run_sweep(project.spec_file)
    _, origin = start_ui(project)
    with fresh_page(origin) as page:
        page.goto(f"{origin}/#/experiments")
        page.get_by_role("link", name="toy").click()
        expect(page.get_by_role("link", name=RUN_NAME)).to_have_count(2)
        expect(page.get_by_role("columnheader", name="heldout/accuracy").first).to_be_visible()
        page.reload()
        expect(page.get_by_role("link", name=RUN_NAME)).to_have_count(2)
        expect(page.get_by_role("columnheader", name="heldout/accuracy").first).to_be_visible()


@pytest.mark.full
def test_the_report_in_mlflow_links_to_its_plots_and_runs(project, serial, with_plots):
    project.write(ablate={"kind": ["bold", "careful"]}, seeds=2)
    orchestrator.run_sweep(project.spec_file)
    _, origin = start_ui(project)
    [run] = [run.info for run in project.mlflow_runs()[1] if run.data.tags["trial"] == "1"]
    with fresh_page(origin) as page:
        page.goto(f"{origin}/#/experiments/1/runs/{run.run_id}/artifacts/report/report.md")
        links = [page.get_by_role("link", name=name).first for name in ("careful", "the plot")]
        runs, plot = (link.evaluate("link => link.href") for link in links)
        assert not page.get_by_role("link", name="details.md").count()
        page.goto(runs)
        page.get_by_role("link", name="careful / replicate 2").wait_for()
        page.goto(plot)
        page.wait_for_function("[...document.images].some(image => image.naturalWidth == 1400)")
