import csv
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

from orchestrator.ledger.series import Version
from orchestrator.reports.plots import drawing
from orchestrator.reports.sections.provenance import reproduction
from orchestrator.reports.warnings import WORDS
from orchestrator.reports.write import write_reports
from orchestrator.verdicts.flags import FLAGS
from orchestrator.verdicts.results import ArmResult, Predictions, StudyResult, TrialResult
from tests.orchestrator.verdicts.sweeps import (
    SPACE,
    make_arm,
    make_examples,
    plain_arm,
    predict,
    replicate,
    scored_replicate,
    sweep,
    with_study,
)

PAGES = ("details.md", "report.md", "report.tex", "table.md", "table.tex", "report.html")
AWKWARD = ["=1+1", "[a]|b_c 5% & #1", "<script>alert(1)</script>", "_$\\frac{$ ~^", "*中文 😀 é--"]


def awkward_sweep():
    """Every string that a user can choose is one that some format would like to interpret."""
    task, key = AWKWARD[1], AWKWARD[3]
    examples = make_examples(task, "macro_f1", len(AWKWARD), 60)
    examples = replace(examples, texts=[AWKWARD * 12, ["two\nlines"] * 60], classes=AWKWARD)
    search = [
        TrialResult(f"t{n}", "search", n, 0, "complete", n / 9, 1.0, "", {key: value})
        for n, value in enumerate(AWKWARD)
    ]
    arms = []
    for place, name in enumerate(AWKWARD):
        stored = [
            Predictions(examples, predict(examples, 0.4 + place / 10, name, n)) for n in (0, 1)
        ]
        replicates = [scored_replicate(n, {task: entry}) for n, entry in enumerate(stored)]
        replicates.append(replicate(2, {}, state="failed", error=f"@{name}"))
        study = StudyResult(
            name, "", {key: {"choice": AWKWARD}}, 5, search[-1].params, search, replicates
        )
        arms.append(ArmResult(name, {}, {}, [study], "http://127.0.0.1:5000/#/experiments/1"))
    everything = " ".join(AWKWARD)
    fields = {"name": everything, "command": everything, "notices": [everything]}
    return replace(sweep(*arms, references={everything: {task: 0.5}}), **fields)


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("ORCHESTRATE_NO_PLOTS")
        write_reports(awkward_sweep(), folder)
    return folder


@pytest.mark.slow
def test_a_full_sweep_gets_every_section_and_plot(tmp_path, with_plots):
    arms = [make_arm(name, skill, trials=12) for name, skill in (("a", 0.5), ("b", 0.8))]
    fields = {"command": "orchestrate sweep x.yaml", "references": {"Paper": {"sst": 0.529}}}
    write_reports(sweep(*arms, notices=["On the sample."], **fields), tmp_path)
    page = (tmp_path / "report.md").read_text()
    assert page.startswith("# toy\n\n> **Note.** On the sample.\n\nThis compares 2 arms.")
    assert re.findall("^## (.*)", page, re.MULTILINE) == [
        *("Findings", "Results", "Differences from the baseline", "Winning settings"),
    ]
    assert len(page.splitlines()) <= 50
    assert "](details.md): Differences in the other metrics, Score against cost, Search," in page
    assert "| Paper |  | 0.529 |" in page
    assert "| trivial predictor |" in page
    details = (tmp_path / "details.md").read_text()
    assert re.findall("^## (.*)", details, re.MULTILINE)[2:] == [
        *("Search", "Learning curves", "Error analysis", "Data", "Cost", "To reproduce"),
    ]
    plots = {"differences", "cost", "settings", "budget", "curves", "predictions"}
    plots |= {"predictions-2", "predictions-3", *re.findall(r"\[(importance)\]", details)}
    assert set(re.findall(r"\(plots/(.*)\.png\)", page + details)) == plots
    files = {f"{plot}.{suffix}" for plot in plots for suffix in ("png", "pdf", "narrow.png")}
    assert {plot.name for plot in (tmp_path / "plots").glob("[!.]*")} == files
    sources = re.findall(r'src="(.{22})', (tmp_path / "report.html").read_text())
    assert sources == ["data:image/png;base64,"] * len(plots)


