"""table.md and table.tex."""

import json
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from orchestrator.cli.report import restyled
from orchestrator.reports.document import entries
from orchestrator.reports.formats import latex_table
from orchestrator.reports.groups import split_groups
from orchestrator.reports.paper import paper_table
from orchestrator.spec.table_style import TableStyle
from tests.orchestrator.reports.test_write import awkward_sweep
from tests.orchestrator.verdicts.sweeps import (
    grid_sweep,
    grouped,
    make_arm,
    plain_arm,
    replicate,
    sweep,
    with_study,
)
from trainables.errors import InputError

LOW, HIGH = [0.50, 0.52, 0.51], [0.60, 0.63, 0.61]
ARTICLE = r"""\documentclass[twocolumn]{article}
\usepackage{booktabs, graphicx}
\begin{document}
See Table~\ref{tab:toy}.
\input{table}
\end{document}
"""


def table(results, **style):
    results = replace(results, table=TableStyle(**style))
    return paper_table(results, split_groups(results))


def texts(found):
    return [[e.text for e in entries(row)] for row in [found.headers, *found.rows, *found.footer]]


def pair(metric="accuracy", scale=1):
    return [
        plain_arm(name, scale * np.array(scores), f"heldout/{metric}")
        for name, scores in (("a", LOW), ("b", HIGH))
    ]


def five_arms():
    names = ["cls", "mean", "max", "first_last", "attention"]
    arms = [make_arm(name, 0.6 + 0.05 * n, trials=6, rows=200) for n, name in enumerate(names)]
    return sweep(*arms)


@pytest.mark.parametrize(
    ("style", "cell", "words"),
    [
        ({}, "0.510 [0.485, 0.535]", "3 seeds with a 95% interval for seed noise only"),
        ({"spread": "sd", "percent": True}, "51.0 ± 1.0", "× 100: mean ± standard deviation"),
        ({"spread": "none", "digits": 1}, "0.5", "accuracy: mean over 3 seeds, at fixed settings"),
    ],
)
def test_the_caption_says_what_a_cell_holds(style, cell, words):
    found = table(sweep(*pair(), metric="accuracy"), **style)
    assert texts(found)[1] == ["a", cell]
    assert words in found.note


def test_names_and_columns_are_chosen_and_references_are_scaled():
    results = replace(five_arms(), references={"paper": {"sst": 0.529}}, notices=["A try-out."])
    names = {"sst": "SST-5", "cls": "[CLS]", "arm": "Pooling", "paper": "BERT"}
    found = table(results, names=names, columns=["sts", "sst"], percent=True, digits=1)
    assert [texts(found)[n] for n in (0, -1)] == [
        ["Pooling", "sts ↑", "SST-5 ↑"],
        ["BERT", "", "52.9"],
    ]
    for words in ("accuracy (SST-5)", "by TPE with pruning, for 6 trials", "[CLS]", "A try-out."):
        assert words in found.note


def test_a_loss_is_never_a_percentage():
    found = table(sweep(*pair("loss"), metric="loss", mode="min"), percent=True, spread="none")
    assert texts(found)[:2] == [["Arm", "loss ↓"], ["a", "0.510"]]


def test_factors_are_ticks_unless_they_have_several_values():
    values = {"drop": [0, 0.1], "pool": ["cls", "max"]}
    results = grid_sweep(values, lambda *_: 0.7, tasks={"t": ("accuracy", 2)})
    assert [row[:2] for row in texts(table(results, factors=True))] == [
        *(["drop", "pool"], ["✗", "cls"], ["✗", "max"], ["✓", "cls"], ["✓", "max"]),
    ]
    a, b = pair()
    staged = sweep(a, replace(b, settings={"finetune.epochs": 2}), metric="accuracy")
    rows = texts(table(staged, factors=["finetune"]))
    assert [row[:2] for row in rows[1:]] == [["a", "✗"], ["b", "✓"]]


def test_a_score_that_leaves_out_runs_says_so():
    a, b = pair()
    lost = [*b.studies[0].replicates[:2], replicate(2, {}, state="diverged")]
    found = table(sweep(a, with_study(b, replicates=lost), metric="accuracy"))
    assert texts(found)[2][1].endswith("†")
    assert "2 to 3 seeds" in found.note
    assert "†: runs that diverged are left out." in found.note