def failed_search():
    trials = [
        TrialResult(f"t{n}", "search", n, 0, "failed", None, 0.1, "boom", {"dropout": 0.1})
        for n in range(3)
    ]
    return sweep(ArmResult("a", {}, {}, [StudyResult("s", "", SPACE, 3, None, trials)]))


def per_example_losses():
    examples = replace(make_examples("loss", "mean", 0, 20), labels=None, texts=())
    trials = [
        scored_replicate(n, {"loss": Predictions(examples, np.arange(20) / (n + 1))})
        for n in (0, 1)
    ]
    return sweep(with_study(plain_arm("a", []), replicates=trials), metric="loss", mode="min")


@pytest.mark.parametrize(
    ("results", "sentence"),
    [
        (sweep(plain_arm("a", []), plain_arm("b", [])), "No arm has a result yet."),
        (failed_search(), "3 of 3 search trials (boom)"),
        (sweep(plain_arm("a", []), plain_arm("b", [0.5, 0.6])), "There is no result for “a”."),
        (sweep(plain_arm("a", [0.5])), "“a” scores 0.500 over 1 seed."),
        (sweep(plain_arm("a", [0.0] * 2), plain_arm("b", [0.0] * 2)), "the same at every seed"),
        (sweep(plain_arm("a", [3, 4], "loss"), metric="loss", mode="min"), "lower is better"),
        (per_example_losses(), "| 20 | 14.2 |"),
    ],
)
def test_a_sweep_in_any_state_gets_a_report(results, sentence, tmp_path, with_plots):
    write_reports(results, tmp_path)
    assert any(sentence in (tmp_path / page).read_text() for page in PAGES[:2])
    assert list(pd.read_csv(tmp_path / "ablation.csv")["arm"].unique()) == [
        a.name for a in results.arms
    ]
    assert not any(re.search(r"\bnan\b", (tmp_path / page).read_text()) for page in PAGES[:-1])


def test_no_cell_of_a_csv_is_a_formula(tmp_path):
    write_reports(awkward_sweep(), tmp_path)
    for name in ("trials.csv", "ablation.csv"):
        with (tmp_path / name).open(newline="", encoding="utf-8") as file:
            cells = {cell for row in csv.reader(file) for cell in row}
        assert "'=1+1" in cells
        assert not [cell for cell in cells if cell.startswith(("=", "@", "+"))]


def test_numbers_as_names_and_scores_reach_the_csv_unchanged(tmp_path):
    arms = [plain_arm(name, [-1 / 3]) for name in ("-1", "0.1", "-1e-05", "-dropout")]
    write_reports(sweep(*arms), tmp_path)
    table = pd.read_csv(tmp_path / "ablation.csv")
    assert list(table["arm"]) == ["-1", "0.1", "-1e-05", "'-dropout"]
    assert set(table["mean"]) == {-1 / 3}


@pytest.mark.slow
def test_no_page_holds_a_users_tag(awkward):
    markdown = MarkdownIt().render((awkward / "report.md").read_text(encoding="utf-8"))
    for page in (markdown, (awkward / "report.html").read_text(encoding="utf-8")):
        assert "<script" not in page
        assert "&lt;script&gt;alert(1)" in page


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_the_latex_compiles_and_prints_users_text(awkward):
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "report.tex"]
    done = subprocess.run(command, cwd=awkward, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    text = subprocess.check_output(["pdftotext", "report.pdf", "-"], cwd=awkward, text=True)
    for name in [*AWKWARD[:4], "[U+4E2D]"]:
        assert name.replace(" ", "") in text.replace(" ", "")


def test_texts_can_be_left_out(tmp_path):
    results = sweep(make_arm("a", 0.5, tasks={"sts": ("pearson", 0)}))
    for quote_texts in (True, False):
        write_reports(replace(results, quote_texts=quote_texts), tmp_path)
        quoting = {page for page in PAGES if "of sts, about" in (tmp_path / page).read_text()}
        assert quoting == ({"details.md", "report.tex", "report.html"} if quote_texts else set())
    assert "| Row | True | a |" in (tmp_path / "details.md").read_text()


@pytest.mark.slow
def test_only_our_own_stale_plots_are_removed(tmp_path, with_plots):
    arms = plain_arm("a", [0.1, 0.2]), plain_arm("b", [0.3, 0.5])
    write_reports(sweep(*arms), tmp_path)
    plots = tmp_path / "plots"
    shutil.copy(plots / "differences.png", plots / "for the paper.png")
    (plots / "curves.png").write_bytes(b"mine")
    write_reports(sweep(arms[0]), tmp_path)
    assert {plot.name for plot in plots.glob("[!.]*")} == {"for the paper.png", "curves.png"}


@pytest.mark.slow
def test_plots_are_drawn_again_only_if_something_has_changed(tmp_path, with_plots, monkeypatch):
    def is_drawn(scores, **fields):
        calls.clear()
        write_reports(sweep(plain_arm("a", [0.1, 0.2]), plain_arm("b", scores), **fields), tmp_path)
        return bool(calls)

    calls, draw = [], drawing.draw_plots
    monkeypatch.setattr(drawing, "cost_plots", lambda *_: [])
    monkeypatch.setattr(drawing, "draw_plots", lambda *all: calls.append(1) or draw(*all))
    assert is_drawn([0.3, 0.5])
    page = (tmp_path / "report.html").read_text()
    assert not is_drawn([0.3, 0.5], command="orchestrate sweep")
    assert not is_drawn([0.3, 0.5])
    assert (tmp_path / "report.html").read_text() == page
    (tmp_path / "plots" / "differences.pdf").write_bytes(b"cut short")
    assert is_drawn([0.3, 0.5])
    assert is_drawn([0.3, 0.6])
    monkeypatch.setenv("ORCHESTRATE_NO_PLOTS", "1")
    assert not is_drawn([0.3, 0.7])
    assert "<img" not in (tmp_path / "report.html").read_text()
    assert not list(tmp_path.glob("plots/*.png"))


def test_a_failed_write_leaves_the_old_files_whole(tmp_path, monkeypatch):
    def files():
        return {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()}

    def full_disk(_):
        raise OSError("No space left on device")

    write_reports(sweep(plain_arm("a", [0.1])), tmp_path)
    before = files()
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        write_reports(sweep(plain_arm("a", [0.2])), tmp_path)
    assert files() == before


@pytest.mark.slow
def test_another_process_writes_the_same_bytes(awkward, tmp_path, pytestconfig, with_plots):
    script = (
        "import pathlib, sys;"
        "from tests.orchestrator.reports.test_write import awkward_sweep, write_reports;"
        "write_reports(awkward_sweep(), pathlib.Path(sys.argv[1]))"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True, cwd=pytestconfig.rootpath)
    for name in ("ablation.csv", "trials.csv", *PAGES):
        assert (tmp_path / name).read_bytes() == (awkward / name).read_bytes()


def test_the_manual_explains_every_flag(pytestconfig):
    pages = (pytestconfig.rootpath / "docs" / name for name in ("reports.md", "compare.md"))
    manual = "".join(page.read_text(encoding="utf-8") for page in pages)
    assert [flag for flag in FLAGS if f"| `{flag}` |" not in manual] == []


def test_the_report_names_all_that_its_trials_ran_on():
    trials = [replicate(n, {"heldout/x": n}, environment={"torch": f"2.{n}"}) for n in (0, 1)]
    (facts,) = reproduction(sweep(with_study(plain_arm("a", []), replicates=trials)))
    assert facts.items == [("torch", "2.0 and 2.1")]


def test_every_flag_has_its_words():
    assert FLAGS.keys() <= WORDS.keys()


def test_versions_show_their_commits_and_link_to_their_diffs(tmp_path):
    main = Version(ref="main", code="a", commit="0123456789abcdef", subject="<b>Start</b>")
    changes = {"is_dirty": True, "changes": {"[a].py": (3, 1), "b.py": (1, 0)}}
    tree = main.model_copy(update=changes | {"ref": ".", "diff": "diffs/a-b.diff"})
    arms = [replace(plain_arm(each.ref, [0.5]), version=each) for each in (main, tree)]
    write_reports(sweep(*arms), tmp_path)
    page = (tmp_path / "report.md").read_text()
    assert "| main | 0123456789 | &lt;b&gt;Start&lt;/b&gt; | none |" in page
    assert "| the working tree | 0123456789 with uncommitted changes |" in page
    assert "b.py (+4 -1 lines)](diffs/a-b.diff) |" in page