def scored_by(scorer, classes):
    return [make_arm(name, 0.7, tasks={"t": (scorer, classes)}) for name in "ab"]


@pytest.mark.parametrize(
    ("first", "second", "metric", "averaged"),
    [
        (pair(), pair(scale=1.5), "accuracy", True),
        (pair(), pair(scale=100), "accuracy", False),
        (pair("loss"), pair("loss"), "loss", False),
        (scored_by("accuracy", 2), scored_by("accuracy", 5), "overall", True),
        (scored_by("accuracy", 2), scored_by("pearson", 0), "overall", False),
    ],
)
def test_only_comparable_scores_are_averaged(first, second, metric, averaged):
    results = grouped({"x": first, "y": second}, metric=metric)
    header, row, _ = texts(table(results, spread="none", digits=6))
    assert header[3:] == ["Average"] * averaged + ["Better/worse"]
    if averaged:
        assert float(row[3]) == pytest.approx((float(row[1]) + float(row[2])) / 2, abs=1e-6)


def test_columns_choose_groups_and_their_metrics():
    results = grouped(dict.fromkeys("xyz", (make_arm("a", 0.5), make_arm("b", 0.8))))
    assert table(results, columns=["z", "x", "wins"]).headers[1:] == ["z ↑", "x ↑", "Better/worse"]
    assert table(results, columns=["y", "sts", "sst"]).headers[1:] == ["y: sts ↑", "y: sst ↑"]
    assert table(results, columns=["sst"]).note.startswith("Held-out accuracy on sst:")


def test_a_group_with_several_keys_is_headed_by_its_values():
    across = {f"model=m, rows={n}": {"model": "m", "rows": n} for n in (10, 20)}
    results = grouped(dict.fromkeys(across, pair()), across=across, metric="accuracy")
    names = {"m": "BERT", "rows": "size", "model=m, rows=20": "all"}
    found = table(restyled(results, None, [f"table.names={json.dumps(names)}"]), names=names)
    assert found.headers[1:3] == ["BERT / 10 ↑", "all ↑"]
    assert "Columns: model / size." in found.note


def test_the_command_line_reshapes_a_stored_table(tmp_path):
    results = sweep(*pair(), metric="accuracy", table=TableStyle(digits=2, names={"a": "A"}))
    changed = restyled(results, None, ["table.percent=true", "table.names.b=B"]).table
    assert changed == TableStyle(digits=2, percent=True, names={"a": "A", "b": "B"})
    (tmp_path / "t.yaml").write_text("seeds: 3\ntable: {spread: sd}")
    assert restyled(results, tmp_path / "t.yaml", []).table == TableStyle(spread="sd")
    for override, message in (
        ("table.columns=[acuracy]", 'no "acuracy". Did you mean "accuracy"'),
        ("table.factors=true", "nothing is ablated"),
        ("table.digits=-1", "must be at least 0"),
        ("seeds=3", "only the table"),
    ):
        with pytest.raises(InputError, match=message):
            restyled(results, None, [override])


def compiled(found, folder, preamble=ARTICLE):
    (folder / "table.tex").write_text(latex_table.render(found, "toy"), encoding="utf-8")
    (folder / "paper.tex").write_text(preamble)
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    assert "Overfull" not in done.stdout
    return subprocess.check_output(["pdftotext", "paper.pdf", "-"], cwd=folder, text=True)


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.parametrize("style", [{}, {"spread": "sd", "percent": True}, {"spread": "none"}])
def test_five_arms_and_four_columns_fit_a_two_column_article_unshrunk(style, tmp_path):
    """Without graphicx, a table that had to shrink would not compile."""
    text = compiled(table(five_arms(), **style), tmp_path, ARTICLE.replace(", graphicx", ""))
    assert "attention" in text


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_any_name_compiles_and_a_long_one_shrinks_the_table(tmp_path):
    names = {"=1+1": 'λ ≤ "½" «þ» `x` ' + "long " * 30}
    text = compiled(table(awkward_sweep(), names=names), tmp_path).replace(" ", "")
    assert "<script>alert(1)</script>" in text
    assert "[U+4E2D]" in text
